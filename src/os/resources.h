/* What the machine and the container leave for this process. */
#ifndef OS_RESOURCES_H
#define OS_RESOURCES_H

#include <stdbool.h>
#include <stdint.h>

typedef struct os_resources {
    uint64_t total_bytes;     /* the machine's memory, or the tightest cgroup limit */
    uint64_t available_bytes; /* file cache that can be reclaimed counts as available */
    bool limited_by_cgroup;
    uint32_t cores; /* physical cores that we may run on, within the cgroup's quota */
} os_resources;

/* `root` goes before every path under /proc and /sys: "" for the real system. */
os_resources os_read_resources(const char *root);

#endif
