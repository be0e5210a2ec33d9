/* Forming a group, and handing each call to the members that it concerns. */
#include "backend/group/group.h"

#include "base/assert.h"
#include "base/math.h"
#include "os/memory.h"

/* The whole program is never placed. Its states' addresses say which state is meant, in the bits
 * from here up. */
enum {
    STATE_SHIFT = 48
};

/* ---- Forming ---- */

static bool refuse_size(plim_error *error) {
    return error_set(error, PLIM_ERROR_MEMORY, "the model's program is too long to divide");
}

backend_group *group_create(const backend_setup *setup, uint32_t member_count, bool is_sharded,
                            arena *memory, plim_error *error) {
    program *whole = setup->program;
    backend_group *self = ARENA_NEW(memory, backend_group, 1);
    member_device *members = ARENA_NEW(memory, member_device, member_count);
    if (self != NULL && is_sharded &&
        !shards_make(&self->sharded, whole, member_count, memory, error)) {
        return NULL;
    }
    if (self == NULL || members == NULL ||
        !(is_sharded ? partition_reserve_shards(&self->parts, &self->sharded, memory)
                     : partition_reserve(&self->parts, whole, member_count, memory))) {
        (void)refuse_size(error);
        return NULL;
    }
    self->setup = *setup;
    self->setup.exchange = &self->exchange;
    self->setup.streaming = &self->streaming;
    self->members = members;
    self->plan_device_count = PLAN_ACCELERATOR;
    for (uint32_t i = 0; i < whole->state_count; i++) {
        whole->states[i].address = (address){SLAB_STATES, (uint64_t)i << STATE_SHIFT};
    }
    return self;
}

static uint32_t number_device(backend_group *self, const member_device *added) {
    for (const member_device *each = self->members; each < added; each++) {
        if (strcmp(each->device.name, added->device.name) == 0) {
            return each->device.plan_device;
        }
    }
    return added->device.plan_device == PLAN_HOST ? PLAN_HOST : self->plan_device_count++;
}

bool group_add(backend_group *self, const backend_api *api, const char *variant, arena *memory,
               plim_error *error) {
    program *whole = self->setup.program;
    program *own = &self->parts.slices[self->member_count].code;
    member_device *added = &self->members[self->member_count];
    added->api = api;
    added->state = arena_take_zeroed(memory, 1, api->state_bytes);
    added->encodings = ARENA_NEW(memory, encoding, whole->weight_count);
    if (added->state == NULL || added->encodings == NULL) {
        return refuse_size(error);
    }
    self->states[self->member_count++] = added->state;

    /* The member keeps the address of its slice, which for now stands for the whole. */
    backend_setup setup = self->setup;
    setup.variant = variant;
    setup.program = own;
    program reserved = *own;
    program_restore_encodings(whole);
    *own = *whole;
    uint64_t resident_bytes = os_resident_bytes();
    bool is_found = api->probe(added->state, &setup, &added->device, error);
    self->resident_after_probe_bytes += size_subtract(os_resident_bytes(), resident_bytes);
    *own = reserved;
    for (uint32_t i = 0; i < whole->weight_count; i++) {
        added->encodings[i] = whole->weights[i].encoding;
    }
    if (is_found) {
        added->device.plan_device = number_device(self, added);
    }
    return is_found;
}

bool group_link(backend_group *self, plim_error *error) {
    const backend_link *link = self->members->api->link;
    for (uint32_t i = 1; i < self->member_count; i++) {
        link = self->members[i].api->link == link ? link : NULL;
    }
    if (link == NULL) {
        return true;
    }
    if (self->setup.is_deterministic) {
        return error_set(error, PLIM_ERROR_UNSUPPORTED,
                         "--deterministic needs them added in one order at every size");
    }
    uint64_t resident_bytes = os_resident_bytes();
    bool is_linked = link->probe(self->states, self->member_count, error);
    self->resident_after_probe_bytes += size_subtract(os_resident_bytes(), resident_bytes);
    self->link = is_linked ? link : NULL;
    self->parts.sums_on_host = !is_linked;
    return is_linked;
}

static weight *weight_in(const backend_group *self, uint32_t member, size_t index) {
    const slice *own = &self->parts.slices[member];
    return own->weights[index] != SLICE_ABSENT ? &own->code.weights[own->weights[index]] : NULL;
}

/* The model's own weight, for one of the program that was partitioned. */
static uint32_t original_of(const backend_group *self, uint32_t index) {
    return self->sharded.count > 0 ? self->sharded.weights[index].index : index;
}

/* A weight is fetched once, so if one of its holders has it converted, all get it so. */
static void settle_encodings(backend_group *self) {
    weight *originals = self->setup.program->weights;
    program *divided = self->parts.whole;
    program_restore_encodings(self->setup.program);
    for (uint32_t i = 0; i < divided->weight_count; i++) {
        weight *original = &originals[original_of(self, i)];
        for (uint32_t member = 0; member < self->member_count; member++) {
            encoding wanted = self->members[member].encodings[original - originals];
            if (weight_in(self, member, i) != NULL && wanted != original->source.nominal_encoding) {
                original->encoding = wanted;
            }
        }
    }
    for (uint32_t i = 0; i < divided->weight_count; i++) {
        divided->weights[i].encoding = originals[original_of(self, i)].encoding;
        for (uint32_t member = 0; member < self->member_count; member++) {
            weight *copy = weight_in(self, member, i);
            if (copy != NULL) {
                copy->encoding = divided->weights[i].encoding;
            }
        }
    }
}

/* Shards are never idle, and streamed results depend on the step's length. The host comes first,
 * since the card plans for what it asks. */
