/* A request after submission: reading its results, and its end. */
#include <errno.h>
#include <sys/eventfd.h>

#include "base/math.h"
#include "base/sized.h"
#include "engine/engine.h"
#include "os/clock.h"

uint32_t request_allowed_count(const plim_request *self) {
    return (uint32_t)MIN((uint64_t)self->read_count + self->max_unread_tokens, UINT32_MAX);
}

void request_finish(plim_request *self, plim_finish finish) {
    self->finish = finish;
    sched_finish(&self->engine->scheduler, &self->sequence);
}

void request_free(plim_request *self) {
    plim_engine *engine = self->engine;
    sched_release(&engine->scheduler, &self->sequence);
    self->is_released = false;
    list_append(&engine->free_requests, &self->link);
    engine->free_request_count++;
}

void plim_release(plim_request *request) {
    if (request == NULL) {
        return;
    }
    plim_engine *engine = request->engine;
    pthread_mutex_lock(&engine->lock);
    engine->cancels += request->finish == PLIM_FINISH_NONE;
    if (request->sequence.step_rows > 0) {
        request->is_released = true;
    } else {
        request_free(request);
        pthread_cond_signal(&engine->has_work);
    }
    pthread_mutex_unlock(&engine->lock);
}

int plim_wakeup_descriptor(const plim_engine *engine) {
    return engine->wakeup;
}

void plim_clear_wakeup(plim_engine *engine) {
    eventfd_t count;
    (void)eventfd_read(engine->wakeup, &count);
}

static bool has_event(const plim_request *self) {
    return self->read_count < self->sequence.token_count ||
           (self->finish != PLIM_FINISH_NONE && !self->has_read_finish);
}

bool plim_wait(plim_request *request, uint32_t timeout_ms) {
    plim_engine *engine = request->engine;
    uint64_t deadline_ns = os_now_ns() + timeout_ms * NS_PER_MS;
    struct timespec deadline = {(time_t)(deadline_ns / NS_PER_SECOND),
                                (long)(deadline_ns % NS_PER_SECOND)};
    pthread_mutex_lock(&engine->lock);
    int result = 0;
    while (!has_event(request) && result != ETIMEDOUT) {
        result = pthread_cond_timedwait(&engine->has_news, &engine->lock, &deadline);
    }
    bool is_ready = has_event(request);
    pthread_mutex_unlock(&engine->lock);
    return is_ready;
}

static plim_event take_event(plim_request *self) {
    plim_engine *engine = self->engine;
    sequence *item = &self->sequence;
    plim_event event = {.size = sizeof event, .token = TOKEN_NONE, .position = self->read_count};
    if (self->read_count == item->token_count) {
        self->has_read_finish = true;
        event.finish = self->finish;
        return event;
    }
    event.token = sched_token(&engine->scheduler, item, self->read_count++);
    if (item->token_count >= item->allowed_count) {
        pthread_cond_signal(&engine->has_work);
    }
    item->allowed_count = request_allowed_count(self);
    return event;
}

bool plim_poll(plim_request *request, plim_event *event) {
    plim_engine *engine = request->engine;
    pthread_mutex_lock(&engine->lock);
    bool is_ready = has_event(request);
    plim_event next = is_ready ? take_event(request) : PLIM_INIT(plim_event);
    pthread_mutex_unlock(&engine->lock);
    if (is_ready) {
        sized_copy(event, &next);
    }
    return is_ready;
}

void plim_get_progress(plim_request *request, plim_progress *progress) {
    plim_engine *engine = request->engine;
    const sequence *item = &request->sequence;
    pthread_mutex_lock(&engine->lock);
    plim_progress now = {
        .size = sizeof now,
        .prompt_tokens = item->prompt_count,
        .cached_tokens = item->cached_count,
        .generated_tokens = item->token_count - item->prompt_count,
        .finish = request->finish,
        .error = request->finish == PLIM_FINISH_ERROR ? &engine->failure : NULL,
    };
    pthread_mutex_unlock(&engine->lock);
    sized_copy(progress, &now);
}

bool plim_get_position(plim_request *request, uint32_t index, plim_position *position) {
    plim_engine *engine = request->engine;
    plim_position found = PLIM_INIT(plim_position);
    pthread_mutex_lock(&engine->lock);
    bool exists = index < request->sequence.token_count;
    const step_result *score = sched_score(&engine->scheduler, &request->sequence, index);
    if (exists) {
        found.token = sched_token(&engine->scheduler, &request->sequence, index);
    }
    if (score != NULL) {
        found.scored = true;
        found.logprob = score->chosen.score;
        found.top_count = request->sampler.top_logprobs;
        memcpy(found.top, score->top, found.top_count * sizeof *found.top);
    }
    pthread_mutex_unlock(&engine->lock);
    if (exists) {
        sized_copy(position, &found);
    }
    return exists;
}
