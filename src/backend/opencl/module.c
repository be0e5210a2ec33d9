/* The module's one export. */
#include <stdio.h>

#include "backend/common.h"
#include "backend/opencl/device.h"
#include "os/memory.h"

enum {
    GROUP_LEAST = 64
};

_Static_assert(HEAD_WIDTH_MAX / 8 <= GROUP_LEAST, "attend has an item for each slice of a value");
_Static_assert((int)EXPERTS_CHOSEN_MAX <= GROUP_LEAST, "choose_experts has an item for each");
_Static_assert(VOCABULARY_MAX <= 1 << 24, "group_best holds a token in a float");

static const opencl_tuning wide_tuning = {
    .group = 256, .row_lanes = 2, .item_rows = 4, .tile = 64, .tile_tasks_least = 16};
/* For CPUs, where a group is a loop, and for devices that have no larger groups. */
static const opencl_tuning narrow_tuning = {
    .group = GROUP_LEAST, .row_lanes = 8, .item_rows = 2, .tile = 32, .tile_tasks_least = 8};

static bool find_device(opencl_device *self, const char *variant, uint32_t *ordinal,
                        plim_error *error) {
    uint64_t resident_bytes = os_resident_bytes();
    if (!backend_read_ordinal("opencl", variant, ordinal, error) ||
        !opencl_find_device(&self->driver, *ordinal, error)) {
        return false;
    }
    opencl_open_gauge(&self->gauge, &self->driver);
    self->probe_resident_bytes = size_subtract(os_resident_bytes(), resident_bytes);
    return true;
}

static bool accepts(const opencl_device *self, plim_error *error) {
    const opencl_driver *driver = &self->driver;
    const program *code = self->program;
    if (driver->group_items_most < self->tuning.group) {
        return error_set(error, PLIM_ERROR_UNSUPPORTED,
                         "%s has work-groups of up to %u items, and the kernels need %u",
                         driver->name, (unsigned)driver->group_items_most, self->tuning.group);
    }
    for (const weight *each = code->weights; each < code->weights + code->weight_count; each++) {
        if (each->is_matrix && opencl_matrix_bytes(self, each) > driver->buffer_bytes_most) {
            return error_set(error, PLIM_ERROR_UNSUPPORTED,
                             "%s takes %lu MiB, and the largest buffer on %s is %lu MiB",
                             each->name,
                             (unsigned long)divide_up(opencl_matrix_bytes(self, each), MIB),
                             driver->name, (unsigned long)(driver->buffer_bytes_most / MIB));
        }
    }
    return true;
}

static bool probe(void *state, const backend_setup *setup, backend_device *device,
                  plim_error *error) {
    opencl_device *self = state;
    const opencl_driver *driver = &self->driver;
    self->program = setup->program;
    self->exchange = setup->exchange;
    self->copy_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->threads = setup->threads;
    self->is_deterministic = setup->is_deterministic;
    self->extra_allowance_bytes = setup->runtime_extra_bytes;
    uint32_t ordinal = 0;
    if (!find_device(self, setup->variant, &ordinal, error)) {
        return false;
    }
    bool is_narrow = driver->is_cpu || driver->group_items_most < wide_tuning.group;
    self->tuning = is_narrow ? narrow_tuning : wide_tuning;
    *device = (backend_device){
        .plan_device = driver->shares_host_memory ? PLAN_HOST : PLAN_ACCELERATOR,
        .total_bytes = driver->total_bytes,
        .free_bytes = driver->total_bytes,
        .reserve_bytes = MIN(MAX(driver->total_bytes / 16, 512 * MIB), 2 * GIB),
        .max_requests = driver->shares_host_memory ? 8 : 64,
        .batch_tokens = driver->shares_host_memory ? 256 : 512,
        .logit_rows = driver->shares_host_memory ? 16 : 64,
    };
    (void)opencl_read_gauge(&self->gauge, driver, &device->free_bytes);
    device->free_bytes = MIN(device->free_bytes, device->total_bytes);
    (void)snprintf(device->name, sizeof device->name, "opencl:%u", ordinal);
    (void)snprintf(device->description, sizeof device->description, "%s, through OpenCL",
                   driver->name);
    return accepts(self, error);
}

static void plan_regions(void *state, const step_limits *limits, plan *regions) {
    opencl_plan(state, limits, regions);
}

static bool open_device(void *state, const plan *regions, void *staging, uint64_t staging_bytes,
                        plim_error *error) {
    (void)regions;
    (void)staging;
    (void)staging_bytes;
    opencl_device *self = state;
    self->resident_at_open_bytes = os_resident_bytes();
    opencl_mark_gauge(&self->gauge, &self->driver);
    return opencl_create_context(&self->driver, error) && opencl_build_kernels(self, error) &&
           opencl_commit(self, error);
}

static bool warm(void *state, plim_error *error) {
    opencl_device *self = state;
    return opencl_warm_kernels(self, error) &&
           (self->exchange != NULL || opencl_check_allowances(self, error));
}

static void close_device(void *state) {
    opencl_device *self = state;
    if (self->driver.queue != NULL) {
        (void)self->driver.calls.finish(self->driver.queue);
    }
    opencl_release_kernels(self);
    opencl_release_regions(self);
    opencl_close_gauge(&self->gauge);
    opencl_close_driver(&self->driver);
}

__attribute__((visibility("default"))) const backend_api plim_backend = {
    .version = PLIM_VERSION,
    .state_bytes = sizeof(opencl_device),
    .probe = probe,
    .plan = plan_regions,
    .open = open_device,
    .store = opencl_store,
    .warm = warm,
    .bind_sampler = opencl_bind_sampler,
    .run = opencl_run,
    .run_segment = opencl_run_segment,
    .pool = opencl_pool,
    .copy_pages = opencl_copy_pages,
    .copy_bytes = opencl_copy_bytes,
    .read_memory = opencl_read_memory,
    .measure = opencl_measure,
    .close = close_device,
};
