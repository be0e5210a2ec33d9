/* What both attention kernels are made of: rotating a head, bringing pages to shared memory, and a
 * warp's running softmax over them on the tensor cores.
 *
 * WIDTH is the head's width rounded up to a power of two. The rest of a row is zeros. */
#ifndef BACKEND_CUDA_KERNELS_ATTENTION_CUH
#define BACKEND_CUDA_KERNELS_ATTENTION_CUH

#include <type_traits>

#include "backend/cuda/kernels/common.cuh"

constexpr int WARP_QUERIES = 16;
/* Below any score, but finite, so that the difference of two is never NaN. */
constexpr float NO_SCORE = -1e30F;

/* Calls `use` with WIDTH as a constant. */
template <typename function>
void with_width(uint32_t width, function use) {
    if (width <= 64) {
        use(std::integral_constant<int, 64>{});
    } else if (width <= 128) {
        use(std::integral_constant<int, 128>{});
    } else {
        use(std::integral_constant<int, ATTENTION_WIDTH_MAX>{});
    }
}

/* A row in shared memory. The extra 16 bytes put 8 rows in different banks. */
template <int WIDTH>
using shared_row = uint16_t[WIDTH + 8];

DEVICE_INLINE uint32_t first_visible(const cuda_attention &job, uint32_t position) {
    return job.window == 0 ? 0 : position - min(position, job.window - 1);
}

/* Heads are numbered through the queries, then the keys, then the values. */
DEVICE_INLINE float *projected_head(const cuda_attention &job, size_t row, uint32_t head) {
    return job.projected + (row * (job.heads + 2 * job.kv_heads) + head) * job.width;
}

/* The keys (`side` 0) or values (1) of one head in page `number` of a row's sequence. */
DEVICE_INLINE uint16_t *cached_head(const cuda_attention &job, const feed_row &source,
                                    uint32_t number, uint32_t kv_head, uint32_t side) {
    size_t page = job.input.pages[source.page_list + number];
    return job.cache + ((page * job.kv_heads + kv_head) * 2 + side) * PAGE_TOKENS * job.width;
}

DEVICE_INLINE uint16_t *cached_token(const cuda_attention &job, const feed_row &source,
                                     uint32_t kv_head, uint32_t side) {
    return cached_head(job, source, source.position / PAGE_TOKENS, kv_head, side) +
           source.position % PAGE_TOKENS * job.width;
}

/* A query, key or value in a warp's registers. */
template <int WIDTH>
struct loaded_head {
    static constexpr int PAIRS = WIDTH / 2 / WARP_LANES;
    float2 pairs[PAIRS] = {}; /* element i, and i + width / 2 */

    DEVICE_INLINE void load(const float *values, uint32_t width) {
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++) {
            uint32_t i = pair * WARP_LANES + threadIdx.x % WARP_LANES;
            if (i < width / 2) {
                pairs[pair] = {values[i], values[width / 2 + i]};
            }
        }
    }

    DEVICE_INLINE void normalise(cuda_norm norm, uint32_t width) {
        loaded_head gains;
        gains.load(norm.gains, width);
        float squares = 0;
        for (float2 pair : pairs) {
            squares += pair.x * pair.x + pair.y * pair.y;
        }
        float scale = rsqrtf(warp_sum(squares) / (float)width + norm.epsilon);
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            pairs[i] = {pairs[i].x * scale * gains.pairs[i].x,
                        pairs[i].y * scale * gains.pairs[i].y};
        }
    }

    DEVICE_INLINE void turn(const loaded_head &angles) {
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            auto [cosine, sine] = angles.pairs[i];
            pairs[i] = {pairs[i].x * cosine - pairs[i].y * sine,
                        pairs[i].y * cosine + pairs[i].x * sine};
        }
    }

    DEVICE_INLINE void store(uint16_t *output, uint32_t width) const {
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++) {
            uint32_t i = pair * WARP_LANES + threadIdx.x % WARP_LANES;
            if (i < width / 2) {
                output[i] = narrow(pairs[pair].x);
                output[width / 2 + i] = narrow(pairs[pair].y);
            }
        }
    }
};

/* A block norms, turns and narrows `count` heads of a row; values are only narrowed. The ith is
 * head `head_at(i)`, and goes to `place_of(i)`, which may be where it came from. Each warp loads
 * AT_ONCE heads before it waits for any. */
