#include "os/foreign.h"

#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/math.h"
#include "os/memory.h"

enum {
    /* The room is taken in blocks too small to get mappings of their own. */
    ROOM_BLOCK_BYTES = 64 * KIB,
    ROOM_BLOCKS = 16,
    /* NVIDIA's threads go 16 KiB deep. */
    STACK_TOP_BYTES = 128 * KIB,
    /* A larger mapping is ours and resident already, or address space that may never be used. */
    SMALL_MAPPING_BYTES = 2 * MIB,
};

void os_foreign_share_heap(void) {
    (void)mallopt(M_ARENA_MAX, 1);
}

static void make_room(void) {
    (void)mallopt(M_TRIM_THRESHOLD, INT_MAX);
    void *volatile blocks[ROOM_BLOCKS];
    for (size_t i = 0; i < ROOM_BLOCKS; i++) {
        blocks[i] = malloc(ROOM_BLOCK_BYTES);
    }
    for (size_t i = 0; i < ROOM_BLOCKS; i++) {
        free(blocks[i]);
    }
}

/* How much of a mapping to force, from its end. `details` is what follows its range in the list. */
static size_t bytes_to_force(string details, size_t bytes, bool is_above_guard) {
    if (!string_starts_with(details, " rw-p 00000000 00:00 0")) {
        return 0;
    }
    if (bytes <= SMALL_MAPPING_BYTES || string_ends_with(details, " [heap]\n")) {
        return bytes;
    }
    return is_above_guard ? STACK_TOP_BYTES : 0;
}

void os_foreign_force(void) {
    make_room();
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps == NULL) {
        return;
    }
    char *line = NULL;
    size_t capacity = 0;
    uintptr_t guard_end = 0;
    while (getline(&line, &capacity, maps) > 0) {
        char *rest;
        uintptr_t start = strtoull(line, &rest, 16);
        uintptr_t end = strtoull(rest + 1, &rest, 16);
        string details = string_from(rest);
        size_t bytes = bytes_to_force(details, end - start, start == guard_end);
        /* Unlike a touch, this does no harm if a driver has unmapped the range meanwhile. */
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives addresses as text */
        (void)madvise((void *)(end - bytes), bytes, MADV_POPULATE_WRITE);
        bool is_guard = end - start == os_page_bytes() && string_starts_with(details, " ---p");
        guard_end = is_guard ? end : 0;
    }
    free(line);
    (void)fclose(maps);
}

void os_foreign_trim(void) {
    (void)malloc_trim(0);
}
