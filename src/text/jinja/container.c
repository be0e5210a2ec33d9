/* Lists and dicts. A dict is searched from its start: those of real conversations are small, and
 * the step limit covers the others. */
#include "base/math.h"
#include "text/jinja/heap.h"
#include "text/jinja/text.h"

value container_new(renderer *self, value_kind kind, uint64_t capacity) {
    container *members = heap_take(self, 1, sizeof(container));
    *members = (container){.items = heap_take(self, capacity, sizeof(value)),
                           .capacity = (uint32_t)capacity};
    return (value){.kind = (uint8_t)kind, .members = members};
}

value container_of(renderer *self, value_kind kind, const value *items, uint32_t count) {
    value result = container_new(self, kind, count);
    container_extend(self, result, items, count);
    return result;
}

void container_push(renderer *self, value list, value item) {
    heap_reserve(self, list.members, (uint64_t)list.members->count + 1);
    list.members->items[list.members->count++] = item;
}

void container_extend(renderer *self, value list, const value *items, uint32_t count) {
    container *members = list.members;
    heap_reserve(self, members, (uint64_t)members->count + count);
    if (count > 0) {
        memcpy(members->items + members->count, items, count * sizeof(value));
    }
    members->count += count;
}

void container_remove(renderer *self, value list, uint32_t start, uint32_t count) {
    container *members = list.members;
    members->count -= count;
    size_t bytes = (members->count - start) * sizeof(value);
    renderer_spend(self, bytes / BYTES_PER_STEP);
    memmove(members->items + start, members->items + start + count, bytes);
}

value *dict_find(renderer *self, value dict, value key) {
    container *members = dict.members;
    renderer_spend(self, members->count / 8);
    for (uint32_t i = 0; i < members->count; i += 2) {
        value *entry = &members->items[i];
        bool differs = key.kind == VALUE_STRING &&
                       (entry->kind != VALUE_STRING || entry->text.length != key.text.length);
        if (!differs && value_equal(self, *entry, key)) {
            return entry + 1;
        }
    }
    return NULL;
}

value dict_get(renderer *self, value dict, const char *key) {
    const value *found = dict_find(self, dict, value_literal(key));
    return found != NULL ? *found : (value){0};
}

void dict_set(renderer *self, value dict, value key, value item) {
    value *found = dict_find(self, dict, key);
    if (found != NULL) {
        *found = item;
    } else {
        container_extend(self, dict, (value[]){key, item}, 2);
    }
}

void dict_merge_repeats(renderer *self, value dict) {
    value *items = dict.members->items;
    uint32_t count = dict.members->count / 2;
    size_t used_bytes = self->heap.used_bytes;
    value places =
        sequence_copy(self, (value){.kind = VALUE_RANGE, .range = {0, 2, count}}, VALUE_LIST);
    list_sort(self, places, sequence_from(self, dict), false);
    value *first = items;
    for (uint32_t i = 0; i < count; i++) {
        value *entry = items + places.members->items[i].integer;
        if (i > 0 && value_equal(self, *first, *entry)) {
            first[1] = entry[1];
            entry->kind = VALUE_ABSENT;
        } else {
            first = entry;
        }
    }
    self->heap.used_bytes = used_bytes;
    dict.members->count = 0;
    for (uint32_t i = 0; i < 2 * count; i += 2) {
        if (items[i].kind != VALUE_ABSENT) {
            items[dict.members->count++] = items[i];
            items[dict.members->count++] = items[i + 1];
        }
    }
}

void dict_update(renderer *self, value dict, value source) {
    if (source.kind == VALUE_DICT) {
        for (uint32_t i = 0; i < source.members->count; i += 2) {
            dict_set(self, dict, source.members->items[i], source.members->items[i + 1]);
        }
        return;
    }
    value pairs = sequence_from(self, source);
    for (uint32_t i = 0; i < sequence_count(pairs); i++) {
        value pair = sequence_from(self, sequence_at(pairs, i));
        if (sequence_count(pair) != 2) {
            renderer_fail(self, "expected a pair of a key and a value");
        }
        dict_set(self, dict, sequence_at(pair, 0), sequence_at(pair, 1));
    }
}

value dict_items(renderer *self, value dict, value_kind kind) {
    value result = container_new(self, kind, dict.members->count / 2);
    for (uint32_t i = 0; i < dict.members->count; i += 2) {
        container_push(self, result, container_of(self, VALUE_TUPLE, dict.members->items + i, 2));
    }
    return result;
}

value sequence_from(renderer *self, value subject) {
    if (!value_is_iterable(subject)) {
        value_reject(self, subject, "something iterable");
    }
    value result = subject;
    if (subject.kind == VALUE_UNDEFINED) {
        result = (value){.kind = VALUE_RANGE};
    } else if (subject.kind == VALUE_DICT) {
        result = container_new(self, VALUE_VIEW, subject.members->count / 2);
        for (uint32_t i = 0; i < subject.members->count; i += 2) {
            container_push(self, result, subject.members->items[i]);
        }
    } else if (subject.kind == VALUE_STRING) {
        result = container_new(self, VALUE_LIST, text_count(self, subject));
        for (size_t at = 0; at < subject.text.length;) {
            size_t start = at;
            text_next(subject, &at);
            container_push(self, result, text_slice(subject, start, at));
        }
    }
    return result;
}

uint32_t sequence_count(value sequence) {
    return sequence.kind == VALUE_RANGE ? sequence.range.count : sequence.members->count;
}

value sequence_at(value sequence, uint32_t index) {
    if (sequence.kind == VALUE_RANGE) {
        return value_integer(sequence.range.start + (int64_t)index * sequence.range.step);
    }
    return sequence.members->items[index];
}

value sequence_copy(renderer *self, value subject, value_kind kind) {
    value sequence = sequence_from(self, subject);
    value result = container_new(self, kind, sequence_count(sequence));
    for (uint32_t i = 0; i < sequence_count(sequence); i++) {
        container_push(self, result, sequence_at(sequence, i));
    }
    return result;
}

/* A merge sort of indices, since qsort is not stable and may allocate. */
void list_sort(renderer *self, value list, value keys, bool reverse) {
    size_t count = list.members->count;
    const value *key = keys.members->items;
    uint32_t *from = heap_take(self, count, sizeof(uint32_t));
    uint32_t *to = heap_take(self, count, sizeof(uint32_t));
    for (uint32_t i = 0; i < count; i++) {
        from[i] = i;
    }
    ordering overtakes = reverse ? ORDER_GREATER : ORDER_LESS;
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = MIN(start + width, count);
            size_t end = MIN(middle + width, count);
            size_t left = start;
            size_t right = middle;
            for (size_t i = start; i < end; i++) {
                bool take_right =
                    left == middle || (right < end && value_order(self, key[from[right]],
                                                                  key[from[left]]) == overtakes);
                to[i] = take_right ? from[right++] : from[left++];
            }
        }
        uint32_t *merged = to;
        to = from;
        from = merged;
    }
    value unsorted = sequence_copy(self, list, VALUE_LIST);
    for (size_t i = 0; i < count; i++) {
        list.members->items[i] = unsorted.members->items[from[i]];
    }
}
