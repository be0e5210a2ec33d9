/* Finds the back end for a device's name. The CPU's is built in. Others are modules beside the
 * library, so that it starts on a machine without their drivers. Several names make a group. */
#include <stdio.h>

#include "backend/cpu/cpu.h"
#include "base/math.h"
#include "engine/engine.h"
#include "os/memory.h"
#include "os/module.h"

/* Address space for a group's slices. Only what is used costs memory. */
#define GROUP_BYTES_MAX (256 * MIB)

typedef struct named_device {
    const backend_api *api;
    char variant[104];
} named_device;

/* ---- Names ---- */

const char *backend_next_name(const char *name) {
    const char *comma = strchr(name, ',');
    return comma != NULL ? comma + 1 : NULL;
}

uint32_t backend_count_names(const char *names) {
    uint32_t count = 0;
    for (const char *name = names; name != NULL; name = backend_next_name(name)) {
        count++;
    }
    return count;
}

static bool load_module(string kind, void **module, named_device *found, plim_error *error) {
    char name[64];
    (void)snprintf(name, sizeof name, "libplimsoll-%.*s.so", STRING_ARGUMENTS(kind));
    *module = os_module_open(name, error);
    if (*module == NULL) {
        return false;
    }
    found->api = os_module_find(*module, BACKEND_SYMBOL);
    return (found->api != NULL && strcmp(found->api->version, PLIM_VERSION) == 0) ||
           error_set(error, PLIM_ERROR_DEVICE, "%s is not from release " PLIM_VERSION, name);
}

/* Reads the first name of a list. */
static bool find_device(const char *names, void **module, named_device *found, plim_error *error) {
    string name = {names, strcspn(names, ",")};
    string kind = {names, strcspn(names, ",:")};
    string variant = string_slice(name, MIN(kind.length + 1, name.length), name.length);
    (void)snprintf(found->variant, sizeof found->variant, "%.*s", STRING_ARGUMENTS(variant));
    if (string_is(kind, "cpu")) {
        found->api = &cpu_backend;
        return true;
    }
    if (!string_is(kind, "cuda") && !string_is(kind, "opencl")) {
        return error_field(error, "device",
                           "the device '%.*s' is not auto, cpu, cuda[:N] or opencl[:N]",
                           (int)MIN(name.length, 100), name.data);
    }
    return load_module(kind, module, found, error);
}

/* ---- Attaching ---- */

static bool attach_one(backend *self, const char *name, const backend_setup *setup,
                       plim_error *error) {
    named_device found;
    if (!find_device(name, &self->modules[0], &found, error) ||
        !os_arena_open(&self->memory, found.api->state_bytes, error)) {
        return false;
    }
    self->api = found.api;
    self->state = arena_take(&self->memory, self->api->state_bytes, 1);
    os_arena_trim(&self->memory);
    backend_setup with_variant = *setup;
    with_variant.variant = found.variant;
    program_restore_encodings(setup->program);
    return self->api->probe(self->state, &with_variant, &self->device, error);
}

static bool attach_group(backend *self, const char *names, bool is_sharded,
                         const backend_setup *setup, plim_error *error) {
    if (!os_arena_open(&self->memory, GROUP_BYTES_MAX, error)) {
        return false;
    }
    self->api = &group_backend;
    self->group = group_create(setup, backend_count_names(names), is_sharded, &self->memory, error);
    self->state = self->group;
    if (self->group == NULL) {
        return false;
    }
    for (const char *name = names; name != NULL; name = backend_next_name(name)) {
        named_device found;
        if (!find_device(name, &self->modules[self->group->member_count], &found, error)) {
            return false;
        }
        if (found.api->run_segment == NULL) {
            return error_set(error, PLIM_ERROR_UNSUPPORTED,
                             "%.*s runs only whole models, and cannot share one with other devices",
                             (int)strcspn(name, ","), name);
        }
        if (!group_add(self->group, found.api, found.variant, &self->memory, error)) {
            return false;
        }
    }
    os_arena_trim(&self->memory);
    return true;
}

bool backend_attach(backend *self, const char *name, bool is_sharded, const backend_setup *setup,
                    plim_error *error) {
    return backend_count_names(name) > 1 ? attach_group(self, name, is_sharded, setup, error)
                                         : attach_one(self, name, setup, error);
}

void backend_divide(backend *self, const division *shares) {
    const backend_group *all = self->group;
    group_divide(self->group, shares);
    self->device = group_head(all)->device;
    for (uint32_t i = 0; i < all->member_count; i++) {
        const backend_device *each = &all->members[i].device;
        if (group_uses(all, i)) {
            self->device.max_requests = MIN(self->device.max_requests, each->max_requests);
            self->device.batch_tokens = MIN(self->device.batch_tokens, each->batch_tokens);
        }
    }
}

void backend_detach(backend *self) {
    if (self->state != NULL && self->api->close != NULL) {
        self->api->close(self->state);
    }
    os_arena_close(&self->memory);
    for (uint32_t i = 0; i < MEMBERS_MAX; i++) {
        os_module_close(self->modules[i]);
    }
    *self = (backend){0};
}

/* ---- The plan's devices ---- */

uint32_t backend_device_count(const backend *self) {
    return self->group != NULL ? self->group->plan_device_count : self->device.plan_device + 1;
}

const backend_device *backend_device_at(const backend *self, uint32_t plan_device) {
    const backend_group *all = self->group;
    if (all == NULL) {
        return plan_device == self->device.plan_device ? &self->device : NULL;
    }
    for (uint32_t i = 0; i < all->member_count; i++) {
        if (all->members[i].device.plan_device == plan_device &&
            (plan_device != PLAN_HOST || group_uses(all, i))) {
            return &all->members[i].device;
        }
    }
    return NULL;
}

uint32_t backend_layers_on(const backend *self, uint32_t plan_device, uint32_t layer_count) {
    const backend_group *all = self->group;
    if (all == NULL) {
        return plan_device == self->device.plan_device ? layer_count : 0;
    }
    uint32_t layers = 0;
    for (uint32_t i = 0, start = 0; i < all->member_count; start = all->shares.layer_ends[i++]) {
        if (all->members[i].device.plan_device == plan_device) {
            layers =
                all->sharded.count > 0 ? layer_count : layers + all->shares.layer_ends[i] - start;
        }
    }
    return layers;
}

/* Only the back ends that need a driver are modules. */
bool backend_uses_driver(const backend *self, uint32_t plan_device) {
    const backend_group *all = self->group;
    for (uint32_t i = 0; i < (all != NULL ? all->member_count : 1); i++) {
        const backend_device *device = all != NULL ? &all->members[i].device : &self->device;
        if (device->plan_device == plan_device && self->modules[i] != NULL) {
            return true;
        }
    }
    return false;
}

uint64_t backend_measure(const backend *self, uint32_t plan_device) {
    return self->group != NULL ? group_measure(self->group, plan_device)
                               : self->api->measure(self->state);
}
