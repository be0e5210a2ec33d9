/* The values that templates compute with, which behave as Python's do. */
#ifndef TEXT_JINJA_VALUE_H
#define TEXT_JINJA_VALUE_H

#include "text/jinja/renderer.h"

typedef enum value_kind {
    VALUE_ABSENT,    /* no such argument or member; templates never see it */
    VALUE_UNDEFINED, /* `text` is the name that was looked up */
    VALUE_STRING,    /* always valid UTF-8 */
    VALUE_NUMERAL,   /* an integer beyond 64 bits, as digits in `text` */
    VALUE_NONE,
    VALUE_BOOLEAN, /* in `integer` */
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_RANGE,
    VALUE_FUNCTION,
    VALUE_METHOD, /* named but not called */
    VALUE_MACRO,
    VALUE_LOOP,
    /* The rest have `members`. */
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_VIEW,      /* a dict's keys, values or items */
    VALUE_GENERATOR, /* true even when empty */
    VALUE_DICT,      /* keys and values in turn, in the order of insertion */
    VALUE_NAMESPACE, /* likewise */
} value_kind;

typedef struct value {
    uint8_t kind;
    bool marked; /* a client's. A string with `marks_offset` says so byte by byte instead. */
    bool safe;   /* a string that went through `safe` or `escape`: Python's Markup */
    union {
        int64_t integer;
        double real;
        struct {
            const char *data;
            uint32_t length;
            uint32_t marks_offset; /* from a byte to its mark, or 0 */
        } text;
        struct {
            int64_t start;
            int32_t step;
            uint32_t count;
        } range;
        /* Macros and loops name their scope by number, since they can outlive it. */
        struct {
            const struct node *definition;
            uint64_t scope_number;
        } closure;
        const struct builtin *function;
        struct container *members;
    };
} value;

typedef struct container {
    value *items;
    uint32_t count;
    uint32_t capacity;
    struct container *link; /* heap.c: the next one that has changed, or that awaits moving */
    struct container *moved_to;
} container;

static inline value value_none(void) {
    return (value){.kind = VALUE_NONE};
}

static inline value value_boolean(bool truth) {
    return (value){.kind = VALUE_BOOLEAN, .integer = truth};
}

static inline value value_integer(int64_t integer) {
    return (value){.kind = VALUE_INTEGER, .integer = integer};
}

static inline value value_float(double real) {
    return (value){.kind = VALUE_FLOAT, .real = real};
}

/* Borrows the bytes, and leaves them unmarked. */
static inline value value_string(string text) {
    return (value){.kind = VALUE_STRING, .text = {text.data, (uint32_t)text.length, 0}};
}

static inline value value_literal(const char *text) {
    return value_string(string_from(text));
}

static inline string value_bytes(value subject) {
    return (string){subject.text.data, subject.text.length};
}

static inline value value_undefined(string name) {
    value result = value_string(name);
    result.kind = VALUE_UNDEFINED;
    return result;
}

static inline bool value_is_whole(value subject) {
    return subject.kind == VALUE_INTEGER || subject.kind == VALUE_BOOLEAN;
}

static inline bool value_is_number(value subject) {
    return value_is_whole(subject) || subject.kind == VALUE_FLOAT;
}

static inline double value_real(value number) {
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

/* Whether an optional argument is neither left out nor None. */
static inline bool value_is_given(value argument) {
    return argument.kind != VALUE_ABSENT && argument.kind != VALUE_NONE;
}

static inline bool value_is_list_or_tuple(value subject) {
    return subject.kind == VALUE_LIST || subject.kind == VALUE_TUPLE;
}

/* Python's name for the type. */
const char *value_type_name(value subject);
bool value_is_true(value subject);
bool value_is_iterable(value subject);
bool value_equal(renderer *self, value a, value b);

typedef enum ordering {
    ORDER_LESS,
    ORDER_EQUAL,
    ORDER_GREATER,
    ORDER_NONE, /* NaN */
} ordering;

ordering value_order(renderer *self, value a, value b);

/* Fails: "`wanted` was expected", or that the name is undefined. */
__attribute__((noreturn)) void value_reject(renderer *self, value subject, const char *wanted);
value value_expect_string(renderer *self, value subject);
int64_t value_expect_integer(renderer *self, value subject);

/* ---- Containers ------------------------------------------------------------------------------ */

/* An empty one with room for `capacity` values; a dict's member takes two. To change one that a
 * template can already reach, call heap_note_change too. */
value container_new(renderer *self, value_kind kind, uint64_t capacity);
value container_of(renderer *self, value_kind kind, const value *items, uint32_t count);
void container_push(renderer *self, value list, value item);
void container_extend(renderer *self, value list, const value *items, uint32_t count);
void container_remove(renderer *self, value list, uint32_t start, uint32_t count);

/* The place of a key's value, or NULL. It lasts until the dict changes. */
value *dict_find(renderer *self, value dict, value key);
/* VALUE_ABSENT if there is no such key. */
value dict_get(renderer *self, value dict, const char *key);
void dict_set(renderer *self, value dict, value key, value item);
/* Ends a dict of string keys that was filled with container_push: a repeated key keeps its first
 * place and its last value. Unlike dict_set for each, this does not take quadratic time. */
void dict_merge_repeats(renderer *self, value dict);
/* Sets what another dict, or a list of pairs, holds. */
void dict_update(renderer *self, value dict, value source);
/* A new container of (key, value) tuples. */
value dict_items(renderer *self, value dict, value_kind kind);

/* Something to read with sequence_count and sequence_at: a string's characters, a dict's keys, and
 * nothing for an undefined value. It may be the subject itself. */
value sequence_from(renderer *self, value subject);
uint32_t sequence_count(value sequence);
value sequence_at(value sequence, uint32_t index);
/* Always a new container. */
value sequence_copy(renderer *self, value subject, value_kind kind);

/* Sorts `list` in place, stably, by the matching items of the list `keys`. */
void list_sort(renderer *self, value list, value keys, bool reverse);

#endif
