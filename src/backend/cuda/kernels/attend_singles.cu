/* Attention for decoding, whose speed is that at which the cache can be read.
 *
 * A block takes one piece of a row's positions, for up to 16 query heads that share a KV head, so
 * the cache is read once. Its warps take pages in turn, each through two buffers of its own, and
 * then merge their sums. If the row has several pieces, the block that finishes last merges those.
 * Blocks rotate their own queries, and that of the last piece stores the row's key and value. */
#include "backend/cuda/kernels/attention.cuh"

namespace {

/* Four columns of one head's attention over some of the positions. */
struct partial {
    float4 sums = {};
    float highest = NO_SCORE;
    float total = 0;

    DEVICE_INLINE void merge(float4 other_sums, float2 other_highest_and_total) {
        float best = fmaxf(highest, other_highest_and_total.x);
        float own = power_of_two(highest - best);
        float other = power_of_two(other_highest_and_total.x - best);
        sums = {sums.x * own + other_sums.x * other, sums.y * own + other_sums.y * other,
                sums.z * own + other_sums.z * other, sums.w * own + other_sums.w * other};
        total = total * own + other_highest_and_total.y * other;
        highest = best;
    }
};

/* Shared memory has room for fewer of the widest heads. */
__host__ __device__ constexpr uint32_t task_heads_max(uint32_t width) {
    return width <= 256 ? WARP_QUERIES : WARP_QUERIES / 2;
}

template <typename page>
struct workspace {
    static constexpr int WIDTH = page::WIDTH;
    static constexpr int WARPS = WIDTH <= 128 ? 4 : 2;
    static constexpr int THREADS = WARPS * WARP_LANES;

    uint16_t queries[task_heads_max(WIDTH)][WIDTH + 8];
    /* The row's own key and value, as the cache holds them. */
    char newest[2][WIDTH * page::ITEM_BYTES];
    union {
        page pages[2]; /* by turns */
        float sums[WARP_QUERIES][page::VALUE_WIDTH + PARTIAL_EXTRA_FLOATS];
    } warps[WARPS];
    float newest_scales[2];
};

struct task {
    feed_piece piece;
    uint32_t kv_head;
    uint32_t first_head;
    uint32_t head_count;
};

__host__ __device__ uint32_t tasks_per_kv_head(const cuda_attention &job) {
    return count_of_parts(job.heads / job.kv_heads, task_heads_max(job.width));
}

DEVICE_INLINE task find_task(const cuda_attention &job, uint32_t piece) {
    uint32_t group = job.heads / job.kv_heads;
    uint32_t kv_head = blockIdx.x / tasks_per_kv_head(job);
    uint32_t skipped = blockIdx.x % tasks_per_kv_head(job) * task_heads_max(job.width);
    return {job.input.pieces[piece], kv_head, kv_head * group + skipped,
            min(group - skipped, task_heads_max(job.width))};
}

template <typename page>
DEVICE_INLINE void rotate_row(const cuda_attention &job, const task &work,
                              workspace<page> &shared) {
    bool stores = !job.shares_cache && work.piece.index == work.piece.count - 1;
    auto head_at = [&](uint32_t i) {
        uint32_t side = i - work.head_count;
        return i < work.head_count ? work.first_head + i
                                   : job.heads + side * job.kv_heads + work.kv_head;
    };
    auto place_of = [&](uint32_t i) -> head_place {
        if (i < work.head_count) {
            return {(char *)shared.queries[i], nullptr};
        }
        uint32_t side = i - work.head_count;
        return {shared.newest[side], page::IS_BYTES ? &shared.newest_scales[side] : nullptr};
    };
    rotate_heads<page::WIDTH, 2>(job, work.piece.row, work.head_count + (stores ? 2 : 0), head_at,
                                 place_of);
    __syncthreads();
}

/* A warp puts the row's own key and value into the cache, and into its copy of their page. */
template <typename page>
DEVICE_INLINE void store_newest(const workspace<page> &shared, uint32_t width, uint32_t token,
                                char *cached, page &copy) {
    for (uint32_t side = 0; side < 2; side++) {
        head_place place = page::place_in(cached, width, side, token);
        for (uint32_t offset = threadIdx.x % WARP_LANES * VECTOR_BYTES;
             offset < width * page::ITEM_BYTES; offset += WARP_LANES * VECTOR_BYTES) {
            uint4 values = *(const uint4 *)&shared.newest[side][offset];
            uint32_t part_offset = offset - page::first_value() * page::ITEM_BYTES;
            if (side == 0) {
                *(uint4 *)&copy.keys[token][offset] = values;
            } else if (part_offset < page::VALUE_WIDTH * page::ITEM_BYTES) {
                *(uint4 *)&copy.values[token][part_offset] = values;
            }
            *(uint4 *)(place.values + offset) = values;
        }
        if (page::IS_BYTES && threadIdx.x % WARP_LANES == 0) {
            *place.scale = copy.scales[side][token] = shared.newest_scales[side];
        }
    }
    __syncwarp();
}

/* A warp asks L2 for a page's keys and values. */
DEVICE_INLINE void prefetch_page(const cuda_attention &job, const feed_row &source, uint32_t number,
                                 uint32_t kv_head) {
    constexpr int BYTES_EACH = 64;
    const char *head = cached_head(job, source, number, kv_head);
    for (uint32_t i = threadIdx.x % WARP_LANES * BYTES_EACH; i < job.head_bytes;
         i += WARP_LANES * BYTES_EACH) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(head + i));
    }
}

