#include "text/jinja/value.h"

#include "base/math.h"

const char *value_type_name(value subject) {
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",      [VALUE_UNDEFINED] = "Undefined",
        [VALUE_STRING] = "str",          [VALUE_NUMERAL] = "int beyond 64 bits",
        [VALUE_NONE] = "NoneType",       [VALUE_BOOLEAN] = "bool",
        [VALUE_INTEGER] = "int",         [VALUE_FLOAT] = "float",
        [VALUE_RANGE] = "range",         [VALUE_FUNCTION] = "function",
        [VALUE_METHOD] = "method",       [VALUE_MACRO] = "Macro",
        [VALUE_LOOP] = "LoopContext",    [VALUE_LIST] = "list",
        [VALUE_TUPLE] = "tuple",         [VALUE_VIEW] = "dict view",
        [VALUE_GENERATOR] = "generator", [VALUE_DICT] = "dict",
        [VALUE_NAMESPACE] = "Namespace",
    };
    return names[subject.kind];
}

bool value_is_true(value subject) {
    switch (subject.kind) {
    case VALUE_ABSENT:
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
        return subject.integer != 0;
    case VALUE_FLOAT:
        return subject.real != 0;
    case VALUE_STRING:
        return subject.text.length > 0;
    case VALUE_RANGE:
        return subject.range.count > 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_VIEW:
    case VALUE_DICT:
        return subject.members->count > 0;
    default:
        return true;
    }
}

bool value_is_iterable(value subject) {
    return subject.kind == VALUE_UNDEFINED || subject.kind == VALUE_STRING ||
           subject.kind == VALUE_RANGE ||
           (subject.kind >= VALUE_LIST && subject.kind <= VALUE_DICT);
}

void value_reject(renderer *self, value subject, const char *wanted) {
    if (subject.kind == VALUE_UNDEFINED) {
        renderer_fail(self, "'%.*s' is undefined", STRING_ARGUMENTS(value_bytes(subject)));
    }
    renderer_fail(self, "expected %s, not %s", wanted, value_type_name(subject));
}

value value_expect_string(renderer *self, value subject) {
    if (subject.kind != VALUE_STRING) {
        value_reject(self, subject, "a string");
    }
    return subject;
}

int64_t value_expect_integer(renderer *self, value subject) {
    if (!value_is_whole(subject)) {
        value_reject(self, subject, "an integer");
    }
    return subject.integer;
}

static ordering order_integers(int64_t a, int64_t b) {
    if (a == b) {
        return ORDER_EQUAL;
    }
    return a < b ? ORDER_LESS : ORDER_GREATER;
}

static ordering order_numbers(value a, value b) {
    if (value_is_whole(a) && value_is_whole(b)) {
        return order_integers(a.integer, b.integer);
    }
    if (value_real(a) == value_real(b)) {
        return ORDER_EQUAL;
    }
    if (value_real(a) < value_real(b)) {
        return ORDER_LESS;
    }
    return value_real(a) > value_real(b) ? ORDER_GREATER : ORDER_NONE;
}

/* UTF-8 sorts as its code points do. */
static ordering order_strings(renderer *self, string a, string b) {
    size_t shared = MIN(a.length, b.length);
    renderer_spend(self, shared / BYTES_PER_STEP);
    int difference = shared > 0 ? memcmp(a.data, b.data, shared) : 0;
    return difference != 0 ? order_integers(difference, 0)
                           : order_integers((int64_t)a.length, (int64_t)b.length);
}

static uint32_t first_difference(renderer *self, value a, value b) {
    uint32_t shared = MIN(sequence_count(a), sequence_count(b));
    uint32_t index = 0;
    while (index < shared && value_equal(self, sequence_at(a, index), sequence_at(b, index))) {
        index++;
    }
    return index;
}

static bool dicts_equal(renderer *self, value a, value b) {
    bool equal = a.members->count == b.members->count;
    for (uint32_t i = 0; equal && i < a.members->count; i += 2) {
        const value *other = dict_find(self, b, a.members->items[i]);
        equal = other != NULL && value_equal(self, a.members->items[i + 1], *other);
    }
    return equal;
}

bool value_equal(renderer *self, value a, value b) {
    renderer_descend(self);
    if (value_is_number(a) && value_is_number(b)) {
        return order_numbers(a, b) == ORDER_EQUAL;
    }
    if (a.kind != b.kind) {
        return false;
    }
    switch (a.kind) {
    case VALUE_STRING:
    case VALUE_NUMERAL:
        return a.text.length == b.text.length &&
               order_strings(self, value_bytes(a), value_bytes(b)) == ORDER_EQUAL;
    case VALUE_RANGE:
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_VIEW:
        return sequence_count(a) == sequence_count(b) &&
               first_difference(self, a, b) == sequence_count(a);
    case VALUE_DICT:
        return a.members == b.members || dicts_equal(self, a, b);
    case VALUE_GENERATOR:
    case VALUE_NAMESPACE:
        return a.members == b.members;
    case VALUE_FUNCTION:
    case VALUE_METHOD:
        return a.function == b.function;
    case VALUE_MACRO:
    case VALUE_LOOP:
        return a.closure.definition == b.closure.definition;
    default:
        return true;
    }
}

ordering value_order(renderer *self, value a, value b) {
    renderer_descend(self);
    if (value_is_number(a) && value_is_number(b)) {
        return order_numbers(a, b);
    }
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        return order_strings(self, value_bytes(a), value_bytes(b));
    }
    if (a.kind == b.kind && value_is_list_or_tuple(a)) {
        uint32_t index = first_difference(self, a, b);
        if (index == MIN(a.members->count, b.members->count)) {
            return order_integers(a.members->count, b.members->count);
        }
        return value_order(self, a.members->items[index], b.members->items[index]);
    }
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED) {
        value_reject(self, a.kind == VALUE_UNDEFINED ? a : b, "a value");
    }
    renderer_fail(self, "cannot order %s and %s", value_type_name(a), value_type_name(b));
}
