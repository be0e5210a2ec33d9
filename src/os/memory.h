/* Anonymous mappings, and how much of them is resident. */
#ifndef OS_MEMORY_H
#define OS_MEMORY_H

#include "base/arena.h"
#include "base/error.h"

size_t os_page_bytes(void);

/* Zeroed address space, on huge pages where the system allows. NULL on failure. */
void *os_map(uint64_t bytes, plim_error *error);
void os_unmap(void *memory, uint64_t bytes);

/* Makes a range resident without changing it. Nobody else may be using the range. */
void os_touch(void *memory, uint64_t bytes);

/* Makes resident the code and constants of the program or library that holds `address`, so that a
 * path first taken under load does not show up as growth. */
void os_touch_code(uintptr_t address);

/* An arena for work before the seal whose size only the input knows. It costs what it uses. */
bool os_arena_open(arena *self, uint64_t capacity_bytes, plim_error *error);
/* Gives back the unused tail and makes the rest resident, so `capacity_bytes` is what it costs. */
void os_arena_trim(arena *self);
void os_arena_close(arena *self);

/* The process's resident set. Allocates nothing. */
uint64_t os_resident_bytes(void);

/* The same figure from a file that stays open, so that it outlasts a shortage of descriptors. */
typedef struct os_gauge {
    int descriptor;
} os_gauge;

os_gauge os_gauge_open(void);
uint64_t os_gauge_resident_bytes(os_gauge self);
void os_gauge_close(os_gauge self);

#endif
