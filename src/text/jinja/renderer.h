/* The state and the limits of one rendering. All of its memory lies in one arena, so a failure has
 * nothing to release and jumps straight back to renderer_try. */
#ifndef TEXT_JINJA_RENDERER_H
#define TEXT_JINJA_RENDERER_H

#include <setjmp.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/math.h"
#include "os/thread.h"

enum {
    /* Recursion stops here, whether it is the template's, a macro's or a nested value's. */
    JINJA_STACK_BYTES_MAX = OS_STACK_BYTES / 2,
    /* Copying or comparing this many bytes counts as one step. */
    BYTES_PER_STEP = 256,
};

/* Where text is written, with a mark for each byte. */
typedef struct sink {
    char *text;
    uint8_t *marks;
    size_t capacity;
    size_t length;
} sink;

typedef struct renderer {
    arena heap;
    struct container *changed; /* heap.c: the containers that may point at newer objects */
    sink *output;              /* where statements write */
    sink drafts;               /* a stack of the strings that are being put together */
    struct scope *innermost;   /* the newest scope that is still open */
    uint64_t scopes_opened;
    uint64_t steps;
    uint64_t steps_max;
    uint32_t line; /* of the template, for messages; 0 outside it */
    uintptr_t stack_start;
    plim_error *error;
    jmp_buf escape;
} renderer;

/* Runs `work`, and returns false if it failed. Set `heap` and `steps_max` first, and zero the rest.
 * Calls do not nest. */
bool renderer_try(renderer *self, void (*work)(renderer *self, void *context), void *context,
                  plim_error *error);

/* Ends the work with an error that has already been described. */
__attribute__((noreturn)) void renderer_abandon(renderer *self);

/* Ends the work with a message that names the template's line. */
__attribute__((noreturn))
PRINTF_LIKE(3, 4) void renderer_stop(renderer *self, plim_status status, const char *format, ...);
/* For what would be an exception in Python. */
#define renderer_fail(self, ...) renderer_stop(self, PLIM_ERROR_ARGUMENT, __VA_ARGS__)

__attribute__((noreturn)) void renderer_out_of_steps(renderer *self);

static inline void renderer_spend(renderer *self, uint64_t steps) {
    self->steps += steps;
    if (self->steps > self->steps_max) {
        renderer_out_of_steps(self);
    }
}

/* Every recursive function starts with this. */
static inline void renderer_descend(renderer *self) {
    if (self->stack_start - (uintptr_t)__builtin_frame_address(0) > JINJA_STACK_BYTES_MAX) {
        renderer_fail(self, "macros, expressions or values are nested too deeply");
    }
    renderer_spend(self, 1);
}

#endif
