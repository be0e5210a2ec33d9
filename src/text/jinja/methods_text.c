/* The methods of strings. */
#include <utf8proc.h>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

static value strip(renderer *self, const invocation *call) {
    return text_strip(self, call->subject, call->at[0], (text_side)call->variant);
}

static value split(renderer *self, const invocation *call) {
    return text_split(self, call->subject, call->at[0], call->at[1], (text_side)call->variant);
}

static value split_lines(renderer *self, const invocation *call) {
    return text_lines(self, call->subject, value_is_true(call->at[0]));
}

static value partition(renderer *self, const invocation *call) {
    value separator = value_expect_string(self, call->at[0]);
    value text = call->subject;
    value pieces = text_split(self, text, separator, value_integer(1), (text_side)call->variant);
    value parts[3] = {value_literal(""), value_literal(""), value_literal("")};
    if (pieces.members->count == 2) {
        parts[0] = pieces.members->items[0];
        parts[1] =
            text_slice(text, parts[0].text.length, parts[0].text.length + separator.text.length);
        parts[2] = pieces.members->items[1];
    } else {
        parts[call->variant == SIDE_LEFT ? 0 : 2] = text;
    }
    return container_of(self, VALUE_TUPLE, parts, 3);
}

static value replace(renderer *self, const invocation *call) {
    return text_replace(self, call->subject, value_expect_string(self, call->at[0]),
                        value_expect_string(self, call->at[1]), call->at[2]);
}

static value recase(renderer *self, const invocation *call) {
    return text_change_case(self, call->subject, (text_case)call->variant);
}

/* The part of the subject between the arguments `start` and `end`. */
static value window(renderer *self, const invocation *call) {
    if (!value_is_given(call->at[1]) && !value_is_given(call->at[2])) {
        return call->subject;
    }
    return operator_slice(self, call->subject, (value[3]){call->at[1], call->at[2]});
}

static bool has_end(renderer *self, value text, value part, int side) {
    size_t length = value_expect_string(self, part).text.length;
    if (length > text.text.length) {
        return false;
    }
    size_t start = side == SIDE_LEFT ? 0 : text.text.length - length;
    return value_equal(self, text_slice(text, start, start + length), part);
}

static value starts_or_ends(renderer *self, const invocation *call) {
    value text = window(self, call);
    bool several = call->at[0].kind == VALUE_TUPLE;
    const value *parts = several ? call->at[0].members->items : &call->at[0];
    uint32_t count = several ? call->at[0].members->count : 1;
    renderer_spend(self, count);
    bool found = false;
    for (uint32_t i = 0; i < count && !found; i++) {
        found = has_end(self, text, parts[i], call->variant);
    }
    return value_boolean(found);
}

static value remove_end(renderer *self, const invocation *call) {
    value text = call->subject;
    size_t length = has_end(self, text, call->at[0], call->variant) ? call->at[0].text.length : 0;
    return call->variant == SIDE_LEFT ? text_slice(text, length, text.text.length)
                                      : text_slice(text, 0, text.text.length - length);
}

static value find(renderer *self, const invocation *call) {
    value text = window(self, call);
    value part = value_expect_string(self, call->at[0]);
    size_t at = call->variant == SIDE_LEFT ? text_find(self, text, part, 0)
                                           : text_find_last(self, text, part);
    if (at == TEXT_NOT_FOUND) {
        return value_integer(-1);
    }
    at += (size_t)(text.text.data - call->subject.text.data);
    return value_integer((int64_t)text_count(self, text_slice(call->subject, 0, at)));
}

static value find_or_fail(renderer *self, const invocation *call) {
    value position = find(self, call);
    if (position.integer < 0) {
        renderer_fail(self, "the substring was not found");
    }
    return position;
}

static value count_parts(renderer *self, const invocation *call) {
    value text = window(self, call);
    value part = value_expect_string(self, call->at[0]);
    if (part.text.length == 0) {
        return value_integer((int64_t)text_count(self, text) + 1);
    }
    int64_t count = 0;
    for (size_t at = 0; (at = text_find(self, text, part, at)) != TEXT_NOT_FOUND;
         at += part.text.length) {
        count++;
    }
    return value_integer(count);
}

static value join_strings(renderer *self, const invocation *call) {
    value sequence = sequence_from(self, call->at[0]);
    size_t draft = draft_begin(self);
    for (uint32_t i = 0; i < sequence_count(sequence); i++) {
        draft_repeat(self, call->subject, i > 0);
        draft_write(self, value_expect_string(self, sequence_at(sequence, i)));
    }
    return draft_end(self, draft);
}

static value format(renderer *self, const invocation *call) {
    return print_braces(self, call->subject, call->given.positional, call->given.named);
}

