#include "text/stream.h"

#include "base/assert.h"
#include "base/math.h"
#include "base/writer.h"

void stops_add(stop_set *self, string text) {
    ASSERT(self->count < PLIM_STOPS_MAX && text.length <= PLIM_STOP_BYTES_MAX);
    if (text.length > 0) {
        memcpy(self->texts[self->count], text.data, text.length);
        self->lengths[self->count++] = (uint16_t)text.length;
    }
}

/* Appends the whole characters, and keeps an unfinished one for next time. */
static void append_characters(text_stream *self, string bytes, writer *text) {
    char storage[UTF8_BYTES_MAX + TOKEN_BYTES_MAX];
    writer joined = writer_over(storage, sizeof storage);
    writer_append(&joined, (string){self->partial, self->partial_length});
    writer_append(&joined, bytes);
    ASSERT(!writer_overflowed(&joined));
    self->partial_length = 0;

    for (string rest = writer_text(&joined); rest.length > 0;) {
        size_t length;
        int32_t code_point = utf8_decode(rest, &length);
        if (code_point == UTF8_INCOMPLETE) {
            memcpy(self->partial, rest.data, length);
            self->partial_length = (uint8_t)length;
        } else if (code_point == UTF8_INVALID) {
            writer_put(text, UTF8_REPLACEMENT);
        } else {
            writer_append(text, string_slice(rest, 0, length));
        }
        rest = string_slice(rest, length, rest.length);
    }
}

/* The start of the stop string that is complete soonest, and of the longest if several are. */
static bool find_stop(const stop_set *stops, string text, size_t *start, uint8_t *index) {
    size_t best_end = SIZE_MAX;
    for (uint32_t i = 0; i < stops->count; i++) {
        const char *found = memmem(text.data, text.length, stops->texts[i], stops->lengths[i]);
        if (found == NULL) {
            continue;
        }
        size_t offset = (size_t)(found - text.data);
        size_t end = offset + stops->lengths[i];
        if (end < best_end || (end == best_end && offset < *start)) {
            best_end = end;
            *start = offset;
            *index = (uint8_t)i;
        }
    }
    return best_end != SIZE_MAX;
}

/* The length of the text's longest ending that begins a stop string. */
static size_t undecided_length(const stop_set *stops, string text) {
    size_t longest = 0;
    for (uint32_t i = 0; i < stops->count; i++) {
        for (size_t length = MIN(stops->lengths[i] - 1U, text.length); length > longest; length--) {
            if (memcmp(text.data + text.length - length, stops->texts[i], length) == 0) {
                longest = length;
            }
        }
    }
    return longest;
}

string stream_push(text_stream *self, const stop_set *stops, string bytes,
                   char storage[STREAM_TEXT_BYTES_MAX]) {
    if (self->has_stopped || bytes.length == 0) {
        return (string){storage, 0};
    }
    if (self->drops_space && bytes.data[0] == ' ') {
        bytes = string_slice(bytes, 1, bytes.length);
    }
    self->drops_space = false;

    writer output = writer_over(storage, STREAM_TEXT_BYTES_MAX);
    writer_append(&output, (string){self->held, self->held_length});
    append_characters(self, bytes, &output);
    string text = writer_text(&output);
    if (stops == NULL) {
        return text;
    }
    size_t stop_start = 0;
    uint8_t stop_index = 0;
    if (find_stop(stops, text, &stop_start, &stop_index)) {
        *self = (text_stream){.has_stopped = true, .stop_index = stop_index};
        return string_slice(text, 0, stop_start);
    }
    self->held_length = (uint16_t)undecided_length(stops, text);
    memcpy(self->held, text.data + text.length - self->held_length, self->held_length);
    return string_slice(text, 0, text.length - self->held_length);
}

string stream_finish(text_stream *self, char storage[STREAM_TEXT_BYTES_MAX]) {
    writer output = writer_over(storage, STREAM_TEXT_BYTES_MAX);
    writer_append(&output, (string){self->held, self->held_length});
    writer_put(&output, self->partial_length > 0 ? UTF8_REPLACEMENT : "");
    *self = (text_stream){.has_stopped = true};
    return writer_text(&output);
}
