#include "api/transcript.h"

#include "api/json_text.h"

writer transcript_open(api *shared) {
    writer out = writer_over(shared->transcript.base, shared->transcript.capacity_bytes);
    writer_put(&out, "{\"messages\":[");
    return out;
}

void transcript_open_message(writer *out, string role) {
    json_put_item(out);
    writer_put(out, "{\"role\":");
    json_put_string(out, role);
    writer_put(out, ",\"content\":\"");
}

void transcript_close_content(writer *out) {
    writer_put(out, "\"");
}

void transcript_close_message(writer *out) {
    writer_put(out, "}");
}

void transcript_put_message(writer *out, const char *role, string text) {
    transcript_open_message(out, string_from(role));
    json_put_text(out, text);
    transcript_close_content(out);
    transcript_close_message(out);
}

bool transcript_close(writer *out, plim_prompt *prompt, plim_error *error) {
    writer_put(out, "],\"chat_template_kwargs\":{\"enable_thinking\":false}}");
    *prompt = PLIM_INIT(plim_prompt);
    prompt->kind = PLIM_PROMPT_CHAT;
    prompt->data = out->data;
    prompt->length = out->length;
    return !writer_overflowed(out) ||
           error_set(error, PLIM_ERROR_TOO_LONG, "prompt is too long: %zu bytes > %zu maximum",
                     out->length, out->capacity);
}

size_t transcript_newest_user(yyjson_val *messages) {
    size_t newest = yyjson_arr_size(messages);
    size_t index;
    size_t count;
    yyjson_val *message;
    yyjson_arr_foreach (messages, index, count, message) {
        newest = yyjson_equals_str(json_get(message, "role"), "user") ? index : newest;
    }
    return newest;
}
