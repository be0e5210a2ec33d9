/* The methods of lists and dicts. */
#include "text/jinja/builtins.h"
#include "text/jinja/heap.h"

static value changing(renderer *self, const invocation *call) {
    if (call->subject.kind == VALUE_TUPLE) {
        renderer_fail(self, "a tuple cannot be changed");
    }
    heap_note_change(self, call->subject.members);
    return call->subject;
}

static value copy(renderer *self, const invocation *call) {
    const container *members = call->subject.members;
    return container_of(self, call->subject.kind, members->items, members->count);
}

static value list_index(renderer *self, const invocation *call) {
    for (uint32_t i = 0; i < call->subject.members->count; i++) {
        if (value_equal(self, call->subject.members->items[i], call->at[0])) {
            return value_integer(i);
        }
    }
    renderer_fail(self, "the item is not in the list");
}

static value list_count(renderer *self, const invocation *call) {
    int64_t count = 0;
    for (uint32_t i = 0; i < call->subject.members->count; i++) {
        count += value_equal(self, call->subject.members->items[i], call->at[0]);
    }
    return value_integer(count);
}

static value list_append(renderer *self, const invocation *call) {
    container_push(self, changing(self, call), call->at[0]);
    return value_none();
}

static value list_extend(renderer *self, const invocation *call) {
    const container *more = sequence_copy(self, call->at[0], VALUE_LIST).members;
    container_extend(self, changing(self, call), more->items, more->count);
    return value_none();
}

static value list_pop(renderer *self, const invocation *call) {
    value list = changing(self, call);
    int64_t index = value_expect_integer(self, argument_or(call->at[0], value_integer(-1)));
    index += index < 0 ? list.members->count : 0;
    if (index < 0 || index >= list.members->count) {
        renderer_fail(self, "there is no such item to pop");
    }
    value item = list.members->items[index];
    container_remove(self, list, (uint32_t)index, 1);
    return item;
}

const builtin jinja_list_methods[] = {
    {"copy", .run = copy},
    {"index", list_index, {"value"}, .required = 1},
    {"count", list_count, {"value"}, .required = 1},
    {"append", list_append, {"object"}, 1, .changes_subject = true},
    {"extend", list_extend, {"iterable"}, 1, .changes_subject = true},
    {"pop", list_pop, {"index"}, .changes_subject = true},
    {0},
};

static value get(renderer *self, const invocation *call) {
    const value *found = dict_find(self, call->subject, call->at[0]);
    return found != NULL ? *found : argument_or(call->at[1], value_none());
}

static value view_keys(renderer *self, const invocation *call) {
    return sequence_from(self, call->subject);
}

static value view_values(renderer *self, const invocation *call) {
    const container *members = call->subject.members;
    value result = container_new(self, VALUE_VIEW, members->count / 2);
    for (uint32_t i = 1; i < members->count; i += 2) {
        container_push(self, result, members->items[i]);
    }
    return result;
}

static value view_items(renderer *self, const invocation *call) {
    return dict_items(self, call->subject, VALUE_VIEW);
}

static value update(renderer *self, const invocation *call) {
    value dict = changing(self, call);
    if (call->given.positional.members->count > 0) {
        dict_update(self, dict, call->given.positional.members->items[0]);
    }
    dict_update(self, dict, call->given.named);
    return value_none();
}

static value set_default(renderer *self, const invocation *call) {
    value item = get(self, call);
    dict_set(self, changing(self, call), call->at[0], item);
    return item;
}

static value dict_pop(renderer *self, const invocation *call) {
    value item = get(self, call);
    const value *found = dict_find(self, call->subject, call->at[0]);
    if (found != NULL) {
        container_remove(self, call->subject, (uint32_t)(found - 1 - call->subject.members->items),
                         2);
    } else if (call->at[1].kind == VALUE_ABSENT) {
        renderer_fail(self, "there is no such key to pop");
    }
    return item;
}

const builtin jinja_dict_methods[] = {
    {"get", get, {"key", "default"}, .required = 1},
    {"keys", .run = view_keys},
    {"values", .run = view_values},
    {"items", .run = view_items},
    {"copy", .run = copy},
    {"update", update, .variadic = true, .changes_subject = true},
    {"setdefault", set_default, {"key", "default"}, 1, .changes_subject = true},
    {"pop", dict_pop, {"key", "default"}, 1, .changes_subject = true},
    {0},
};
