#include "api/protocols/transcript.h"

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

void transcript_put_paragraph(writer *out, size_t start, string text) {
    writer_put(out, text.length > 0 && out->length > start ? "\\n\\n" : "");
    json_put_text(out, text);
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

void transcript_close_messages(writer *out) {
    writer_put(out, "]");
}

bool transcript_close(writer *out, plim_prompt *prompt, plim_error *error) {
    writer_put(out, "}");
    *prompt = PLIM_INIT(plim_prompt);
    prompt->kind = PLIM_PROMPT_CHAT;
    prompt->data = out->data;
    prompt->length = out->length;
    return !writer_overflowed(out) ||
           error_set(error, PLIM_ERROR_TOO_LONG, "prompt is too long: %zu bytes > %zu maximum",
                     out->length, out->capacity);
}

void transcript_open_function(writer *out, string id, string space, string name) {
    if (!string_ends_with(writer_text(out), ":")) {
        json_put_item(out);
    }
    writer_put(out, "{\"type\":\"function\"");
    if (id.length > 0) {
        json_put_key(out, "id");
        json_put_string(out, id);
    }
    writer_put(out, ",\"function\":{\"name\":\"");
    json_put_text(out, space);
    writer_append(out, (string){&(char){TRANSCRIPT_NAMESPACE_MARK}, space.length > 0});
    json_put_text(out, name);
    writer_put(out, "\"");
}

void transcript_close_function(writer *out) {
    writer_put(out, "}}");
}

void transcript_describe_tool(writer *out, yyjson_val *tool, const char *schema_key) {
    json_put_value_member(out, "description", json_get(tool, "description"));
    json_put_value_member(out, "parameters", json_get(tool, schema_key));
    writer_put(out, yyjson_is_true(json_get(tool, "strict")) ? ",\"strict\":true" : "");
}

void transcript_put_thinking(writer *out, bool is_enabled, yyjson_val *effort) {
    writer_put(out, ",\"chat_template_kwargs\":{");
    json_put_flag_member(out, "enable_thinking", is_enabled);
    json_put_value_member(out, "reasoning_effort", effort);
    writer_put(out, "}");
}
