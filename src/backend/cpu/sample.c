#include "backend/cpu/sample.h"

#include <float.h>

#include "base/math.h"

/* The `count` highest logits, in order. NaN counts as the lowest of all. */
static void find_top(const sample_task *task, uint32_t count, plim_scored_token *top) {
    uint32_t found = 0;
    for (uint32_t token = 0; token < task->vocabulary; token++) {
        float logit = task->logits[token];
        if (found == count && !(logit > top[count - 1].score)) {
            continue;
        }
        logit = isnan(logit) ? -INFINITY : logit;
        found += found < count;
        uint32_t place = found - 1;
        for (; place > 0 && logit > top[place - 1].score; place--) {
            top[place] = top[place - 1];
        }
        top[place] = (plim_scored_token){(plim_token)token, logit};
    }
}

static void score(const sample_task *task, step_result *result) {
    uint32_t count = MAX(task->settings->top_logprobs, 1);
    find_top(task, count, result->top);
    float highest = result->top[0].score;
    float log_total =
        logf(task->kernels->sum_exponentials(task->logits, task->vocabulary, highest));
    for (uint32_t i = 0; i < count; i++) {
        result->top[i].score = result->top[i].score - highest - log_total;
    }
    result->chosen.score = task->logits[result->chosen.token] - highest - log_total;
}

/* Makes a candidate of every token, with biases and penalties applied, and returns the best. */
static candidate adjust(const sample_task *task) {
    const sampler *settings = task->settings;
    candidate *all = task->candidates;
    for (uint32_t token = 0; token < task->vocabulary; token++) {
        all[token] = (candidate){.token = (plim_token)token, .logit = task->logits[token]};
    }
    for (uint32_t i = 0; i < settings->bias_count; i++) {
        all[settings->biases[i].token].logit += settings->biases[i].score;
    }
    bool penalises = sampler_has_penalties(settings);
    candidate best = {.logit = -INFINITY};
    for (uint32_t token = 0; token < task->vocabulary; token++) {
        if (penalises && task->seen[token] != 0) {
            all[token].logit = sampler_penalise(settings, all[token].logit, task->seen[token]);
        }
        if (all[token].logit > best.logit) {
            best = all[token];
        }
    }
    return best;
}

static void swap(candidate *a, candidate *b) {
    candidate held = *a;
    *a = *b;
    *b = held;
}

/* Moves to the front the fewest candidates of the highest ranks whose mass reaches `target`, with
 * their ties, and returns how many they are. A quickselect, so linear on average. */
static uint32_t keep_highest(candidate *all, uint32_t count, double target) {
    uint32_t kept = 0;
    uint32_t end = count; /* those from `kept` to `end` are undecided */
    target = MAX(target, DBL_MIN);
    while (kept < end && target > 0) {
        float pivot = all[kept + sampler_mix((uint64_t)kept << 32 | end) % (end - kept)].rank;
        uint32_t above = kept;
        uint32_t below = end;
        double above_mass = 0;
        double equal_mass = 0;
        for (uint32_t i = kept; i < below;) {
            if (all[i].rank > pivot) {
                above_mass += all[i].mass;
                swap(&all[i++], &all[above++]);
            } else if (all[i].rank < pivot) {
                swap(&all[i], &all[--below]);
            } else {
                equal_mass += all[i++].mass;
            }
        }
        if (above_mass >= target) {
            end = above;
        } else {
            target -= above_mass + equal_mass;
            kept = below;
        }
    }
    return kept;
}

static double weigh(candidate *all, uint32_t count) {
    double total = 0;
    for (uint32_t i = 0; i < count; i++) {
        all[i].mass = expf(all[i].logit);
        total += all[i].mass;
    }
    return total;
}

/* Typical tokens are those whose surprise is nearest the entropy: whose logit is nearest the mean.
 */
static uint32_t keep_typical(candidate *all, uint32_t count, float share) {
    double total = weigh(all, count);
    double mean = 0;
    for (uint32_t i = 0; i < count; i++) {
        mean += all[i].mass / total * all[i].logit;
    }
    for (uint32_t i = 0; i < count; i++) {
        all[i].rank = -fabsf(all[i].logit - (float)mean);
    }
    return keep_highest(all, count, share * total);
}

static uint32_t keep_from(candidate *all, uint32_t count, float lowest_logit) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (all[i].logit >= lowest_logit) {
            all[kept++] = all[i];
        }
    }
    return kept;
}

static uint32_t filter(const sample_task *task, float best_logit) {
    const sampler *settings = task->settings;
    candidate *all = task->candidates;
    for (uint32_t i = 0; i < task->vocabulary; i++) {
        all[i].logit = (all[i].logit - best_logit) / settings->temperature;
        all[i].rank = all[i].logit;
        all[i].mass = 1;
    }
    uint32_t count = keep_from(all, task->vocabulary, -SAMPLER_REACH);
    if (settings->top_k != 0 && settings->top_k < count) {
        count = keep_highest(all, count, settings->top_k);
    }
    if (settings->top_p < 1) {
        count = keep_highest(all, count, settings->top_p * weigh(all, count));
    }
    if (settings->min_p > 0) {
        count = keep_from(all, count, logf(settings->min_p));
    }
    return settings->typical_p < 1 ? keep_typical(all, count, settings->typical_p) : count;
}

static plim_token find_likeliest(const sample_task *task) {
    plim_scored_token best = {0, -INFINITY};
    for (uint32_t token = 0; token < task->vocabulary; token++) {
        if (task->logits[token] > best.score) {
            best = (plim_scored_token){(plim_token)token, task->logits[token]};
        }
    }
    return best.token;
}

static plim_token choose(const sample_task *task) {
    const sampler *settings = task->settings;
    if (settings->temperature == 0 && settings->bias_count == 0 &&
        !sampler_has_penalties(settings)) {
        return find_likeliest(task);
    }
    candidate best = adjust(task);
    uint32_t count = settings->temperature == 0 ? 0 : filter(task, best.logit);
    float highest = -INFINITY;
    for (const candidate *each = task->candidates; each < task->candidates + count; each++) {
        float draw = each->logit + sampler_noise(settings->seed, task->position, each->token);
        if (draw > highest) {
            highest = draw;
            best = *each;
        }
    }
    return best.token;
}

void sample_row(const sample_task *task, step_result *result) {
    plim_token token = task->known;
    if (token == TOKEN_NONE) {
        token = choose(task);
        task->seen[token] = sampler_count_output(task->seen[token]);
    }
    result->chosen = (plim_scored_token){.token = token};
    if (task->settings->logprobs) {
        score(task, result);
    }
}
