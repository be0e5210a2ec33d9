/* A step: one write of its feed, the program's kernels, and one read for each pass of the head. */
#include <assert.h>

#include "backend/opencl/device.h"

#define WORDS(type) ((uint32_t)(sizeof(type) / sizeof(uint32_t)))

static_assert(STATE_NONE == ABSENT, "spans go to the device as they are");
static_assert(sizeof(step_result) == (1 + PLIM_TOP_LOGPROBS_MAX) * sizeof(scored_token),
              "results come back as they are");

static opencl_place place_in(const opencl_device *self, int region, uint64_t offset) {
    return (opencl_place){opencl_buffer(self, region), offset};
}

/* These two do not wait, so `host` must stay as it is until opencl_finish. */

static void queue_write(opencl_pass *pass, opencl_place place, const void *host, uint64_t bytes) {
    const opencl_driver *driver = &pass->device->driver;
    if (pass->result == CL_SUCCESS) {
        pass->result = driver->calls.write(driver->queue, place.buffer, CL_FALSE, place.offset,
                                           bytes, host, 0, NULL, NULL);
    }
}

static void queue_read(opencl_pass *pass, opencl_place place, void *host, uint64_t bytes) {
    const opencl_driver *driver = &pass->device->driver;
    if (pass->result == CL_SUCCESS) {
        pass->result = driver->calls.read(driver->queue, place.buffer, CL_FALSE, place.offset,
                                          bytes, host, 0, NULL, NULL);
    }
}

/* ---- The feed ---- */

uint64_t opencl_feed_words(const opencl_device *self) {
    const step_limits *limits = &self->limits;
    uint64_t tables = divide_up(limits->context, PAGE_TOKENS) * (self->program->window > 0 ? 2 : 1);
    return (uint64_t)limits->rows * (WORDS(feed_row) + WORDS(feed_output)) +
           limits->slots * (WORDS(feed_span) + tables);
}

/* Appends as much of a span's table as it reaches, and says where that starts. */
static uint32_t append_table(const opencl_pass *pass, const uint32_t *tables, const step_span *span,
                             uint32_t *words) {
    uint32_t start = *words;
    size_t count = divide_up(span->first_position + span->row_count, PAGE_TOKENS);
    tables += (size_t)span->slot * pass->work->page_table_stride;
    memcpy(pass->device->feed + start, tables, count * sizeof *tables);
    *words += (uint32_t)count;
    return start;
}

static void send_feed(opencl_pass *pass) {
    const opencl_device *self = pass->device;
    const step *work = pass->work;
    pass->row_count = work->row_count;
    pass->outputs = work->row_count * WORDS(feed_row);
    pass->spans = pass->outputs + work->output_count * WORDS(feed_output);
    uint32_t words = pass->spans + work->span_count * WORDS(feed_span);
    feed_row *rows = (feed_row *)self->feed;
    feed_output *outputs = (feed_output *)(self->feed + pass->outputs);
    feed_span *spans = (feed_span *)(self->feed + pass->spans);
    for (uint32_t i = 0; i < work->span_count; i++) {
        const step_span *span = &work->spans[i];
        uint32_t pages = append_table(pass, work->page_tables, span, &words);
        uint32_t window_pages =
            self->program->window > 0 ? append_table(pass, work->window_tables, span, &words) : 0;
        spans[i] = (feed_span){span->first_row, span->row_count, span->source_state, span->state};
        for (uint32_t row = span->first_row; row < span->first_row + span->row_count; row++) {
            rows[row] = (feed_row){(uint32_t)work->tokens[row],
                                   work->types[row],
                                   work->positions[row],
                                   work->lengths[row],
                                   pages,
                                   window_pages};
        }
        pass->longest = MAX(pass->longest, span->first_position + span->row_count);
    }
    for (uint32_t i = 0; i < work->output_count; i++) {
        step_output output = work->outputs[i];
        uint32_t slot = work->slots[output.row];
        outputs[i] = (feed_output){output.row, slot, output.known};
        pass->draws |= output.known == TOKEN_NONE && self->samplers[slot].temperature != 0;
        pass->scores |= self->samplers[slot].logprobs;
    }
    queue_write(pass, place_in(self, REGION_FEED, 0), self->feed, words * sizeof *self->feed);
}

/* ---- Sampling's settings ---- */

