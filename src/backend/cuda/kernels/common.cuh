/* Launching, and the instructions that several kernels share. */
#ifndef BACKEND_CUDA_KERNELS_COMMON_CUH
#define BACKEND_CUDA_KERNELS_COMMON_CUH

#include <cuda_fp16.h>

#include "backend/cuda/kernels.h"

#define DEVICE_INLINE __device__ __forceinline__

constexpr int WARP_LANES = 32;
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

/* Starts to copy 16 bytes to shared memory, or to write zeros there. */
DEVICE_INLINE void copy_async(void *shared, const void *global, bool is_present = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                 "l"(global), "r"(is_present ? 16 : 0)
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

/* ---- Arithmetic ---- */

DEVICE_INLINE half2 as_halves(uint32_t bits) {
    return *reinterpret_cast<half2 *>(&bits);
}

DEVICE_INLINE uint32_t as_bits(half2 pair) {
    return *reinterpret_cast<uint32_t *>(&pair);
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

DEVICE_INLINE uint16_t swiglu_operand(float gate, float up) {
    return narrow(__fdividef(gate, 1 + __expf(-gate)) * up * (1 / SWIGLU_HEADROOM));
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

/* A block of THREADS turns one row into operands. */
template <int THREADS>
DEVICE_INLINE void narrow_row(const float *input, uint32_t width, cuda_norm norm,
                              uint16_t *output) {
    constexpr int AT_ONCE = 8; /* loads in flight for each thread */
    float values[AT_ONCE];
    auto load_from = [&](uint32_t first) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            values[i] = first + i * THREADS < width ? input[first + i * THREADS] : 0;
        }
    };
    float squares = 0;
    for (uint32_t first = threadIdx.x; first < width; first += AT_ONCE * THREADS) {
        load_from(first);
        for (float value : values) {
            squares += value * value;
        }
    }
    float scale = rsqrtf(block_sum(squares) / (float)width + norm.epsilon);
    for (uint32_t first = threadIdx.x; first < width; first += AT_ONCE * THREADS) {
        if (width > AT_ONCE * THREADS) {
            load_from(first);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (norm.gains != nullptr && first + i * THREADS < width) {
                values[i] = values[i] * scale * norm.gains[first + i * THREADS];
            }
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i * THREADS < width) {
                output[first + i * THREADS] = narrow(values[i]);
            }
        }
    }
}

#endif
