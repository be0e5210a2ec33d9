#include "text/jinja/heap.h"

#include "base/math.h"
#include "base/writer.h"
#include "text/jinja/text.h"

enum {
    GARBAGE_BYTES_LEAST = 4096
};

void *heap_take(renderer *self, uint64_t count, size_t item_bytes) {
    uint64_t bytes = size_multiply(count, item_bytes);
    /* In whole words, so that a block of objects can move without losing its alignment. */
    void *block = arena_take(&self->heap, divide_up(bytes, sizeof(uint64_t)), sizeof(uint64_t));
    if (block == NULL || bytes > UINT32_MAX) {
        renderer_stop(self, PLIM_ERROR_TOO_LONG, "the values exceed the limit of %s",
                      size_in_words(self->heap.capacity_bytes).text);
    }
    renderer_spend(self, bytes / BYTES_PER_STEP);
    return block;
}

static char *top(const renderer *self) {
    return self->heap.base + self->heap.used_bytes;
}

static void move_items(renderer *self, container *members, uint64_t capacity) {
    value *items = heap_take(self, capacity, sizeof(value));
    if (members->count > 0) {
        memcpy(items, members->items, members->count * sizeof(value));
    }
    members->items = items;
    members->capacity = (uint32_t)capacity;
}

void heap_reserve(renderer *self, container *members, uint64_t count) {
    if (count <= members->capacity) {
        return;
    }
    move_items(self, members, MAX(count, (uint64_t)members->capacity * 3 / 2 + 2));
}

/* The last container of the list links to itself, so that only those outside it link to nothing. */
void heap_note_change(renderer *self, container *members) {
    if (members->link == NULL) {
        members->link = self->changed != NULL ? self->changed : members;
        self->changed = members;
    }
}

heap_region heap_open_region(renderer *self) {
    return (heap_region){self->heap.used_bytes, self->heap.used_bytes + GARBAGE_BYTES_LEAST};
}

/* Copies are made above `end`, but pointers to them already hold their final addresses. */
typedef struct collection {
    renderer *owner;
    char *start;
    char *end;
    container *waiting; /* copies whose items have not been copied yet */
} collection;

static bool is_inside(const collection *self, const void *object) {
    return (uintptr_t)object - (uintptr_t)self->start < (uintptr_t)(self->end - self->start);
}

static void *final_address(const collection *self, const void *copy) {
    return self->start + ((const char *)copy - self->end);
}

static void rescue_value(collection *self, value *item) {
    if (item->kind >= VALUE_LIST && is_inside(self, item->members)) {
        container *original = item->members;
        if (original->moved_to == NULL) {
            container *copy = heap_take(self->owner, 1, sizeof(container));
            *copy = *original;
            copy->link = self->waiting;
            self->waiting = copy;
            original->moved_to = final_address(self, copy);
        }
        item->members = original->moved_to;
    } else if (item->kind >= VALUE_UNDEFINED && item->kind <= VALUE_NUMERAL) {
        if (item->text.length == 0) {
            item->text.data = "";
            item->text.marks_offset = 0;
        } else if (is_inside(self, item->text.data)) {
            *item = text_copy(self->owner, *item);
            item->text.data = final_address(self, item->text.data);
        }
    }
}

static void rescue_items(collection *self, container *members) {
    bool moves = members->capacity > 0 && is_inside(self, members->items);
    if (moves) {
        move_items(self->owner, members, members->capacity);
    }
    renderer_spend(self->owner, 1 + members->count / 2);
    for (uint32_t i = 0; i < members->count; i++) {
        rescue_value(self, &members->items[i]);
    }
    if (moves) {
        members->items = final_address(self, members->items);
    }
}

void heap_tidy(renderer *self, heap_region *region) {
    if (self->heap.used_bytes < region->collect_at_bytes) {
        return;
    }
    collection work = {self, self->heap.base + region->start_bytes, top(self), NULL};
    container *next = self->changed;
    self->changed = NULL;
    while (next != NULL) {
        container *members = next;
        next = members->link != members ? members->link : NULL;
        members->link = NULL;
        if (!is_inside(&work, members)) {
            heap_note_change(self, members);
            rescue_items(&work, members);
        }
    }
    while (work.waiting != NULL) {
        container *copy = work.waiting;
        work.waiting = copy->link;
        copy->link = NULL;
        rescue_items(&work, copy);
    }
    size_t live_bytes = (size_t)(top(self) - work.end);
    memmove(work.start, work.end, live_bytes);
    self->heap.used_bytes = region->start_bytes + live_bytes;
    region->collect_at_bytes = self->heap.used_bytes + live_bytes / 4 + GARBAGE_BYTES_LEAST;
}