bool opencl_bind_sampler(void *device, uint32_t slot, const sampler *settings, const uint16_t *seen,
                         plim_error *error) {
    opencl_device *self = device;
    self->samplers[slot] = *settings;
    slot_settings copy = {
        .seed = settings->seed,
        .temperature = settings->temperature,
        .top_k = settings->top_k,
        .top_p = settings->top_p,
        .min_p = settings->min_p,
        .typical_p = settings->typical_p,
        .repetition_penalty = settings->repetition_penalty,
        .presence_penalty = settings->presence_penalty,
        .frequency_penalty = settings->frequency_penalty,
        .has_penalties = sampler_has_penalties(settings),
        .is_masked = settings->is_masked,
        .top_count = settings->logprobs ? MAX(settings->top_logprobs, 1) : 0,
        .bias_count = settings->bias_count,
    };
    memcpy(copy.biases, settings->biases, settings->bias_count * sizeof *copy.biases);
    opencl_pass pass = {.device = self};
    queue_write(&pass, place_in(self, REGION_SETTINGS, slot * sizeof copy), &copy, sizeof copy);
    if (seen != NULL) {
        uint64_t bytes = self->program->vocabulary * sizeof *seen;
        queue_write(&pass, place_in(self, REGION_SEEN, slot * bytes), seen, bytes);
    }
    return opencl_finish(&pass, "copying a request's settings", error);
}

static void send_masks(opencl_pass *pass) {
    const opencl_device *self = pass->device;
    const step *work = pass->work;
    size_t words = sampler_mask_words(self->program->vocabulary);
    for (uint32_t i = 0; i < work->output_count; i++) {
        uint32_t slot = work->slots[work->outputs[i].row];
        if (work->outputs[i].known == TOKEN_NONE && self->samplers[slot].is_masked) {
            uint32_t *mask = self->masks + slot * words;
            /* The body runs while the mask is made. */
            (void)self->driver.calls.flush(self->driver.queue);
            work->masks.write(work->masks.context, slot, mask);
            queue_write(pass, place_in(self, REGION_MASKS, slot * words * sizeof *mask), mask,
                        words * sizeof *mask);
        }
    }
}

/* ---- Running ---- */

static void queue_operations(opencl_pass *pass, uint32_t first, uint32_t end) {
    static void (*const implementations[])(opencl_pass *, const operation *) = {
        [OPERATION_EMBED] = opencl_embed,   [OPERATION_ANGLES] = opencl_angles,
        [OPERATION_MATMUL] = opencl_matmul, [OPERATION_ROTATE] = opencl_rotate,
        [OPERATION_ATTEND] = opencl_attend, [OPERATION_GATHER] = opencl_gather,
        [OPERATION_SAMPLE] = opencl_sample, [OPERATION_NORM] = opencl_norm,
        [OPERATION_GATE] = opencl_gate,     [OPERATION_EXPERTS] = opencl_experts,
        [OPERATION_DELTA] = opencl_delta,
    };
    const opencl_driver *driver = &pass->device->driver;
    for (uint32_t i = first; i < end; i++) {
        const operation *op = &pass->device->program->operations[i];
        implementations[op->kind](pass, op);
        if ((i & (i - 1)) == 0) { /* early, to start the device, and then ever more rarely */
            (void)driver->calls.flush(driver->queue);
        }
    }
}

static void fetch_results(opencl_pass *pass, uint32_t first) {
    const opencl_device *self = pass->device;
    const step *work = pass->work;
    const activation *logits = self->program->operations[self->program->operation_count - 1].input;
    uint64_t row_bytes = logits->width * sizeof(float);
    for (uint32_t i = 0; i < pass->row_count; i++) {
        uint32_t row = work->outputs[first + i].row;
        float *whole = sampler_logits_row(&self->samplers[work->slots[row]], work->positions[row],
                                          logits->width);
        if (whole != NULL) {
            queue_read(pass,
                       place_in(self, SLAB_ACTIVATIONS, logits->address.offset + i * row_bytes),
                       whole, row_bytes);
        }
    }
    queue_read(pass, place_in(self, REGION_RESULTS, 0), work->results + first,
               pass->row_count * sizeof(step_result));
}

