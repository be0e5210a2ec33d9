/* The ways in which vocabularies write text. Our tables hold the text itself. */
#ifndef TEXT_TOKENIZER_SPELLING_H
#define TEXT_TOKENIZER_SPELLING_H

#include "base/utf8.h"

#define SPACE_MARKER "\xE2\x96\x81" /* U+2581 */
#define MISSPELLED SIZE_MAX

typedef enum spelling {
    SPELLING_LITERAL,
    SPELLING_BYTES,        /* GPT-2's: a printable character for each byte */
    SPELLING_SPACE_MARKER, /* SentencePiece's: SPACE_MARKER for a space */
} spelling;

/* Writes what `spelled` stands for, which is never longer, unless `bytes` is NULL. Returns the
 * length, or MISSPELLED. */
size_t spelling_decode(spelling kind, string spelled, char *bytes);

/* The character for a byte in SPELLING_BYTES. */
uint32_t spelling_of_byte(uint8_t byte);

/* The byte in a spelling such as <0x0A>, or -1. */
int spelling_parse_byte(string spelled);

#endif
