/* Writing JSON. Whatever the input, the output is valid JSON in valid UTF-8. */
#ifndef BASE_JSON_TEXT_H
#define BASE_JSON_TEXT_H

#include "base/json.h"
#include "base/writer.h"

/* The inside of a string. Bytes that are not UTF-8 become replacement characters. */
void json_put_text(writer *out, string text);

/* The same, between quotes. */
void json_put_string(writer *out, string text);

/* A string, or null for NULL or "". */
void json_put_optional(writer *out, const char *text);

void json_put_count(writer *out, uint64_t count);

/* The shortest digits that read back as the number, whatever the locale. Null if it is not finite.
 */
void json_put_real(writer *out, double real);

/* `,"key":`, or without the comma straight after a `{`. */
void json_put_key(writer *out, const char *key);

/* A comma, unless this is straight after a `[`. */
void json_put_item(writer *out);

/* A copy of a value that was parsed. */
void json_put_value(writer *out, yyjson_val *value);

/* The same as a member. NULL writes nothing. */
void json_put_value_member(writer *out, const char *key, yyjson_val *value);

static inline void json_put_count_member(writer *out, const char *key, uint64_t count) {
    json_put_key(out, key);
    json_put_count(out, count);
}

static inline void json_put_flag_member(writer *out, const char *key, bool is_set) {
    json_put_key(out, key);
    writer_put(out, is_set ? "true" : "false");
}

static inline void json_put_string_member(writer *out, const char *key, const char *text) {
    json_put_key(out, key);
    json_put_string(out, string_from(text));
}

#endif
