/* What our two matmul kernels share. In both, 16 rows of weights are the tensor cores' first
 * operand, and 8 rows of the input are the second. */
#ifndef BACKEND_CUDA_KERNELS_MULTIPLY_CUH
#define BACKEND_CUDA_KERNELS_MULTIPLY_CUH

#include "backend/cuda/kernels/formats.cuh"

/* `lower` and `upper` are a group of weights as decoded, and `input` the same columns of a row. */
DEVICE_INLINE void multiply_group(float (&sums)[4], uint4 lower, uint4 upper, uint4 input) {
    multiply_fragments(sums, {lower.x, upper.x, lower.y, upper.y}, input.x, input.y);
    multiply_fragments(sums, {lower.z, upper.z, lower.w, upper.w}, input.z, input.w);
}

/* Panels are numbered through the matrix, or for SwiGLU through gate and up by turns. */
__host__ __device__ inline uint32_t count_panels(const cuda_product &job) {
    return count_of_parts(job.matrix.rows, PANEL_ROWS) * (job.use == PRODUCT_SWIGLU ? 2 : 1);
}

template <typename format>
DEVICE_INLINE const char *find_panel(const cuda_product &job, uint32_t number) {
    uint32_t panel_bytes = count_of_parts(job.matrix.columns, format::COLUMNS) * format::BYTES;
    bool is_gated = job.use == PRODUCT_SWIGLU;
    const char *data = is_gated && number % 2 == 1 ? job.up_data : job.matrix.data;
    return data + (size_t)(is_gated ? number / 2 : number) * panel_bytes;
}

/* A warp writes one row's results for two panels from `first_panel`, a result from each lane. */
DEVICE_INLINE void write_results(const cuda_product &job, uint32_t first_panel, size_t row,
                                 float sum, bool is_wanted = true) {
    uint32_t lane = threadIdx.x % WARP_LANES;
    bool is_gated = job.use == PRODUCT_SWIGLU;
    uint32_t column = is_gated ? first_panel / 2 * PANEL_ROWS + lane % PANEL_ROWS
                               : first_panel * PANEL_ROWS + lane;
    bool exists = is_wanted && column < job.matrix.rows;
    const float *bias = is_gated && lane >= PANEL_ROWS ? job.up_bias : job.bias;
    float value = sum * job.scale + (bias != nullptr && exists ? bias[column] : 0);
    size_t place = row * job.output_stride + column;
    if (is_gated) {
        float up = __shfl_down_sync(ALL_LANES, value, PANEL_ROWS);
        if (exists && lane < PANEL_ROWS) {
            ((uint16_t *)job.output)[place] = swiglu_operand(value, up);
        }
    } else if (exists && job.use == PRODUCT_ADD) {
        /* Nobody else adds here. An atomic spares us waiting for the old value. */
        atomicAdd((float *)job.output + place, value);
    } else if (exists) {
        ((float *)job.output)[place] = value;
    }
}

#endif
