/* Operations as launches. */
#include "backend/cuda/device.h"
#include "base/math.h"

/* How many short tiles a step usually has: a few prompts' ends, or one for each sequence. */
enum {
    FEW_SHORT_TILES = 4,
    MANY_SHORT_TILES = 64,
};

static void record_embedding(const cuda_pass *pass, const operation *op) {
    cuda_device *self = pass->device;
    const feed_row *first = pass->input.rows;
    const struct {
        const weight *table;
        const void *first_index;
    } terms[] = {
        {op->embed.table, &first->token},
        {op->embed.types, &first->type},
        {op->embed.positions, &first->position},
    };
    for (size_t i = 0; i < COUNT_OF(terms); i++) {
        if (terms[i].table != NULL) {
            cuda_embedding job = {
                .batch = pass->batch,
                .table = cuda_matrix_of(self, terms[i].table),
                .first_index = terms[i].first_index,
                .scale = i == 0 ? op->embed.scale : 1,
                .adds = i > 0,
                .output = cuda_resolve(self, op->output->address),
            };
            cuda_embed(&self->queue, &job);
        }
    }
}

/* If a matmul takes the result as it is, its operands are written in the same pass. */
static void record_norm(cuda_pass *pass, const operation *op) {
    cuda_device *self = pass->device;
    const operation *next = op + 1;
    bool feeds_next = next < self->program->operations + self->program->operation_count &&
                      next->kind == OPERATION_MATMUL && next->input == op->output &&
                      next->matmul.norm.weight == NULL;
    pass->narrowed = feeds_next ? op->output : NULL;
    cuda_norming job = cuda_norming_of(pass, op->input, op->norm.norm);
    job.output = cuda_resolve(self, op->output->address);
    job.adds = op->norm.adds;
    job.scale = cuda_vector(self, op->norm.scale);
    job.operands.values = feeds_next ? job.operands.values : NULL;
    cuda_normalise(&self->queue, &job);
}

static void record_gate(const cuda_pass *pass, const operation *op) {
    cuda_device *self = pass->device;
    cuda_gating job = {
        .batch = pass->batch,
        .function = op->gate.nonlinearity,
        .gates = cuda_resolve(self, op->input->address),
        .gate_width = op->input->width,
        .factors = (const float *)cuda_resolve(self, op->other->address) + op->gate.first_column,
        .factor_stride = op->other->width,
        .output = cuda_resolve(self, op->output->address),
        .width = op->output->width,
        .adds = op->gate.adds,
    };
    cuda_gate(&self->queue, &job);
}

static void record_attention(cuda_pass *pass, const operation *op) {
    cuda_device *self = pass->device;
    const attention_fields *fields = &op->attention;
    uint32_t short_tiles =
        self->is_deterministic || fields->is_bidirectional ? MANY_SHORT_TILES : FEW_SHORT_TILES;
    cuda_attention job = {
        .input = pass->input,
        .row_capacity = pass->batch.capacity,
        .piece_capacity = cuda_piece_capacity(self, pass->batch.capacity),
        .usual_tiles =
            pass->batch.capacity / FEED_TILE_ROWS + MIN(pass->batch.capacity, short_tiles),
        .projected = cuda_resolve(self, op->input->address),
        .angles = fields->angles != NULL ? cuda_resolve(self, fields->angles->address) : NULL,
        .projected_width = op->input->width,
        .is_gated = fields->is_gated,
        .shares_cache = fields->shares_cache,
        .angle_count = fields->angles != NULL ? fields->angles->width / 2 : 0,
        .sinks = cuda_vector(self, fields->sinks),
        .cache = cuda_resolve(self, fields->cache->address),
        .head_bytes = (uint32_t)cache_head_bytes(fields->cache),
        .holds_bytes = fields->cache->type == CACHE_INT8,
        .heads = fields->heads,
        .kv_heads = fields->cache->kv_heads,
        .width = fields->cache->head_width,
        .window = fields->window,
        .is_bidirectional = fields->is_bidirectional,
        .scale = fields->scale,
        .query_norm = cuda_norm_of(self, fields->query_norm),
        .key_norm = cuda_norm_of(self, fields->key_norm),
        .value_norm = cuda_norm_of(self, fields->value_norm),
        .partials = self->partials,
        .arrivals = self->arrivals,
        .output = cuda_hand_over(pass, op->output, 1),
    };
    if (fields->cache->window > 0) {
        job.input.pages = job.input.window_pages;
    }
    if (pass->has_tiles) {
        cuda_rotate_tiles(&self->queue, &job);
        cuda_attend_tiles(&self->queue, &job);
    }
    if (!self->is_deterministic) {
        cuda_attend_singles(&self->queue, &job);
    }
}

static void record_sampling(const cuda_pass *pass, const operation *op) {
    cuda_device *self = pass->device;
    cuda_sampling job = {
        .batch = pass->batch,
        .outputs = pass->input.outputs,
        .logits = cuda_resolve(self, op->input->address),
        .vocabulary = op->input->width,
        .samplers = self->samplers,
        .seen = self->seen,
        .masks = self->masks,
        .adjusted = self->adjusted_logits,
        .results = self->results,
    };
    cuda_sample(&self->queue, &job);
}

bool cuda_record(cuda_pass *pass, const operation *op, plim_error *error) {
    cuda_device *self = pass->device;
    switch (op->kind) {
    case OPERATION_EMBED:
        record_embedding(pass, op);
        break;
    case OPERATION_ANGLES:
        cuda_angles(&self->queue, pass->batch, pass->input.rows,
                    cuda_vector(self, op->angles.frequencies), op->angles.frequencies->columns,
                    op->angles.scale, cuda_resolve(self, op->output->address));
        break;
    case OPERATION_MATMUL:
        if (!cuda_record_matmul(pass, op, error)) {
            return false;
        }
        if (op->matmul.soft_cap != 0) {
            cuda_soft_cap(&self->queue, pass->batch, cuda_resolve(self, op->output->address),
                          op->output->width, op->matmul.soft_cap);
        }
        break;
    case OPERATION_ROTATE:
        break; /* done by the attention that follows it */
    case OPERATION_ATTEND:
        record_attention(pass, op);
        break;
    case OPERATION_GATHER:
        cuda_gather(&self->queue, pass->batch, pass->input.outputs,
                    cuda_resolve(self, op->input->address), op->input->width,
                    cuda_resolve(self, op->output->address));
        break;
    case OPERATION_SAMPLE:
        record_sampling(pass, op);
        break;
    case OPERATION_GATE:
        record_gate(pass, op);
        break;
    case OPERATION_EXPERTS:
        cuda_record_experts(pass, op);
        break;
    case OPERATION_DELTA:
        cuda_record_delta(pass, op);
        break;
    case OPERATION_NORM:
        record_norm(pass, op);
        break;
    }
    return true;
}
