/* OPERATION_EXPERTS as launches. Every choice of an expert gets a place, and an expert's places are
 * consecutive, so both matmuls run over groups of places that share their weights. The routing
 * never leaves the card, and the scratch holds any routing. */
#include "backend/cuda/device.h"
#include "base/math.h"

_Static_assert((int)ROUTED_EXPERTS_MAX == EXPERTS_MAX && EXPERTS_CHOSEN_MAX <= 32, "see route.cu");

enum {
    GROUP_ROWS_LEAST = 8
};

static uint32_t hidden_width(const experts_fields *fields) {
    return fields->gate.matrix->rows / fields->count;
}

static bool can_fuse(const experts_fields *fields) {
    return cuda_share_format(fields->gate.matrix->encoding, fields->up.matrix->encoding);
}

/* Each expert in use may have one group that is not full. */
static uint32_t most_groups(const experts_fields *fields, uint32_t rows, uint32_t group_rows) {
    uint32_t places = rows * fields->chosen;
    return MIN(places, places / group_rows + fields->count);
}

void cuda_plan_experts(cuda_device *self, plan *regions) {
    const program *code = self->program;
    uint64_t places = 0;
    uint64_t groups = 0;
    uint64_t hidden_stride = 0;
    uint64_t width = 0;
    for (const operation *op = code->operations; op < code->operations + code->body_count; op++) {
        if (op->kind == OPERATION_EXPERTS) {
            places = MAX(places, (uint64_t)self->limits.rows * op->experts.chosen);
            groups = MAX(groups, most_groups(&op->experts, self->limits.rows, GROUP_ROWS_LEAST));
            hidden_stride = MAX(hidden_stride, cuda_operand_stride(hidden_width(&op->experts)));
            width = MAX(width, op->output->width);
            width = MAX(width, can_fuse(&op->experts) ? 0 : hidden_width(&op->experts));
        }
    }
    self->operand_values_most = MAX(self->operand_values_most, places * hidden_stride);
    experts_scratch *own = &self->experts;
    DEVICE_ARRAY(regions, "experts.places", own->places, places);
    DEVICE_ARRAY(regions, "experts.shares", own->shares, places);
    DEVICE_ARRAY(regions, "experts.sources", own->sources, places);
    DEVICE_ARRAY(regions, "experts.groups", own->groups, groups);
    DEVICE_ARRAY(regions, "experts.counts", own->counts, groups > 0 ? 2 : 0);
    DEVICE_ARRAY(regions, "experts.hidden", own->hidden, places * hidden_stride);
    DEVICE_ARRAY(regions, "experts.results", own->results, places * width);
}

/* Most experts' rows should fit one group, so that their weights are read once. */
static cuda_groups plan_groups(const cuda_pass *pass, const experts_fields *fields) {
    uint32_t places = pass->batch.capacity * fields->chosen;
    uint32_t usual_rows = places / fields->count;
    uint32_t rows = usual_rows <= 4 ? GROUP_ROWS_LEAST : usual_rows <= 12 ? 16 : MULTIPLY_ROWS_MAX;
    const experts_scratch *own = &pass->device->experts;
    return (cuda_groups){own->groups, &own->counts[0],
                         most_groups(fields, pass->batch.capacity, rows), rows};
}

static cuda_matrix first_expert(const cuda_device *self, const experts_fields *fields,
                                const weight *all) {
    cuda_matrix matrix = cuda_matrix_of(self, all);
    matrix.rows /= fields->count;
    return matrix;
}

static void widen_in_turn(cuda_device *self, const cuda_routing *routing, cuda_product job) {
    uint16_t *gates = (uint16_t *)self->experts.results;
    uint16_t *ups = gates + job.matrix.rows;
    cuda_finishing gating = {
        .batch = {routing->place_count, routing->batch.capacity * routing->chosen},
        .width = job.matrix.rows,
        .stride = 2 * job.matrix.rows,
        .scale = 1,
        .parts = {{.values = gates}, {.values = ups}},
        .output = job.output,
    };
    job.output = (cuda_output){PRODUCT_NARROW, .values = gates, .stride = gating.stride};
    cuda_multiply_many(&self->queue, &job);
    job.matrix = job.up;
    job.bias = job.up_bias;
    job.output.values = ups;
    cuda_multiply_many(&self->queue, &job);
    cuda_finish(&self->queue, &gating);
}

void cuda_record_experts(cuda_pass *pass, const operation *op) {
    cuda_device *self = pass->device;
    const experts_fields *fields = &op->experts;
    const experts_scratch *own = &self->experts;
    cuda_norming norming = cuda_norming_of(pass, op->input, fields->norm);
    cuda_operands hidden = {own->hidden, cuda_operand_stride(hidden_width(fields))};
    cuda_routing routing = {
        .batch = pass->batch,
        .logits = cuda_resolve(self, op->other->address),
        .experts = fields->count,
        .chosen = fields->chosen,
        .renormalises = fields->renormalises,
        .scales = cuda_vector(self, fields->scales),
        .places = own->places,
        .shares = own->shares,
        .sources = own->sources,
        .groups = plan_groups(pass, fields),
        .place_count = &own->counts[1],
    };
    cuda_product widening = {
        .groups = routing.groups,
        .sources = own->sources,
        .matrix = first_expert(self, fields, fields->gate.matrix),
        .bias = cuda_vector(self, fields->gate.bias),
        .up = first_expert(self, fields, fields->up.matrix),
        .up_bias = cuda_vector(self, fields->up.bias),
        .operands = norming.operands,
        .scale = 1,
        .output = {PRODUCT_GATED, fields->nonlinearity, hidden.values, hidden.stride,
                   fields->limit},
    };
    cuda_product narrowing = {
        .groups = routing.groups,
        .matrix = first_expert(self, fields, fields->down.matrix),
        .bias = cuda_vector(self, fields->down.bias),
        .operands = hidden,
        .scale = GATED_HEADROOM,
        .output = {PRODUCT_STORE, .values = own->results, .stride = op->output->width},
    };
    cuda_normalise(&self->queue, &norming);
    cuda_route(&self->queue, &routing);
    if (can_fuse(fields)) {
        cuda_multiply_many(&self->queue, &widening);
    } else {
        widen_in_turn(self, &routing, widening);
    }
    cuda_multiply_many(&self->queue, &narrowing);
    cuda_combine(&self->queue, &routing, own->results, op->output->width,
                 cuda_resolve(self, op->output->address), fields->adds);
}
