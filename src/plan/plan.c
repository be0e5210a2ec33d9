#include "plan/plan.h"

#include "base/assert.h"
#include "base/math.h"
#include "os/memory.h"

static void append(plan *self, plan_region entry) {
    ASSERT(self->count < PLAN_REGIONS_MAX && entry.device < PLAN_DEVICES_MAX);
    ASSERT(self->host_memory == NULL);
    if (entry.bytes > 0) {
        self->regions[self->count++] = entry;
    }
}

void plan_add(plan *self, const char *name, uint32_t device, void *pointer, uint64_t count,
              uint64_t item_bytes) {
    uint64_t bytes = round_up(size_multiply(count, item_bytes), os_page_bytes());
    append(self, (plan_region){name, device, PLIM_MEMORY_OWNED, bytes, pointer});
}

void plan_account(plan *self, const char *name, uint32_t device, plim_memory_class memory_class,
                  uint64_t bytes) {
    append(self, (plan_region){name, device, memory_class, bytes, NULL});
}

uint64_t plan_class_bytes(const plan *self, uint32_t device, plim_memory_class memory_class) {
    uint64_t bytes = 0;
    for (const plan_region *entry = self->regions; entry < self->regions + self->count; entry++) {
        if (entry->device == device && entry->memory_class == memory_class) {
            bytes = size_add(bytes, entry->bytes);
        }
    }
    return bytes;
}

uint64_t plan_total_bytes(const plan *self, uint32_t device) {
    return size_add(plan_class_bytes(self, device, PLIM_MEMORY_OWNED),
                    plan_class_bytes(self, device, PLIM_MEMORY_RUNTIME));
}

uint64_t plan_block_bytes(const plan *self, uint32_t device) {
    uint64_t bytes = 0;
    for (const plan_region *entry = self->regions; entry < self->regions + self->count; entry++) {
        if (entry->device == device && entry->pointer != NULL) {
            bytes = size_add(bytes, entry->bytes);
        }
    }
    return bytes;
}

void plan_bind(const plan *self, uint32_t device, void *block) {
    char *address = block;
    for (const plan_region *entry = self->regions; entry < self->regions + self->count; entry++) {
        if (entry->device == device && entry->pointer != NULL) {
            memcpy(entry->pointer, &address, sizeof address);
            address += entry->bytes;
        }
    }
}

bool plan_commit(plan *self, plim_error *error) {
    uint64_t bytes = plan_block_bytes(self, PLAN_HOST);
    self->host_memory = os_map(bytes, error);
    if (self->host_memory == NULL) {
        return false;
    }
    self->host_memory_bytes = bytes;
    plan_bind(self, PLAN_HOST, self->host_memory);
    return true;
}

void plan_touch(const plan *self, const void *in_use, uint32_t part, uint32_t part_count) {
    char *address = self->host_memory;
    for (const plan_region *entry = self->regions; entry < self->regions + self->count; entry++) {
        if (entry->device == PLAN_HOST && entry->pointer != NULL) {
            uint64_t share = round_up(divide_up(entry->bytes, part_count), os_page_bytes());
            uint64_t start = MIN(share * part, entry->bytes);
            os_touch(address + start, address == in_use ? 0 : MIN(share, entry->bytes - start));
            address += entry->bytes;
        }
    }
}

void plan_release(plan *self) {
    os_unmap(self->host_memory, self->host_memory_bytes);
    self->host_memory = NULL;
    self->host_memory_bytes = 0;
    self->count = 0;
}
