/* Attention over one segment, a few queries at a time so that each key and value that is widened
 * serves them all. A query's sums run in order of position over just what it sees, so its company
 * changes nothing. */
#include <math.h>
#include <stdalign.h>

#include "backend/cpu/x86/avx2_vector.h"
#include "base/math.h"

enum {
    QUERIES_MAX = 4,   /* at a time: enough sums to keep both multipliers busy */
    SLICE_VECTORS = 2, /* of a value, weighed at a time */
    TURN = 4,          /* columns or positions in one turn of a loop */
    PAGE_VECTORS = PAGE_TOKENS / LANES,
};

typedef float segment_scores[SEGMENT_TOKENS];

/* Scores all of a page, stale keys included, and meanwhile fetches its values. */
SPECIALISED void score_page(const attention_task *task, const attention_query *queries,
                            size_t count, size_t page, segment_scores *scores) {
    size_t width = task->head_width;
    const uint16_t *keys = task->pages[page];
    __m256 sums[QUERIES_MAX][PAGE_VECTORS];
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        sums[i][0] = sums[i][1] = _mm256_setzero_ps();
    }
    for (size_t first = 0; first < width; first += TURN) {
        UNROLLED
        for (size_t done = 0; done < TURN; done++) {
            size_t column = first + done;
            const uint16_t *line = keys + column * PAGE_TOKENS;
            if (done % 2 == 0) {
                prefetch(line + width * PAGE_TOKENS, 0);
            }
            __m256 key[] = {load_f16(line), load_f16(line + LANES)};
            UNROLLED
            for (size_t i = 0; i < count; i++) {
                __m256 query = _mm256_set1_ps(queries[i].values[column]);
                sums[i][0] = _mm256_fmadd_ps(key[0], query, sums[i][0]);
                sums[i][1] = _mm256_fmadd_ps(key[1], query, sums[i][1]);
            }
        }
    }
    __m256 scale = _mm256_set1_ps(task->scale);
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        _mm256_storeu_ps(scores[i] + page * PAGE_TOKENS, _mm256_mul_ps(sums[i][0], scale));
        _mm256_storeu_ps(scores[i] + page * PAGE_TOKENS + LANES, _mm256_mul_ps(sums[i][1], scale));
    }
}

/* Turns the scores that a query sees into shares. */
static void take_softmax(const attention_query *query, float *scores) {
    size_t first = query->first - query->first % LANES;
    size_t end = round_up(query->end, LANES);
    for (size_t at = first; at < query->first; at++) {
        scores[at] = -INFINITY;
    }
    for (size_t at = query->end; at < end; at++) {
        scores[at] = -INFINITY;
    }
    __m256 highest = _mm256_set1_ps(-INFINITY);
    for (size_t at = first; at < end; at += LANES) {
        highest = _mm256_max_ps(_mm256_loadu_ps(scores + at), highest);
    }
    query->result->highest = highest_lane(highest);
    highest = _mm256_set1_ps(query->result->highest);
    __m256 total = _mm256_setzero_ps();
    for (size_t at = first; at < end; at += LANES) {
        __m256 share = exponential(_mm256_sub_ps(_mm256_loadu_ps(scores + at), highest));
        _mm256_storeu_ps(scores + at, share);
        total = _mm256_add_ps(total, share);
    }
    query->result->total = sum_lanes(total);
}

/* Queries that all see positions [first, end). */
typedef struct weighing {
    const attention_query *queries;
    segment_scores *shares;
    size_t first;
    size_t end;
} weighing;

SPECIALISED void weigh_position(weighing work, size_t count, const uint16_t *values, size_t at,
                                size_t vectors, __m256 sums[][SLICE_VECTORS]) {
    __m256 value[] = {load_f16(values), load_f16(values + (vectors - 1) * LANES)};
    UNROLLED
    for (size_t i = 0; i < count * vectors; i++) {
        __m256 *sum = &sums[i / vectors][i % vectors];
        *sum =
            _mm256_fmadd_ps(value[i % vectors], _mm256_set1_ps(work.shares[i / vectors][at]), *sum);
    }
}

