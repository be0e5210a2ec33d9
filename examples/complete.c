/* Continues a text, and prints it as it comes.
 *
 *     cc complete.c $(pkg-config --cflags --libs plimsoll) -o complete
 *     ./complete model.gguf 'A ship floats because'
 */
#include <plimsoll.h>
#include <stdio.h>
#include <string.h>

static bool complete(plim_engine *engine, const char *text, plim_error *error) {
    plim_prompt prompt = {.size = sizeof prompt, .data = text, .length = strlen(text)};
    plim_request_options options = PLIM_INIT(plim_request_options);
    plim_get_request_defaults(engine, &options);
    options.max_tokens = 64;
    options.temperature = 0;
    plim_request *request;
    if (plim_submit(engine, &prompt, &options, &request, 1, error) != PLIM_OK) {
        return false;
    }

    plim_event event = PLIM_INIT(plim_event);
    while (event.finish == PLIM_FINISH_NONE) {
        if (plim_wait(request, 1000) && plim_poll(request, &event)) {
            (void)fwrite(event.text.data, 1, event.text.length, stdout);
            (void)fflush(stdout);
        }
    }

    plim_progress progress = PLIM_INIT(plim_progress);
    plim_get_progress(request, &progress);
    if (progress.error != NULL) {
        *error = *progress.error;
    }
    plim_release(request);
    return progress.error == NULL;
}

int main(int count, char **words) {
    if (count != 3) {
        (void)fputs("usage: complete MODEL TEXT\n", stderr);
        return 2;
    }
    plim_limits limits = {.size = sizeof limits, .context = 1024, .max_requests = 1};
    plim_plan_options planning = {.size = sizeof planning, .limits = &limits};
    plim_engine *engine;
    plim_error error;
    bool succeeded = plim_open(words[1], NULL, &engine, &error) == PLIM_OK &&
                     plim_plan(engine, &planning, &error) == PLIM_OK &&
                     plim_start(engine, NULL, &error) == PLIM_OK &&
                     complete(engine, words[2], &error);
    plim_close(engine);
    if (!succeeded) {
        (void)fprintf(stderr, "%s\n", error.message);
    }
    return succeeded ? 0 : 1;
}
