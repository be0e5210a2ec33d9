#include "api/models/catalogue.h"

#include "base/arena.h"
#include "base/assert.h"
#include "base/math.h"

/* Some of an engine's strings go with it, or with its GPU module. */
static void keep(arena *storage, const char **text) {
    const char *copy = *text != NULL ? arena_copy(storage, string_from(*text)) : NULL;
    *text = copy != NULL ? copy : "";
}

static void keep_device(arena *storage, plim_device *device) {
    keep(storage, &device->name);
    keep(storage, &device->description);
    keep(storage, &device->note);
}

const catalogue_model *catalogue_default(const catalogue *self) {
    for (const catalogue_model *model = self->models; model < self->models + self->count; model++) {
        if (catalogue_can_serve(model)) {
            return model;
        }
    }
    return NULL;
}

/* The count of devices if there is none. */
static uint32_t find_device(const catalogue *self, uint32_t index, const plim_device *device) {
    if (index == PLAN_HOST) {
        return PLAN_HOST;
    }
    uint32_t found = PLAN_ACCELERATOR;
    while (found < self->device_count && strcmp(self->devices[found].name, device->name) != 0) {
        found++;
    }
    return found;
}

bool catalogue_add_devices(catalogue *self, plim_engine *engine, plim_error *error) {
    plim_device device = PLIM_INIT(plim_device);
    for (uint32_t i = 0; plim_get_device(engine, i, &device); i++) {
        uint32_t found = find_device(self, i, &device);
        if (found == SERVER_DEVICES_MAX) {
            return error_field(error, "device", "a server uses at most %d GPUs",
                               SERVER_DEVICES_MAX - 1);
        }
        if (found == self->device_count) {
            arena storage = arena_over(self->text[found], sizeof self->text[found]);
            keep_device(&storage, &device);
            device.owned_bytes = 0;
            device.runtime_bytes = 0;
            device.layers = 0;
            device.expert_layers = 0;
            self->devices[self->device_count++] = device;
        }
    }
    return true;
}

/* The program's text is the process's, however many engines it has. */
static void keep_regions(catalogue_model *model, arena *storage) {
    server_report *report = &model->plan;
    uint32_t count = 0;
    for (uint32_t i = 0; i < report->region_count; i++) {
        plim_region region = report->regions[i];
        if (strcmp(region.name, "runtime.program") == 0) {
            model->program_bytes = region.bytes;
            report->devices[PLAN_HOST].runtime_bytes -= region.bytes;
        } else {
            keep(storage, &region.name);
            report->regions[count++] = region;
        }
    }
    report->region_count = count;
}

void catalogue_record(const catalogue *self, catalogue_model *model, plim_engine *engine) {
    server_report *report = &model->plan;
    arena storage = arena_over(model->text, sizeof model->text);
    server_describe_engine(engine, report);
    report->model_name = model->name;
    keep(&storage, &report->model.family);
    keep(&storage, &report->model.encoding);
    if (report->model.left_out != NULL) {
        keep(&storage, &report->model.left_out);
    }
    keep_regions(model, &storage);
    memset(model->bytes, 0, sizeof model->bytes);
    for (uint32_t i = 0; i < report->device_count; i++) {
        plim_device *device = &report->devices[i];
        keep_device(&storage, device);
        model->devices[i] = find_device(self, i, device);
        ASSERT(model->devices[i] < self->device_count);
        model->bytes[model->devices[i]] += device->owned_bytes + device->runtime_bytes;
    }
    report->host_bytes = model->bytes[PLAN_HOST];
    model->driver_bytes = report->uses_driver ? report->devices[PLAN_HOST].runtime_bytes : 0;
}

void catalogue_room(const server_report *process, uint64_t bytes[SERVER_DEVICES_MAX]) {
    for (uint32_t i = 0; i < SERVER_DEVICES_MAX; i++) {
        const plim_device *device = &process->devices[i];
        bytes[i] = size_subtract(device->budget_bytes, device->owned_bytes + device->runtime_bytes);
    }
}

model_set catalogue_first_together(const catalogue *self, const server_report *process) {
    model_set together = {0};
    uint64_t room[SERVER_DEVICES_MAX];
    catalogue_room(process, room);
    for (uint32_t i = 0; i < self->count; i++) {
        const catalogue_model *model = &self->models[i];
        bool fits = catalogue_can_serve(model);
        for (uint32_t device = 0; device < SERVER_DEVICES_MAX; device++) {
            fits = fits && model->bytes[device] <= room[device];
        }
        for (uint32_t device = 0; fits && device < SERVER_DEVICES_MAX; device++) {
            room[device] -= model->bytes[device];
        }
        if (fits) {
            model_set_add(&together, i);
        }
    }
    return together;
}

void catalogue_add_totals(const catalogue *self, const model_set *loaded, server_report *process) {
    for (uint32_t i = 0; i < self->count; i++) {
        const catalogue_model *model = &self->models[i];
        if (!model_set_has(loaded, i)) {
            continue;
        }
        for (uint32_t j = 0; j < model->plan.device_count; j++) {
            plim_device *device = &process->devices[model->devices[j]];
            device->owned_bytes += model->plan.devices[j].owned_bytes;
            device->runtime_bytes += model->plan.devices[j].runtime_bytes;
        }
        process->host_bytes += model->plan.host_bytes;
    }
}
