/* OPERATION_ROTATE, which fills the paged cache, and OPERATION_ATTEND, which reads it. */
#include "backend/cpu/device.h"
#include "base/half.h"
#include "base/math.h"

#define F16_LARGEST 65504.0F

static const uint32_t *pages_of(const step *work, uint32_t row) {
    return work->page_tables + (size_t)work->slots[row] * work->page_table_stride;
}

static uint16_t *head_in_page(const cpu_device *self, const cache *state, uint32_t page,
                              uint32_t kv_head) {
    char *start = (char *)cpu_resolve(self, state->address) + page * state->page_bytes;
    return (uint16_t *)(void *)start + (size_t)kv_head * 2 * PAGE_TOKENS * state->head_width;
}

static void rotate_head(const cpu_device *self, norm head_norm, const float *angles, size_t width,
                        float *head) {
    if (head_norm.weight != NULL) {
        cpu_normalise(self, head_norm, head, head);
    }
    size_t half = width / 2;
    for (size_t i = 0; i < half; i++) {
        float first = head[i];
        float second = head[half + i];
        head[i] = first * angles[i] - second * angles[half + i];
        head[half + i] = second * angles[i] + first * angles[half + i];
    }
}

/* An outlier saturates: as infinity it would turn the whole row into NaN. */
static uint16_t narrow(float value) {
    return f16_from_float(MAX(-F16_LARGEST, MIN(F16_LARGEST, value)));
}

void cpu_rotate(const cpu_pass *pass, const operation *op) {
    const cpu_device *self = pass->device;
    const attention_fields *fields = &op->attention;
    size_t kv_heads = fields->cache->kv_heads;
    size_t width = fields->cache->head_width;
    FOR_EACH_TASK (pass, row, pass->row_count) {
        const float *angles = cpu_row(self, fields->angles, row);
        float *head = cpu_row(self, op->input, row);
        for (uint32_t i = 0; i < fields->heads; i++, head += width) {
            rotate_head(self, fields->query_norm, angles, width, head);
        }
        uint32_t position = self->step->positions[row];
        uint32_t page = pages_of(self->step, row)[position / PAGE_TOKENS];
        size_t place = position % PAGE_TOKENS;
        for (uint32_t kv_head = 0; kv_head < kv_heads; kv_head++, head += width) {
            rotate_head(self, fields->key_norm, angles, width, head);
            uint16_t *stored = head_in_page(self, fields->cache, page, kv_head);
            for (size_t i = 0; i < width; i++) {
                stored[i * PAGE_TOKENS + place] = narrow(head[i]);
                stored[(PAGE_TOKENS + place) * width + i] = narrow(head[kv_heads * width + i]);
            }
        }
    }
}

void cpu_attend(const cpu_pass *pass, const operation *op) {
    const cpu_device *self = pass->device;
    const attention_fields *fields = &op->attention;
    const cache *state = fields->cache;
    uint32_t group = fields->heads / state->kv_heads;
    /* Tasks go head by head, so that one head's pages stay in the cache for all of its rows. */
    FOR_EACH_TASK (pass, index, state->kv_heads * pass->row_count) {
        uint32_t kv_head = index / pass->row_count;
        uint32_t row = index % pass->row_count;
        uint32_t position = self->step->positions[row];
        attention_task task = {
            .cache = head_in_page(self, state, 0, kv_head),
            .page_stride = state->page_bytes / sizeof(uint16_t),
            .pages = pages_of(self->step, row),
            .head_width = state->head_width,
            .scale = fields->scale,
            .first_position = fields->window ? position - MIN(position, fields->window - 1) : 0,
            .position = position,
        };
        for (uint32_t done = 0; done < group; done += QUERIES_MAX) {
            size_t offset = (size_t)(kv_head * group + done) * state->head_width;
            task.query_count = MIN(QUERIES_MAX, group - done);
            task.queries = cpu_row(self, op->input, row) + offset;
            task.outputs = cpu_row(self, op->output, row) + offset;
            self->kernels->attend(&task);
        }
    }
}
