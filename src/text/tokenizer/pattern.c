#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/math.h"
#include "base/utf8.h"
#include "base/writer.h"
#include "os/memory.h"

enum {
    PATTERN_BYTES_MAX = 16384,
    TRANSLATION_GROWTH_MAX = 128,
    /* A repeated character class takes no stack, however long the run. Repeated groups do. */
    STACK_BYTES = 256 * 1024,
    /* Real patterns go over a run a few times at most. This stops one that backtracks forever. */
    EFFORT_BASE = 1000000,
    EFFORT_PER_BYTE = 64,
};

typedef struct compiled {
    pcre2_code *code;
    struct compiled *next;
} compiled;

struct matcher {
    arena *memory;
    pcre2_compile_context *compiling;
    pcre2_match_context *matching;
    pcre2_match_data *result;
    pcre2_jit_stack *stack;
    compiled *patterns;
    pattern bottomless; /* recurses until the stack is full */
};

static void *take(size_t bytes, void *memory) {
    return arena_take(memory, divide_up(bytes, 16), 16);
}

static void keep(void *block, void *memory) {
    (void)block;
    (void)memory;
}

static bool out_of_memory(plim_error *error) {
    return error_set(error, PLIM_ERROR_MEMORY, "no memory for the tokenizer's patterns");
}

static bool refuse(string source, int code, const char *stage, plim_error *error) {
    PCRE2_UCHAR reason[128] = "";
    (void)pcre2_get_error_message(code, reason, sizeof reason);
    return error_set(error, PLIM_ERROR_UNSUPPORTED, "%s (%s) for the pattern %.*s", stage,
                     (const char *)reason, STRING_ARGUMENTS(source));
}

static bool compile(pattern *self, matcher *owner, string source, uint32_t options,
                    plim_error *error) {
    compiled *entry = ARENA_NEW(owner->memory, compiled, 1);
    if (entry == NULL) {
        return out_of_memory(error);
    }
    int status;
    PCRE2_SIZE offset;
    entry->code = pcre2_compile((PCRE2_SPTR)source.data, source.length, PCRE2_UTF | options,
                                &status, &offset, owner->compiling);
    if (entry->code == NULL) {
        return refuse(source, status, "invalid syntax", error);
    }
    entry->next = owner->patterns;
    owner->patterns = entry;
    *self = (pattern){owner, entry->code};
    /* PCRE2's interpreter allocates as it matches, so it is no substitute. */
    status = pcre2_jit_compile(entry->code, PCRE2_JIT_COMPLETE);
    return status == 0 ||
           refuse(source, status, "PCRE2's JIT, which needs executable memory, failed", error);
}

static bool prepare(matcher *self, plim_error *error) {
    pcre2_general_context *context = pcre2_general_context_create(take, keep, self->memory);
    if (context == NULL) {
        return out_of_memory(error);
    }
    self->compiling = pcre2_compile_context_create(context);
    self->matching = pcre2_match_context_create(context);
    self->result = pcre2_match_data_create(1, context);
    if (self->compiling == NULL || self->matching == NULL || self->result == NULL) {
        return out_of_memory(error);
    }
    (void)pcre2_set_newline(self->compiling, PCRE2_NEWLINE_LF);
    if (!compile(&self->bottomless, self, string_from("((?1))"), 0, error)) {
        return false;
    }
    self->stack = pcre2_jit_stack_create(STACK_BYTES, STACK_BYTES, context);
    pcre2_jit_stack_assign(self->matching, NULL, self->stack);
    return self->stack != NULL || out_of_memory(error);
}

matcher *matcher_open(arena *memory, plim_error *error) {
    matcher *self = ARENA_NEW(memory, matcher, 1);
    if (self == NULL) {
        (void)out_of_memory(error);
        return NULL;
    }
    self->memory = memory;
    if (!prepare(self, error)) {
        matcher_close(self);
        return NULL;
    }
    return self;
}

void matcher_close(matcher *self) {
    if (self == NULL) {
        return;
    }
    for (const compiled *entry = self->patterns; entry != NULL; entry = entry->next) {
        pcre2_code_free(entry->code);
    }
    pcre2_jit_stack_free(self->stack);
}

static int search(pattern wanted, string text, size_t offset) {
    matcher *owner = wanted.owner;
    uint64_t effort = size_add(EFFORT_BASE, size_multiply(text.length, EFFORT_PER_BYTE));
    (void)pcre2_set_match_limit(owner->matching, (uint32_t)MIN(effort, INT32_MAX));
    return pcre2_jit_match(wanted.code, (PCRE2_SPTR)text.data, text.length, offset, 0,
                           owner->result, owner->matching);
}

void matcher_warm(matcher *self) {
    (void)search(self->bottomless, string_from("a"), 0);
    os_touch_code((uintptr_t)pcre2_jit_match);
}

