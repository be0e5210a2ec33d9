/* Added tokens: those found in a text by their spelling, before the model sees what is left. */
#ifndef TEXT_TOKENIZER_ADDED_H
#define TEXT_TOKENIZER_ADDED_H

#include "text/tokenizer/recipe.h"

/* A trie. All zero is an empty one. */
typedef struct added_tokens {
    struct added_node *roots[256]; /* by first byte */
    uint32_t count;
    bool has_control;
    pattern word_character; /* compiled if a token has TOKEN_SINGLE_WORD */
} added_tokens;

/* `text` is valid UTF-8. Of two tokens with one spelling, the first stays. */
bool added_insert(added_tokens *self, string text, plim_token token, uint16_t flags,
                  matcher *patterns, const recipe *source);

/* A walk over a text that yields its added tokens from the left, the longest at each place. */
typedef struct added_walk {
    const added_tokens *tokens;
    marked_text input;
    bool finds_control; /* in unmarked text; in marked text they are never found */

    /* The current token, with the white space that it strips. */
    plim_token token;
    size_t start;
    size_t end;

    size_t searched; /* where the search goes on */
    size_t stripped; /* where the last white space that was stripped to the right ended */
} added_walk;

/* False at the end of the text. */
bool added_next(added_walk *walk);

#endif
