/* The C library's heap. We never use it after "ready", but GPU drivers do: they take small blocks,
 * and write late to blocks that they took early. These calls affect the whole process, so they are
 * for the program and not for the library. */
#ifndef OS_HEAP_H
#define OS_HEAP_H

/* Has every thread use the one heap, rather than make its own when it first allocates. Call it
 * before there are threads. */
void os_heap_unify(void);

/* Leaves some room free in that heap, and makes all of it resident for good. */
void os_heap_force(void);

/* Gives the free pages of the heap back to the system. Not for use beside os_heap_force. */
void os_heap_trim(void);

#endif
