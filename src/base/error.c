#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

PRINTF_LIKE(3, 0)
static void format_message(plim_error *error, const char *suffix, const char *format,
                           va_list arguments) {
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    if (suffix != NULL) {
        size_t used = strlen(error->message);
        (void)snprintf(error->message + used, sizeof error->message - used, ": %s", suffix);
    }
}

void error_describe(plim_error *error, plim_status status, const char *field, const char *format,
                    ...) {
    error->status = status;
    (void)snprintf(error->field, sizeof error->field, "%s", field);
    va_list arguments;
    va_start(arguments, format);
    format_message(error, NULL, format, arguments);
    va_end(arguments);
}

void error_describe_errno(plim_error *error, plim_status status, const char *format, ...) {
    char storage[128];
    const char *reason = strerror_r(errno, storage, sizeof storage);
    error->status = status;
    error->field[0] = '\0';
    va_list arguments;
    va_start(arguments, format);
    format_message(error, reason, format, arguments);
    va_end(arguments);
}

void error_add_context(plim_error *error, const char *format, ...) {
    plim_error cause = *error;
    va_list arguments;
    va_start(arguments, format);
    format_message(error, cause.message, format, arguments);
    va_end(arguments);
}

plim_status error_finish(bool succeeded, const plim_error *error, plim_error *destination) {
    if (succeeded) {
        return PLIM_OK;
    }
    if (destination != NULL) {
        *destination = *error;
    }
    return error->status;
}
