#include "text/jinja/operators.h"

#include <math.h>

#include "base/math.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/scope.h"
#include "text/jinja/text.h"

const char *operator_spelling(operator_kind kind) {
    static const char *const spellings[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                            "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};
    return spellings[kind];
}

static __attribute__((noreturn)) void overflow(renderer *self) {
    renderer_stop(self, PLIM_ERROR_UNSUPPORTED, "integers beyond 64 bits are not supported");
}

static int64_t multiply(renderer *self, int64_t a, int64_t b) {
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product)) {
        overflow(self);
    }
    return product;
}

static int64_t power(renderer *self, int64_t base, int64_t exponent) {
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2) {
        result = exponent % 2 == 1 ? multiply(self, result, base) : result;
        base = exponent > 1 ? multiply(self, base, base) : base;
    }
    return result;
}

static int64_t compute_integers(renderer *self, operator_kind kind, int64_t a, int64_t b) {
    int64_t result;
    switch (kind) {
    case OPERATOR_ADD:
    case OPERATOR_SUBTRACT:
        if (kind == OPERATOR_ADD ? __builtin_add_overflow(a, b, &result)
                                 : __builtin_sub_overflow(a, b, &result)) {
            overflow(self);
        }
        return result;
    case OPERATOR_MULTIPLY:
        return multiply(self, a, b);
    case OPERATOR_POWER:
        return power(self, a, b);
    default:
        if (b == -1) {
            return kind == OPERATOR_MODULO ? 0 : multiply(self, a, -1);
        }
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        return kind == OPERATOR_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
}

static double compute_floats(operator_kind kind, double a, double b) {
    switch (kind) {
    case OPERATOR_ADD:
        return a + b;
    case OPERATOR_SUBTRACT:
        return a - b;
    case OPERATOR_MULTIPLY:
        return a * b;
    case OPERATOR_DIVIDE:
        return a / b;
    case OPERATOR_POWER:
        return pow(a, b);
    default: {
        double rest = fmod(a, b);
        rest = rest != 0 && (rest < 0) != (b < 0) ? rest + b : copysign(rest, b);
        return kind == OPERATOR_MODULO ? rest : copysign(round((a - rest) / b), a / b);
    }
    }
}

static value compute_numbers(renderer *self, operator_kind kind, value a, value b) {
    if (kind >= OPERATOR_DIVIDE && kind <= OPERATOR_MODULO && !value_is_true(b)) {
        renderer_fail(self, "division by zero");
    }
    bool whole = value_is_whole(a) && value_is_whole(b) && kind != OPERATOR_DIVIDE &&
                 (kind != OPERATOR_POWER || b.integer >= 0);
    value result = whole ? value_integer(compute_integers(self, kind, a.integer, b.integer))
                         : value_float(compute_floats(kind, value_real(a), value_real(b)));
    result.marked = a.marked || b.marked;
    return result;
}

static value add_strings(renderer *self, value a, value b) {
    if (!a.safe && !b.safe) {
        return text_join(self, a, b);
    }
    value result = text_join(self, text_escape(self, a), text_escape(self, b));
    result.safe = true;
    return result;
}

static value add_lists(renderer *self, value a, value b) {
    value result = container_new(self, a.kind, (uint64_t)a.members->count + b.members->count);
    container_extend(self, result, a.members->items, a.members->count);
    container_extend(self, result, b.members->items, b.members->count);
    return result;
}

static value repeat(renderer *self, value subject, int64_t times) {
    if (subject.kind == VALUE_STRING) {
        size_t draft = draft_begin(self);
        draft_repeat(self, subject, times);
        return draft_end(self, draft);
    }
    const container *members = subject.members;
    uint64_t count = size_multiply(members->count, (uint64_t)MAX(times, 0));
    value result = container_new(self, subject.kind, count);
    while (result.members->count < count) {
        container_extend(self, result, members->items, members->count);
    }
    return result;
}

static bool can_slice(value subject) {
    return subject.kind == VALUE_STRING || value_is_list_or_tuple(subject);
}

value operator_compute(renderer *self, operator_kind kind, value a, value b) {
    if (kind == OPERATOR_CONCATENATE) {
        return text_join(self, print_string(self, a), print_string(self, b));
    }
    if (value_is_number(a) && value_is_number(b)) {
        return compute_numbers(self, kind, a, b);
    }
    if (kind == OPERATOR_ADD && a.kind == b.kind && can_slice(a)) {
        return a.kind == VALUE_STRING ? add_strings(self, a, b) : add_lists(self, a, b);
    }
    if (kind == OPERATOR_MULTIPLY && can_slice(a) && value_is_whole(b)) {
        return repeat(self, a, b.integer);
    }
    if (kind == OPERATOR_MULTIPLY && can_slice(b) && value_is_whole(a)) {
        return repeat(self, b, a.integer);
    }
    if (kind == OPERATOR_MODULO && a.kind == VALUE_STRING) {
        return print_percent(self, a, b);
    }
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED) {
        value_reject(self, a.kind == VALUE_UNDEFINED ? a : b, "a value");
    }
    renderer_fail(self, "cannot apply %s to %s and %s", operator_spelling(kind), value_type_name(a),
                  value_type_name(b));
}

static bool contains(renderer *self, value whole, value part) {
    if (whole.kind == VALUE_STRING) {
        return text_find(self, whole, value_expect_string(self, part), 0) != TEXT_NOT_FOUND;
    }
    if (whole.kind == VALUE_DICT) {
        return dict_find(self, whole, part) != NULL;
    }
    value sequence = sequence_from(self, whole);
    for (uint32_t i = 0; i < sequence_count(sequence); i++) {
        if (value_equal(self, sequence_at(sequence, i), part)) {
            return true;
        }
    }
    return false;
}

