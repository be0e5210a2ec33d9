/* The matmul for few rows, whose speed is that at which the weights can be read.
 *
 * A block takes a pair of panels at a time: 32 rows of a matrix, or 16 each of gate and up. Its
 * warps divide the columns into SLICES, and add their sums up through shared memory. Weights are
 * the tensor cores' 16 x 16 operand, and 8 rows of the input (an octet) are the other. Each warp
 * asks for its first weights before the kernel that makes the input has finished. */
#include "backend/cuda/kernels/formats.cuh"

namespace {

constexpr int SLICES = 8;
constexpr int OCTET_ROWS = 8;
constexpr int PAIR_ROWS = 2 * PANEL_ROWS;

/* An input this small is copied to shared memory, and normed on the way. */
constexpr uint32_t STAGED_ROWS_MAX = 2;
constexpr size_t STAGED_BYTES_MAX = 60 * 1024;

__host__ __device__ uint32_t padded_width(uint32_t columns) {
    return count_of_parts(columns, OPERAND_COLUMNS) * OPERAND_COLUMNS;
}

/* The extra 64 bytes put two rows in different banks. */
__host__ __device__ uint32_t staged_stride(uint32_t columns) {
    return padded_width(columns) + GROUP_COLUMNS;
}

/* The rows, and then the norm's gains. 0 if they are not to be staged. */
size_t staged_bytes(uint32_t rows, uint32_t columns, bool has_norm) {
    size_t bytes = sizeof(uint16_t) * rows * staged_stride(columns) +
                   (has_norm ? sizeof(float) * padded_width(columns) : 0);
    return rows <= STAGED_ROWS_MAX && bytes <= STAGED_BYTES_MAX ? bytes : 0;
}

__host__ __device__ uint32_t count_pairs(const cuda_product &job) {
    return count_of_parts(job.matrix.rows, job.use == PRODUCT_SWIGLU ? PANEL_ROWS : PAIR_ROWS);
}

/* With one octet, each panel has its own warps, for more loads in flight. With more, a warp takes
 * both panels, so that it reads the input half as often. */
template <int OCTETS>
struct block_shape {
    static constexpr int WARP_PANELS = OCTETS == 1 ? 1 : 2;
    static constexpr int THREADS = WARP_LANES * SLICES * 2 / WARP_PANELS;
    static constexpr int RESIDENT = OCTETS <= 2 ? 2 : 1;
};

/* A warp's way through the units: along its slice of a pair, and on to the block's next pair. */
struct cursor {
    uint32_t pair;
    uint32_t unit;

    DEVICE_INLINE void advance(uint32_t unit_count) {
        unit += SLICES;
        if (unit >= unit_count) {
            unit %= SLICES;
            pair += gridDim.x;
        }
    }
};

template <typename format>
DEVICE_INLINE const char *find_panel(const cuda_product &job, uint32_t pair, uint32_t side) {
    uint32_t panel_bytes = count_of_parts(job.matrix.columns, format::COLUMNS) * format::BYTES;
    bool is_gated = job.use == PRODUCT_SWIGLU;
    uint32_t panel = is_gated ? pair : min(2 * pair + side, (job.matrix.rows - 1) / PANEL_ROWS);
    return (is_gated && side == 1 ? job.up_data : job.matrix.data) + (size_t)panel * panel_bytes;
}

DEVICE_INLINE float *staged_gains(const cuda_product &job, uint16_t *staged) {
    return (float *)(staged + job.batch.capacity * staged_stride(job.matrix.columns));
}

template <int THREADS>
DEVICE_INLINE void stage_input(const cuda_product &job, uint32_t rows, uint16_t *staged) {
    uint32_t columns = job.matrix.columns;
    for (uint32_t row = 0; row < rows; row++) {
        uint16_t *target = staged + row * staged_stride(columns);
        if (job.unnormed != nullptr) {
            narrow_row<THREADS>(job.unnormed + row * columns, columns,
                                {staged_gains(job, staged), job.norm.epsilon}, target);
            if (columns + threadIdx.x < padded_width(columns)) {
                target[columns + threadIdx.x] = 0;
            }
            continue;
        }
        for (uint32_t i = threadIdx.x * 8; i < padded_width(columns); i += THREADS * 8) {
            copy_async(target + i, job.operands.values + row * job.operands.stride + i);
        }
    }
    commit_copies();
    await_copies<0>();
    __syncthreads();
}

template <typename format, int OCTETS, int PANELS>
DEVICE_INLINE void accumulate(const format (&units)[PANELS], const uint16_t *const (&rows)[OCTETS],
                              uint32_t first_column, float (&sums)[OCTETS][PANELS][4]) {
#pragma unroll
    for (int group = 0; group < format::COLUMNS / GROUP_COLUMNS; group++) {
        uint4 inputs[OCTETS];
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++) {
            inputs[octet] = *(const uint4 *)(rows[octet] + first_column + group * GROUP_COLUMNS);
        }
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            uint4 lower = units[panel].decode(group, 0);
            uint4 upper = units[panel].decode(group, 1);
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet++) {
                const uint4 &input = inputs[octet];
                multiply_fragments(sums[octet][panel], {lower.x, upper.x, lower.y, upper.y},
                                   input.x, input.y);
                multiply_fragments(sums[octet][panel], {lower.z, upper.z, lower.w, upper.w},
                                   input.z, input.w);
            }
        }
    }
}

