/* Times an engine with ordinary requests. Depth comes from the prefix cache: a first, untimed round
 * reads that much of each prompt, and the timed round finds it there. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/math.h"
#include "bench/bench.h"
#include "bench/numbers.h"
#include "os/clock.h"

typedef struct trial {
    plim_engine *engine;
    const bench_case *what;
    uint64_t seed;
    plim_token *prompt;
    plim_request **requests; /* [batch] */
} trial;

/* A moment, and the work done until then. */
typedef struct reading {
    uint64_t time_ns;
    uint64_t computed_tokens;
    uint64_t generated_tokens;
} reading;

static reading read_clock(plim_engine *engine) {
    plim_stats stats = PLIM_INIT(plim_stats);
    plim_get_stats(engine, &stats);
    return (reading){os_now_ns(), stats.prompt_tokens - stats.prompt_tokens_cached,
                     stats.generated_tokens};
}

static double per_second(uint64_t count, reading start, reading end) {
    return (double)count * NS_PER_SECOND / (double)(end.time_ns - start.time_ns);
}

static bool submit_all(trial *self, uint32_t prompt_tokens, uint32_t max_tokens,
                       plim_error *error) {
    plim_model_info model = PLIM_INIT(plim_model_info);
    plim_get_model_info(self->engine, &model);
    plim_prompt prompt = {sizeof prompt, PLIM_PROMPT_TOKENS, self->prompt, .length = prompt_tokens};
    plim_request_options options = PLIM_INIT(plim_request_options);
    plim_get_request_defaults(self->engine, &options);
    options.max_tokens = max_tokens;
    options.temperature = 0;
    options.repetition_penalty = 1;
    options.ignore_eos = true;
    for (uint32_t i = 0; i < self->what->batch; i++) {
        uint64_t generator = self->seed + i;
        for (uint32_t position = 0; position < prompt_tokens; position++) {
            self->prompt[position] = numbers_random_token(&generator, model.vocabulary);
        }
        if (plim_submit(self->engine, &prompt, &options, &self->requests[i], 1, error) != PLIM_OK) {
            return false;
        }
    }
    return true;
}

/* Waits until the request has generated this many tokens. */
static bool await(plim_request *request, uint32_t token_count, plim_error *error) {
    plim_event event = PLIM_INIT(plim_event);
    plim_progress progress = PLIM_INIT(plim_progress);
    for (plim_get_progress(request, &progress); progress.generated_tokens < token_count;
         plim_get_progress(request, &progress)) {
        if (progress.error != NULL) {
            *error = *progress.error;
            return false;
        }
        (void)plim_wait(request, UINT32_MAX);
        (void)plim_poll(request, &event);
    }
    return true;
}

static bool await_all(trial *self, uint32_t token_count, plim_error *error) {
    for (uint32_t i = 0; i < self->what->batch; i++) {
        if (!await(self->requests[i], token_count, error)) {
            return false;
        }
    }
    return true;
}

static void release_all(trial *self) {
    for (uint32_t i = 0; i < self->what->batch; i++) {
        plim_release(self->requests[i]);
        self->requests[i] = NULL;
    }
}

static bool prefill(trial *self, uint32_t prompt_tokens, double *rate, plim_error *error) {
    reading start = read_clock(self->engine);
    bool succeeded = submit_all(self, prompt_tokens, 1, error) && await_all(self, 1, error);
    reading end = read_clock(self->engine);
    release_all(self);
    *rate = per_second(end.computed_tokens - start.computed_tokens, start, end);
    return succeeded;
}

/* Timed while the whole batch runs: from when the last has begun until the first has finished. */
static bool decode(trial *self, double *rate, plim_error *error) {
    uint32_t max_tokens = self->what->length + 1;
    bool succeeded =
        submit_all(self, self->what->depth + 1, max_tokens, error) && await_all(self, 1, error);
    reading start = read_clock(self->engine);
    succeeded = succeeded && await(self->requests[0], max_tokens, error);
    reading end = read_clock(self->engine);
    succeeded = succeeded && await_all(self, max_tokens, error);
    release_all(self);
    *rate = per_second(end.generated_tokens - start.generated_tokens, start, end);
    return succeeded &&
           (*rate > 0 || error_set(error, PLIM_ERROR_TOO_LONG,
                                   "%" PRIu32 " tokens were over before they could be timed",
                                   self->what->length));
}

uint64_t bench_context(const bench_case *self) {
    return (uint64_t)self->depth + self->length + (self->kind == BENCH_DECODE ? 2 : 1);
}

static bool check_fit(const plim_engine *engine, const bench_case *what, plim_error *error) {
    plim_limits limits = PLIM_INIT(plim_limits);
    plim_get_limits(engine, &limits);
    const struct {
        const char *name;
        uint64_t needed;
        uint32_t limit;
    } needs[] = {
        {"max-requests", what->batch, limits.max_requests},
        {"context", bench_context(what), limits.context},
        {"kv-tokens", bench_context(what) * what->batch, limits.kv_tokens},
    };
    for (size_t i = 0; i < COUNT_OF(needs); i++) {
        if (needs[i].needed > needs[i].limit) {
            return error_set(error, PLIM_ERROR_TOO_LONG,
                             "does not fit: needs --%s %" PRIu64 ", and the plan has %" PRIu32,
                             needs[i].name, needs[i].needed, needs[i].limit);
        }
    }
    return true;
}

static bool run(trial *self, double *rate, plim_error *error) {
    const bench_case *what = self->what;
    if (self->prompt == NULL || self->requests == NULL) {
        return error_set(error, PLIM_ERROR_MEMORY, "no memory for the prompts");
    }
    if (what->depth > 0 && !prefill(self, what->depth, rate, error)) {
        return false;
    }
    return what->kind == BENCH_DECODE ? decode(self, rate, error)
                                      : prefill(self, what->depth + what->length, rate, error);
}

bool bench_engine(plim_engine *engine, const bench_case *what, uint64_t seed,
                  double *tokens_per_second, plim_error *error) {
    if (!check_fit(engine, what, error)) {
        return false;
    }
    trial self = {engine, what, seed, calloc(bench_context(what), sizeof(plim_token)),
                  calloc(what->batch, sizeof(plim_request *))};
    bool succeeded = run(&self, tokens_per_second, error);
    free(self.prompt);
    free(self.requests);
    return succeeded;
}

double bench_bytes_per_token(const plim_model_info *model, const bench_case *what) {
    double mean_depth = what->depth + what->length / 2.0;
    return (double)model->step_weight_bytes / what->batch +
           (double)model->kv_token_bytes * mean_depth;
}