bool operator_compare(renderer *self, operator_kind kind, value a, value b) {
    if (kind == OPERATOR_EQUAL || kind == OPERATOR_NOT_EQUAL) {
        return value_equal(self, a, b) == (kind == OPERATOR_EQUAL);
    }
    if (kind == OPERATOR_IN || kind == OPERATOR_NOT_IN) {
        return contains(self, b, a) == (kind == OPERATOR_IN);
    }
    ordering order = value_order(self, a, b);
    if (order == ORDER_EQUAL) {
        return kind == OPERATOR_LESS_EQUAL || kind == OPERATOR_GREATER_EQUAL;
    }
    return order == (kind <= OPERATOR_LESS_EQUAL ? ORDER_LESS : ORDER_GREATER);
}

value operator_negate(renderer *self, value number) {
    if (!value_is_number(number)) {
        value_reject(self, number, "a number");
    }
    return compute_numbers(self, OPERATOR_MULTIPLY, number, value_integer(-1));
}

value operator_truncate(renderer *self, double real) {
    if (!(fabs(real) < 0x1p63)) {
        overflow(self);
    }
    return value_integer((int64_t)real);
}

static value method_named(value subject, value name) {
    const builtin *method = builtin_find_method(subject, value_bytes(name));
    /* As in transformers' sandbox, `x.update is defined` is false. */
    if (method == NULL || method->changes_subject) {
        name.kind = VALUE_UNDEFINED;
        return name;
    }
    return (value){.kind = VALUE_METHOD, .function = method};
}

value operator_attribute(renderer *self, value subject, value name) {
    if (subject.kind == VALUE_DICT && builtin_find_method(subject, value_bytes(name)) != NULL) {
        return method_named(subject, name);
    }
    return operator_item(self, subject, name);
}

static value item_at(renderer *self, value subject, int64_t index) {
    bool is_string = subject.kind == VALUE_STRING;
    int64_t count = is_string ? (int64_t)text_count(self, subject) : sequence_count(subject);
    index += index < 0 ? count : 0;
    if (index < 0 || index >= count) {
        return value_undefined(string_from("an item past the end"));
    }
    if (!is_string) {
        return sequence_at(subject, (uint32_t)index);
    }
    size_t start = text_offset(self, subject, (size_t)index);
    size_t end = start;
    text_next(subject, &end);
    return text_slice(subject, start, end);
}

value operator_item(renderer *self, value subject, value key) {
    if (subject.kind == VALUE_UNDEFINED) {
        value_reject(self, subject, "a value");
    }
    if (subject.kind >= VALUE_DICT) {
        const value *found = dict_find(self, subject, key);
        if (found != NULL) {
            return *found;
        }
    } else if (value_is_whole(key) && (can_slice(subject) || subject.kind == VALUE_RANGE)) {
        return item_at(self, subject, key.integer);
    }
    if (key.kind != VALUE_STRING) {
        return value_undefined(string_from("an item"));
    }
    return subject.kind == VALUE_LOOP ? loop_attribute(self, subject, key)
                                      : method_named(subject, key);
}

static int64_t slice_bound(renderer *self, value bound, int64_t count, int64_t step,
                           bool is_start) {
    int64_t lowest = step < 0 ? -1 : 0;
    int64_t highest = count + lowest;
    if (!value_is_given(bound)) {
        return is_start == (step > 0) ? lowest : highest;
    }
    int64_t index = value_expect_integer(self, bound);
    return index < 0 ? MAX(index + count, lowest) : MIN(index, highest);
}

static value slice_string(renderer *self, value text, int64_t start, int64_t step, int64_t count) {
    size_t at = text_offset(self, text, (size_t)MAX(start, 0));
    if (step == 1) {
        value rest = text_slice(text, at, text.text.length);
        return text_slice(rest, 0, text_offset(self, rest, (size_t)count));
    }
    size_t draft = draft_begin(self);
    for (int64_t i = 0; i < count; i++) {
        for (int64_t moved = 0; i > 0 && moved != step; moved += step > 0 ? 1 : -1) {
            (step > 0 ? text_next : text_previous)(text, &at);
        }
        size_t end = at;
        text_next(text, &end);
        draft_write(self, text_slice(text, at, end));
    }
    return draft_end(self, draft);
}

value operator_slice(renderer *self, value subject, const value bounds[3]) {
    if (!can_slice(subject) && subject.kind != VALUE_RANGE) {
        value_reject(self, subject, "a string or a list");
    }
    int64_t step = value_is_given(bounds[2]) ? value_expect_integer(self, bounds[2]) : 1;
    if (step == 0) {
        renderer_fail(self, "a slice's step cannot be zero");
    }
    bool is_string = subject.kind == VALUE_STRING;
    int64_t length = is_string ? (int64_t)text_count(self, subject) : sequence_count(subject);
    int64_t start = slice_bound(self, bounds[0], length, step, true);
    int64_t stop = slice_bound(self, bounds[1], length, step, false);
    int64_t count = 0;
    if (step > 0 ? start < stop : start > stop) {
        count = (stop - start + (step > 0 ? -1 : 1)) / step + 1;
    }
    if (is_string) {
        return slice_string(self, subject, start, step, count);
    }
    value result = container_new(self, subject.kind == VALUE_TUPLE ? VALUE_TUPLE : VALUE_LIST,
                                 (uint64_t)count);
    for (int64_t i = 0; i < count; i++) {
        result.members->items[i] = sequence_at(subject, (uint32_t)(start + i * step));
    }
    result.members->count = (uint32_t)count;
    return result;
}
