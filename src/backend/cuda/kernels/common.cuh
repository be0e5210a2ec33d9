/* Launching, and the instructions that several kernels share. */
#ifndef BACKEND_CUDA_KERNELS_COMMON_CUH
#define BACKEND_CUDA_KERNELS_COMMON_CUH

#include <cuda_fp16.h>

#include "backend/cuda/kernels.h"

#define DEVICE_INLINE __device__ __forceinline__

constexpr int WARP_LANES = 32;
constexpr int VECTOR_BYTES = 16;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

__host__ __device__ constexpr uint32_t count_of_parts(uint32_t value, uint32_t part) {
    return (value + part - 1) / part;
}

/* ---- Launching ---- */

struct launch_shape {
    dim3 blocks;
    uint32_t threads;
    size_t shared_bytes = 0;
};

inline launch_shape thread_for_each(cuda_batch batch, uint32_t items_in_row, uint32_t threads) {
    return {dim3(batch.capacity, count_of_parts(items_in_row, threads)), threads};
}

/* The kernel may start while the one before it runs, so it must call await_inputs. */
template <typename... parameter_types, typename... argument_types>
void launch(cuda_queue *queue, void (*kernel)(parameter_types...), launch_shape shape,
            argument_types... arguments) {
    if (shape.shared_bytes > 0) {
        cudaFuncAttributes known = {};
        cudaFuncGetAttributes(&known, kernel);
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             max(known.maxDynamicSharedSizeBytes, (int)shape.shared_bytes));
    }
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = queue->follows_ours;
    attributes[1].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[1].val.sharedMemCarveout = queue->shared_percent;
    cudaLaunchConfig_t config = {shape.blocks,  shape.threads, shape.shared_bytes,
                                 queue->stream, attributes,    queue->can_overlap ? 2U : 0U};
    cudaLaunchKernelEx(&config, kernel, arguments...);
    queue->follows_ours = true;
}

/* Lets the next kernel start, once every block of this one has said so. */
DEVICE_INLINE void release_next() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Waits until all earlier kernels have finished, and lets the next one start. Before this a kernel
 * may read only weights, the feed and what earlier steps wrote, and may write nothing global. */
DEVICE_INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    release_next();
}

/* ---- Memory ---- */

DEVICE_INLINE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Starts to copy a vector to shared memory. What follows its first `bytes` becomes zeros. */
DEVICE_INLINE void copy_async(void *shared, const void *global, uint32_t bytes = VECTOR_BYTES) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                 "l"(global), "r"(bytes)
                 : "memory");
}

/* Weights and cached keys are far larger than L2. Unless they leave it first, they push out the
 * activations and the kernels' own code, which then come from memory that is kept busy. */
DEVICE_INLINE uint64_t read_once_policy() {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

DEVICE_INLINE void copy_once(void *shared, const void *global, bool is_present = true) {
    /* The mask changes nothing, but keeps a uniform register out of the address. With one there and
     * a cache hint, CUDA 13.0's assembler makes an illegal instruction. */
    uint32_t target = shared_address(shared) & 0x7FFFFFFF;
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(target),
                 "l"(global), "r"(is_present ? 16 : 0), "l"(read_once_policy())
                 : "memory");
}

DEVICE_INLINE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all of this thread's groups of copies but the last PENDING. */
template <int PENDING>
DEVICE_INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Four 8 x 8 matrices, whose rows are at the addresses that each 8 lanes give. */
DEVICE_INLINE uint4 load_matrices(const void *row) {
    uint4 loaded;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded.x), "=r"(loaded.y), "=r"(loaded.z), "=r"(loaded.w)
                 : "r"(shared_address(row))
                 : "memory");
    return loaded;
}

DEVICE_INLINE uint4 load_matrices_transposed(const void *row) {
    uint4 loaded;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded.x), "=r"(loaded.y), "=r"(loaded.z), "=r"(loaded.w)
                 : "r"(shared_address(row))
                 : "memory");
    return loaded;
}

/* ---- Arithmetic ---- */

DEVICE_INLINE half2 as_halves(uint32_t bits) {
    return *reinterpret_cast<half2 *>(&bits);
}

DEVICE_INLINE uint32_t as_bits(half2 pair) {
    return *reinterpret_cast<uint32_t *>(&pair);
}

DEVICE_INLINE uint32_t word_of(const uint4 &vector, int index) {
    return index == 0 ? vector.x : index == 1 ? vector.y : index == 2 ? vector.z : vector.w;
}

/* Within F16's range. NaN becomes finite too. */
DEVICE_INLINE float saturate(float value) {
    return fminf(fmaxf(value, -65504.0F), 65504.0F);
}

DEVICE_INLINE uint16_t narrow(float value) {
    return __half_as_ushort(__float2half_rn(saturate(value)));
}

DEVICE_INLINE uint32_t narrow_pair(float first, float second) {
    return as_bits(__floats2half2_rn(saturate(first), saturate(second)));
}

