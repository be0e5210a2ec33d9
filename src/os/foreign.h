/* Memory that other people's code uses: the C library's heap, and libraries' variables and stacks.
 * We never allocate after "ready", but a GPU driver takes small blocks, writes late to ones that it
 * took early, and has threads that first wake under load. These calls affect the whole process, so
 * they are for the program and not for the library. */
#ifndef OS_FOREIGN_H
#define OS_FOREIGN_H

/* Has every thread use the one heap, rather than make its own when it first allocates. Call it
 * before there are threads. */
void os_foreign_share_heap(void);

/* Leaves some room free in that heap, and makes resident all of it, every small anonymous mapping
 * and the top of every stack. Kernels older than 5.14 ignore the request. */
void os_foreign_force(void);

/* Gives the heap's free pages back to the system, forced or not. */
void os_foreign_trim(void);

#endif
