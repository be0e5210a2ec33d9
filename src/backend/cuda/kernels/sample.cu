/* OPERATION_SAMPLE, as program/sampler.h defines it, with a block for each row.
 *
 * Nothing is sorted or moved. Each filter is a threshold, found by a radix select whose sums are
 * integers, so the result does not depend on the order in which threads run. */
#include "backend/cuda/kernels/common.cuh"

namespace {

constexpr int THREADS = 1024;
constexpr float MASS_ONE = 0x1p40F; /* the mass of the likeliest token */

/* One value for each token. */
struct token_values {
    const float *values;
    uint32_t count;

    /* Calls `use(token, value)` for this thread's share, in rising order. */
    template <typename function>
    DEVICE_INLINE void for_each(function use) const {
        constexpr int AT_ONCE = 16; /* loads in flight for each thread */
        for (uint32_t first = threadIdx.x; first < count; first += AT_ONCE * THREADS) {
            float loaded[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                loaded[i] = first + i * THREADS < count ? values[first + i * THREADS] : 0;
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                if (first + i * THREADS < count) {
                    use((plim_token)(first + i * THREADS), loaded[i]);
                }
            }
        }
    }

    DEVICE_INLINE void masked_copy(const uint32_t *__restrict__ mask,
                                   float *__restrict__ copy) const {
#pragma unroll 16
        for (uint32_t token = threadIdx.x; token < count; token += THREADS) {
            copy[token] = sampler_mask(mask, token, values[token]);
        }
    }
};

/* ---- The highest ---- */

constexpr plim_token NOBODY = INT32_MAX;

DEVICE_INLINE bool precedes(plim_scored_token a, plim_scored_token b) {
    return a.score > b.score || (a.score == b.score && a.token < b.token);
}

DEVICE_INLINE plim_scored_token first_in_warp(plim_scored_token own) {
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) {
        plim_scored_token other = {__shfl_xor_sync(ALL_LANES, own.token, distance),
                                   __shfl_xor_sync(ALL_LANES, own.score, distance)};
        own = precedes(other, own) ? other : own;
    }
    return own;
}

__device__ plim_scored_token first_in_block(plim_scored_token own) {
    __shared__ plim_scored_token of_warps[THREADS / WARP_LANES];
    own = first_in_warp(own);
    __syncthreads();
    if (threadIdx.x % WARP_LANES == 0) {
        of_warps[threadIdx.x / WARP_LANES] = own;
    }
    __syncthreads();
    return first_in_warp(of_warps[threadIdx.x % WARP_LANES]);
}

/* The token that comes next after `previous`. NaN counts as the lowest of all. */
__device__ __noinline__ plim_scored_token find_next(token_values logits,
                                                    plim_scored_token previous) {
    plim_scored_token best = {NOBODY, -INFINITY};
    logits.for_each([&](plim_token token, float logit) {
        plim_scored_token each = {token, fmaxf(logit, -INFINITY)};
        best = precedes(previous, each) && precedes(each, best) ? each : best;
    });
    return first_in_block(best);
}

__device__ __noinline__ plim_scored_token find_highest(token_values logits) {
    plim_scored_token best = {0, -INFINITY};
    logits.for_each([&](plim_token token, float logit) {
        best = logit > best.score ? plim_scored_token{token, logit} : best;
    });
    return first_in_block(best);
}

/* ---- Filters ---- */

/* Tokens are ranked by nearness to `centre`. Logits are at most 0, so that is a centre too. */
struct ranking {
    float centre;
    bool counts_tokens; /* each weighs 1, and not its probability */

    /* The bits of floats that are not negative rise with their values. */
    DEVICE_INLINE uint32_t distance(float logit) const {
        return __float_as_uint(fabsf(logit - centre));
    }
    DEVICE_INLINE uint64_t mass(float logit) const {
        return counts_tokens ? 1 : (uint64_t)(expf(logit) * MASS_ONE);
    }
};

