/* Opens, plans, starts, chats and closes, and prints what came of it and what the process holds
 * afterwards, one JSON object a line.
 *
 *     life_cycle MODEL ROUNDS   does so that many times
 *     life_cycle MODEL faults   in a new process each time, fails libc's first call, then its
 *                               second, until none is left; a sound round follows each
 */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "faults.h"
#include "os/file.h"
#include "plimsoll.h"

enum {
    THREADS = 3,
    TOKENS = 8,
    EXIT_NO_CALL_LEFT = 3,
    SETTLE_TRIES = 10000,
    SETTLE_MICROSECONDS = 1000,
};

typedef struct outcome {
    plim_error error;
    plim_token tokens[TOKENS];
} outcome;

/* With a fixed seed and the model's own settings, so that every file has a say in the tokens. */
static void chat(plim_engine *engine, outcome *result) {
    const char *text = "{\"messages\": [{\"role\": \"user\", \"content\": \"the anchor\"}]}";
    plim_prompt prompt = {
        .size = sizeof prompt, .kind = PLIM_PROMPT_CHAT, .data = text, .length = strlen(text)};
    plim_request_options options = PLIM_INIT(plim_request_options);
    plim_get_request_defaults(engine, &options);
    options.seed = 1;
    options.ignore_eos = true;
    plim_request *request;
    if (plim_submit(engine, &prompt, &options, &request, 1, &result->error) != PLIM_OK) {
        return;
    }
    /* The request is left running, for plim_close to deal with. */
    plim_event event = PLIM_INIT(plim_event);
    for (int i = 0; i < TOKENS && plim_wait(request, UINT32_MAX); i++) {
        result->tokens[i] = plim_poll(request, &event) ? event.token : -1;
    }
}

static outcome run_round(const char *path, long failing_call) {
    plim_limits limits = {.size = sizeof limits, .context = 256, .kv_tokens = 256, .max_queue = 1};
    plim_plan_options planning = {
        .size = sizeof planning, .device = "cpu", .threads = THREADS, .limits = &limits};
    outcome result = {0};
    plim_engine *engine;
    faults.countdown = failing_call;
    if (plim_open(path, NULL, &engine, &result.error) == PLIM_OK &&
        plim_plan(engine, &planning, &result.error) == PLIM_OK &&
        plim_start(engine, NULL, &result.error) == PLIM_OK) {
        chat(engine, &result);
    }
    plim_close(engine);
    faults.countdown = 0;
    return result;
}

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    if (folder == NULL) {
        abort();
    }
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        count += entry->d_name[0] != '.';
    }
    closedir(folder);
    return count;
}

/* The kernel lists a thread for a moment after it has been joined. */
static int count_threads(void) {
    for (int i = 0; i < SETTLE_TRIES && count_entries("/proc/self/task") > 1; i++) {
        usleep(SETTLE_MICROSECONDS);
    }
    return count_entries("/proc/self/task");
}

static void print_holdings(void) {
    char text[16384] = {0};
    int threads = count_threads();
    int descriptors = count_entries("/proc/self/fd");
    if (!os_read_small_file("/proc/self/maps", text, sizeof text)) {
        abort();
    }
    int mappings = 0;
    unsigned long mapped_bytes = 0;
    for (char *line = strtok(text, "\n"); line != NULL; line = strtok(NULL, "\n")) {
        char *dash;
        unsigned long start = strtoul(line, &dash, 16);
        mapped_bytes += strstr(line, "[stack]") == NULL ? strtoul(dash + 1, NULL, 16) - start : 0;
        mappings++;
    }
    printf("\"held\": {\"threads\": %d, \"descriptors\": %d, \"mappings\": %d, "
           "\"mapped_bytes\": %lu, \"heap_blocks\": %ld}",
           threads, descriptors, mappings, mapped_bytes, (long)faults.heap_blocks);
}

static void print_outcome(const char *name, const outcome *result) {
    printf("\"%s\": {\"status\": %d, \"message\": \"", name, result->error.status);
    for (const char *next = result->error.message; *next != '\0'; next++) {
        putchar(*next == '"' || *next == '\\' ? '\'' : *next);
    }
    printf("\", \"tokens\": [");
    for (int i = 0; i < TOKENS; i++) {
        printf("%s%d", i > 0 ? ", " : "", result->tokens[i]);
    }
    printf("]}, ");
}

/* Ends the line. */
static void run_sound_round(const char *path) {
    outcome result = run_round(path, 0);
    print_outcome("sound", &result);
    print_holdings();
    printf("}\n");
}

static int fail_one_call(const char *path, long call) {
    outcome result = run_round(path, call);
    printf("{\"call\": \"%s\", ", faults.failed_call != NULL ? faults.failed_call : "");
    print_outcome("faulty", &result);
    run_sound_round(path);
    return faults.failed_call != NULL ? EXIT_SUCCESS : EXIT_NO_CALL_LEFT;
}

static int fail_each_call(const char *path) {
    for (long call = 1;; call++) {
        pid_t child = fork();
        if (child == 0) {
            exit(fail_one_call(path, call));
        }
        int status = -1;
        (void)waitpid(child, &status, 0);
        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NO_CALL_LEFT) {
            return EXIT_SUCCESS;
        }
        if (status != 0) {
            (void)fprintf(stderr, "failing call %ld ended in wait status %d\n", call, status);
            return EXIT_FAILURE;
        }
    }
}

int main(int count, char **words) {
    if (count != 3) {
        (void)fputs("usage: life_cycle MODEL ROUNDS|faults\n", stderr);
        return EXIT_FAILURE;
    }
    if (strcmp(words[2], "faults") == 0) {
        return fail_each_call(words[1]);
    }
    for (long rounds = strtol(words[2], NULL, 10); rounds > 0; rounds--) {
        printf("{");
        run_sound_round(words[1]);
    }
    return EXIT_SUCCESS;
}
