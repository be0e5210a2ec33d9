/* Writing a reply in the Responses protocol. Each part is an item. A stream gives an item's text
 * five times, which is why its parts are repeated:
 *
 *     as it comes    output_item.added, content_part.added, deltas
 *     repeat 1       the text's own `done`
 *     repeat 2       content_part.done, unless it is a call
 *     repeat 3       output_item.done
 *     the recap      response.completed, which is also the whole of an unstreamed reply
 */
#include <inttypes.h>
#include <llhttp.h>

#include "api/json_text.h"
#include "api/protocols/openai.h"
#include "api/protocols/responses.h"
#include "api/protocols/transcript.h"
#include "http/sse.h"

enum {
    REPEAT_NONE,
    REPEAT_TEXT,
    REPEAT_CONTENT,
    REPEAT_ITEM,
};

/* Codex's idle timer is reset by events, and not by comments. */
const protocol responses_protocol = {.write_error = openai_write_error,
                                     .invalid_status = HTTP_STATUS_BAD_REQUEST,
                                     .failure_status = HTTP_STATUS_SERVICE_UNAVAILABLE,
                                     .heartbeat =
                                         "event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n"};

typedef struct item_form {
    const char *type;
    const char *id_prefix;
    const char *events;   /* the middle of the types of its text's events */
    const char *text_key; /* in the last of those, and in the item of a call */
    const char *members;  /* further ones of the item */
    const char *content;  /* the start of its one part, or NULL for a call */
} item_form;

static const item_form *form_of(const exchange *self) {
    static const item_form custom = {"custom_tool_call", "ctc", "custom_tool_call_input", "input",
                                     .members = ""};
    static const item_form forms[] = {
        [PLIM_PART_TEXT] = {"message", "msg", "output_text", "text", ",\"role\":\"assistant\"",
                            "{\"type\":\"output_text\",\"annotations\":[],\"text\":\""},
        [PLIM_PART_REASONING] = {"reasoning", "rs", "reasoning_text", "text", ",\"summary\":[]",
                                 "{\"type\":\"reasoning_text\",\"text\":\""},
        [PLIM_PART_CALL] = {"function_call", "fc", "function_call_arguments", "arguments",
                            .members = ""},
    };
    const generation *work = &self->generation;
    return work->responses.is_custom ? &custom : &forms[work->piece.part.event.kind];
}

static bool is_in_response(const generation *work) {
    return !work->reply.is_stream || work->piece.part.pass > 0;
}

/* ---- Before a piece is written ---- */

static uint64_t hash_more(uint64_t hash, string text) {
    for (size_t i = 0; i < text.length; i++) {
        hash = (hash ^ (uint8_t)text.data[i]) * 0x100000001B3;
    }
    return hash;
}

uint64_t responses_hash_tool(string space, string name) {
    return hash_more(hash_more(0xCBF29CE484222325 + space.length, space), name); /* FNV-1a */
}

static void identify_call(responses_state *state, string name) {
    const char *mark = state->has_namespaces && name.length > 0
                           ? memchr(name.data, TRANSCRIPT_NAMESPACE_MARK, name.length)
                           : NULL;
    state->space = (string){name.data, mark != NULL ? (size_t)(mark - name.data) : 0};
    state->name = mark != NULL ? string_slice(name, state->space.length + 1, name.length) : name;
    state->is_custom = false;
    for (uint32_t i = 0; i < state->custom_count && name.length > 0; i++) {
        state->is_custom |=
            state->custom_tools[i] == responses_hash_tool(state->space, state->name);
    }
    state->input = INPUT_BEFORE;
    state->follows_colon = false;
}

/* What these arguments hold of the first string value, with its escapes. They are compact JSON, and
 * never divided inside an escape. */
static string find_input(responses_state *state, string text) {
    size_t start = 0;
    for (; state->input == INPUT_BEFORE && start < text.length; start++) {
        state->input =
            state->follows_colon && text.data[start] == '"' ? INPUT_INSIDE : INPUT_BEFORE;
        state->follows_colon = text.data[start] == ':';
    }
    size_t end = start;
    while (state->input == INPUT_INSIDE && end < text.length) {
        if (text.data[end] == '"') {
            state->input = INPUT_AFTER;
        } else {
            end += text.data[end] == '\\' ? 2 : 1;
        }
    }
    return string_slice(text, start, end);
}

static uint32_t count_events(const exchange *self) {
    const piece *current = &self->generation.piece;
    bool is_live = !is_in_response(&self->generation) && current->part.repeat == REPEAT_NONE;
    bool has_content = form_of(self)->content != NULL;
    switch (current->kind) {
    case PIECE_OPENING:
        return 2;
    case PIECE_PART_BEGIN:
        if (is_live) {
            return 1 + has_content;
        }
        return current->part.repeat != REPEAT_NONE &&
               (has_content || current->part.repeat != REPEAT_CONTENT);
    case PIECE_TEXT:
        return is_live && !piece_is_blank(current);
    default:
        return current->kind == PIECE_RECAP || current->kind == PIECE_FAILURE;
    }
}

