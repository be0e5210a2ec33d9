#include "cli/reply.h"

#include <signal.h>
#include <unistd.h>

#include "cli/terminal.h"
#include "os/clock.h"

enum {
    /* How long Ctrl-C may go unnoticed. */
    WAIT_MS = 20
};

/* Waits up to `timeout_ms` for a blocked SIGINT, and consumes it. */
static bool take_interrupt(uint32_t timeout_ms) {
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    struct timespec timeout = {.tv_nsec = (long)(timeout_ms * NS_PER_MS)};
    return sigtimedwait(&interrupt, NULL, &timeout) == SIGINT;
}

static void show(reply *self, string text) {
    if (text.length == 0) {
        return;
    }
    writer_append(&self->copy, text);
    self->ends_mid_line = !string_ends_with(text, "\n");
    if (isatty(STDOUT_FILENO)) {
        terminal_write(stdout, text);
    } else {
        (void)fwrite(text.data, 1, text.length, stdout);
    }
    (void)fflush(stdout);
}

static bool stream(reply *self, plim_request *request, uint32_t max_tokens, plim_error *error) {
    plim_event event = PLIM_INIT(plim_event);
    while (self->finish == PLIM_FINISH_NONE && !ferror(stdout) && !take_interrupt(0)) {
        if (plim_wait(request, WAIT_MS) && plim_poll(request, &event)) {
            show(self, event.text);
            self->finish = event.finish;
        }
    }
    plim_progress progress = PLIM_INIT(plim_progress);
    plim_get_progress(request, &progress);
    self->filled_context =
        self->finish == PLIM_FINISH_LENGTH && progress.generated_tokens < max_tokens;
    if (self->finish == PLIM_FINISH_ERROR) {
        *error = *progress.error;
        return false;
    }
    return true;
}

bool reply_generate(reply *self, plim_engine *engine, const plim_prompt *prompt,
                    const options *settings, plim_error *error) {
    *self = (reply){.copy = self->copy};
    plim_request_options sampling = PLIM_INIT(plim_request_options);
    plim_get_request_defaults(engine, &sampling);
    options_apply_sampling(settings, &sampling);

    plim_request *request = NULL;
    plim_status status;
    /* A reply that was interrupted keeps the only place until its step is over. */
    while ((status = plim_submit(engine, prompt, &sampling, &request, 1, error)) ==
           PLIM_ERROR_BUSY) {
        if (take_interrupt(WAIT_MS)) {
            return true;
        }
    }
    bool succeeded = status == PLIM_OK && stream(self, request, sampling.max_tokens, error);
    plim_release(request);
    return succeeded;
}
