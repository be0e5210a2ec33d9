/* Python's operators, and Jinja's rules for `a.b` and `a[b]`. */
#ifndef TEXT_JINJA_OPERATORS_H
#define TEXT_JINJA_OPERATORS_H

#include "text/jinja/value.h"

typedef enum operator_kind {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_CONCATENATE,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
} operator_kind;

const char *operator_spelling(operator_kind kind);

/* For the kinds up to OPERATOR_CONCATENATE, and for those after it. */
value operator_compute(renderer *self, operator_kind kind, value a, value b);
bool operator_compare(renderer *self, operator_kind kind, value a, value b);

value operator_negate(renderer *self, value number);
/* int() of a float. */
value operator_truncate(renderer *self, double real);

/* `subject.name` prefers a method, and `subject[key]` a member. Each falls back on the other, and
 * then on an undefined value. */
value operator_attribute(renderer *self, value subject, value name);
value operator_item(renderer *self, value subject, value key);

/* `subject[start:stop:step]`; each bound is an optional argument. */
value operator_slice(renderer *self, value subject, const value bounds[3]);

#endif
