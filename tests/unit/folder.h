/* A temporary folder for a test, as cmocka's state. */
#ifndef TESTS_FOLDER_H
#define TESTS_FOLDER_H

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "unit.h"

/* Makes the folders on the way too. */
static inline FILE *folder_create_file(const char *root, const char *name) {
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
    return file;
}

static inline void folder_put(const char *root, const char *name, const char *content) {
    FILE *file = folder_create_file(root, name);
    assert_true(fputs(content, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static inline int folder_make(void **state) {
    *state = strdup("/tmp/plimsoll-test-XXXXXX");
    return mkdtemp(*state) == NULL;
}

static inline int folder_remove_entry(const char *path, const struct stat *status, int kind,
                                      struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

static inline int folder_remove(void **state) {
    int result = nftw(*state, folder_remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

#endif
