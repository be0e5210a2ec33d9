/* Shared objects that are installed in the same folder as our own code. */
#ifndef OS_MODULE_H
#define OS_MODULE_H

#include "base/error.h"

/* NULL on failure. No search path is used. */
void *os_module_open(const char *file_name, plim_error *error);
const void *os_module_find(void *module, const char *symbol);
/* NULL is allowed. */
void os_module_close(void *module);

#endif
