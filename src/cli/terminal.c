#include "cli/terminal.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/math.h"
#include "base/utf8.h"
#include "base/writer.h"
#include "os/clock.h"

#define ERASE_LINE "\r\x1b[K"
#define REDRAW_NS (100 * NS_PER_MS)

enum {
    LINE_BYTES_MAX = 2048,
    MARGIN_COLUMN = 80,
    METER_CELLS = 20,
};

/* C0, DEL and C1, and bytes that are not UTF-8, which a terminal may take for C1. */
static bool is_control(int32_t code_point) {
    return code_point < 0x20 || (code_point >= 0x7F && code_point <= 0x9F);
}

/* Returns how much of the text fitted. */
static size_t escape(writer *out, string text, bool keeps_layout) {
    size_t at = 0;
    while (at < text.length && out->length + UTF8_BYTES_MAX * strlen("\\x00") < out->capacity) {
        size_t length;
        int32_t code_point = utf8_decode(string_slice(text, at, text.length), &length);
        if (!is_control(code_point) ||
            (keeps_layout && (code_point == '\n' || code_point == '\t'))) {
            writer_append(out, string_slice(text, at, at + length));
        } else if (!keeps_layout || code_point != '\r') {
            for (size_t i = 0; i < length; i++) {
                writer_format(out, "\\x%02x", (unsigned char)text.data[at + i]);
            }
        }
        at += length;
    }
    return at;
}

static void write_escaped(FILE *stream, string text, bool keeps_layout) {
    while (text.length > 0) {
        char piece[LINE_BYTES_MAX];
        writer out = writer_over(piece, sizeof piece);
        text = string_slice(text, escape(&out, text, keeps_layout), text.length);
        (void)fwrite(piece, 1, out.length, stream);
    }
}

void terminal_write(FILE *stream, string text) {
    write_escaped(stream, text, true);
}

void terminal_spell(FILE *stream, string text) {
    write_escaped(stream, text, false);
}

void terminal_line(FILE *stream, const char *format, ...) {
    char line[LINE_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    terminal_spell(stream, string_from(line));
    (void)fputc('\n', stream);
}

/* The longest run of whole words that fits, or one word if none does. */
static size_t fitting_length(const char *text, size_t room) {
    size_t length = strcspn(text, " ");
    while (text[length] != '\0') {
        size_t longer = length + 1 + strcspn(text + length + 1, " ");
        if (longer > room) {
            break;
        }
        length = longer;
    }
    return length;
}

void terminal_paragraph(FILE *stream, const char *label, size_t column, const char *text) {
    do {
        size_t length = fitting_length(text, MARGIN_COLUMN - column);
        terminal_line(stream, "%-*s%.*s", (int)column, label, (int)length, text);
        text += length + strspn(text + length, " ");
        label = "";
    } while (*text != '\0');
}

static bool locale_is_utf8(void) {
    static const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *locale = getenv(variables[i]);
        if (locale != NULL && locale[0] != '\0') {
            return strcasestr(locale, "utf-8") != NULL || strcasestr(locale, "utf8") != NULL;
        }
    }
    return false;
}

bar_text terminal_bar(uint64_t part, uint64_t whole, uint32_t cells, bool has_track) {
    bool is_utf8 = locale_is_utf8();
    double share = part >= whole ? 1 : (double)part / (double)whole;
    bar_text bar = {0};
    writer out = writer_over(bar.text, sizeof bar.text - 1);
    for (uint32_t cell = 0; cell < cells; cell++) {
        if (cell + 0.5 <= share * cells) {
            writer_put(&out, is_utf8 ? "█" : "#");
        } else if (has_track) {
            writer_put(&out, is_utf8 ? "░" : ".");
        }
    }
    return bar;
}

static bool can_redraw(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && (kind == NULL || strcmp(kind, "dumb") != 0);
}

void meter_draw(meter *self, const char *label, uint64_t done_bytes, uint64_t total_bytes) {
    uint64_t now_ns = os_now_ns();
    if (self->started_ns == 0) {
        *self = (meter){.started_ns = now_ns, .started_bytes = done_bytes};
    }
    if (now_ns - self->drawn_ns < REDRAW_NS || !can_redraw()) {
        return;
    }
    self->drawn_ns = now_ns;
    char line[256];
    writer out = writer_over(line, sizeof line);
    writer_format(&out, ERASE_LINE "%s %s %s of %s", label,
                  terminal_bar(done_bytes, total_bytes, METER_CELLS, true).text,
                  size_in_words(done_bytes).text, size_in_words(total_bytes).text);
    double seconds = (double)(now_ns - self->started_ns) / (double)NS_PER_SECOND;
    if (seconds >= 1 && done_bytes > self->started_bytes) {
        double rate = (double)(done_bytes - self->started_bytes) / seconds;
        double left = (double)size_subtract(total_bytes, done_bytes) / rate;
        writer_format(&out, ", %s/s, %.0f %s left", size_in_words((uint64_t)rate).text,
                      left < 100 ? left : left / 60, left < 100 ? "s" : "min");
    }
    (void)fwrite(line, 1, writer_text(&out).length, stderr);
}

void meter_clear(meter *self) {
    if (self->drawn_ns != 0) {
        (void)fputs(ERASE_LINE, stderr);
    }
    *self = (meter){0};
}