DEVICE_INLINE uint16_t narrow_bf16(uint16_t bits) {
    return narrow(__uint_as_float((uint32_t)bits << 16));
}

/* FP8 rows are stored so that 16 bytes hold a lane's 8 columns of two groups of 32. */
DEVICE_INLINE uint32_t fp8_place(uint32_t column) {
    return column / 64 * 64 + column % 32 / 8 * 16 + column % 64 / 32 * 8 + column % 8;
}

DEVICE_INLINE float apply(nonlinearity function, float x) {
    switch (function) {
    case NONLINEARITY_SILU:
        return __fdividef(x, 1 + __expf(-x));
    case NONLINEARITY_GELU:
        return x / 2 * (1 + erff(x * (float)M_SQRT1_2));
    case NONLINEARITY_GELU_TANH: /* (1 + tanh(y)) / 2 is the logistic function of 2 y */
        return __fdividef(x,
                          1 + __expf(-(float)(M_2_SQRTPI * M_SQRT2) * (x + 0.044715F * x * x * x)));
    case NONLINEARITY_TANH:
        return tanhf(x);
    case NONLINEARITY_SIGMOID:
        return __fdividef(1, 1 + __expf(-x));
    case NONLINEARITY_GELU_QUICK:
        return __fdividef(x, 1 + __expf(-1.702F * x));
    default:
        return x;
    }
}

DEVICE_INLINE uint16_t gated_operand(const cuda_output &output, float gate, float up) {
    if (output.limit != 0) {
        gate = fminf(gate, output.limit);
        up = fminf(fmaxf(up, -output.limit), output.limit) + 1;
    }
    return narrow(apply(output.function, gate) * up * (1 / GATED_HEADROOM));
}

/* sums[16][8] += a[16][16] x b[16][8], across a warp. Lane 4 g + t holds columns 2 t and 2 t + 1 of
 * row g in sums[0] and sums[1], and of row g + 8 in the other two. */
DEVICE_INLINE void multiply_fragments(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

template <typename number>
DEVICE_INLINE number warp_sum(number value) {
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

/* The sum of the values of the lanes up to this one. */
template <typename number>
DEVICE_INLINE number warp_running_sum(number value) {
    uint32_t lane = threadIdx.x % WARP_LANES;
    for (uint32_t distance = 1; distance < WARP_LANES; distance *= 2) {
        number earlier = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane >= distance ? earlier : 0;
    }
    return value;
}

DEVICE_INLINE float warp_max(float value) {
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) {
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

/* Every thread of the block calls this and gets the sum, which is added in a fixed order. */
template <typename number>
DEVICE_INLINE number block_sum(number value) {
    __shared__ number of_warps[WARP_LANES];
    uint32_t lane = threadIdx.x % WARP_LANES;
    value = warp_sum(value);
    __syncthreads();
    if (lane == 0) {
        of_warps[threadIdx.x / WARP_LANES] = value;
    }
    __syncthreads();
    return warp_sum(lane < blockDim.x / WARP_LANES ? of_warps[lane] : number(0));
}

/* A block of THREADS norms one row, and calls `use(column, value)`. It has read the whole row by
 * then, but for the caller's own column. */
template <int THREADS, typename function>
DEVICE_INLINE void normalise_row(const float *input, uint32_t width, cuda_norm norm, function use) {
    constexpr int AT_ONCE = 8; /* loads in flight for each thread */
    float values[AT_ONCE];
    float mean = 0;
    auto load_from = [&](uint32_t first) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            values[i] = first + i * THREADS < width ? input[first + i * THREADS] - mean : 0;
        }
    };
    auto mean_of = [&](auto term) {
        float sum = 0;
        for (uint32_t first = threadIdx.x; first < width; first += AT_ONCE * THREADS) {
            load_from(first);
            for (float value : values) {
                sum += term(value);
            }
        }
        return block_sum(sum) / (float)width;
    };
    if (norm.centres) {
        mean = mean_of([](float value) { return value; });
    }
    float scale = rsqrtf(mean_of([](float value) { return value * value; }) + norm.epsilon);
    for (uint32_t first = threadIdx.x; first < width; first += AT_ONCE * THREADS) {
        if (width > AT_ONCE * THREADS) {
            load_from(first);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            uint32_t column = first + i * THREADS;
            if (norm.gains != nullptr && column < width) {
                values[i] = values[i] * scale * norm.gains[column] +
                            (norm.bias != nullptr ? norm.bias[column] : 0);
            }
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i * THREADS < width) {
                use(first + i * THREADS, values[i]);
            }
        }
    }
}

/* For kernels whose rows each have their own blocks, along x. Waits for the inputs, and says
 * whether this block's row is in the step. */
DEVICE_INLINE bool await_row(cuda_batch batch) {
    bool exists = blockIdx.x < *batch.count;
    await_inputs();
    return exists;
}

#endif
