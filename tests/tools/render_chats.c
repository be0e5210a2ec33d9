/* render_chats MODEL: renders chat requests with a model's template, or with others.
 *
 * Each input line is {"request": JSON TEXT, "capacity": BYTES} with an optional "template". Each
 * output line has "text" and "marked" (byte ranges), or else "status", "field", "message" and
 * "stage". Both kinds count the calls to malloc that rendering made, and its use of the workspace.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/assert.h"
#include "base/math.h"
#include "os/memory.h"
#include "os/thread.h"
#include "text/chat.h"

static volatile uint64_t allocations;

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_malloc(size_t size);

__attribute__((visibility("default"))) void *malloc(size_t size) {
    allocations++;
    return __libc_malloc(size);
}
#endif

static void print_text(const char *key, string text) {
    printf(",\"%s\":\"", key);
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte < ' ' || byte == '"' || byte == '\\') {
            printf("\\u%04x", byte);
        } else {
            putchar(byte);
        }
    }
    putchar('"');
}

static void print_error(const char *stage, const plim_error *error) {
    printf(",\"stage\":\"%s\",\"status\":%d", stage, (int)error->status);
    print_text("field", string_from(error->field));
    print_text("message", string_from(error->message));
}

static void print_result(marked_text result) {
    print_text("text", result.text);
    printf(",\"marked\":[");
    const char *separator = "";
    for (size_t at = 0; at < result.text.length; at++) {
        size_t start = at;
        while (at < result.text.length && result.marks[at] != 0) {
            at++;
        }
        if (at > start) {
            printf("%s[%zu,%zu]", separator, start, at);
            separator = ",";
        }
    }
    putchar(']');
}

/* Separate blocks of the exact sizes, so that a sanitizer sees any step outside them. */
static void render(const chat_template *compiled, string request, size_t capacity) {
    size_t workspace_bytes = chat_workspace_bytes(capacity);
    arena workspace = arena_over(malloc(workspace_bytes), workspace_bytes);
    char *text = malloc(capacity);
    uint8_t *marks = malloc(capacity);
    ASSERT(workspace.base != NULL && text != NULL && marks != NULL);
    marked_text result;
    plim_error error;
    uint64_t before = allocations;
    bool rendered =
        chat_render(compiled, request, &workspace, text, marks, capacity, &result, &error);
    printf(",\"allocations\":%d,\"peak_bytes\":%zu", (int)(allocations - before),
           workspace.peak_bytes);
    if (rendered) {
        print_result(result);
    } else {
        print_error("render", &error);
    }
    free(workspace.base);
    free(text);
    free(marks);
}

static void run_job(const checkpoint *files, string line) {
    static const chat_tokens tokens = {.bos = {"<s>", 3}, .eos = {"</s>", 4}};
    plim_error error;
    yyjson_val *job = json_parse(line, 0, files->scratch, PLIM_ERROR_ARGUMENT, &error);
    ASSERT(job != NULL);
    const chat_template *compiled;
    bool opened =
        chat_open(files, yyjson_get_str(json_get(job, "template")), &tokens, &compiled, &error);
    printf("{\"found\":%s", compiled != NULL ? "true" : "false");
    if (!opened) {
        print_error("open", &error);
    } else if (compiled != NULL) {
        render(compiled, json_string(json_get(job, "request")),
               yyjson_get_uint(json_get(job, "capacity")));
    }
    printf("}\n");
    (void)fflush(stdout);
}

static void *run_jobs(void *context) {
    const checkpoint *files = context;
    size_t kept_used = files->kept->used_bytes;
    size_t scratch_used = files->scratch->used_bytes;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        run_job(files, (string){line, (size_t)length});
        files->kept->used_bytes = kept_used;
        files->scratch->used_bytes = scratch_used;
    }
    free(line);
    return NULL;
}

/* The work is done on a stack of the size that the engine's threads have. */
int main(int count, char **words) {
    static checkpoint files;
    static arena kept;
    static arena scratch;
    os_thread worker = {0};
    plim_error error = {.message = "usage: render_chats MODEL"};
    void *stack = os_map(OS_STACK_BYTES, &error);
    if (count != 2 || stack == NULL || !os_arena_open(&kept, GIB, &error) ||
        !os_arena_open(&scratch, GIB, &error) ||
        !checkpoint_open(&files, words[1], true, &kept, &scratch, &error) ||
        !os_thread_start(&worker, "render", stack, run_jobs, &files, &error)) {
        (void)fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    os_thread_join(&worker);
    checkpoint_close(&files);
    return 0;
}