template <int WIDTH, int AT_ONCE, typename head_function, typename place_function>
DEVICE_INLINE void rotate_heads(const cuda_attention &job, size_t row, uint32_t count,
                                head_function head_at, place_function place_of) {
    uint32_t warps = blockDim.x / WARP_LANES;
    loaded_head<WIDTH> angles;
    angles.load(job.angles + row * job.width, job.width);
    for (uint32_t first = threadIdx.x / WARP_LANES; first < count; first += AT_ONCE * warps) {
        loaded_head<WIDTH> heads[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            heads[i].load(projected_head(job, row, head_at(min(first + i * warps, count - 1))),
                          first + i * warps < count ? job.width : 0);
        }
        __syncwarp();
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            uint32_t index = first + i * warps;
            if (index >= count) {
                break;
            }
            if (head_at(index) < job.heads + job.kv_heads) {
                cuda_norm norm = head_at(index) < job.heads ? job.query_norm : job.key_norm;
                if (norm.gains != nullptr) {
                    heads[i].normalise(norm, job.width);
                }
                heads[i].turn(angles);
            }
            heads[i].store(place_of(index), job.width);
        }
    }
}

/* A warp starts to copy one side of a page. Positions after that of `last` may hold anything, so
 * they become zeros, as does a whole page after its own. */
template <int WIDTH, bool IS_READ_ONCE>
DEVICE_INLINE void fetch_page(const cuda_attention &job, const feed_row &last, uint32_t number,
                              uint32_t kv_head, uint32_t side, shared_row<WIDTH> *target) {
    constexpr int ROW_VECTORS = WIDTH / 8;
    const uint16_t *source =
        cached_head(job, last, min(number, last.position / PAGE_TOKENS), kv_head, side);
    uint32_t lane = threadIdx.x % WARP_LANES;
    uint32_t column = lane % ROW_VECTORS * 8;
#pragma unroll
    for (int first = 0; first < PAGE_TOKENS; first += WARP_LANES / ROW_VECTORS) {
        uint32_t token = first + lane / ROW_VECTORS;
        bool is_present = column < job.width && number * PAGE_TOKENS + token <= last.position;
        const uint16_t *from = source + (is_present ? token * job.width + column : 0);
        if (IS_READ_ONCE) {
            copy_once(&target[token][column], from, is_present);
        } else {
            copy_async(&target[token][column], from, is_present);
        }
    }
}

/* Four 8 x 8 matrices, whose rows are at the addresses that each 8 lanes give. */
DEVICE_INLINE uint4 load_matrices(const uint16_t *row) {
    uint4 loaded;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded.x), "=r"(loaded.y), "=r"(loaded.z), "=r"(loaded.w)
                 : "r"(shared_address(row))
                 : "memory");
    return loaded;
}

DEVICE_INLINE uint4 load_matrices_transposed(const uint16_t *row) {
    uint4 loaded;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded.x), "=r"(loaded.y), "=r"(loaded.z), "=r"(loaded.w)
                 : "r"(shared_address(row))
                 : "memory");
    return loaded;
}

DEVICE_INLINE float power_of_two(float exponent) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
    return result;
}

/* The positions that a query sees, both ends included. */
struct visible_range {
    uint32_t first;
    uint32_t last;
};

/* A warp's attention for 16 queries. Lane 4 g + t has a part of query g (`upper` 0) and of query
 * g + 8 (`upper` 1), as multiply_fragments lays them out. Scores are in base 2. */
template <int WIDTH>
struct running_attention {
    uint4 queries[WIDTH / 16];
    float sums[WIDTH / 8][4] = {};
    float highest[2] = {NO_SCORE, NO_SCORE};
    float totals[2] = {}; /* of this lane's keys, until `add_up_totals` */

    DEVICE_INLINE void load_queries(const uint16_t *lower, const uint16_t *upper, uint32_t width) {
        auto pair_at = [&](const uint16_t *query, uint32_t column) {
            return column < width ? *(const uint32_t *)(query + column + threadIdx.x % 4 * 2) : 0;
        };
#pragma unroll
        for (int i = 0; i < WIDTH / 16; i++) {
            queries[i] = {pair_at(lower, 16 * i), pair_at(upper, 16 * i),
                          pair_at(lower, 16 * i + 8), pair_at(upper, 16 * i + 8)};
        }
    }

