/* Reads made-up /proc and /sys trees, laid out as each cgroup version lays out its own. */
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/math.h"
#include "os/resources.h"
#include "unit.h"

static void put(const char *root, const char *name, const char *content) {
    char path[PATH_MAX];
    assert_in_range(snprintf(path, sizeof path, "%s/%s", root, name), 1, sizeof path - 1);
    for (char *slash = strchr(path + strlen(root) + 1, '/'); slash;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(content, file) >= 0 && fclose(file) == 0);
}

static int make_machine(void **state) {
    *state = mkdtemp(strdup("/tmp/plimsoll-test-XXXXXX"));
    put(*state, "proc/meminfo",
        "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable: 8388608 kB\n");
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

static int remove_machine(void **state) {
    int result = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

TEST(without_limits_the_machine_decides) {
    put(*state, "proc/self/cgroup", "0::/user.slice\n");
    put(*state, "sys/fs/cgroup/user.slice/memory.max", "max\n");
    put(*state, "sys/fs/cgroup/user.slice/cpu.max", "max 100000\n");
    os_resources found = os_read_resources(*state);
    assert_int_equal(found.total_bytes, 16 * GIB);
    assert_int_equal(found.available_bytes, 8 * GIB);
    assert_false(found.limited_by_cgroup);
}

TEST(version_2_counts_file_cache_as_free_and_heeds_ancestors) {
    put(*state, "proc/self/cgroup", "0::/pod/app\n");
    put(*state, "sys/fs/cgroup/pod/app/memory.max", "max\n");
    put(*state, "sys/fs/cgroup/pod/memory.max", "3000\n");
    put(*state, "sys/fs/cgroup/pod/memory.current", "2900\n");
    put(*state, "sys/fs/cgroup/pod/memory.stat", "anon 400\ninactive_file 2000\nactive_file 500\n");
    put(*state, "sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
    os_resources found = os_read_resources(*state);
    assert_int_equal(found.total_bytes, 3000);
    assert_int_equal(found.available_bytes, 2600);
    assert_true(found.limited_by_cgroup);
    assert_int_equal(found.cores, 1);
}

/* A container sees its own cgroup at the mount point, under the host's name for it. */
TEST(version_1_in_a_container) {
    put(*state, "proc/self/cgroup", "5:cpu,cpuacct:/docker/a1\n4:memory:/docker/a1\n0::/\n");
    put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
    put(*state, "sys/fs/cgroup/memory/memory.usage_in_bytes", "2900\n");
    put(*state, "sys/fs/cgroup/memory/memory.stat",
        "inactive_file 1\ntotal_inactive_file 2000\ntotal_active_file 500\n");
    put(*state, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    put(*state, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    os_resources found = os_read_resources(*state);
    assert_int_equal(found.available_bytes, 2600);
    assert_int_equal(found.cores, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(without_limits_the_machine_decides, make_machine,
                                        remove_machine),
        cmocka_unit_test_setup_teardown(version_2_counts_file_cache_as_free_and_heeds_ancestors,
                                        make_machine, remove_machine),
        cmocka_unit_test_setup_teardown(version_1_in_a_container, make_machine, remove_machine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