static void queue_head(opencl_pass *pass) {
    const program *code = pass->device->program;
    uint32_t output_count = pass->work->output_count;
    send_masks(pass);
    for (uint32_t first = 0; first < output_count; first += pass->row_count) {
        pass->row_count = MIN(pass->device->limits.logit_rows, output_count - first);
        queue_operations(pass, code->body_count, code->operation_count);
        fetch_results(pass, first);
        pass->outputs += pass->row_count * WORDS(feed_output);
    }
}

static bool run_step(opencl_pass pass, plim_error *error) {
    send_feed(&pass);
    queue_operations(&pass, 0, pass.device->program->body_count);
    queue_head(&pass);
    return opencl_finish(&pass, "running a step", error);
}

bool opencl_run(void *device, const step *work, plim_error *error) {
    return run_step((opencl_pass){.device = device, .work = work}, error);
}

static void exchange(opencl_pass *pass, const crossings *all, bool is_outward) {
    for (const crossing *item = all->items; item < all->items + all->count; item++) {
        opencl_place place = opencl_locate(pass->device, item->rows->address);
        float *host = backend_exchange_rows(pass->device->exchange, *item, pass->row_count);
        uint64_t bytes = sizeof *host * pass->row_count * item->rows->width;
        if (is_outward) {
            queue_read(pass, place, host, bytes);
        } else {
            queue_write(pass, place, host, bytes);
        }
    }
}

bool opencl_run_segment(void *device, const step *work, const program_segment *part,
                        plim_error *error) {
    opencl_pass pass = {.device = device, .work = work};
    const program *code = pass.device->program;
    send_feed(&pass);
    exchange(&pass, &part->inputs, false);
    queue_operations(&pass, part->first, part->end);
    exchange(&pass, &part->outputs, true);
    if (part == &code->segments[code->segment_count - 1]) {
        queue_head(&pass);
    }
    return opencl_finish(&pass, "running a step", error);
}

bool opencl_pool(void *device, const step *work, plim_error *error) {
    opencl_device *self = device;
    const pooling *fields = &self->program->pooling;
    uint32_t width = fields->input->width;
    opencl_pass pass = {.device = self, .work = work, .row_count = work->row_count};
    opencl_norm_to_scratch(&pass, fields->input, fields->norm, NULL);
    for (size_t i = 0; i < work->pool_count; i++) {
        const step_pool *pool = &work->pools[i];
        pool_arguments arguments = {pool->first_row, pool->row_count, width, pool->slot,
                                    pool->continues};
        OPENCL_QUEUE(&pass, self->kernels[KERNEL_POOL_ROWS], opencl_groups(&pass, width), 1,
                     arguments, opencl_buffer(self, REGION_SCRATCH),
                     opencl_buffer(self, REGION_POOLED));
        if (work->pooled != NULL) {
            queue_read(&pass, place_in(self, REGION_POOLED, sizeof(float) * pool->slot * width),
                       work->pooled + i * width, sizeof(float) * width);
        }
    }
    return opencl_finish(&pass, "pooling", error);
}

/* A driver may compile or load a kernel when it is first launched. So one token goes through slot 0
 * and page 0, once by each of the two ways that a step can take. */
bool opencl_warm_kernels(opencl_device *self, plim_error *error) {
    const program *code = self->program;
    plim_token token = 0;
    uint32_t zero = 0;
    uint32_t length = 1;
    step_span span = {.row_count = 1, .source_state = STATE_NONE};
    step_output output = {.known = TOKEN_NONE};
    step_result result;
    step_pool pool = {.row_count = 1};
    step work = {
        .row_count = 1,
        .tokens = &token,
        .positions = &zero,
        .slots = &zero,
        .types = &zero,
        .lengths = &length,
        .span_count = 1,
        .spans = &span,
        .output_count = program_has_head(code) ? 1 : 0,
        .outputs = &output,
        .results = &result,
        .pool_count = 1,
        .pools = &pool,
        .page_tables = &zero,
        .window_tables = code->window != 0 ? &zero : NULL,
    };
    opencl_pass pass = {.device = self, .work = &work, .draws = true, .scores = true};
    opencl_pass large = {.device = self, .work = &work, .feigns_size = true};
    bool pools = code->pooling.input->width > 0;
    return run_step(pass, error) && run_step(large, error) &&
           (!pools || opencl_pool(self, &work, error));
}