/* Leaves each warp's sums in shared memory, followed by their highest score and total. */
template <typename page>
DEVICE_INLINE void attend_piece(const cuda_attention &job, const task &work,
                                workspace<page> &shared) {
    constexpr int WARPS = workspace<page>::WARPS;
    const feed_row &source = work.piece.source;
    visible_range range = {first_visible(job, source.position), source.position};
    uint32_t newest_page = range.last / PAGE_TOKENS;
    uint32_t oldest_page = range.first / PAGE_TOKENS;
    uint32_t page_count = newest_page + 1 - oldest_page;
    uint32_t warp = threadIdx.x / WARP_LANES;
    uint32_t start = oldest_page + page_count * work.piece.index / work.piece.count + warp;
    uint32_t end = oldest_page + page_count * (work.piece.index + 1) / work.piece.count;

    auto &own = shared.warps[warp];
    auto fetch = [&](uint32_t number, uint32_t turn) {
#pragma unroll 1
        for (uint32_t side = 0; side < 2 && number < end; side++) {
            own.pages[turn].template fetch<true>(job, source, number, work.kv_head, side);
        }
        commit_copies();
    };
    if (job.shares_cache) {
        await_inputs();
    }
    /* Otherwise earlier steps wrote the pages, so there is no need to wait before reading them. */
#pragma unroll 1
    for (uint32_t turn = 0; turn < 2; turn++) {
        fetch(start + turn * WARPS, turn);
    }
    /* A short piece is then all near at hand, while the next matmuls keep memory busy. */
    for (uint32_t next = start + 2 * WARPS; next < min(end, start + 4 * WARPS); next += WARPS) {
        prefetch_page(job, source, next, work.kv_head);
    }
    char *cached = cached_head(job, source, newest_page, work.kv_head);
    await_inputs();
    rotate_row(job, work, shared);

    uint32_t lower = threadIdx.x % WARP_LANES / 4;
    running_attention<page> state;
    state.load_queries(shared.queries[min(lower, work.head_count - 1)],
                       shared.queries[min(lower + 8, work.head_count - 1)], job.width);
    for (uint32_t number = start, turn = 0; number < end; number += WARPS, turn ^= 1) {
        await_copies<1>();
        __syncwarp();
        if (number == newest_page && !job.shares_cache) {
            store_newest(shared, job.width, source.position % PAGE_TOKENS, cached, own.pages[turn]);
        }
        state.template take<PAGE_TOKENS>(&own.pages[turn], number * PAGE_TOKENS, {range, range},
                                         true, job.scale);
        __syncwarp();
        fetch(number + 2 * WARPS, turn);
    }

    state.add_up_totals();
#pragma unroll
    for (int upper = 0; upper < 2; upper++) {
        float *sums = own.sums[lower + 8 * upper];
        if (lower + 8 * upper >= work.head_count) {
            continue;
        }
#pragma unroll
        for (int pair = 0; pair < state.PAIRS; pair++) {
            *(float2 *)(sums + state.pair_column(pair)) = state.pair_sums(pair, upper);
        }
        if (threadIdx.x % 4 == 0) {
            *(float2 *)(sums + page::VALUE_WIDTH) = {state.highest[upper], state.totals[upper]};
        }
    }
    __syncthreads();
}

