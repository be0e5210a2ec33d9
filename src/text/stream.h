/* Turns the bytes of successive tokens into text that is safe to show: valid UTF-8, and ending
 * before the first stop string. Whatever might still change is held back, so the pieces joined are
 * the same however the bytes were divided. */
#ifndef TEXT_STREAM_H
#define TEXT_STREAM_H

#include "base/utf8.h"
#include "text/tokenizer.h"

/* Held text, then every new byte as a replacement character at worst. */
enum {
    STREAM_TEXT_BYTES_MAX = PLIM_STOP_BYTES_MAX + 3 * (UTF8_BYTES_MAX + TOKEN_BYTES_MAX)
};

/* Empty when zeroed. */
typedef struct stop_set {
    uint32_t count;
    uint16_t lengths[PLIM_STOPS_MAX];
    char texts[PLIM_STOPS_MAX][PLIM_STOP_BYTES_MAX];
} stop_set;

/* `text` is valid UTF-8 within the limits. An empty one is ignored. */
void stops_add(stop_set *self, string text);

/* Ready when zeroed. */
typedef struct text_stream {
    bool drops_space; /* one at the very start, which the tokenizer put there */
    bool has_stopped;
    uint8_t stop_index; /* of the stop string that ended the text */
    uint8_t partial_length;
    char partial[UTF8_BYTES_MAX]; /* the start of a character */
    uint16_t held_length;
    char held[PLIM_STOP_BYTES_MAX]; /* the start of a stop string, perhaps */
} text_stream;

/* Takes at most TOKEN_BYTES_MAX bytes, and returns in `storage` the text that has become final.
 * `stops` is the same at every call, or NULL. */
string stream_push(text_stream *self, const stop_set *stops, string bytes,
                   char storage[STREAM_TEXT_BYTES_MAX]);

/* Returns what was still held back. */
string stream_finish(text_stream *self, char storage[STREAM_TEXT_BYTES_MAX]);

#endif
