#include "engine/load.h"

#include <math.h>

#include "base/math.h"
#include "format/random.h"

enum {
    LANES_MAX = 12
}; /* more readers than this do not raise a page cache's throughput */
#define LANE_BYTES_LEAST (2 * MIB)

/* ---- Cutting a weight into chunks ---- */

static uint64_t source_row_bytes(const weight *self) {
    return encoding_row_bytes(self->source.encoding, self->columns);
}

/* The staging that one row needs: as read, and again for each form that it is turned into. */
static uint64_t staged_row_bytes(const weight *self) {
    if (!self->is_matrix) {
        return 2 * sizeof(float) * self->columns + source_row_bytes(self);
    }
    return source_row_bytes(self) * (self->source.interleaved_run != 0 ? 2 : 1);
}

/* Chunks hold whole interleaved runs and start where the back end allows. */
static uint32_t least_chunk_rows(const weight *self) {
    if (!self->is_matrix) {
        return 1;
    }
    uint32_t rows = BACKEND_STORE_ROWS;
    while (self->source.interleaved_run != 0 && rows % self->source.interleaved_run != 0) {
        rows += BACKEND_STORE_ROWS;
    }
    return rows;
}

static uint32_t chunk_rows(const loader *self, const weight *each) {
    uint64_t rows = self->lane_bytes / staged_row_bytes(each);
    return (uint32_t)(rows - rows % least_chunk_rows(each));
}

void loader_plan(loader *self, const program *code, uint32_t threads, plan *regions) {
    uint64_t lane_bytes = LANE_BYTES_LEAST;
    for (const weight *each = code->weights; each < code->weights + code->weight_count; each++) {
        lane_bytes = MAX(lane_bytes, least_chunk_rows(each) * staged_row_bytes(each));
    }
    *self = (loader){code, MIN(threads, LANES_MAX), round_up(lane_bytes, 4 * KIB), NULL};
    PLAN_ARRAY(regions, "load.staging", self->staging, self->lane_count * self->lane_bytes);
}

/* ---- Reading one chunk ---- */

/* In each run, item 2 i + h moves to h * run / 2 + i. */
static void separate_halves(const char *input, char *output, size_t count, size_t item_bytes,
                            size_t run) {
    for (size_t from = 0; from < count; from++) {
        size_t to = from - from % run + from % 2 * (run / 2) + from % run / 2;
        memcpy(output + to * item_bytes, input + from * item_bytes, item_bytes);
    }
}

static bool read_vector(const weight *self, char *lane, plim_error *error) {
    const weight_source *source = &self->source;
    size_t bytes = self->columns * sizeof(float);
    if (source->values != NULL) {
        memcpy(lane, source->values, bytes);
        return true;
    }
    char *decoded = source->interleaved_run != 0 ? lane + bytes : lane;
    char *stored = lane + 2 * bytes;
    if (!os_file_read(source->file, source->offset, stored, source_row_bytes(self), error)) {
        return false;
    }
    encoding_describe(source->encoding)->decode(stored, (float *)(void *)decoded, self->columns);
    if (source->interleaved_run != 0) {
        separate_halves(decoded, lane, self->columns, sizeof(float), source->interleaved_run);
    }
    return true;
}

static bool read_rows(const backend_chunk *chunk, char *lane, plim_error *error) {
    const weight_source *source = &chunk->weight->source;
    size_t row_bytes = source_row_bytes(chunk->weight);
    size_t bytes = chunk->row_count * row_bytes;
    char *stored = source->interleaved_run != 0 ? lane + bytes : lane;
    if (!os_file_read(source->file, source->offset + chunk->first_row * row_bytes, stored, bytes,
                      error)) {
        return false;
    }
    if (source->interleaved_run != 0) {
        separate_halves(stored, lane, chunk->row_count, row_bytes, source->interleaved_run);
    }
    return true;
}

/* Gains of 1, and matrices that keep activations at about their size. */
static void make_up(const backend_chunk *chunk, uint64_t weight_number, char *lane) {
    const weight *self = chunk->weight;
    if (!self->is_matrix) {
        for (uint32_t i = 0; i < self->columns; i++) {
            ((float *)(void *)lane)[i] = 1;
        }
        return;
    }
    size_t row_bytes = source_row_bytes(self);
    for (uint32_t i = 0; i < chunk->row_count; i++) {
        uint64_t seed = sampler_mix(weight_number << 32 | (chunk->first_row + i));
        random_fill(self->encoding, seed, 1 / sqrtf((float)self->columns), lane + i * row_bytes,
                    self->columns);
    }
}

static bool fetch(const program *code, const backend_chunk *chunk, char *lane, plim_error *error) {
    const weight *self = chunk->weight;
    if (self->source.file == NULL && self->source.values == NULL) {
        make_up(chunk, (uint64_t)(self - code->weights), lane);
        return true;
    }
    return self->is_matrix ? read_rows(chunk, lane, error) : read_vector(self, lane, error);
}

/* ---- Sharing the chunks out ---- */

typedef struct load_job {
    const loader *loader;
    const backend_api *api;
    void *state;
    workers *team;
    const plim_start_options *options;
    uint64_t total_bytes;
    atomic_uint_fast64_t loaded_bytes;
    atomic_bool failed;
    plim_error *error; /* written by whoever sets `failed` */
} load_job;

static bool report_progress(load_job *job, plim_error *error) {
    const plim_start_options *options = job->options;
    return options->progress == NULL ||
           options->progress(options->user, job->loaded_bytes, job->total_bytes) ||
           error_set(error, PLIM_ERROR_ARGUMENT, "loading was cancelled");
}

static bool load_chunk(load_job *job, uint32_t worker, backend_chunk chunk, plim_error *error) {
    char *lane = job->loader->staging + worker * job->loader->lane_bytes;
    chunk.rows = lane;
    if (!fetch(job->loader->program, &chunk, lane, error) ||
        !job->api->store(job->state, worker, &chunk, error)) {
        return false;
    }
    job->loaded_bytes += chunk.row_count * source_row_bytes(chunk.weight);
    return worker != 0 || report_progress(job, error);
}

/* Every worker walks the same list of chunks, and loads those whose numbers it draws. */
static void load_as_worker(void *context, uint32_t worker) {
    load_job *job = context;
    const program *code = job->loader->program;
    if (worker >= job->loader->lane_count) {
        return;
    }
    uint32_t number = 0;
    uint32_t drawn = workers_next_task(job->team);
    for (const weight *each = code->weights; each < code->weights + code->weight_count; each++) {
        uint32_t rows = chunk_rows(job->loader, each);
        for (uint32_t row = 0; row < each->rows && !job->failed; row += rows) {
            if (number++ != drawn) {
                continue;
            }
            plim_error error;
            backend_chunk chunk = {each, row, MIN(rows, each->rows - row), NULL};
            if (!load_chunk(job, worker, chunk, &error) && !atomic_exchange(&job->failed, true)) {
                *job->error = error;
            }
            drawn = workers_next_task(job->team);
        }
    }
}

bool loader_run(const loader *self, const backend_api *api, void *state, workers *team,
                const plim_start_options *options, plim_error *error) {
    load_job job = {.loader = self,
                    .api = api,
                    .state = state,
                    .team = team,
                    .options = options,
                    .error = error};
    for (uint32_t i = 0; i < self->program->weight_count; i++) {
        const weight *each = &self->program->weights[i];
        job.total_bytes += each->rows * source_row_bytes(each);
    }
    workers_run(team, load_as_worker, &job);
    return !job.failed && report_progress(&job, error);
}
