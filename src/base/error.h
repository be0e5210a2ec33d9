/* Failures. A function that can fail returns false (or NULL) and describes why in the caller's
 * plim_error, which inside the library is never NULL. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "plimsoll.h"

#define PRINTF_LIKE(format, first) __attribute__((__format__(__printf__, format, first)))

/* Each of these is false, so that `return error_set(...)` both reports and fails. They are macros
 * so that compilers and analysers can see that. */
#define error_set(error, status, ...) (error_describe(error, status, "", __VA_ARGS__), false)
/* A bad option or request field, named in `error->field`. */
#define error_field(error, field, ...)                                                             \
    (error_describe(error, PLIM_ERROR_ARGUMENT, field, __VA_ARGS__), false)
/* Appends ": " and the text for `errno`. */
#define error_errno(error, status, ...) (error_describe_errno(error, status, __VA_ARGS__), false)
/* Puts "CONTEXT: " before a message that is already there. */
#define error_wrap(error, ...) (error_add_context(error, __VA_ARGS__), false)

PRINTF_LIKE(4, 5)
void error_describe(plim_error *error, plim_status status, const char *field, const char *format,
                    ...);
PRINTF_LIKE(3, 4)
void error_describe_errno(plim_error *error, plim_status status, const char *format, ...);
PRINTF_LIKE(2, 3) void error_add_context(plim_error *error, const char *format, ...);

/* Ends a public function: hands a failure to the caller, whose `destination` may be NULL. */
plim_status error_finish(bool succeeded, const plim_error *error, plim_error *destination);

#endif
