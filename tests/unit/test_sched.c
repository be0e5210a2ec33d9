/* The real scheduler and page pool in a seeded fake world.
 *
 * The fake device keeps one hash for each place in each page, and its own copy of the page tables,
 * which it updates only as the steps say. A row's result is a hash of everything that the row can
 * see through those tables. The oracle computes the same from a plain array of tokens, so any page
 * that is lost, shared wrongly, stale or reused too soon changes a token.
 *
 * The first argument, if any, is the number of seeds. */
#include <stdlib.h>

#include "base/math.h"
#include "sched/sched.h"
#include "unit.h"

enum {
    CONTEXT_MAX = 300,
    SLOTS_MAX = 6,
    CLIENTS_MAX = SLOTS_MAX + 8,
    KV_TOKENS_MAX = 3 * CONTEXT_MAX,
    PAGES_MAX = KV_TOKENS_MAX / PAGE_TOKENS + SLOTS_MAX + 1,
    TABLE_ENTRIES = CONTEXT_MAX / PAGE_TOKENS + 1,
    VOCABULARY = 50,
    TICKS = 400,
};

typedef struct client {
    sequence sequence;
    bool is_open;
    uint64_t seed;
    plim_token expected[CONTEXT_MAX]; /* the prompt, then what the oracle generates */
    float expected_scores[CONTEXT_MAX];
} client;

typedef struct fake_device {
    uint64_t cache[PAGES_MAX][PAGE_TOKENS];
    uint32_t tables[SLOTS_MAX][TABLE_ENTRIES];
    uint64_t seeds[SLOTS_MAX];
} fake_device;

typedef struct world {
    uint64_t generator;
    plan regions;
    scheduler scheduler;
    fake_device device;
    client clients[CLIENTS_MAX];
    uint32_t client_count;
    uint64_t cancels;
    uint64_t completions;
    uint64_t refusals;
} world;

static uint32_t roll(world *self, uint32_t bound) {
    return random_below(&self->generator, bound);
}

/* ---- The model, which the device and the oracle share ---- */

static uint64_t entry_for(uint64_t history, plim_token token, uint32_t position) {
    return sampler_mix(history + ((uint64_t)position << 32) + (uint64_t)token + 1);
}

static uint64_t absorb(uint64_t history, uint64_t entry) {
    return history * 0x100000001B3 + entry;
}

static plim_scored_token predict(uint64_t history, uint64_t seed, plim_token known) {
    plim_token token = (plim_token)(sampler_mix(history ^ seed) % VOCABULARY);
    token = known != TOKEN_NONE ? known : token;
    return (plim_scored_token){token, (float)(sampler_mix(history + (uint64_t)token) % 65536)};
}

static void run_oracle(client *self) {
    uint64_t history = 0;
    for (uint32_t next = 1; next < self->sequence.final_count; next++) {
        history = absorb(history, entry_for(history, self->expected[next - 1], next - 1));
        plim_token known = next < self->sequence.prompt_count ? self->expected[next] : TOKEN_NONE;
        plim_scored_token result = predict(history, self->seed, known);
        self->expected[next] = result.token;
        self->expected_scores[next] = result.score;
    }
}

static uint64_t *place(fake_device *device, uint32_t slot, uint32_t position) {
    return &device->cache[device->tables[slot][position / PAGE_TOKENS]][position % PAGE_TOKENS];
}

static uint64_t read_history(fake_device *device, uint32_t slot, uint32_t count) {
    uint64_t history = 0;
    for (uint32_t position = 0; position < count; position++) {
        history = absorb(history, *place(device, slot, position));
    }
    return history;
}