/* Shared memory adds 32 bits natively, and 64 only in a loop. */
DEVICE_INLINE void add_mass(uint2 *bin, uint64_t mass) {
    uint32_t low = (uint32_t)mass;
    uint32_t high = (uint32_t)(mass >> 32) + (atomicAdd(&bin->x, low) > ~low);
    if (high != 0) {
        atomicAdd(&bin->y, high);
    }
}

/* The sum of the values of the threads before this one. Two calls need a barrier between them. */
DEVICE_INLINE uint64_t sum_before(uint64_t own) {
    __shared__ uint64_t of_warps[THREADS / WARP_LANES];
    uint32_t lane = threadIdx.x % WARP_LANES;
    uint32_t warp = threadIdx.x / WARP_LANES;
    uint64_t sum = warp_running_sum(own);
    if (lane == WARP_LANES - 1) {
        of_warps[warp] = sum;
    }
    __syncthreads();
    return sum - own + warp_sum(lane < warp ? of_warps[lane] : 0);
}

/* Among logits from `lowest` up, the least distance within which the mass reaches `amount`: a
 * number of tokens, or else a share of the whole. The distance is found 11 bits at a time. */
__device__ __noinline__ float find_reach(token_values logits, float lowest, ranking order,
                                         double amount) {
    constexpr int DIGIT_BITS = 11;
    __shared__ uint2 bins[2 * THREADS];
    __shared__ uint32_t found_digit;
    __shared__ uint64_t still_wanted;
    uint32_t prefix = 0;
    uint64_t wanted = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint2 *own = &bins[2 * threadIdx.x];
        own[0] = {};
        own[1] = {};
        __syncthreads();
        logits.for_each([&](plim_token, float logit) {
            uint32_t digits = order.distance(logit) >> shift;
            if (logit >= lowest && digits >> DIGIT_BITS == prefix) {
                add_mass(&bins[digits % (1 << DIGIT_BITS)], order.mass(logit));
            }
        });
        __syncthreads();
        uint64_t first = (uint64_t)own[0].y << 32 | own[0].x;
        uint64_t both = first + ((uint64_t)own[1].y << 32 | own[1].x);
        if (shift == 2 * DIGIT_BITS) {
            uint64_t total = block_sum(both);
            if (total == 0) {
                return INFINITY;
            }
            wanted = (uint64_t)ceil(order.counts_tokens ? amount : amount * (double)total);
            wanted = min(max(wanted, (uint64_t)1), total);
        }
        uint64_t before = sum_before(both);
        if (before < wanted && wanted <= before + both) {
            bool is_second = wanted > before + first;
            found_digit = 2 * threadIdx.x + is_second;
            still_wanted = wanted - before - (is_second ? first : 0);
        }
        __syncthreads();
        prefix = prefix << DIGIT_BITS | found_digit;
        wanted = still_wanted;
    }
    return __uint_as_float(prefix);
}

__device__ float find_mean(token_values logits, float lowest) {
    double total = 0;
    double weighted = 0;
    logits.for_each([&](plim_token, float logit) {
        if (logit >= lowest) {
            total += expf(logit);
            weighted += (double)expf(logit) * logit;
        }
    });
    return (float)(block_sum(weighted) / block_sum(total));
}

/* `logits` have been shifted so that the highest is 0, and divided by the temperature. */
__device__ plim_token draw(token_values logits, const sampler &settings, uint32_t position) {
    float lowest = -SAMPLER_REACH;
    if (settings.top_k != 0) {
        lowest = fmaxf(lowest, -find_reach(logits, lowest, {0, true}, settings.top_k));
    }
    if (settings.top_p < 1) {
        lowest = fmaxf(lowest, -find_reach(logits, lowest, {0, false}, settings.top_p));
    }
    if (settings.min_p > 0) {
        lowest = fmaxf(lowest, logf(settings.min_p));
    }
    float mean = 0;
    float reach = INFINITY;
    if (settings.typical_p < 1) {
        mean = find_mean(logits, lowest);
        reach = find_reach(logits, lowest, {mean, false}, settings.typical_p);
    }
    uint64_t seed = settings.seed;
    plim_scored_token best = {NOBODY, -INFINITY};
    for (uint32_t token = threadIdx.x; token < logits.count; token += THREADS) {
        float logit = logits.values[token];
        if (logit >= lowest && fabsf(logit - mean) <= reach) {
            float score = logit + sampler_noise(seed, position, (plim_token)token);
            best = score > best.score ? plim_scored_token{(plim_token)token, score} : best;
        }
    }
    return first_in_block(best).token;
}

