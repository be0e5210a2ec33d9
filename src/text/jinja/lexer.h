/* Splits a template into text and the words of its tags, and applies the rules on whitespace. */
#ifndef TEXT_JINJA_LEXER_H
#define TEXT_JINJA_LEXER_H

#include "text/jinja/value.h"

typedef enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_PRINT_OPEN, /* {{ */
    LEXEME_TAG_OPEN,   /* {% */
    LEXEME_CLOSE,      /* of either */
    LEXEME_WORD,       /* a name or a keyword */
    LEXEME_SYMBOL,
    LEXEME_CONSTANT,
} lexeme_kind;

typedef struct lexeme {
    lexeme_kind kind;
    uint32_t line;
    string spelling;
    value constant;
} lexeme;

/* An array in `scratch` that ends with LEXEME_END. The text that it refers to is on the heap. */
const lexeme *lexer_read(renderer *self, string source, arena *scratch);

#endif