    /* Takes in KEYS positions from `first_key` on. `ranges` matter only if `needs_mask`. */
    template <int KEYS>
    DEVICE_INLINE void take(const shared_row<WIDTH> *keys, const shared_row<WIDTH> *values,
                            uint32_t first_key, const visible_range (&ranges)[2], bool needs_mask,
                            float scale) {
        float scores[KEYS / 8][4] = {};
        score<KEYS>(keys, scores);
        if (needs_mask) {
#pragma unroll
            for (int i = 0; i < KEYS / 2; i++) {
                uint32_t key = first_key + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
                const visible_range &range = ranges[i / 2 % 2];
                bool is_visible = key >= range.first && key <= range.last;
                scores[i / 4][i % 4] = is_visible ? scores[i / 4][i % 4] : -INFINITY;
            }
        }
        weigh<KEYS>(scores, 0, scale * (float)M_LOG2E);
        weigh<KEYS>(scores, 1, scale * (float)M_LOG2E);
        mix<KEYS>(values, scores);
    }

    DEVICE_INLINE void add_up_totals() {
        for (float &total : totals) {
            total += __shfl_xor_sync(ALL_LANES, total, 1);
            total += __shfl_xor_sync(ALL_LANES, total, 2);
        }
    }

  private:
    template <int KEYS>
    DEVICE_INLINE void score(const shared_row<WIDTH> *keys, float (&scores)[KEYS / 8][4]) const {
        uint32_t lane = threadIdx.x % WARP_LANES;
#pragma unroll
        for (int i = 0; i < WIDTH / 16; i++) {
#pragma unroll
            for (int key = 0; key < KEYS; key += 16) {
                uint4 loaded =
                    load_matrices(&keys[key + lane / 16 * 8 + lane % 8][16 * i + lane / 8 % 2 * 8]);
                multiply_fragments(scores[key / 8], queries[i], loaded.x, loaded.y);
                multiply_fragments(scores[key / 8 + 1], queries[i], loaded.z, loaded.w);
            }
        }
    }

    /* Turns one query's scores into weights, and rescales what it has summed so far. */
    template <int KEYS>
    DEVICE_INLINE void weigh(float (&scores)[KEYS / 8][4], int upper, float scale) {
        float best = -INFINITY;
#pragma unroll
        for (const auto &four : scores) {
            best = fmaxf(best, fmaxf(four[2 * upper], four[2 * upper + 1]));
        }
        best = fmaxf(best, __shfl_xor_sync(ALL_LANES, best, 1));
        best = fmaxf(best, __shfl_xor_sync(ALL_LANES, best, 2));
        best = fmaxf(best * scale, highest[upper]);
        float shrink = power_of_two(highest[upper] - best);
        highest[upper] = best;
        totals[upper] *= shrink;
#pragma unroll
        for (int i = 0; i < KEYS / 4; i++) {
            float &score = scores[i / 2][2 * upper + i % 2];
            score = power_of_two(score * scale - best);
            totals[upper] += score;
        }
#pragma unroll
        for (auto &four : sums) {
            four[2 * upper] *= shrink;
            four[2 * upper + 1] *= shrink;
        }
    }

    template <int KEYS>
    DEVICE_INLINE void mix(const shared_row<WIDTH> *values, const float (&weights)[KEYS / 8][4]) {
        uint32_t lane = threadIdx.x % WARP_LANES;
#pragma unroll
        for (int key = 0; key < KEYS; key += 16) {
            auto pair_of = [&](int i) {
                const float *four = weights[key / 8 + i / 2];
                return as_bits(__floats2half2_rn(four[i % 2 * 2], four[i % 2 * 2 + 1]));
            };
            uint4 narrowed = {pair_of(0), pair_of(1), pair_of(2), pair_of(3)};
#pragma unroll
            for (int i = 0; i < WIDTH / 16; i++) {
                uint4 loaded =
                    load_matrices_transposed(&values[key + lane % 16][16 * i + lane / 16 * 8]);
                multiply_fragments(sums[2 * i], narrowed, loaded.x, loaded.y);
                multiply_fragments(sums[2 * i + 1], narrowed, loaded.z, loaded.w);
            }
        }
    }
};

#endif