static void run_device(world *self, const step *work) {
    fake_device *device = &self->device;
    for (const step_span *span = work->spans; span < work->spans + work->span_count; span++) {
        const client *owner = CONTAINER_OF(self->scheduler.slots[span->slot], client, sequence);
        if (owner->sequence.took_slot) {
            device->seeds[span->slot] = owner->seed;
        }
        uint32_t end = (uint32_t)divide_up(span->first_position + span->row_count, PAGE_TOKENS);
        for (uint32_t i = span->first_changed_page; i < end; i++) {
            device->tables[span->slot][i] =
                work->page_tables[span->slot * work->page_table_stride + i];
            assert_true(device->tables[span->slot][i] < self->scheduler.pages.count);
        }
    }
    for (uint32_t row = 0; row < work->row_count; row++) {
        uint32_t position = work->positions[row];
        uint64_t history = read_history(device, work->slots[row], position);
        *place(device, work->slots[row], position) =
            entry_for(history, work->tokens[row], position);
    }
    for (uint32_t i = 0; i < work->output_count; i++) {
        uint32_t row = work->outputs[i].row;
        uint64_t history = read_history(device, work->slots[row], work->positions[row] + 1);
        work->results[i].chosen =
            predict(history, device->seeds[work->slots[row]], work->outputs[i].known);
    }
}

/* ---- Invariants ---- */

static void check_step(const world *self, const step *work) {
    assert_in_range(work->row_count, 1, self->scheduler.limits.batch_tokens);
    assert_in_range(work->span_count, 1, self->scheduler.limits.max_requests);
    for (uint32_t i = 1; i < work->span_count; i++) {
        assert_false(work->spans[i].row_count == 1 && work->spans[i - 1].row_count > 1);
    }
}

static void check_pools(const world *self) {
    const scheduler *sched = &self->scheduler;
    uint32_t holders[PAGES_MAX] = {0};
    uint32_t token_blocks = sched->tokens.free_count;
    uint32_t score_blocks = sched->scores.free_count;
    for (uint32_t i = 0; i < self->client_count; i++) {
        const sequence *item = &self->clients[i].sequence;
        token_blocks += item->tokens.block_count;
        score_blocks += item->scores.block_count;
        assert_true(item->page_count == 0 || item->state == SEQUENCE_RUNNING);
        for (uint32_t j = 0; j < item->page_count; j++) {
            holders[sched->step.page_tables[item->slot * sched->step.page_table_stride + j]]++;
        }
    }
    uint32_t idle = 0;
    for (uint32_t i = 0; i < sched->pages.count; i++) {
        assert_int_equal(sched->pages.pages[i].holders, holders[i]);
        idle += holders[i] == 0;
    }
    assert_int_equal(sched->pages.idle_count, idle);
    assert_int_equal(sched->tokens.block_count, token_blocks);
    assert_int_equal(sched->scores.block_count, score_blocks);
}

/* ---- Clients ---- */

static void close_client(world *self, client *who) {
    sequence *item = &who->sequence;
    for (uint32_t position = 0; position < item->token_count; position++) {
        assert_int_equal(sched_token(&self->scheduler, item, position), who->expected[position]);
        const step_result *score = sched_score(&self->scheduler, item, position);
        assert_true(score == NULL || score->chosen.score == who->expected_scores[position]);
        assert_true(score != NULL || position < item->scored_from || !sched_is_complete(item));
    }
    self->completions += sched_is_complete(item);
    self->cancels += !sched_is_complete(item);
    sched_release(&self->scheduler, item);
    who->is_open = false;
}

static void open_client(world *self, client *who, sequence request, uint32_t shared_count) {
    if (!sched_has_room(&self->scheduler, request.prompt_count, 1)) {
        self->refusals++;
        return;
    }
    /* Take the start of what another client sent and got, as a next turn or a retry does. */
    client earlier = self->clients[roll(self, self->client_count)];
    *who = (client){.sequence = request, .is_open = true, .seed = roll(self, 3)};
    for (uint32_t i = 0; i < request.prompt_count; i++) {
        who->expected[i] =
            i < shared_count ? earlier.expected[i] : (plim_token)roll(self, VOCABULARY);
    }
    run_oracle(who);
    sched_submit(&self->scheduler, &who->sequence, who->expected);
    if (sched_is_complete(&who->sequence)) {
        sched_finish(&self->scheduler, &who->sequence);
    }
}

static void open_random_client(world *self, client *who) {
    uint32_t context = self->scheduler.limits.context;
    sequence request = {.prompt_count = roll(self, 8) == 0 ? context : 1 + roll(self, context)};
    uint32_t room = context - request.prompt_count;
    request.final_count = request.prompt_count + (roll(self, 4) == 0 ? room : roll(self, room + 1));
    const uint32_t scoring[] = {SCORE_NOTHING, SCORE_NOTHING, 1, request.prompt_count};
    request.scored_from = scoring[roll(self, COUNT_OF(scoring))];
    request.allowed_count =
        roll(self, 4) == 0 ? request.prompt_count + 1 + roll(self, 9) : UINT32_MAX;
    open_client(self, who, request, roll(self, 2) * roll(self, 2 * context));
}