/* Shares out this many columns of the task's heads, four to a call. */
template <typename function>
DEVICE_INLINE void for_each_quad(const task &work, uint32_t columns, function use) {
    for (uint32_t i = threadIdx.x * 4; i < work.head_count * columns; i += blockDim.x * 4) {
        use(i / columns, i % columns);
    }
}

DEVICE_INLINE float *stored_partial(const cuda_attention &job, const task &work, uint32_t piece,
                                    uint32_t head) {
    size_t index = (size_t)(work.piece.first_partial + piece) * job.heads + work.first_head + head;
    return job.partials + index * (job.width + PARTIAL_EXTRA_FLOATS);
}

DEVICE_INLINE void write_output(const cuda_attention &job, const task &work, uint32_t head,
                                uint32_t column, const partial &whole) {
    head += work.first_head;
    float scale = output_scale(job, head, whole.highest, whole.total);
    write_pair(job, work.piece.row, head, column, {whole.sums.x * scale, whole.sums.y * scale});
    write_pair(job, work.piece.row, head, column + 2, {whole.sums.z * scale, whole.sums.w * scale});
}

template <typename page>
DEVICE_INLINE void merge_warps(const cuda_attention &job, const task &work,
                               const workspace<page> &shared) {
    uint32_t columns = min(job.width - page::first_value(), (uint32_t)page::VALUE_WIDTH);
    for_each_quad(work, columns, [&](uint32_t head, uint32_t column) {
        partial merged;
        for (const auto &warp : shared.warps) {
            merged.merge(*(const float4 *)&warp.sums[head][column],
                         *(const float2 *)&warp.sums[head][page::VALUE_WIDTH]);
        }
        column += page::first_value();
        if (work.piece.count == 1) {
            write_output(job, work, head, column, merged);
            return;
        }
        float *stored = stored_partial(job, work, work.piece.index, head);
        *(float4 *)(stored + column) = merged.sums;
        if (column == 0) {
            *(float2 *)(stored + job.width) = {merged.highest, merged.total};
        }
    });
}

DEVICE_INLINE bool is_last_to_arrive(const cuda_attention &job, const task &work) {
    uint32_t *arrivals = job.arrivals + work.piece.first_partial * job.heads + work.first_head;
    bool is_last = false;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        uint32_t others = work.piece.count * gridDim.z - 1;
        is_last = atomicInc(arrivals, others) == others;
        __threadfence();
    }
    return __syncthreads_or(is_last);
}

DEVICE_INLINE void merge_pieces(const cuda_attention &job, const task &work) {
    constexpr int AT_ONCE = 12; /* loads in flight for each thread */
    for_each_quad(work, job.width, [&](uint32_t head, uint32_t column) {
        partial merged;
        for (uint32_t first = 0; first < work.piece.count; first += AT_ONCE) {
            float4 sums[AT_ONCE];
            float2 weights[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const float *stored =
                    stored_partial(job, work, min(first + i, work.piece.count - 1), head);
                sums[i] = __ldcg((const float4 *)(stored + column));
                weights[i] = __ldcg((const float2 *)(stored + job.width));
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                merged.merge(sums[i],
                             first + i < work.piece.count ? weights[i] : float2{-INFINITY, 0});
            }
        }
        write_output(job, work, head, column, merged);
    });
}

template <typename page>
__global__ void __launch_bounds__(workspace<page>::THREADS)
    attend(const __grid_constant__ cuda_attention job) {
    extern __shared__ uint4 memory[];
    workspace<page> &shared = *(workspace<page> *)memory;
    if (blockIdx.y >= job.input.counts->pieces) {
        /* One block at least must wait, or the next kernel would not wait for the previous. */
        if (blockIdx.y == 0) {
            await_inputs();
        }
        return;
    }
    if (job.row_capacity == 1) {
        release_next(); /* to fetch its weights while memory is idle */
    }
    task work = find_task(job, blockIdx.y);
    attend_piece(job, work, shared);
    merge_warps(job, work, shared);
    if (work.piece.count > 1 && is_last_to_arrive(job, work)) {
        merge_pieces(job, work);
    }
}

} // namespace

void cuda_attend_singles(cuda_queue *queue, const cuda_attention *job) {
    with_page(*job, [&](auto tag) {
        using page = typename decltype(tag)::tagged;
        dim3 blocks(job->kv_heads * tasks_per_kv_head(*job), job->piece_capacity,
                    page::value_parts(job->width));
        launch(queue, attend<page>, {blocks, workspace<page>::THREADS, sizeof(workspace<page>)},
               *job);
    });
}
