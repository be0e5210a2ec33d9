/* Regular expressions as Hugging Face's tokenizers write them, run by PCRE2 without the heap. */
#ifndef TEXT_TOKENIZER_PATTERN_H
#define TEXT_TOKENIZER_PATTERN_H

#include "base/arena.h"
#include "base/error.h"

/* Owns a tokenizer's compiled patterns and the memory that they match in. One thread at a time. */
typedef struct matcher matcher;

typedef struct pattern {
    matcher *owner;
    const void *code;
} pattern;

/* Everything but machine code and its stack lies in `memory`. NULL on failure. */
matcher *matcher_open(arena *memory, plim_error *error);
/* NULL is allowed. */
void matcher_close(matcher *self);
/* Makes the stack and PCRE2's own code resident. */
void matcher_warm(matcher *self);

bool pattern_compile(pattern *self, matcher *owner, string source, bool is_literal, arena *scratch,
                     plim_error *error);

/* A walk over a text of valid UTF-8 that yields, in order, each match and each stretch between. */
typedef struct pattern_walk {
    pattern pattern;
    string text;
    plim_error *error;
    bool failed;

    /* The current stretch. Only a match can be empty. */
    size_t start;
    size_t end;
    bool is_match;

    bool has_match_ahead; /* found already; it starts at `end` */
    size_t ahead_end;
} pattern_walk;

static inline pattern_walk pattern_walk_over(pattern wanted, string text, plim_error *error) {
    return (pattern_walk){.pattern = wanted, .text = text, .error = error};
}

/* False at the end of the text, or with `failed` set. */
bool pattern_next(pattern_walk *walk);

#endif