static void act(world *self, client *who) {
    sequence *item = &who->sequence;
    if (!who->is_open) {
        open_random_client(self, who);
    } else if (item->state == SEQUENCE_FINISHED || (item->step_rows == 0 && roll(self, 12) == 0)) {
        close_client(self, who);
    } else if (item->allowed_count != UINT32_MAX) {
        item->allowed_count += roll(self, 30);
    }
}

/* ---- The world ---- */

static bool run_step(world *self, bool with_interruptions) {
    const step *work = sched_next(&self->scheduler);
    if (work == NULL) {
        return false;
    }
    check_step(self, work);
    if (with_interruptions) { /* clients come and go while the device is busy */
        act(self, &self->clients[roll(self, self->client_count)]);
    }
    run_device(self, work);
    sched_apply(&self->scheduler);
    for (uint32_t i = 0; i < work->span_count; i++) {
        sequence *item = self->scheduler.slots[work->spans[i].slot];
        if (sched_is_complete(item)) {
            sched_finish(&self->scheduler, item);
        }
    }
    check_pools(self);
    return true;
}

/* With nobody new and everyone reading, there is always a step to run until all have finished. */
static void drain(world *self) {
    for (bool is_anyone_left = true; is_anyone_left;) {
        is_anyone_left = false;
        for (client *who = self->clients; who < self->clients + self->client_count; who++) {
            who->sequence.allowed_count = UINT32_MAX;
            if (who->is_open && who->sequence.state == SEQUENCE_FINISHED) {
                close_client(self, who);
            }
            is_anyone_left |= who->is_open;
        }
        assert_true(run_step(self, false) == is_anyone_left);
        assert_in_range(self->scheduler.counters.steps, 0,
                        TICKS + CLIENTS_MAX * CONTEXT_MAX * CONTEXT_MAX);
    }
    check_pools(self);
    assert_int_equal(self->scheduler.pages.idle_count, self->scheduler.pages.count);
    assert_int_equal(self->scheduler.unstarted_tokens, 0);
}

static void begin_with(world *self, const plim_limits *limits) {
    self->client_count = limits->max_requests + limits->max_queue;
    plim_error error;
    sched_plan(&self->scheduler, limits, &self->regions);
    assert_true(plan_commit(&self->regions, &error));
    sched_init(&self->scheduler);
}

static void begin(world *self, uint64_t seed) {
    *self = (world){.generator = sampler_mix(seed)};
    plim_limits limits = {.context = 2 + roll(self, CONTEXT_MAX - 1)};
    limits.kv_tokens = limits.context + roll(self, 2) * roll(self, 2 * limits.context);
    limits.max_requests = 1 + roll(self, SLOTS_MAX);
    limits.max_queue = roll(self, CLIENTS_MAX - SLOTS_MAX + 1);
    limits.batch_tokens = limits.max_requests + roll(self, 100);
    limits.queue_tokens = limits.kv_tokens + roll(self, 3 * limits.context);
    begin_with(self, &limits);
}

TEST(every_request_gets_the_tokens_it_would_get_alone) {
    static world self;
    uint64_t totals[5] = {0};
    for (uint64_t seed = 0; seed < *(const uint64_t *)*state; seed++) {
        begin(&self, seed);
        for (int tick = 0; tick < TICKS; tick++) {
            if (!run_step(&self, roll(&self, 3) == 0) || roll(&self, 4) == 0) {
                act(&self, &self.clients[roll(&self, self.client_count)]);
            }
        }
        drain(&self);
        const uint64_t counts[] = {self.completions, self.cancels, self.refusals,
                                   self.scheduler.counters.pauses,
                                   self.scheduler.counters.prompt_tokens_cached};
        for (size_t i = 0; i < COUNT_OF(totals); i++) {
            totals[i] += counts[i];
        }
        plan_release(&self.regions);
    }
    print_message("%lu completed, %lu cancelled, %lu refused, %lu pauses, %lu cached tokens\n",
                  totals[0], totals[1], totals[2], totals[3], totals[4]);
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        assert_true(totals[i] > 0); /* or the world is too tame to show anything */
    }
}