/* ---- One row ---- */

__device__ void adjust(token_values logits, const sampler &settings, const uint16_t *seen,
                       const uint32_t *mask, float *adjusted) {
    if (settings.is_masked) {
        logits.masked_copy(mask, adjusted);
    } else {
        logits.for_each([&](plim_token token, float logit) { adjusted[token] = logit; });
    }
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < settings.bias_count; i += THREADS) {
        adjusted[settings.biases[i].token] += settings.biases[i].score;
    }
    __syncthreads();
    if (sampler_has_penalties(&settings)) {
        for (uint32_t token = threadIdx.x; token < logits.count; token += THREADS) {
            if (seen[token] != 0) {
                adjusted[token] = sampler_penalise(&settings, adjusted[token], seen[token]);
            }
        }
    }
}

/* Once the biases are in, each entry of `adjusted` stays with one thread, so passes need no
 * barrier. */
__device__ plim_token choose(token_values logits, const sampler &settings, const uint16_t *seen,
                             const uint32_t *mask, uint32_t position, float *adjusted) {
    if (settings.is_masked || settings.bias_count > 0 || sampler_has_penalties(&settings)) {
        adjust(logits, settings, seen, mask, adjusted);
        logits.values = adjusted;
    }
    plim_scored_token best = find_highest(logits);
    float temperature = settings.temperature;
    if (temperature == 0) {
        return best.token;
    }
    logits.for_each([&](plim_token token, float logit) {
        adjusted[token] = (logit - best.score) / temperature;
    });
    plim_token drawn = draw({adjusted, logits.count}, settings, position);
    return drawn != NOBODY ? drawn : best.token;
}

/* Writes the top tokens, and returns the chosen one's log-probability. */
__device__ float score(token_values logits, uint32_t top_count, plim_token chosen,
                       plim_scored_token *top) {
    plim_scored_token next = find_highest(logits);
    float highest = next.score;
    float total = 0;
    logits.for_each([&](plim_token, float logit) { total += expf(logit - highest); });
    float log_total = logf(block_sum(total));
    for (uint32_t i = 0; i < min(max(top_count, 1U), logits.count); i++) {
        next = i == 0 ? next : find_next(logits, next);
        if (threadIdx.x == 0) {
            top[i] = {next.token, next.score - highest - log_total};
        }
    }
    return logits.values[chosen] - highest - log_total;
}

__global__ void __launch_bounds__(THREADS) sample(const __grid_constant__ cuda_sampling job) {
    size_t row = blockIdx.x;
    bool exists = row < *job.batch.count;
    feed_output output = job.outputs[row];
    await_inputs();
    if (!exists) {
        return;
    }
    const sampler &settings = job.samplers[output.slot];
    token_values logits = {job.logits + row * job.vocabulary, job.vocabulary};
    plim_scored_token chosen = {output.known, 0};
    if (chosen.token == TOKEN_NONE) {
        uint16_t *seen = job.seen + (size_t)output.slot * job.vocabulary;
        const uint32_t *mask = job.masks + (size_t)output.slot * sampler_mask_words(job.vocabulary);
        chosen.token = choose(logits, settings, seen, mask, output.position,
                              job.adjusted + row * job.vocabulary);
        if (threadIdx.x == 0 && sampler_has_penalties(&settings)) {
            seen[chosen.token] = sampler_count_output(seen[chosen.token]);
        }
    }
    if (settings.logprobs) {
        chosen.score = score(logits, settings.top_logprobs, chosen.token, job.results[row].top);
    }
    if (threadIdx.x == 0) {
        job.results[row].chosen = chosen;
    }
}

} // namespace

void cuda_sample(cuda_queue *queue, const cuda_sampling *job) {
    launch(queue, sample, {job->batch.capacity, THREADS}, *job);
}