void responses_prepare_piece(exchange *self) {
    responses_state *state = &self->generation.responses;
    piece *current = &self->generation.piece;
    if (current->kind == PIECE_PART_BEGIN) {
        identify_call(state, current->part.event.name);
    } else if (current->kind == PIECE_TEXT && state->is_custom) {
        current->text[0] = find_input(state, current->text[0]);
    }
    state->sequence_number = state->event_count;
    state->event_count += count_events(self);
}

/* ---- Objects ---- */

static void put_text(const exchange *self, writer *out) {
    if (self->generation.responses.is_custom) {
        writer_append(out, self->generation.piece.text[0]);
    } else {
        piece_put_text(&self->generation.piece, out);
    }
}

/* Left open inside the string that holds its text, unless it is yet to have content. */
static void open_item(const exchange *self, bool is_done, writer *out) {
    const item_form *form = form_of(self);
    const responses_state *state = &self->generation.responses;
    writer_put(out, "{");
    json_put_string_member(out, "type", form->type);
    piece_put_part_id(self, "id", form->id_prefix, out);
    writer_put(out, is_done ? "" : ",\"status\":\"in_progress\"");
    writer_put(out, form->members);
    if (form->content != NULL) {
        writer_put(out, ",\"content\":[");
        writer_put(out, is_done ? form->content : "");
        return;
    }
    piece_put_part_id(self, "call_id", "call", out);
    if (state->space.length > 0) {
        json_put_key(out, "namespace");
        json_put_string(out, state->space);
    }
    json_put_key(out, "name");
    json_put_string(out, state->name);
    json_put_key(out, form->text_key);
    writer_put(out, "\"");
}

/* The status comes last, since only the end of a part shows whether it was cut off. */
static void close_item(const exchange *self, writer *out) {
    bool is_cut_off = self->generation.piece.part.event.is_cut_off;
    writer_put(out, form_of(self)->content != NULL ? "\"}]" : "\"");
    json_put_string_member(out, "status", is_cut_off ? "incomplete" : "completed");
    writer_put(out, "}");
}

/* Left open inside its output. The request's tools are gone by now, so none is echoed. */
static void open_response(const exchange *self, const char *status, writer *out) {
    writer_format(out, "{\"id\":\"resp_%016" PRIx64 "\",\"object\":\"response\"", self->record.id);
    json_put_count_member(out, "created_at", self->generation.created_seconds);
    json_put_string_member(out, "model", self->model->name);
    json_put_string_member(out, "status", status);
    json_put_flag_member(out, "parallel_tool_calls", self->generation.responses.is_parallel);
    writer_put(out, ",\"store\":false,\"tool_choice\":\"auto\",\"tools\":[],\"output\":[");
}

static const char *final_status(const piece *current) {
    return current->progress.finish == PLIM_FINISH_LENGTH ? "incomplete" : "completed";
}

static void close_response(const piece *current, writer *out) {
    const plim_progress *progress = &current->progress;
    writer_put(out, "],\"error\":null,\"incomplete_details\":");
    writer_put(out, progress->finish == PLIM_FINISH_LENGTH ? "{\"reason\":\"max_output_tokens\"}"
                                                           : "null");
    writer_format(out,
                  ",\"usage\":{\"input_tokens\":%u,\"output_tokens\":%u,\"total_tokens\":%u,"
                  "\"input_tokens_details\":{\"cached_tokens\":%u,\"cache_write_tokens\":0},"
                  "\"output_tokens_details\":{\"reasoning_tokens\":%u}}}",
                  progress->prompt_tokens, progress->generated_tokens,
                  progress->prompt_tokens + progress->generated_tokens, progress->cached_tokens,
                  current->part.reasoning_tokens);
}

static void write_response(const exchange *self, writer *out) {
    const piece *current = &self->generation.piece;
    if (current->kind == PIECE_CHOICE || current->kind == PIECE_RECAP) {
        open_response(self, final_status(current), out);
    } else if (current->kind == PIECE_PART_BEGIN) {
        writer_put(out, current->part.event.index > 0 ? "," : "");
        open_item(self, true, out);
    } else if (current->kind == PIECE_TEXT) {
        put_text(self, out);
    } else if (current->kind == PIECE_PART_END) {
        close_item(self, out);
    } else if (current->kind == PIECE_FINISH) {
        close_response(current, out);
    }
}

/* ---- Events. `order` counts those before it in the same piece. ---- */