TEST(the_advertised_capacity_runs_together_without_a_pause) {
    static world self;
    for (uint64_t seed = 0; seed < *(const uint64_t *)*state; seed++) {
        begin(&self, seed);
        const plim_limits *limits = &self.scheduler.limits;
        uint32_t tokens_left = limits->kv_tokens;
        uint32_t count = MIN(limits->max_requests, tokens_left / 2);
        for (uint32_t i = 0; i < count; i++) {
            uint32_t most = MIN(limits->context, tokens_left - 2 * (count - 1 - i));
            uint32_t length = i == count - 1 ? most : 2 + roll(&self, most - 1);
            tokens_left -= length;
            sequence request = {.prompt_count = 1 + roll(&self, length - 1),
                                .final_count = length,
                                .scored_from = 1};
            /* Each rests one token short of its end, so that all are at their largest at once. */
            request.allowed_count = MAX(length - 1, request.prompt_count + 1);
            open_client(&self, &self.clients[i], request, 0);
        }
        while (run_step(&self, false)) {
        }
        assert_int_equal(self.scheduler.counters.waiting, 0);
        for (uint32_t i = 0; i < count; i++) {
            assert_int_equal(self.clients[i].sequence.token_count,
                             self.clients[i].sequence.allowed_count);
        }
        drain(&self);
        assert_int_equal(self.completions, count);
        assert_int_equal(self.scheduler.counters.pauses, 0);
        plan_release(&self.regions);
    }
}

/* Equal requests share their pages, so nothing but the pool of scores holds them back. */
TEST(requests_that_outgrow_the_pool_of_scores_all_finish) {
    static world self;
    plim_limits limits = {.context = CONTEXT_MAX,
                          .kv_tokens = CONTEXT_MAX,
                          .max_requests = SLOTS_MAX,
                          .batch_tokens = 64,
                          .queue_tokens = CONTEXT_MAX};
    begin_with(&self, &limits);
    for (client *who = self.clients; who < self.clients + SLOTS_MAX; who++) {
        *who =
            (client){.sequence = {.prompt_count = 1, .final_count = CONTEXT_MAX, .scored_from = 1},
                     .is_open = true};
        run_oracle(who);
        sched_submit(&self.scheduler, &who->sequence, who->expected);
    }
    assert_true(SLOTS_MAX * chain_blocks_for(CONTEXT_MAX) > self.scheduler.scores.block_count);
    drain(&self);
    assert_int_equal(self.completions, SLOTS_MAX);
    plan_release(&self.regions);
}

TEST(a_prefill_takes_a_whole_batch_only_while_nobody_decodes) {
    static world self;
    plim_limits limits = {.context = CONTEXT_MAX,
                          .kv_tokens = KV_TOKENS_MAX,
                          .max_requests = 2,
                          .batch_tokens = 80,
                          .queue_tokens = KV_TOKENS_MAX};
    begin_with(&self, &limits);
    sequence request = {.prompt_count = 100,
                        .final_count = 200,
                        .scored_from = SCORE_NOTHING,
                        .allowed_count = UINT32_MAX};
    const uint32_t expected_rows[] = {80, 20, 30, 30};
    for (uint32_t i = 0; i < COUNT_OF(expected_rows); i++) {
        if (i % 2 == 0) {
            open_client(&self, &self.clients[i / 2], request, 0);
        }
        assert_true(run_step(&self, false));
        assert_int_equal(self.scheduler.step.row_count, expected_rows[i]);
    }
    drain(&self);
    plan_release(&self.regions);
}

int main(int argument_count, char **arguments) {
    uint64_t seeds = argument_count > 1 ? strtoull(arguments[1], NULL, 10) : 300;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_request_gets_the_tokens_it_would_get_alone, &seeds),
        cmocka_unit_test_prestate(the_advertised_capacity_runs_together_without_a_pause, &seeds),
        cmocka_unit_test(requests_that_outgrow_the_pool_of_scores_all_finish),
        cmocka_unit_test(a_prefill_takes_a_whole_batch_only_while_nobody_decodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
