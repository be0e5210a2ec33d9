/* Opens one tokenizer and encodes many texts with it, for tests/e2e/test_tokenizer*.py.
 *
 * It first prints what it knows of the tokenizer, or the error, as a line of JSON. Then for each
 * request it prints a line with the ids or the error. A request is a line "LENGTH ADD PARSE
 * MARKED", the text, and with MARKED as many marks. Each gets exactly the workspace that was
 * promised. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <inttypes.h>
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/assert.h"
#include "base/math.h"
#include "os/memory.h"
#include "text/tokenizer.h"

static void print_hex(string bytes) {
    printf("\"");
    for (size_t i = 0; i < bytes.length; i++) {
        printf("%02x", (uint8_t)bytes.data[i]);
    }
    printf("\"");
}

static void print_error(const plim_error *error) {
    printf("{\"error\": ");
    print_hex(string_from(error->message));
    printf("}\n");
}

static void print_ids(const tokenizer *self, const char *key,
                      bool (*is_wanted)(const tokenizer *, plim_token)) {
    printf(", \"%s\": [", key);
    const char *separator = "";
    for (plim_token id = 0; id < (plim_token)tokenizer_size(self); id++) {
        if (is_wanted(self, id)) {
            printf("%s%" PRId32, separator, id);
            separator = ",";
        }
    }
    printf("]");
}

static void describe(const tokenizer *self) {
    static const char *const names[] = {"bos_token", "eos_token", "unk_token", "pad_token"};
    printf("{\"adds_space\": %d, \"workspace_for_mib\": %" PRIu64, tokenizer_adds_space(self),
           tokenizer_workspace_bytes(self, MIB));
    char unicode[32];
    (void)pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, unicode);
    printf(", \"unicode\": \"%s\"", unicode);
    print_ids(self, "control", tokenizer_is_control);
    print_ids(self, "ends", tokenizer_is_end);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (tokenizer_named_token(self, names[i]).data != NULL) {
            printf(", \"%s\": ", names[i]);
            print_hex(tokenizer_named_token(self, names[i]));
        }
    }
    printf(", \"bytes\": [");
    for (plim_token id = 0; id < (plim_token)tokenizer_size(self); id++) {
        printf(id == 0 ? "" : ",");
        print_hex(tokenizer_bytes(self, id));
    }
    printf("]}\n");
}

/* On the heap and of the exact size, so that a sanitizer sees any overrun. */
static void *allocate(size_t bytes) {
    void *memory = malloc(MAX(bytes, 1));
    ASSERT(memory != NULL);
    return memory;
}

static void *read_bytes(size_t length) {
    void *bytes = allocate(length);
    size_t received = fread(bytes, 1, length, stdin);
    ASSERT(received == length);
    return bytes;
}

static void answer(tokenizer *self, marked_text input, encode_options options) {
    size_t workspace_bytes = tokenizer_workspace_bytes(self, input.text.length);
    arena workspace = arena_over(allocate(workspace_bytes), workspace_bytes);
    plim_error error;
    token_list counted = {0};
    if (tokenizer_encode(self, input, options, &workspace, &counted, &error)) {
        token_list list = {allocate(counted.count * sizeof(plim_token)), counted.count, 0};
        bool encoded = tokenizer_encode(self, input, options, &workspace, &list, &error);
        ASSERT(encoded && list.count == counted.count);
        printf("{\"ids\": [");
        for (size_t i = 0; i < list.count; i++) {
            printf("%s%" PRId32, i == 0 ? "" : ",", list.tokens[i]);
        }
        printf("]}\n");
        free(list.tokens);
    } else {
        print_error(&error);
    }
    ASSERT(workspace.used_bytes == 0);
    free(workspace.base);
}

static void serve(tokenizer *self) {
    char line[64];
    while (fflush(stdout) == 0 && fgets(line, sizeof line, stdin) != NULL) {
        char *field = line;
        size_t length = strtoull(field, &field, 10);
        encode_options options;
        options.add_special = strtol(field, &field, 10) != 0;
        options.parse_special = strtol(field, &field, 10) != 0;
        char *text = read_bytes(length);
        uint8_t *marks = strtol(field, &field, 10) != 0 ? read_bytes(length) : NULL;
        answer(self, (marked_text){{text, length}, marks}, options);
        free(marks);
        free(text);
    }
}

int main(int count, char **arguments) {
    ASSERT(count == 2);
    plim_error error;
    arena kept;
    arena scratch;
    bool mapped = os_arena_open(&kept, GIB, &error) && os_arena_open(&scratch, GIB, &error);
    ASSERT(mapped);
    checkpoint files;
    tokenizer *self = NULL;
    if (checkpoint_open(&files, arguments[1], true, &kept, &scratch, &error)) {
        self = tokenizer_open(&files, &error);
    }
    checkpoint_close(&files);
    os_arena_close(&scratch);
    if (self == NULL) {
        print_error(&error);
    } else {
        os_arena_trim(&kept);
        tokenizer_warm(self);
        describe(self);
        serve(self);
    }
    tokenizer_close(self);
    os_arena_close(&kept);
    return 0;
}
