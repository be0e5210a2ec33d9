/* Values as text, and numbers from text, as Python spells them. What is written for a client's
 * value is marked, quotes and escapes included. */
#ifndef TEXT_JINJA_PRINT_H
#define TEXT_JINJA_PRINT_H

#include "text/jinja/value.h"

/* str() and repr(). */
value print_string(renderer *self, value subject);
value print_repr(renderer *self, value subject);

typedef struct json_style {
    value indent; /* a string, or absent for one line */
    value item_separator;
    value key_separator;
    bool sort_keys;
    bool ensure_ascii;
} json_style;

/* json.dumps. */
value print_json(renderer *self, value subject, const json_style *style);

/* `pattern % arguments`, and `pattern.format(*positional, **named)`. */
value print_percent(renderer *self, value pattern, value arguments);
value print_braces(renderer *self, value pattern, value positional, value named);

/* float() and int() without the spaces around. They return false for anything else, and for an
 * integer beyond 64 bits. Base 0 takes the base from a prefix. */
bool scan_float(string text, double *real);
bool scan_integer(string text, int64_t base, int64_t *integer);

/* The value of a digit in any base up to 36; 36 for other bytes. */
int scan_digit(char byte);

#endif
