/* What may follow `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

#define KIND(name) (1 << VALUE_##name)

static value is_of_kind(renderer *self, const invocation *call) {
    (void)self;
    return value_boolean((call->variant >> call->subject.kind & 1) != 0);
}

static value is_boolean(renderer *self, const invocation *call) {
    (void)self;
    return value_boolean(call->subject.kind == VALUE_BOOLEAN &&
                         call->subject.integer == call->variant);
}

static value is_iterable(renderer *self, const invocation *call) {
    (void)self;
    return value_boolean(value_is_iterable(call->subject));
}

static value is_escaped(renderer *self, const invocation *call) {
    (void)self;
    return value_boolean(call->subject.safe);
}

static value has_remainder(renderer *self, const invocation *call) {
    value divisor = argument_or(call->at[0], value_integer(2));
    value rest = operator_compute(self, OPERATOR_MODULO, call->subject, divisor);
    return value_boolean(value_equal(self, rest, value_integer(call->variant)));
}

static value has_case(renderer *self, const invocation *call) {
    value text = print_string(self, call->subject);
    return value_boolean(text_has_case(self, text, (text_case)call->variant));
}

static value compares(renderer *self, const invocation *call) {
    return value_boolean(
        operator_compare(self, (operator_kind)call->variant, call->subject, call->at[0]));
}

static value is_same(renderer *self, const invocation *call) {
    value a = call->subject;
    value b = call->at[0];
    if (a.kind != b.kind || a.kind == VALUE_UNDEFINED) {
        return value_boolean(false);
    }
    return value_boolean(a.kind >= VALUE_LIST ? a.members == b.members : value_equal(self, a, b));
}

static value names_filter(renderer *self, const invocation *call) {
    string name = value_bytes(print_string(self, call->subject));
    return value_boolean(builtin_find_filter(name) != NULL);
}

static value names_test(renderer *self, const invocation *call) {
    string name = value_bytes(print_string(self, call->subject));
    return value_boolean(builtin_find(jinja_tests, name) != NULL);
}

const builtin jinja_tests[] = {
    {"defined", is_of_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", is_of_kind, .variant = KIND(UNDEFINED)},
    {"none", is_of_kind, .variant = KIND(NONE)},
    {"boolean", is_of_kind, .variant = KIND(BOOLEAN)},
    {"integer", is_of_kind, .variant = KIND(INTEGER) | KIND(NUMERAL)},
    {"float", is_of_kind, .variant = KIND(FLOAT)},
    {"number", is_of_kind, .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(NUMERAL) | KIND(FLOAT)},
    {"string", is_of_kind, .variant = KIND(STRING)},
    {"mapping", is_of_kind, .variant = KIND(DICT)},
    {"sequence", is_of_kind,
     .variant =
         KIND(UNDEFINED) | KIND(STRING) | KIND(RANGE) | KIND(LIST) | KIND(TUPLE) | KIND(DICT)},
    {"callable", is_of_kind,
     .variant = KIND(UNDEFINED) | KIND(FUNCTION) | KIND(METHOD) | KIND(MACRO) | KIND(LOOP)},
    {"iterable", .run = is_iterable},
    {"escaped", .run = is_escaped},
    {"false", is_boolean, .variant = false},
    {"true", is_boolean, .variant = true},
    {"even", has_remainder, .variant = 0},
    {"odd", has_remainder, .variant = 1},
    {"divisibleby", has_remainder, {"num"}, .required = 1},
    {"lower", has_case, .variant = CASE_LOWER},
    {"upper", has_case, .variant = CASE_UPPER},
    {"sameas", is_same, {"other"}, .required = 1},
    {"filter", .run = names_filter},
    {"test", .run = names_test},
    {"in", compares, {"seq"}, 1, .variant = OPERATOR_IN},
    {"==", compares, {"b"}, 1, .variant = OPERATOR_EQUAL},
    {"eq", compares, {"b"}, 1, .variant = OPERATOR_EQUAL},
    {"equalto", compares, {"b"}, 1, .variant = OPERATOR_EQUAL},
    {"!=", compares, {"b"}, 1, .variant = OPERATOR_NOT_EQUAL},
    {"ne", compares, {"b"}, 1, .variant = OPERATOR_NOT_EQUAL},
    {"<", compares, {"b"}, 1, .variant = OPERATOR_LESS},
    {"lt", compares, {"b"}, 1, .variant = OPERATOR_LESS},
    {"lessthan", compares, {"b"}, 1, .variant = OPERATOR_LESS},
    {"<=", compares, {"b"}, 1, .variant = OPERATOR_LESS_EQUAL},
    {"le", compares, {"b"}, 1, .variant = OPERATOR_LESS_EQUAL},
    {">", compares, {"b"}, 1, .variant = OPERATOR_GREATER},
    {"gt", compares, {"b"}, 1, .variant = OPERATOR_GREATER},
    {"greaterthan", compares, {"b"}, 1, .variant = OPERATOR_GREATER},
    {">=", compares, {"b"}, 1, .variant = OPERATOR_GREATER_EQUAL},
    {"ge", compares, {"b"}, 1, .variant = OPERATOR_GREATER_EQUAL},
    {0},
};