/* Adds to `vectors` vectors of each query's sums, from `column` on. Meanwhile it fetches a like
 * part of the next segment's keys. */
SPECIALISED void weigh_slice(const attention_task *task, weighing work, size_t count, size_t column,
                             size_t vectors) {
    size_t width = task->head_width;
    __m256 sums[QUERIES_MAX][SLICE_VECTORS];
    UNROLLED
    for (size_t i = 0; i < count * vectors; i++) {
        const float *from = work.queries[i / vectors].result->sums + column + i % vectors * LANES;
        sums[i / vectors][i % vectors] = _mm256_loadu_ps(from);
    }
    for (size_t at = work.first; at < work.end;) {
        size_t page = at / PAGE_TOKENS;
        size_t end = MIN(work.end, (page + 1) * PAGE_TOKENS);
        const uint16_t *next = task->pages[SEGMENT_PAGES + page];
        const uint16_t *keys = (next != NULL ? next : task->pages[page]) + column * PAGE_TOKENS;
        const uint16_t *values =
            task->pages[page] + (PAGE_TOKENS + at % PAGE_TOKENS) * width + column;
        for (; at + TURN <= end; at += TURN) {
            UNROLLED
            for (size_t i = 0; i < TURN; i++, values += width) {
                if (i % 2 == 0) {
                    prefetch(keys, 0);
                    keys += vectors * 2 * LANES;
                }
                weigh_position(work, count, values, at + i, vectors, sums);
            }
        }
        for (; at < end; at++, values += width) {
            weigh_position(work, count, values, at, vectors, sums);
        }
    }
    UNROLLED
    for (size_t i = 0; i < count * vectors; i++) {
        float *to = work.queries[i / vectors].result->sums + column + i % vectors * LANES;
        _mm256_storeu_ps(to, sums[i / vectors][i % vectors]);
    }
}

SPECIALISED void weigh_values(const attention_task *task, weighing work, size_t count) {
    size_t column = 0;
    for (; column + LANES < task->head_width; column += (size_t)2 * LANES) {
        weigh_slice(task, work, count, column, 2);
    }
    if (column < task->head_width) {
        weigh_slice(task, work, count, column, 1);
    }
}

static void weigh_for_one(const attention_task *task, weighing work) {
    if (work.first < work.end) {
        weigh_values(task, work, 1);
    }
}

SPECIALISED void attend_queries(const attention_task *task, const attention_query *queries,
                                size_t count) {
    alignas(VECTOR_BYTES) segment_scores scores[QUERIES_MAX];
    const attention_query *last = &queries[count - 1];
    for (size_t page = queries->first / PAGE_TOKENS; page * PAGE_TOKENS < last->end; page++) {
        score_page(task, queries, count, page, scores);
    }
    /* What all of them see is weighed together, and the ragged ends one query at a time. */
    weighing common = {queries, scores, last->first, MAX(last->first, queries->end)};
    for (size_t i = 0; i < count; i++) {
        take_softmax(&queries[i], scores[i]);
        memset(queries[i].result->sums, 0, task->head_width * sizeof(float));
        size_t end = MIN(common.first, queries[i].end);
        weigh_for_one(task, (weighing){&queries[i], &scores[i], queries[i].first, end});
    }
    weigh_values(task, common, count);
    for (size_t i = 0; i < count; i++) {
        weigh_for_one(task, (weighing){&queries[i], &scores[i], common.end, queries[i].end});
    }
}

void avx2_attend(const attention_task *task) {
    const attention_query *queries = task->queries;
    size_t count = task->query_count;
    for (; count >= QUERIES_MAX; count -= QUERIES_MAX, queries += QUERIES_MAX) {
        attend_queries(task, queries, QUERIES_MAX);
    }
    UNROLLED
    for (size_t rest = 1; rest < QUERIES_MAX; rest++) {
        if (count == rest) {
            attend_queries(task, queries, rest);
        }
    }
}