static backend_streaming choose_streaming(const backend_group *self) {
    const member_device *host = self->members;
    bool may_stream = self->setup.stream_rows != PLIM_STREAM_NONE &&
                      !self->setup.is_deterministic && self->sharded.count == 0 &&
                      host->device.plan_device == PLAN_HOST && group_uses(self, 0);
    for (uint32_t i = 1; may_stream && i < self->member_count; i++) {
        const member_device *card = &self->members[i];
        if (group_uses(self, i) && card->api->streamer != NULL) {
            return (backend_streaming){
                .host = host->state, .card = card->state, .calls = card->api->streamer};
        }
    }
    return (backend_streaming){0};
}

void group_divide(backend_group *self, const division *shares) {
    self->shares = *shares;
    partition_divide(&self->parts, shares);
    settle_encodings(self);
    self->streaming = choose_streaming(self);
}

/* ---- Loading and running ---- */

bool group_store(const backend_group *self, uint32_t worker, const backend_chunk *chunk,
                 plim_error *error) {
    for (uint32_t i = 0; i < self->member_count; i++) {
        const member_device *each = &self->members[i];
        backend_chunk own = *chunk;
        own.weight = weight_in(self, i, (size_t)(chunk->weight - self->parts.whole->weights));
        if (own.weight != NULL && !each->api->store(each->state, worker, &own, error)) {
            return false;
        }
    }
    return true;
}

static bool store(void *state, uint32_t worker, const backend_chunk *chunk, plim_error *error) {
    const backend_group *self = state;
    return self->sharded.count > 0 ? group_store_pieces(self, worker, chunk, error)
                                   : group_store(self, worker, chunk, error);
}

static bool bind_sampler(void *state, uint32_t slot, const sampler *settings, const uint16_t *seen,
                         plim_error *error) {
    const member_device *last = group_head(state);
    return last->api->bind_sampler(last->state, slot, settings, seen, error);
}

static bool pool(void *state, const step *work, plim_error *error) {
    const member_device *last = group_head(state);
    return last->api->pool(last->state, work, error);
}

/* ---- Copying and measuring ---- */

bool group_copy_pages(const backend_group *self, const backend_pages *copy, plim_error *error) {
    size_t index = (size_t)(copy->cache - self->parts.whole->caches);
    uint32_t holder = 0;
    while (self->parts.slices[holder].caches[index] == SLICE_ABSENT) {
        holder++;
    }
    const slice *part = &self->parts.slices[holder];
    backend_pages own = *copy;
    own.cache = &part->code.caches[part->caches[index]];
    return self->members[holder].api->copy_pages(self->members[holder].state, &own, error);
}

static bool copy_pages(void *state, const backend_pages *copy, plim_error *error) {
    const backend_group *self = state;
    return self->sharded.count > 0 ? group_copy_heads(self, copy, error)
                                   : group_copy_pages(self, copy, error);
}

bool group_copy_state(const backend_group *self, const state_range *copy, plim_error *error) {
    uint32_t holder = 0;
    while (self->parts.slices[holder].states[copy->state] == SLICE_ABSENT) {
        holder++;
    }
    const slice *part = &self->parts.slices[holder];
    const recurrent_state *held = &part->code.states[part->states[copy->state]];
    backend_bytes own = {held->address, copy->count, copy->host, copy->is_outward};
    own.where.offset += copy->copy * recurrent_state_stride(held) + copy->first;
    return self->members[holder].api->copy_bytes(self->members[holder].state, &own, error);
}

static bool copy_bytes(void *state, const backend_bytes *copy, plim_error *error) {
    const backend_group *self = state;
    ASSERT(copy->where.slab == SLAB_STATES);
    uint32_t index = (uint32_t)(copy->where.offset >> STATE_SHIFT);
    uint64_t offset = copy->where.offset - ((uint64_t)index << STATE_SHIFT);
    uint64_t stride = recurrent_state_stride(&self->setup.program->states[index]);
    state_range own = {index,       offset / stride, offset % stride,
                       copy->bytes, copy->host,      copy->is_outward};
    return self->sharded.count > 0 ? group_copy_state_pieces(self, &own, error)
                                   : group_copy_state(self, &own, error);
}

/* One after another, as a step does. */
static bool read_memory(void *state, uint64_t *bytes, plim_error *error) {
    const backend_group *self = state;
    *bytes = 0;
    for (uint32_t i = 0; i < self->member_count; i++) {
        const member_device *each = &self->members[i];
        uint64_t own_bytes = 0;
        if (group_uses(self, i) && !each->api->read_memory(each->state, &own_bytes, error)) {
            return false;
        }
        *bytes += own_bytes;
    }
    return true;
}

/* A member's figure is what the process has taken on its card since it opened, so the first one's
 * covers the rest. */
uint64_t group_measure(const backend_group *self, uint32_t plan_device) {
    for (uint32_t i = 0; i < self->member_count; i++) {
        const member_device *each = &self->members[i];
        if (each->device.plan_device == plan_device && group_uses(self, i)) {
            return each->api->measure(each->state);
        }
    }
    return 0;
}

static void close_members(void *state) {
    backend_group *self = state;
    for (; self->member_count > 0; self->member_count--) {
        const member_device *last = &self->members[self->member_count - 1];
        if (last->api->close != NULL) {
            last->api->close(last->state);
        }
    }
}

const backend_api group_backend = {
    .version = PLIM_VERSION,
    .plan = group_plan,
    .open = group_open,
    .store = store,
    .warm = group_warm,
    .bind_sampler = bind_sampler,
    .run = group_run,
    .pool = pool,
    .copy_pages = copy_pages,
    .copy_bytes = copy_bytes,
    .read_memory = read_memory,
    .close = close_members,
};
