/* Output for people. Names, messages and replies come from files, servers and models, so all of
 * them pass through here, where control characters are spelled out instead of obeyed. */
#ifndef CLI_TERMINAL_H
#define CLI_TERMINAL_H

#include <stdio.h>

#include "base/error.h"
#include "base/string.h"

/* Keeps line breaks and tabs. */
void terminal_write(FILE *stream, string text);

/* Spells out line breaks and tabs too. */
void terminal_spell(FILE *stream, string text);

/* Exactly one line, whatever the arguments hold. */
PRINTF_LIKE(2, 3) void terminal_line(FILE *stream, const char *format, ...);

/* `label`, then `text` wrapped between `column` and the right margin. */
void terminal_paragraph(FILE *stream, const char *label, size_t column, const char *text);

enum {
    BAR_CELLS_MAX = 40
};

typedef struct bar_text {
    char text[BAR_CELLS_MAX * 3 + 1];
} bar_text;

/* `part` of `whole` as a bar of `cells`, in ASCII unless the locale is UTF-8. With `has_track`, the
 * rest of the width is drawn too. */
bar_text terminal_bar(uint64_t part, uint64_t whole, uint32_t cells, bool has_track);

/* One line of standard error that redraws itself. It shows only on a terminal. Start with zeros. */
typedef struct meter {
    uint64_t started_ns;
    uint64_t started_bytes;
    uint64_t drawn_ns;
} meter;

void meter_draw(meter *self, const char *label, uint64_t done_bytes, uint64_t total_bytes);
void meter_clear(meter *self);

#endif