#define WORD_MEMBERS "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
/* Outside a class, Oniguruma also counts Latin-1's superscripts and fractions. */
#define WORD "[" WORD_MEMBERS "\\xB2\\xB3\\xB9\\xBC-\\xBE]"

/* The escapes that mean something else to PCRE2: its \s has U+180E, for one, and its \w lacks
 * spacing marks. NULL if there is no counterpart. */
static const char *translate_escape(char letter, bool in_class) {
    switch (letter) {
    case 's':
        return "\\p{White_Space}";
    case 'S':
        return "\\P{White_Space}";
    case 'w':
        return in_class ? WORD_MEMBERS : WORD;
    case 'W':
        return in_class ? NULL : "(?:(?!" WORD ")\\p{Any})";
    case 'b':
        return in_class ? "\\b" : "(?(?<=" WORD ")(?!" WORD ")|(?=" WORD "))";
    default:
        return NULL;
    }
}

/* From Oniguruma's dialect, whose classes also nest. Returns the construct that has no counterpart,
 * if there is one. */
static string translate(string source, writer *output) {
    uint32_t depth = 0;
    bool in_named_class = false; /* as in [[:alpha:]] */
    for (size_t i = 0; i < source.length; i++) {
        string rest = string_slice(source, i, source.length);
        size_t length = rest.data[0] == '\\' && rest.length > 1 ? 2 : 1;
        string item = string_slice(rest, 0, length);
        i += length - 1;
        if (length == 2 && item.data[1] != '\0' && strchr("sSwWbBhH", item.data[1]) != NULL) {
            const char *counterpart = translate_escape(item.data[1], depth > 0);
            if (counterpart == NULL) {
                return item;
            }
            item = string_from(counterpart);
        } else if (depth > 0 &&
                   (string_starts_with(rest, "&&") || string_starts_with(rest, "[^"))) {
            return string_from("an operation on character classes");
        } else if (depth > 0 && string_starts_with(rest, "[:")) {
            in_named_class = true;
        } else if (string_is(item, "]") && in_named_class) {
            in_named_class = false;
        } else if (string_is(item, "[")) {
            item.length = ++depth == 1;
        } else if (string_is(item, "]") && depth > 0) {
            item.length = --depth == 0;
        }
        writer_append(output, item);
    }
    return (string){0};
}

bool pattern_compile(pattern *self, matcher *owner, string source, bool is_literal, arena *scratch,
                     plim_error *error) {
    if (source.length == 0 || source.length > PATTERN_BYTES_MAX) {
        return error_set(error, PLIM_ERROR_UNSUPPORTED,
                         "a pattern has %zu bytes; 1 to %d are supported", source.length,
                         PATTERN_BYTES_MAX);
    }
    if (is_literal) {
        return compile(self, owner, source, PCRE2_LITERAL, error);
    }
    size_t capacity = source.length * TRANSLATION_GROWTH_MAX;
    writer translated = writer_over(arena_take(scratch, capacity, 1), capacity);
    if (translated.data == NULL) {
        return out_of_memory(error);
    }
    string obstacle = translate(source, &translated);
    if (obstacle.data != NULL) {
        return error_set(error, PLIM_ERROR_UNSUPPORTED,
                         "%.*s is not supported, in the pattern %.*s", STRING_ARGUMENTS(obstacle),
                         STRING_ARGUMENTS(source));
    }
    uint32_t options = PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    return compile(self, owner, writer_text(&translated), options, error);
}

/* The next match from the end of the current stretch, as [start, end); NULL if there is none. */
static const PCRE2_SIZE *find_match(pattern_walk *walk) {
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(walk->pattern.owner->result);
    int status = search(walk->pattern, walk->text, walk->end);
    if (status >= 0 && walk->is_match && found[1] == walk->end) {
        /* An empty match does not count right after another: look again, a character on. */
        size_t length;
        (void)utf8_decode(string_slice(walk->text, walk->end, walk->text.length), &length);
        status = search(walk->pattern, walk->text, walk->end + length);
    }
    if (status == PCRE2_ERROR_NOMATCH) {
        return NULL;
    }
    if (status < 0 || found[0] < walk->end || found[1] < found[0]) {
        walk->failed = true;
        error_describe(walk->error, PLIM_ERROR_ARGUMENT, "",
                       "the tokenizer's pattern backtracks too far on this text");
        return NULL;
    }
    return found;
}

bool pattern_next(pattern_walk *walk) {
    walk->start = walk->end;
    if (!walk->has_match_ahead) {
        if (walk->end == walk->text.length) {
            return false;
        }
        const PCRE2_SIZE *found = find_match(walk);
        walk->has_match_ahead = found != NULL;
        walk->ahead_end = found == NULL ? 0 : found[1];
        if (found == NULL || found[0] > walk->start) {
            walk->end = found == NULL ? walk->text.length : found[0];
            walk->is_match = false;
            return !walk->failed;
        }
    }
    walk->end = walk->ahead_end;
    walk->is_match = true;
    walk->has_match_ahead = false;
    return true;
}
