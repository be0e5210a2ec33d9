/* The kernels that take one row at a time. Each row has its own blocks, along x. */
#include "backend/cuda/kernels/common.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int NARROW_THREADS = 512;

/* Waits for the inputs, and says whether this block's row is in the step. */
DEVICE_INLINE bool await_row(cuda_batch batch) {
    bool exists = blockIdx.x < *batch.count;
    await_inputs();
    return exists;
}

__global__ void __launch_bounds__(NARROW_THREADS)
    narrow_rows(cuda_batch batch, const float *input, uint32_t width, cuda_norm norm,
                cuda_operands output) {
    size_t row = blockIdx.x;
    if (await_row(batch)) {
        narrow_row<NARROW_THREADS>(input + row * width, width, norm,
                                   output.values + row * output.stride);
    }
}

__global__ void add_bias(cuda_batch batch, const float *bias, uint32_t width, float *output,
                         uint32_t output_stride) {
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;
    if (await_row(batch) && column < width) {
        output[(size_t)blockIdx.x * output_stride + column] += bias[column];
    }
}

template <int COUNT>
struct alignas(COUNT * sizeof(uint16_t)) halves {
    uint16_t values[COUNT];
};

/* Each thread takes COUNT columns, which must divide the width. */
template <int COUNT>
__global__ void swiglu(cuda_batch batch, const uint16_t *products, uint32_t width,
                       const float *gate_bias, const float *up_bias, cuda_operands output) {
    size_t row = blockIdx.x;
    uint32_t first = (blockIdx.y * THREADS + threadIdx.x) * COUNT;
    if (!await_row(batch) || first >= width) {
        return;
    }
    auto gates = *(const halves<COUNT> *)(products + row * 2 * width + first);
    auto ups = *(const halves<COUNT> *)(products + (row * 2 + 1) * width + first);
    halves<COUNT> results;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        auto widen = [&](uint16_t product, const float *bias) {
            return saturate(__half2float(__ushort_as_half(product))) +
                   (bias != nullptr ? bias[first + i] : 0);
        };
        results.values[i] =
            swiglu_operand(widen(gates.values[i], gate_bias), widen(ups.values[i], up_bias));
    }
    *(halves<COUNT> *)(output.values + row * output.stride + first) = results;
}

__global__ void angles(cuda_batch batch, const feed_row *rows, const float *frequencies,
                       uint32_t count, float scale, float *output) {
    if (!await_row(batch)) {
        return;
    }
    float *row = output + (size_t)blockIdx.x * 2 * count;
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
        float angle = (float)rows[blockIdx.x].position * frequencies[i];
        row[i] = scale * cosf(angle);
        row[count + i] = scale * sinf(angle);
    }
}

__global__ void gather(cuda_batch batch, const feed_output *outputs, const float *input,
                       uint32_t width, float *output) {
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;
    if (await_row(batch) && column < width) {
        output[(size_t)blockIdx.x * width + column] =
            input[(size_t)outputs[blockIdx.x].row * width + column];
    }
}

launch_shape thread_for_each(cuda_batch batch, uint32_t items_in_row) {
    return {dim3(batch.capacity, count_of_parts(items_in_row, THREADS)), THREADS};
}

} // namespace

bool cuda_kernels_can_overlap(void) {
    cudaFuncAttributes attributes = {};
    cudaFuncGetAttributes(&attributes, gather);
    return attributes.ptxVersion >= 90;
}

void cuda_narrow(cuda_queue *queue, cuda_batch batch, const float *input, uint32_t width,
                 cuda_norm norm, cuda_operands output) {
    launch(queue, narrow_rows, {batch.capacity, NARROW_THREADS}, batch, input, width, norm, output);
}

void cuda_add_bias(cuda_queue *queue, cuda_batch batch, const float *bias, uint32_t width,
                   float *output, uint32_t output_stride) {
    launch(queue, add_bias, thread_for_each(batch, width), batch, bias, width, output,
           output_stride);
}

void cuda_swiglu(cuda_queue *queue, cuda_batch batch, const uint16_t *products, uint32_t width,
                 const float *gate_bias, const float *up_bias, cuda_operands output) {
    bool is_aligned = width % 8 == 0;
    launch(queue, is_aligned ? swiglu<8> : swiglu<1>,
           thread_for_each(batch, is_aligned ? width / 8 : width), batch, products, width,
           gate_bias, up_bias, output);
}

void cuda_angles(cuda_queue *queue, cuda_batch batch, const feed_row *rows,
                 const float *frequencies, uint32_t count, float scale, float *output) {
    launch(queue, angles, {batch.capacity, 2 * WARP_LANES}, batch, rows, frequencies, count, scale,
           output);
}

void cuda_gather(cuda_queue *queue, cuda_batch batch, const feed_output *outputs,
                 const float *input, uint32_t width, float *output) {
    launch(queue, gather, thread_for_each(batch, width), batch, outputs, input, width, output);
}