static value pad(renderer *self, const invocation *call) {
    value fill = value_expect_string(self, argument_or(call->at[1], value_literal(" ")));
    return text_pad(self, call->subject, value_expect_integer(self, call->at[0]), fill,
                    (text_side)call->variant);
}

static value pad_with_zeros(renderer *self, const invocation *call) {
    value text = call->subject;
    int64_t width = value_expect_integer(self, call->at[0]);
    bool has_sign = width > 0 && (string_starts_with(value_bytes(text), "-") ||
                                  string_starts_with(value_bytes(text), "+"));
    value digits = text_slice(text, has_sign, text.text.length);
    return text_join(self, text_slice(text, 0, has_sign),
                     text_pad(self, digits, width - has_sign, value_literal("0"), SIDE_LEFT));
}

static value is_in_case(renderer *self, const invocation *call) {
    return value_boolean(text_has_case(self, call->subject, (text_case)call->variant));
}

enum {
    CLASS_SPACE = 1,
    CLASS_LETTER = 2,
    CLASS_DIGIT = 4,
    CLASS_OTHER_NUMBER = 8,
    CLASS_NUMBER = CLASS_DIGIT | CLASS_OTHER_NUMBER,
};

static int class_of(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) {
        return CLASS_LETTER;
    }
    if (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO) {
        return category == UTF8PROC_CATEGORY_ND ? CLASS_DIGIT : CLASS_OTHER_NUMBER;
    }
    return character_is_space(character) ? CLASS_SPACE : 0;
}

static value is_of_class(renderer *self, const invocation *call) {
    bool all = call->subject.text.length > 0;
    for (size_t at = 0; all && at < call->subject.text.length;) {
        renderer_spend(self, 1);
        all = (class_of(text_next(call->subject, &at)) & call->variant) != 0;
    }
    return value_boolean(all);
}

const builtin jinja_string_methods[] = {
    {"strip", strip, {"chars"}, .variant = SIDE_BOTH},
    {"lstrip", strip, {"chars"}, .variant = SIDE_LEFT},
    {"rstrip", strip, {"chars"}, .variant = SIDE_RIGHT},
    {"split", split, {"sep", "maxsplit"}, .variant = SIDE_LEFT},
    {"rsplit", split, {"sep", "maxsplit"}, .variant = SIDE_RIGHT},
    {"splitlines", split_lines, .parameters = {"keepends"}},
    {"partition", partition, {"sep"}, 1, .variant = SIDE_LEFT},
    {"rpartition", partition, {"sep"}, 1, .variant = SIDE_RIGHT},
    {"replace", replace, {"old", "new", "count"}, .required = 2},
    {"lower", recase, .variant = CASE_LOWER},
    {"upper", recase, .variant = CASE_UPPER},
    {"capitalize", recase, .variant = CASE_CAPITALIZE},
    {"title", recase, .variant = CASE_TITLE},
    {"startswith", starts_or_ends, {"prefix", "start", "end"}, 1, .variant = SIDE_LEFT},
    {"endswith", starts_or_ends, {"suffix", "start", "end"}, 1, .variant = SIDE_RIGHT},
    {"removeprefix", remove_end, {"prefix"}, 1, .variant = SIDE_LEFT},
    {"removesuffix", remove_end, {"suffix"}, 1, .variant = SIDE_RIGHT},
    {"find", find, {"sub", "start", "end"}, 1, .variant = SIDE_LEFT},
    {"rfind", find, {"sub", "start", "end"}, 1, .variant = SIDE_RIGHT},
    {"index", find_or_fail, {"sub", "start", "end"}, 1, .variant = SIDE_LEFT},
    {"rindex", find_or_fail, {"sub", "start", "end"}, 1, .variant = SIDE_RIGHT},
    {"count", count_parts, {"sub", "start", "end"}, .required = 1},
    {"join", join_strings, {"iterable"}, .required = 1},
    {"format", format, .variadic = true},
    {"ljust", pad, {"width", "fillchar"}, 1, .variant = SIDE_RIGHT},
    {"rjust", pad, {"width", "fillchar"}, 1, .variant = SIDE_LEFT},
    {"center", pad, {"width", "fillchar"}, 1, .variant = SIDE_BOTH},
    {"zfill", pad_with_zeros, {"width"}, .required = 1},
    {"islower", is_in_case, .variant = CASE_LOWER},
    {"isupper", is_in_case, .variant = CASE_UPPER},
    {"isspace", is_of_class, .variant = CLASS_SPACE},
    {"isalpha", is_of_class, .variant = CLASS_LETTER},
    {"isdigit", is_of_class, .variant = CLASS_DIGIT},
    {"isdecimal", is_of_class, .variant = CLASS_DIGIT},
    {"isnumeric", is_of_class, .variant = CLASS_NUMBER},
    {"isalnum", is_of_class, .variant = CLASS_LETTER | CLASS_NUMBER},
    {0},
};
