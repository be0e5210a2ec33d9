/* Loading on demand. A name stands for the files that were there at the start: one that has been
 * written since may be half copied, or another model of the same size, so it is not loaded. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>

#include "base/math.h"
#include "cli/lineup.h"
#include "os/foreign.h"

/* Never 0. */
static uint64_t stamp_of(const struct stat *status) {
    const int64_t parts[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec};
    uint64_t stamp = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        stamp = (stamp ^ (stamp >> 32) ^ (uint64_t)parts[i]) * 0x9E3779B97F4A7C15;
    }
    return stamp | 1;
}

static bool is_read_from_folders(const char *name) {
    static const char *const endings[] = {".safetensors", ".bin", ".json", ".model", ".jinja"};
    bool matches = false;
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        matches = matches || string_ends_with(string_from(name), endings[i]);
    }
    return matches && name[0] != '.';
}

static bool are_parts_of_one(const char *name, const char *part) {
    size_t length = path_stem_length(part);
    return strlen(name) == strlen(part) && path_stem_length(name) == length &&
           memcmp(name, part, length) == 0;
}

/* Of the parts that go with `part`, or if that is NULL, of a Hugging Face folder. */
static uint64_t stamp_folder(const char *path, const char *part) {
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return 0;
    }
    uint64_t stamp = 0;
    for (const struct dirent *file; (file = readdir(folder)) != NULL;) {
        const char *name = file->d_name;
        struct stat status;
        if ((part != NULL ? are_parts_of_one(name, part) : is_read_from_folders(name)) &&
            fstatat(dirfd(folder), name, &status, 0) == 0) {
            stamp += stamp_of(&status);
        }
    }
    (void)closedir(folder);
    return stamp;
}

/* Changes with the size or the time of any of the path's files. 0 if there are none. */
static uint64_t stamp_path(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) {
        return 0;
    }
    if (S_ISDIR(status.st_mode)) {
        return stamp_folder(path, NULL);
    }
    uint32_t number;
    uint32_t count;
    if (!path_read_part(path, &number, &count)) {
        return stamp_of(&status);
    }
    const char *slash = strrchr(path, '/');
    hub_path folder = path_format("%s", path);
    return stamp_folder(dirname(folder.text), slash != NULL ? slash + 1 : path);
}

/* Jinja source names no file, so its stamp stays 0. */
static hub_path template_path(const lineup_entry *entry) {
    const char *template = entry->settings.open.chat_template;
    return path_expand_home(template != NULL ? template : "");
}

void demand_stamp(lineup_entry *entry) {
    entry->model_stamp = stamp_path(entry->settings.model);
    entry->template_stamp = stamp_path(template_path(entry).text);
}

static bool check_path(const char *path, uint64_t planned_stamp, plim_error *error) {
    errno = 0;
    uint64_t stamp = stamp_path(path);
    if (errno == EMFILE || errno == ENFILE) {
        return error_errno(error, PLIM_ERROR_SYSTEM, "cannot read %s", path);
    }
    return stamp == planned_stamp ||
           error_set(error, PLIM_ERROR_FILE,
                     "%s has %s since it was planned; restart the server, or put it back with "
                     "the time of modification that it had",
                     path, stamp == 0 ? "gone" : "changed");
}

bool demand_check(const catalogue_model *model, plim_error *error) {
    const lineup_entry *entry = model->source;
    return check_path(entry->settings.model, entry->model_stamp, error) &&
           check_path(template_path(entry).text, entry->template_stamp, error);
}

void demand_unload(const catalogue_model *model, plim_engine *engine) {
    (void)model;
    plim_close(engine);
    /* Libraries' small blocks would otherwise stay resident in the C library's heap. */
    os_foreign_trim();
}

/* Other models may have drained since the first check. Once its files are open, the engine watches
 * them itself. */
plim_engine *demand_load(const catalogue_model *model, const plim_start_options *starting,
                         plim_error *error) {
    plim_engine *engine = fitting_repeat(model, error);
    if (!demand_check(model, error) || engine == NULL ||
        plim_start(engine, starting, error) != PLIM_OK) {
        demand_unload(model, engine);
        return NULL;
    }
    return engine;
}
