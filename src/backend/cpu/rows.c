/* The operations that take one row at a time. */
#include <math.h>

#include "backend/cpu/matrix.h"

enum {
    GATE_COLUMNS = 16 * TILE_ROWS /* that go through the nonlinearity at once */
};

static void add_row(const cpu_pass *pass, const weight *table, uint32_t index, float *output) {
    cpu_load_row(pass->device, table, index, pass->scratch);
    add_to(output, pass->scratch, table->columns);
}

void cpu_embed(const cpu_pass *pass, const operation *op) {
    const cpu_device *self = pass->device;
    const embed_fields *fields = &op->embed;
    FOR_EACH_TASK (pass, row, pass->row_count) {
        float *output = cpu_row(self, op->output, row);
        cpu_load_row(self, fields->table, (uint32_t)self->step->tokens[row], output);
        scale_by(output, fields->scale, op->output->width);
        if (fields->types != NULL) {
            add_row(pass, fields->types, self->step->types[row], output);
        }
        if (fields->positions != NULL) {
            add_row(pass, fields->positions, self->step->positions[row], output);
        }
    }
}

void cpu_angles(const cpu_pass *pass, const operation *op) {
    const cpu_device *self = pass->device;
    const float *frequencies = cpu_resolve(self, op->angles.frequencies->address);
    uint32_t count = op->angles.frequencies->columns;
    FOR_EACH_TASK (pass, row, pass->row_count) {
        float *output = cpu_row(self, op->output, row);
        for (uint32_t i = 0; i < count; i++) {
            float angle = (float)self->step->positions[row] * frequencies[i];
            output[i] = op->angles.scale * cosf(angle);
            output[count + i] = op->angles.scale * sinf(angle);
        }
    }
}

static void gate_columns(const cpu_device *self, const operation *op, uint32_t row, size_t first) {
    size_t count = MIN(GATE_COLUMNS, op->output->width - first);
    const float *input = cpu_row(self, op->input, row);
    float gates[GATE_COLUMNS] = {0};
    for (size_t i = 0; i < count; i++) {
        gates[i] = input[op->input->width == 1 ? 0 : first + i];
    }
    self->kernels->activate(op->gate.nonlinearity, gates, NULL, round_up(count, TILE_ROWS));
    const float *other = cpu_row(self, op->other, row) + op->gate.first_column + first;
    float *output = cpu_row(self, op->output, row) + first;
    for (size_t i = 0; i < count; i++) {
        output[i] = (op->gate.adds ? output[i] : 0) + gates[i] * other[i];
    }
}

void cpu_gate(const cpu_pass *pass, const operation *op) {
    FOR_EACH_TASK (pass, row, pass->row_count) {
        for (size_t first = 0; first < op->output->width; first += GATE_COLUMNS) {
            gate_columns(pass->device, op, row, first);
        }
    }
}

void cpu_gather(const cpu_pass *pass, const operation *op) {
    const cpu_device *self = pass->device;
    FOR_EACH_TASK (pass, i, pass->row_count) {
        uint32_t row = self->step->outputs[pass->first_output + i].row;
        memcpy(cpu_row(self, op->output, i), cpu_row(self, op->input, row),
               op->input->width * sizeof(float));
    }
}

uint64_t cpu_sample_scratch_bytes(const operation *op) {
    return op->input->width * (sizeof(candidate) + sizeof(float));
}

static uint32_t *mask_of(const cpu_device *self, size_t slot) {
    return self->masks + slot * sampler_mask_words(self->program->vocabulary);
}

void cpu_write_masks(const cpu_device *self, const step *work) {
    for (uint32_t i = 0; i < work->output_count; i++) {
        uint32_t slot = work->slots[work->outputs[i].row];
        if (work->outputs[i].known == TOKEN_NONE && self->samplers[slot].is_masked) {
            work->masks.write(work->masks.context, slot, mask_of(self, slot));
        }
    }
}

void cpu_sample(const cpu_pass *pass, const operation *op) {
    candidate *candidates = pass->scratch;
    const cpu_device *self = pass->device;
    const step *work = self->step;
    FOR_EACH_TASK (pass, i, pass->row_count) {
        step_output output = work->outputs[pass->first_output + i];
        size_t slot = work->slots[output.row];
        sample_task task = {
            .kernels = self->kernels,
            .settings = &self->samplers[slot],
            .seen = self->seen + slot * op->input->width,
            .mask = mask_of(self, slot),
            .logits = cpu_row(self, op->input, i),
            .vocabulary = op->input->width,
            .position = work->positions[output.row],
            .known = output.known,
            .candidates = candidates,
            .adjusted = (float *)(candidates + op->input->width),
        };
        sample_row(&task, &work->results[pass->first_output + i]);
    }
}
