#include "base/math.h"
#include "plan/fit.h"
#include "unit.h"

static uint64_t cost_bytes(const plim_limits *limits) {
    return 1000 * MIB + (uint64_t)limits->kv_tokens * 128 * KIB + 8 * MIB * limits->max_requests +
           (uint64_t)limits->batch_tokens * 64 * KIB;
}

static void measure(void *context, const plim_limits *limits, uint64_t totals[PLAN_DEVICES_MAX]) {
    (void)context;
    assert_true(limits->kv_tokens >= limits->context);
    assert_true(limits->batch_tokens >= limits->max_requests);
    totals[PLAN_HOST] = cost_bytes(limits);
    totals[PLAN_ACCELERATOR] = 0;
}

static fit_problem problem_with(uint64_t budget_bytes, plim_limits given) {
    return (fit_problem){
        .given = given,
        .preferred = {.context = 32768,
                      .kv_tokens = UINT32_MAX,
                      .max_requests = 8,
                      .batch_tokens = 256},
        .budgets = {{"host", "--memory", budget_bytes, budget_bytes}},
        .measure = measure,
    };
}

static plim_limits fitted(fit_problem problem) {
    plim_limits limits;
    plim_error error;
    assert_true(fit_limits(&problem, &limits, &error));
    assert_true(cost_bytes(&limits) <= problem.budgets[PLAN_HOST].bytes);
    return limits;
}

TEST(ample_memory_gives_every_slot_a_whole_context) {
    plim_limits limits = fitted(problem_with(100 * GIB, (plim_limits){0}));
    assert_int_equal(limits.context, 32768);
    assert_int_equal(limits.max_requests, 8);
    assert_int_equal(limits.kv_tokens, 8 * 32768);
}

TEST(context_comes_before_slots) {
    plim_limits limits = fitted(problem_with(2 * GIB, (plim_limits){0}));
    assert_int_equal(limits.context, 8192);
    assert_int_equal(limits.max_requests, 1);
}

TEST(the_pool_bounds_the_context) {
    plim_limits limits = fitted(problem_with(100 * GIB, (plim_limits){.kv_tokens = 1000}));
    assert_int_equal(limits.context, 1000);
    assert_int_equal(limits.kv_tokens, 1000);
}

TEST(the_easy_budget_is_passed_only_for_a_useful_context) {
    fit_problem problem = problem_with(100 * GIB, (plim_limits){0});
    problem.budgets[PLAN_HOST].easy_bytes = 512 * MIB;
    assert_int_equal(fitted(problem).kv_tokens, 4096);
    problem.budgets[PLAN_HOST].easy_bytes = 2 * GIB;
    assert_int_equal(fitted(problem).kv_tokens, 8192);
}

TEST(a_refusal_says_by_how_much_and_what_fits) {
    fit_problem problem = problem_with(2 * GIB, (plim_limits){.context = 16384, .max_requests = 4});
    plim_limits limits;
    plim_error error;
    assert_false(fit_limits(&problem, &limits, &error));
    assert_int_equal(error.status, PLIM_ERROR_MEMORY);
    assert_contains(error.message, "1.01 GiB over");
    assert_contains(error.message, "--context 7936 --kv-tokens 7936 --max-requests 4");
    assert_contains(error.message, "--memory 3082M");

    problem = problem_with(500 * MIB, (plim_limits){0});
    assert_false(fit_limits(&problem, &limits, &error));
    assert_contains(error.message, "smaller or more quantised model");
}

TEST(limits_that_were_set_are_kept_or_refused) {
    uint64_t generator = 0;
    int refusals = 0;
    for (int round = 0; round < 2000; round++) {
        plim_limits given = {.context =
                                 random_below(&generator, 2) * random_below(&generator, 32768)};
        given.kv_tokens =
            random_below(&generator, 2) * (given.context + random_below(&generator, 9999));
        given.max_requests = random_below(&generator, 2) * random_below(&generator, 300);
        fit_problem problem = problem_with(GIB + random_below(&generator, 6000) * MIB, given);
        plim_limits limits;
        plim_error error;
        if (!fit_limits(&problem, &limits, &error)) {
            refusals++;
            continue;
        }
        assert_true(cost_bytes(&limits) <= problem.budgets[PLAN_HOST].bytes);
        assert_true(given.context == 0 || limits.context == given.context);
        assert_true(given.kv_tokens == 0 || limits.kv_tokens == given.kv_tokens);
        assert_true(given.max_requests == 0 || limits.max_requests == given.max_requests);
    }
    assert_in_range(refusals, 100, 1900);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ample_memory_gives_every_slot_a_whole_context),
        cmocka_unit_test(context_comes_before_slots),
        cmocka_unit_test(the_pool_bounds_the_context),
        cmocka_unit_test(the_easy_budget_is_passed_only_for_a_useful_context),
        cmocka_unit_test(a_refusal_says_by_how_much_and_what_fits),
        cmocka_unit_test(limits_that_were_set_are_kept_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
