#include "os/heap.h"

#include <limits.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/math.h"
#include "os/file.h"
#include "os/memory.h"

enum {
    /* Of /proc/self/stat, counted from 1. */
    NAME_FIELD = 2,
    HEAP_START_FIELD = 47,
    /* The room is taken in blocks too small to get mappings of their own. */
    ROOM_BLOCK_BYTES = 64 * KIB,
    ROOM_BLOCKS = 16,
};

void os_heap_unify(void) {
    (void)mallopt(M_ARENA_MAX, 1);
}

/* 0 if the kernel does not say. */
static uintptr_t find_start(void) {
    char text[2048];
    if (!os_read_small_file("/proc/self/stat", text, sizeof text)) {
        return 0;
    }
    const char *before = strrchr(text, ')');
    for (int field = NAME_FIELD; before != NULL && field < HEAP_START_FIELD; field++) {
        before = strchr(before + 1, ' ');
    }
    return before != NULL ? strtoull(before, NULL, 10) : 0;
}

static void make_room(void) {
    void *volatile blocks[ROOM_BLOCKS];
    for (size_t i = 0; i < ROOM_BLOCKS; i++) {
        blocks[i] = malloc(ROOM_BLOCK_BYTES);
    }
    for (size_t i = 0; i < ROOM_BLOCKS; i++) {
        free(blocks[i]);
    }
}

void os_heap_force(void) {
    /* The heap must never shrink, least of all under the touching. */
    (void)mallopt(M_TRIM_THRESHOLD, INT_MAX);
    make_room();
    char *end = sbrk(0);
    uintptr_t start = find_start();
    if (start != 0 && start < (uintptr_t)end) {
        size_t bytes = (uintptr_t)end - start;
        os_touch(end - bytes, bytes);
    }
}

void os_heap_trim(void) {
    (void)malloc_trim(0);
}
