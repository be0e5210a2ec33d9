#include "base/writer.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/assert.h"
#include "base/math.h"

void writer_append(writer *self, string text) {
    if (self->length < self->capacity && text.length > 0) {
        size_t room = self->capacity - self->length;
        memcpy(self->data + self->length, text.data, MIN(room, text.length));
    }
    self->length += text.length;
}

void writer_put(writer *self, const char *text) {
    writer_append(self, string_from(text));
}

void writer_format(writer *self, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ASSERT(length >= 0);
    writer_put(self, text);
}

size_text size_in_words(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    while (value >= 1024) {
        value /= 1024;
        unit++;
    }
    int decimals = (unit > 0 && value < 100) + (unit > 0 && value < 10);
    size_text result;
    (void)snprintf(result.text, sizeof result.text, "%.*f %s", decimals, value, units[unit]);
    return result;
}
