#include "os/resources.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/math.h"
#include "os/file.h"

enum {
    TEXT_BYTES_MAX = 8192
};

/* The file names of one cgroup version. */
typedef struct cgroup_version {
    const char *memory_controller; /* as /proc/self/cgroup and the mount point name it */
    const char *limits[2];
    const char *usage;
    const char *file_cache[2]; /* keys in memory.stat */
    const char *cpu_controller;
    const char *quota;
    const char *period;
    int period_field;
} cgroup_version;

static const cgroup_version cgroup_versions[] = {
    {
        .memory_controller = "",
        .limits = {"memory.max", "memory.high"},
        .usage = "memory.current",
        .file_cache = {"active_file ", "inactive_file "},
        .cpu_controller = "",
        .quota = "cpu.max",
        .period = "cpu.max",
        .period_field = 1,
    },
    {
        .memory_controller = "memory",
        .limits = {"memory.limit_in_bytes", "memory.limit_in_bytes"},
        .usage = "memory.usage_in_bytes",
        .file_cache = {"total_active_file ", "total_inactive_file "},
        .cpu_controller = "cpu",
        .quota = "cpu.cfs_quota_us",
        .period = "cpu.cfs_period_us",
    },
};

static bool read_text(const char *folder, const char *name, char text[TEXT_BYTES_MAX]) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX &&
           os_read_small_file(path, text, TEXT_BYTES_MAX);
}

/* The number in a file's first or second field. "max", "-1" and a missing file give `otherwise`. */
static uint64_t read_number(const char *folder, const char *name, int field, uint64_t otherwise) {
    char text[TEXT_BYTES_MAX];
    if (!read_text(folder, name, text)) {
        return otherwise;
    }
    const char *start = field == 0 ? text : text + strcspn(text, " ");
    start += strspn(start, " ");
    return *start >= '0' && *start <= '9' ? strtoull(start, NULL, 10) : otherwise;
}

/* The number on the line that starts with `key`, or 0. */
static uint64_t read_keyed_number(const char *folder, const char *name, const char *key) {
    char text[TEXT_BYTES_MAX];
    if (!read_text(folder, name, text)) {
        return 0;
    }
    char *rest = NULL;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (string_starts_with(string_from(line), key)) {
            return strtoull(line + strlen(key), NULL, 10);
        }
    }
    return 0;
}

static bool lists_controller(char *controllers, const char *controller) {
    for (char *name = strsep(&controllers, ","); name; name = strsep(&controllers, ",")) {
        if (strcmp(name, controller) == 0) {
            return true;
        }
    }
    return false;
}

/* Finds our cgroup's folder. Returns the length of its mount point, or 0 if there is none. */
static size_t find_cgroup(const char *root, const char *controller, char folder[PATH_MAX]) {
    char text[TEXT_BYTES_MAX];
    if (!read_text(root, "proc/self/cgroup", text)) {
        return 0;
    }
    char *rest = NULL;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        (void)strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line != NULL && lists_controller(controllers, controller)) {
            int length =
                snprintf(folder, PATH_MAX, "%s/sys/fs/cgroup/%s%s", root, controller, line);
            return length < PATH_MAX ? (size_t)length - strlen(line) : 0;
        }
    }
    return 0;
}

typedef void cgroup_visitor(os_resources *self, const cgroup_version *version, const char *folder);

/* Any ancestor's limit binds us too. In a container the deeper folders may not be visible. */
static void visit_cgroups(os_resources *self, const char *root, const cgroup_version *version,
                          const char *controller, cgroup_visitor *visit) {
    char folder[PATH_MAX];
    size_t mount_length = find_cgroup(root, controller, folder);
    while (mount_length > 0) {
        visit(self, version, folder);
        char *slash = strrchr(folder + mount_length, '/');
        if (slash == NULL) {
            break;
        }
        *slash = '\0';
    }
}

static void apply_memory_limit(os_resources *self, const cgroup_version *version,
                               const char *folder) {
    uint64_t limit = UINT64_MAX;
    uint64_t used = read_number(folder, version->usage, 0, 0);
    for (size_t i = 0; i < 2; i++) {
        uint64_t value = read_number(folder, version->limits[i], 0, UINT64_MAX);
        limit = MIN(limit, value);
        used =
            size_subtract(used, read_keyed_number(folder, "memory.stat", version->file_cache[i]));
    }
    self->total_bytes = MIN(self->total_bytes, limit);
    if (size_subtract(limit, used) < self->available_bytes) {
        self->available_bytes = size_subtract(limit, used);
        self->limited_by_cgroup = true;
    }
}

static void apply_cpu_quota(os_resources *self, const cgroup_version *version, const char *folder) {
    uint64_t quota = read_number(folder, version->quota, 0, 0);
    uint64_t period = read_number(folder, version->period, version->period_field, 0);
    if (quota > 0 && period > 0) {
        /* Rounded down: workers that meet at barriers all stall when one is throttled. */
        self->cores = (uint32_t)MIN(self->cores, MAX(quota / period, 1));
    }
}

/* A core's hardware threads share its vector units, so each core counts once. */
static uint32_t count_cores(const char *root) {
    cpu_set_t allowed;
    cpu_set_t cores;
    CPU_ZERO(&cores);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return 1;
    }
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            char name[96];
            (void)snprintf(name, sizeof name,
                           "sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
            CPU_SET(read_number(root, name, 0, cpu), &cores);
        }
    }
    return (uint32_t)MAX(CPU_COUNT(&cores), 1);
}

os_resources os_read_resources(const char *root) {
    os_resources self = {
        .total_bytes = read_keyed_number(root, "proc/meminfo", "MemTotal:") * KIB,
        .available_bytes = read_keyed_number(root, "proc/meminfo", "MemAvailable:") * KIB,
        .cores = count_cores(root),
    };
    for (size_t i = 0; i < COUNT_OF(cgroup_versions); i++) {
        const cgroup_version *version = &cgroup_versions[i];
        visit_cgroups(&self, root, version, version->memory_controller, apply_memory_limit);
        visit_cgroups(&self, root, version, version->cpu_controller, apply_cpu_quota);
    }
    return self;
}
