/* Finding the parts of OPERATION_DELTA. `channels` holds each row's convolved queries, keys and
 * values, and the recurrence leaves its outputs in place of the values. */
#ifndef BACKEND_CUDA_KERNELS_DELTA_CUH
#define BACKEND_CUDA_KERNELS_DELTA_CUH

#include "backend/cuda/kernels/common.cuh"

/* Where a head's query starts among the channels; its key is `key_distance` further on. */
DEVICE_INLINE uint32_t query_channel(const cuda_delta &job, uint32_t head) {
    return job.key_width *
           (job.cycles_key_heads ? head % job.key_heads : head / (job.heads / job.key_heads));
}

DEVICE_INLINE uint32_t key_distance(const cuda_delta &job) {
    return job.key_heads * job.key_width;
}

DEVICE_INLINE uint32_t value_channel(const cuda_delta &job, uint32_t head) {
    return 2 * key_distance(job) + head * job.value_width;
}

/* A head's S in a copy of the state, or NULL for STATE_NONE. The history follows the last S. */
DEVICE_INLINE float *state_of(const cuda_delta &job, uint32_t copy, uint32_t head) {
    return copy == STATE_NONE
               ? nullptr
               : job.states + copy * job.state_floats + head * job.key_width * job.value_width;
}

struct delta_rates {
    float log_decay;
    float strength;
};

DEVICE_INLINE delta_rates rates_of(const cuda_delta &job, size_t row, uint32_t head) {
    const float *b = job.projected + (row + 1) * job.projected_width - 2 * job.heads + head;
    float a = b[job.heads] + job.step_bias[head];
    return {-job.rates[head] * (fmaxf(a, 0) + log1pf(expf(-fabsf(a)))), 1 / (1 + expf(-*b))};
}

#endif