/* A warp writes one row's results, of which each lane has one. */
DEVICE_INLINE void write_results(const cuda_product &job, uint32_t pair, size_t row, float sum) {
    uint32_t lane = threadIdx.x % WARP_LANES;
    bool is_gated = job.use == PRODUCT_SWIGLU;
    uint32_t column = is_gated ? pair * PANEL_ROWS + lane % PANEL_ROWS : pair * PAIR_ROWS + lane;
    bool exists = column < job.matrix.rows;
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

template <int OCTETS, int PANELS>
DEVICE_INLINE void finish_pair(const cuda_product &job, uint32_t pair, uint32_t rows,
                               const float (&sums)[OCTETS][PANELS][4]) {
    __shared__ float of_slices[SLICES][OCTET_ROWS][PAIR_ROWS + 4];
    uint32_t lane = threadIdx.x % WARP_LANES;
    uint32_t warp = threadIdx.x / WARP_LANES;
#pragma unroll
    for (int octet = 0; octet < OCTETS; octet++) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < PANELS * 4; i++) {
            uint32_t column = (warp / SLICES + i / 4) * PANEL_ROWS + lane / 4 + i / 2 % 2 * 8;
            of_slices[warp % SLICES][lane % 4 * 2 + i % 2][column] = sums[octet][i / 4][i % 4];
        }
        __syncthreads();
        if (warp < OCTET_ROWS && octet * OCTET_ROWS + warp < rows) {
            float sum = 0;
            for (const auto &slice : of_slices) {
                sum += slice[warp][lane];
            }
            write_results(job, pair, octet * OCTET_ROWS + warp, sum);
        }
    }
}

template <typename format, int OCTETS, bool IS_STAGED>
__global__ void __launch_bounds__(block_shape<OCTETS>::THREADS, block_shape<OCTETS>::RESIDENT)
    multiply(const __grid_constant__ cuda_product job) {
    constexpr int PANELS = block_shape<OCTETS>::WARP_PANELS;
    constexpr int THREADS = block_shape<OCTETS>::THREADS;
    extern __shared__ __align__(16) uint16_t staged[];
    uint32_t lane = threadIdx.x % WARP_LANES;
    uint32_t slice = threadIdx.x / WARP_LANES % SLICES;
    uint32_t side = PANELS == 1 ? threadIdx.x / WARP_LANES / SLICES : 0;
    uint32_t unit_count = count_of_parts(job.matrix.columns, format::COLUMNS);
    uint32_t pair_count = count_pairs(job);
    uint32_t rows = *job.batch.count;

    format units[PANELS];
    auto load = [&](cursor at) {
#pragma unroll
        for (int i = 0; i < PANELS; i++) {
            units[i].load(find_panel<format>(job, at.pair, side + i), at.unit, unit_count, lane);
        }
    };

    if (IS_STAGED && job.unnormed != nullptr) {
        for (uint32_t i = threadIdx.x * 4; i < job.matrix.columns; i += THREADS * 4) {
            copy_async(staged_gains(job, staged) + i, job.norm.gains + i);
        }
        commit_copies();
    }
    if (slice < unit_count) {
        load({blockIdx.x, slice});
    }
    await_inputs();
    if (IS_STAGED) {
        stage_input<THREADS>(job, rows, staged);
    }

    /* Lanes beyond the last row read it again, and their sums are dropped. */
    const uint16_t *inputs[OCTETS];
#pragma unroll
    for (int octet = 0; octet < OCTETS; octet++) {
        uint32_t row = min(octet * OCTET_ROWS + lane / 4, max(rows, 1U) - 1);
        inputs[octet] = (IS_STAGED ? staged + row * staged_stride(job.matrix.columns)
                                   : job.operands.values + row * job.operands.stride) +
                        lane % 4 * LANE_COLUMNS;
    }

    cursor at = {blockIdx.x, slice};
    for (uint32_t pair = blockIdx.x; pair < pair_count; pair += gridDim.x) {
        float sums[OCTETS][PANELS][4] = {};
        while (slice < unit_count && at.pair == pair) {
            accumulate(units, inputs, at.unit * format::COLUMNS, sums);
            at.advance(unit_count);
            if (at.pair < pair_count) {
                load(at);
            }
        }
        finish_pair(job, pair, rows, sums);
    }
}

template <typename format, int OCTETS, bool IS_STAGED = false>
void launch_multiply(cuda_queue *queue, const cuda_product &job, size_t shared_bytes = 0) {
    /* All blocks run at once, and each takes as many pairs as the others. */
    uint32_t pairs = count_pairs(job);
    uint32_t rounds = count_of_parts(pairs, queue->multiprocessors * block_shape<OCTETS>::RESIDENT);
    launch(queue, multiply<format, OCTETS, IS_STAGED>,
           {count_of_parts(pairs, rounds), block_shape<OCTETS>::THREADS, shared_bytes}, job);
}

} // namespace

bool cuda_multiply_can_norm(uint32_t rows, uint32_t columns) {
    return staged_bytes(rows, columns, true) > 0;
}

void cuda_multiply(cuda_queue *queue, const cuda_product *job) {
    uint32_t rows = job->batch.capacity;
    size_t shared_bytes = staged_bytes(rows, job->matrix.columns, job->unnormed != nullptr);
    with_format(job->matrix.kind, [&](auto unit) {
        using format = decltype(unit);
        if (shared_bytes > 0) {
            launch_multiply<format, 1, true>(queue, *job, shared_bytes);
        } else if (rows <= OCTET_ROWS) {
            launch_multiply<format, 1>(queue, *job);
        } else if (rows <= 2 * OCTET_ROWS) {
            launch_multiply<format, 2>(queue, *job);
        } else if (rows <= 4 * OCTET_ROWS) {
            launch_multiply<format, 4>(queue, *job);
        } else {
            launch_multiply<format, MULTIPLY_ROWS_MAX / OCTET_ROWS>(queue, *job);
        }
    });
}