static void open_event(const exchange *self, const char *subject, const char *step, uint32_t order,
                       writer *out) {
    const char *dot = *step != '\0' ? "." : "";
    writer_format(out, "event: response.%s%s%s\n", subject, dot, step);
    sse_begin(out);
    writer_format(out, "{\"type\":\"response.%s%s%s\"", subject, dot, step);
    json_put_count_member(out, "sequence_number",
                          self->generation.responses.sequence_number + order);
}

static void close_event(const char *rest, writer *out) {
    writer_put(out, rest);
    writer_put(out, "}");
    sse_end(out);
}

static void open_response_event(const exchange *self, const char *type, uint32_t order,
                                writer *out) {
    open_event(self, type, "", order, out);
    json_put_key(out, "response");
}

static void open_item_event(const exchange *self, bool is_done, writer *out) {
    open_event(self, "output_item", is_done ? "done" : "added", 0, out);
    json_put_count_member(out, "output_index", self->generation.piece.part.event.index);
    json_put_key(out, "item");
    open_item(self, is_done, out);
}

/* Left open before the value of `key`. */
static void open_inner_event(const exchange *self, const char *subject, const char *step,
                             uint32_t order, const char *key, writer *out) {
    open_event(self, subject, step, order, out);
    json_put_count_member(out, "output_index", self->generation.piece.part.event.index);
    piece_put_part_id(self, "item_id", form_of(self)->id_prefix, out);
    writer_put(out, form_of(self)->content != NULL ? ",\"content_index\":0" : "");
    writer_put(out, strcmp(subject, "output_text") == 0 ? ",\"logprobs\":[]" : "");
    json_put_key(out, key);
}

static void write_live(const exchange *self, writer *out) {
    const piece *current = &self->generation.piece;
    const item_form *form = form_of(self);
    if (current->kind == PIECE_TEXT && !piece_is_blank(current)) {
        open_inner_event(self, form->events, "delta", 0, "delta", out);
        writer_put(out, "\"");
        put_text(self, out);
        close_event("\"", out);
    } else if (current->kind == PIECE_PART_BEGIN) {
        open_item_event(self, false, out);
        close_event(form->content != NULL ? "]}" : "\"}", out);
        if (form->content != NULL) {
            open_inner_event(self, "content_part", "added", 1, "part", out);
            writer_put(out, form->content);
            close_event("\"}", out);
        }
    }
}

static void write_repeat(const exchange *self, writer *out) {
    const piece *current = &self->generation.piece;
    const item_form *form = form_of(self);
    uint32_t repeat = current->part.repeat;
    if (repeat == REPEAT_CONTENT && form->content == NULL) {
        return;
    }
    if (current->kind == PIECE_TEXT) {
        put_text(self, out);
    } else if (current->kind == PIECE_PART_END && repeat == REPEAT_ITEM) {
        close_item(self, out);
        close_event("", out);
    } else if (current->kind == PIECE_PART_END) {
        close_event(repeat == REPEAT_TEXT ? "\"" : "\"}", out);
    } else if (repeat == REPEAT_TEXT) {
        open_inner_event(self, form->events, "done", 0, form->text_key, out);
        writer_put(out, "\"");
    } else if (repeat == REPEAT_CONTENT) {
        open_inner_event(self, "content_part", "done", 0, "part", out);
        writer_put(out, form->content);
    } else {
        open_item_event(self, true, out);
    }
}

static void write_start(const exchange *self, writer *out) {
    for (uint32_t order = 0; order < 2; order++) {
        open_response_event(self, order == 0 ? "created" : "in_progress", order, out);
        open_response(self, "in_progress", out);
        close_event("]}", out);
    }
}

static void write_failure(const exchange *self, writer *out) {
    open_response_event(self, "failed", 0, out);
    open_response(self, "failed", out);
    writer_put(out, "],\"error\":{\"code\":\"server_error\"");
    json_put_string_member(out, "message", self->error.message);
    close_event("}}", out);
}

void responses_write(const exchange *self, writer *out) {
    const generation *work = &self->generation;
    const piece *current = &work->piece;
    if (!work->reply.is_stream) {
        write_response(self, out);
    } else if (current->kind == PIECE_OPENING) {
        write_start(self, out);
    } else if (current->kind == PIECE_FAILURE) {
        write_failure(self, out);
    } else if (is_in_response(work)) {
        if (current->kind == PIECE_RECAP) {
            open_response_event(self, final_status(current), 0, out);
        }
        write_response(self, out);
        if (current->kind == PIECE_FINISH) {
            close_event("", out);
        }
    } else if (current->part.repeat == REPEAT_NONE) {
        write_live(self, out);
    } else {
        write_repeat(self, out);
    }
}
