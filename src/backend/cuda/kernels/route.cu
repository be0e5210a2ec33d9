/* Choosing each row's experts, sorting the choices by expert, and adding the results up again. */
#include "backend/cuda/kernels/common.cuh"

namespace {

constexpr int THREADS = 512;
constexpr int WARPS = THREADS / WARP_LANES;
constexpr int LANE_EXPERTS = ROUTED_EXPERTS_MAX / WARP_LANES;

/* Orders floats as unsigned integers. No float that saturate gives maps to 0. */
DEVICE_INLINE uint32_t ordered_bits(float value) {
    uint32_t bits = __float_as_uint(value + 0.0F);
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

/* A warp leaves the row's experts in `places`, and their shares. */
DEVICE_INLINE void route_row(const cuda_routing &job, size_t row) {
    uint32_t lane = threadIdx.x % WARP_LANES;
    const float *logits = job.logits + row * job.experts;
    uint32_t keys[LANE_EXPERTS];
#pragma unroll
    for (int i = 0; i < LANE_EXPERTS; i++) {
        uint32_t expert = i * WARP_LANES + lane;
        keys[i] = expert < job.experts ? ordered_bits(saturate(logits[expert])) : 0;
    }
    uint32_t own_expert = 0; /* lane r keeps the one of rank r */
    for (uint32_t rank = 0; rank < job.chosen; rank++) {
        uint32_t best = 0;
        uint32_t expert = 0;
#pragma unroll
        for (int i = 0; i < LANE_EXPERTS; i++) {
            expert = keys[i] > best ? i * WARP_LANES + lane : expert;
            best = max(best, keys[i]);
        }
        bool has_best = best == __reduce_max_sync(ALL_LANES, best);
        expert = __reduce_min_sync(ALL_LANES, has_best ? expert : UINT32_MAX);
        own_expert = lane == rank ? expert : own_expert;
#pragma unroll
        for (int i = 0; i < LANE_EXPERTS; i++) {
            keys[i] = i * WARP_LANES + lane == expert ? 0 : keys[i];
        }
    }
    float logit = saturate(logits[own_expert]);
    float highest = __shfl_sync(ALL_LANES, logit, 0);
    float share = lane < job.chosen ? expf(logit - highest) : 0;
    float total = job.renormalises ? share : 0;
    for (uint32_t expert = lane; !job.renormalises && expert < job.experts; expert += WARP_LANES) {
        total += expf(saturate(logits[expert]) - highest);
    }
    share /= warp_sum(total);
    if (lane < job.chosen) {
        job.places[row * job.chosen + lane] = own_expert;
        job.shares[row * job.chosen + lane] =
            job.scales != nullptr ? share * job.scales[own_expert] : share;
    }
}

__global__ void __launch_bounds__(THREADS) route(const __grid_constant__ cuda_routing job) {
    uint32_t row = blockIdx.x * WARPS + threadIdx.x / WARP_LANES;
    uint32_t rows = *job.batch.count;
    await_inputs();
    if (row < rows) {
        route_row(job, row);
    }
}

/* The sum of the values of the threads before this one. */
DEVICE_INLINE uint32_t sum_before(uint32_t value) {
    __shared__ uint32_t of_warps[WARPS];
    uint32_t lane = threadIdx.x % WARP_LANES;
    uint32_t sum = warp_running_sum(value);
    __syncthreads();
    if (lane == WARP_LANES - 1) {
        of_warps[threadIdx.x / WARP_LANES] = sum;
    }
    __syncthreads();
    return sum - value +
           __reduce_add_sync(ALL_LANES, lane < threadIdx.x / WARP_LANES ? of_warps[lane] : 0);
}

/* One block, with a thread for each expert. An expert's rows come in any order, which no result
 * depends on. A step of few rows is routed here too, which saves a launch. */
__global__ void __launch_bounds__(THREADS) sort(const __grid_constant__ cuda_routing job) {
    static_assert(THREADS == ROUTED_EXPERTS_MAX);
    __shared__ uint32_t counts[THREADS];
    uint32_t rows = *job.batch.count;
    uint32_t expert = threadIdx.x;
    counts[expert] = 0;
    await_inputs();
    if (job.batch.capacity <= WARPS && threadIdx.x / WARP_LANES < rows) {
        route_row(job, threadIdx.x / WARP_LANES);
    }
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < rows * job.chosen; i += THREADS) {
        atomicAdd(&counts[job.places[i]], 1);
    }
    __syncthreads();
    uint32_t count = counts[expert];
    uint32_t first = sum_before(count);
    uint32_t group = sum_before(count_of_parts(count, job.groups.rows_max));
    for (uint32_t done = 0; done < count; done += job.groups.rows_max) {
        job.groups.list[group++] = {expert, first + done, min(count - done, job.groups.rows_max)};
    }
    if (expert == THREADS - 1) {
        *job.groups.count = group;
        *job.place_count = rows * job.chosen;
    }
    counts[expert] = first;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < rows * job.chosen; i += THREADS) {
        uint32_t place = atomicAdd(&counts[job.places[i]], 1);
        job.places[i] = place;
        job.sources[place] = i / job.chosen;
    }
}

constexpr int COMBINE_THREADS = 128;

__global__ void combine(const __grid_constant__ cuda_routing job, const float *results,
                        uint32_t width, float *output, bool adds) {
    size_t row = blockIdx.x;
    uint32_t column = (blockIdx.y * COMBINE_THREADS + threadIdx.x) * 4;
    if (!await_row(job.batch) || column >= width) {
        return;
    }
    float4 &target = *(float4 *)(output + row * width + column);
    float4 before = adds ? target : float4{};
    float4 sum = {};
#pragma unroll 8
    for (size_t i = row * job.chosen; i < (row + 1) * job.chosen; i++) {
        float4 part = *(const float4 *)(results + (size_t)job.places[i] * width + column);
        float share = job.shares[i];
        sum = {fmaf(share, part.x, sum.x), fmaf(share, part.y, sum.y), fmaf(share, part.z, sum.z),
               fmaf(share, part.w, sum.w)};
    }
    target = {before.x + sum.x, before.y + sum.y, before.z + sum.z, before.w + sum.w};
}

} // namespace

void cuda_route(cuda_queue *queue, const cuda_routing *job) {
    if (job->batch.capacity > WARPS) {
        launch(queue, route, {count_of_parts(job->batch.capacity, WARPS), THREADS}, *job);
    }
    launch(queue, sort, {1, THREADS}, *job);
}

void cuda_combine(cuda_queue *queue, const cuda_routing *job, const float *results, uint32_t width,
                  float *output, bool adds) {
    launch(queue, combine, thread_for_each(job->batch, width / 4, COMBINE_THREADS), *job, results,
           width, output, adds);
}
