/* The engine loads and saves the model's own weights, caches and states. In a sharded group, each
 * of those is several pieces. */
#include "backend/group/group.h"
#include "base/math.h"

_Static_assert((int)SHARD_ROWS_MULTIPLE == BACKEND_STORE_ROWS,
               "a piece's chunks stay aligned, and each comes from one chunk of the original");

/* A vector is a matrix of one row in F32. */
static encoding encoding_of(const weight *piece) {
    return piece->is_matrix ? piece->encoding : ENCODING_F32;
}

/* Each worker has a lane, in which it gathers a piece's rows. */
void group_plan_pieces(backend_group *self, plan *regions) {
    const program *code = &self->sharded.code;
    self->lane_bytes = 0;
    for (const weight *piece = code->weights; piece < code->weights + code->weight_count; piece++) {
        uint64_t bytes = MIN(piece->rows, SHARD_ROWS_MULTIPLE) *
                         encoding_row_bytes(encoding_of(piece), piece->columns);
        self->lane_bytes = MAX(self->lane_bytes, round_up(bytes, CACHE_LINE_BYTES));
    }
    PLAN_ARRAY(regions, "load.shard_rows", self->lanes, self->setup.threads * self->lane_bytes);
}

/* A row is its blocks, and then whatever belongs to the whole row. Returns the end of the copy. */
static char *take_columns(const weight *piece, const selection *columns, const char *row,
                          const char *row_end, char *target) {
    encoding kind = encoding_of(piece);
    uint64_t tail_bytes = encoding_row_bytes(kind, 0);
    for (uint32_t done = 0; done < piece->columns;) {
        index_range run = selection_run_at(columns, done);
        uint64_t bytes = encoding_row_bytes(kind, run.count) - tail_bytes;
        target = mempcpy(target, row + encoding_row_bytes(kind, run.first) - tail_bytes, bytes);
        done += run.count;
    }
    return mempcpy(target, row_end - tail_bytes, tail_bytes);
}

static bool store_piece(const backend_group *self, uint32_t worker, const backend_chunk *chunk,
                        uint32_t index, plim_error *error) {
    const weight *piece = &self->sharded.code.weights[index];
    const weight_origin *origin = &self->sharded.weights[index];
    uint64_t row_bytes = encoding_row_bytes(encoding_of(piece), chunk->weight->columns);
    char *lane = self->lanes + worker * self->lane_bytes;
    for (uint32_t first = 0; first < piece->rows; first += SHARD_ROWS_MULTIPLE) {
        uint32_t source = selection_run_at(&origin->rows, first).first;
        if (source < chunk->first_row || source >= chunk->first_row + chunk->row_count) {
            continue;
        }
        backend_chunk own = {piece, first, MIN(SHARD_ROWS_MULTIPLE, piece->rows - first), lane};
        char *target = lane;
        for (uint32_t i = first; i < first + own.row_count; i++) {
            source = selection_run_at(&origin->rows, i).first;
            const char *row = (const char *)chunk->rows + (source - chunk->first_row) * row_bytes;
            target = take_columns(piece, &origin->columns, row, row + row_bytes, target);
        }
        if (!group_store(self, worker, &own, error)) {
            return false;
        }
    }
    return true;
}

bool group_store_pieces(const backend_group *self, uint32_t worker, const backend_chunk *chunk,
                        plim_error *error) {
    size_t original = (size_t)(chunk->weight - self->setup.program->weights);
    for (uint32_t i = 0; i < self->sharded.code.weight_count; i++) {
        if (self->sharded.weights[i].index == original &&
            !store_piece(self, worker, chunk, i, error)) {
            return false;
        }
    }
    return true;
}

/* A shard's heads lie together only within a page. Shards that hold the same head write the same
 * bytes. */
bool group_copy_heads(const backend_group *self, const backend_pages *copy, plim_error *error) {
    const shards *all = &self->sharded;
    size_t original = (size_t)(copy->cache - self->setup.program->caches);
    for (uint32_t i = 0; i < all->code.cache_count; i++) {
        for (uint32_t page = 0; all->caches[i].index == original && page < copy->count; page++) {
            char *heads = (char *)copy->host + page * cache_page_bytes(copy->cache) +
                          all->caches[i].first_head * cache_head_bytes(copy->cache);
            backend_pages own = {&all->code.caches[i], copy->pages + page, 1, heads,
                                 copy->is_outward};
            if (!group_copy_pages(self, &own, error)) {
                return false;
            }
        }
    }
    return true;
}

static bool copy_state_piece(const backend_group *self, const state_range *copy, uint32_t index,
                             plim_error *error) {
    const selection *values = &self->sharded.states[index].values;
    for (uint32_t done = 0; done < selection_count(values);) {
        index_range run = selection_run_at(values, done);
        uint64_t start = sizeof(float) * run.first;
        uint64_t first = MAX(start, copy->first);
        uint64_t end = MIN(start + sizeof(float) * run.count, copy->first + copy->count);
        if (first < end) {
            state_range own = *copy;
            own.state = index;
            own.first = sizeof(float) * done + (first - start);
            own.count = end - first;
            own.host += first - copy->first;
            if (!group_copy_state(self, &own, error)) {
                return false;
            }
        }
        done += run.count;
    }
    return true;
}

bool group_copy_state_pieces(const backend_group *self, const state_range *copy,
                             plim_error *error) {
    for (uint32_t i = 0; i < self->sharded.code.state_count; i++) {
        if (self->sharded.states[i].index == copy->state &&
            !copy_state_piece(self, copy, i, error)) {
            return false;
        }
    }
    return true;
}
