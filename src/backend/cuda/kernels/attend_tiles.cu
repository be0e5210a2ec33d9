/* Attention for prefill. A block takes one head of a tile of rows, 16 rows to a warp, and its warps
 * share the keys and values, which arrive in shared memory one stage ahead of their use. */
#include "backend/cuda/kernels/attention.cuh"

namespace {

constexpr int WARPS = FEED_TILE_ROWS / WARP_QUERIES;
constexpr int THREADS = WARPS * WARP_LANES;

/* A block for each row. */
template <int WIDTH>
__global__ void __launch_bounds__(THREADS) rotate(const __grid_constant__ cuda_attention job) {
    uint32_t row = blockIdx.x;
    bool is_in_tile = row >= job.input.counts->single_rows && row < job.input.counts->rows;
    await_inputs();
    if (!is_in_tile) {
        return;
    }
    feed_row source = job.input.rows[row];
    uint16_t *cached = cached_token(job, source, 0, 0);
    auto place_of = [&](uint32_t head) {
        uint32_t side = head >= job.heads + job.kv_heads;
        uint32_t kv_head = head - job.heads - side * job.kv_heads;
        return head < job.heads ? (uint16_t *)projected_head(job, row, head)
                                : cached + (2 * kv_head + side) * PAGE_TOKENS * job.width;
    };
    rotate_heads<WIDTH, 3>(
        job, row, job.heads + 2 * job.kv_heads, [](uint32_t i) { return i; }, place_of);
}

template <int WIDTH>
struct stage {
    static constexpr int KEYS = WIDTH <= 128 ? 64 : 32;
    shared_row<WIDTH> sides[2][KEYS];

    DEVICE_INLINE void fetch(const cuda_attention &job, const feed_row &last, uint32_t first_key,
                             uint32_t kv_head) {
        uint32_t page = threadIdx.x / WARP_LANES / 2;
        uint32_t side = threadIdx.x / WARP_LANES % 2;
        if (page < KEYS / PAGE_TOKENS && first_key <= last.position) {
            fetch_page<WIDTH, false>(job, last, first_key / PAGE_TOKENS + page, kv_head, side,
                                     sides[side] + page * PAGE_TOKENS);
        }
        commit_copies();
    }
};

template <int WIDTH>
DEVICE_INLINE void write_rows(const cuda_attention &job, running_attention<WIDTH> &state,
                              feed_tile tile, uint32_t lower_row, uint32_t head) {
    state.add_up_totals();
#pragma unroll
    for (int upper = 0; upper < 2; upper++) {
        uint32_t row = lower_row + 8 * upper;
        float scale = 1 / state.totals[upper];
        uint16_t *output = job.output.values + (size_t)(tile.first_row + row) * job.output.stride +
                           head * job.width + threadIdx.x % 4 * 2;
#pragma unroll
        for (int i = 0; i < WIDTH / 8; i++) {
            if (row < tile.row_count && 8 * i < job.width) {
                *(uint32_t *)(output + 8 * i) = narrow_pair(state.sums[i][2 * upper] * scale,
                                                            state.sums[i][2 * upper + 1] * scale);
            }
        }
    }
}

template <int WIDTH>
DEVICE_INLINE void attend_tile(const cuda_attention &job, feed_tile tile, uint32_t head,
                               stage<WIDTH> *stages) {
    constexpr int KEYS = stage<WIDTH>::KEYS;
    uint32_t kv_head = head / (job.heads / job.kv_heads);
    feed_row last = job.input.rows[tile.first_row + tile.row_count - 1];
    uint32_t first_position = last.position + 1 - tile.row_count;
    uint32_t first_key = first_visible(job, first_position) / KEYS * KEYS;
    __syncthreads();
    stages[0].fetch(job, last, first_key, kv_head);

    /* Queries beyond the tile's last row repeat it. */
    auto range_of = [&](uint32_t row) {
        uint32_t position = min(first_position + row, last.position);
        return visible_range{first_visible(job, position), position};
    };
    auto query_of = [&](uint32_t row) {
        return (const uint16_t *)projected_head(job, tile.first_row + min(row, tile.row_count - 1),
                                                head);
    };
    uint32_t warp_row = threadIdx.x / WARP_LANES * WARP_QUERIES;
    uint32_t lower_row = warp_row + threadIdx.x % WARP_LANES / 4;
    const visible_range ranges[2] = {range_of(lower_row), range_of(lower_row + 8)};
    visible_range earliest = range_of(warp_row);
    visible_range latest = range_of(warp_row + WARP_QUERIES - 1);
    running_attention<WIDTH> state;
    state.load_queries(query_of(lower_row), query_of(lower_row + 8), job.width);

    for (uint32_t key = first_key, turn = 0; key <= last.position; key += KEYS, turn ^= 1) {
        await_copies<0>();
        __syncthreads();
        stages[turn ^ 1].fetch(job, last, key + KEYS, kv_head);
        if (warp_row < tile.row_count && key <= latest.last && key + KEYS > earliest.first) {
            bool needs_mask = key < latest.first || key + KEYS - 1 > earliest.last;
            state.template take<KEYS>(stages[turn].sides[0], stages[turn].sides[1], key, ranges,
                                      needs_mask, job.scale);
        }
    }
    write_rows(job, state, tile, lower_row, head);
}

template <int WIDTH>
__global__ void __launch_bounds__(THREADS, 1) attend(const __grid_constant__ cuda_attention job) {
    extern __shared__ uint4 shared[];
    uint32_t tile_count = job.input.counts->tiles;
    await_inputs();
    for (uint32_t tile = blockIdx.y; tile < tile_count; tile += gridDim.y) {
        attend_tile(job, job.input.tiles[tile], blockIdx.x, (stage<WIDTH> *)shared);
    }
}

} // namespace

void cuda_rotate_tiles(cuda_queue *queue, const cuda_attention *job) {
    with_width(job->width, [&](auto width) {
        launch(queue, rotate<width()>, {job->row_capacity, THREADS}, *job);
    });
}

void cuda_attend_tiles(cuda_queue *queue, const cuda_attention *job) {
    /* Enough for a few sequences' partial tiles. If there are more, blocks take several. */
    uint32_t tiles = job->row_capacity / FEED_TILE_ROWS + 4;
    with_width(job->width, [&](auto width) {
        launch(queue, attend<width()>,
               {dim3(job->heads, tiles), THREADS, 2 * sizeof(stage<width()>)}, *job);
    });
}
