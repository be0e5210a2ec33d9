/* Asks two models the same question at once, from one thread with an event loop.
 *
 *     ./two_models first.gguf second.gguf
 */
#include <plimsoll.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

enum {
    MODELS = 2,
    REPLY_BYTES_MAX = 4096,
};

typedef struct speaker {
    plim_engine *engine;
    plim_request *request;
    plim_finish finish;
    char reply[REPLY_BYTES_MAX];
    size_t reply_bytes;
} speaker;

/* Each engine gets a budget. Without one, the first could take what the second needs. */
static bool start(speaker *self, const char *path, plim_error *error) {
    plim_limits limits = {.size = sizeof limits, .context = 1024, .kv_tokens = 1024};
    plim_plan_options planning = {
        .size = sizeof planning,
        .device = "cpu",
        .threads = 1,
        .host_budget_bytes = (uint64_t)2 << 30,
        .limits = &limits,
    };
    return plim_open(path, NULL, &self->engine, error) == PLIM_OK &&
           plim_plan(self->engine, &planning, error) == PLIM_OK &&
           plim_start(self->engine, NULL, error) == PLIM_OK;
}

static bool ask(speaker *self, plim_error *error) {
    const char *chat =
        "{\"messages\": [{\"role\": \"user\", \"content\": \"Why do ships float?\"}]}";
    plim_prompt prompt = {
        .size = sizeof prompt, .kind = PLIM_PROMPT_CHAT, .data = chat, .length = strlen(chat)};
    plim_request_options options = PLIM_INIT(plim_request_options);
    plim_get_request_defaults(self->engine, &options);
    options.max_tokens = 64;
    options.temperature = 0;
    return plim_submit(self->engine, &prompt, &options, &self->request, 1, error) == PLIM_OK;
}

/* Clear first, then read: news that comes in between leaves the descriptor readable. */
static void take_news(speaker *self) {
    plim_clear_wakeup(self->engine);
    plim_event event = PLIM_INIT(plim_event);
    while (plim_poll(self->request, &event)) {
        if (event.text.length <= REPLY_BYTES_MAX - self->reply_bytes) {
            memcpy(self->reply + self->reply_bytes, event.text.data, event.text.length);
            self->reply_bytes += event.text.length;
        }
        self->finish = event.finish;
    }
}

static void listen_to(speaker speakers[MODELS]) {
    struct pollfd watched[MODELS];
    for (int i = 0; i < MODELS; i++) {
        watched[i] = (struct pollfd){plim_wakeup_descriptor(speakers[i].engine), POLLIN, 0};
    }
    for (int speaking = MODELS; speaking > 0;) {
        (void)poll(watched, MODELS, -1);
        speaking = 0;
        for (int i = 0; i < MODELS; i++) {
            take_news(&speakers[i]);
            speaking += speakers[i].finish == PLIM_FINISH_NONE;
        }
    }
}

int main(int count, char **words) {
    if (count != 1 + MODELS) {
        (void)fputs("usage: two_models MODEL MODEL\n", stderr);
        return 2;
    }
    speaker speakers[MODELS] = {0};
    plim_error error;
    bool succeeded = true;
    for (int i = 0; i < MODELS; i++) {
        succeeded =
            succeeded && start(&speakers[i], words[1 + i], &error) && ask(&speakers[i], &error);
    }
    if (succeeded) {
        listen_to(speakers);
        for (int i = 0; i < MODELS; i++) {
            printf("%s: ", words[1 + i]);
            (void)fwrite(speakers[i].reply, 1, speakers[i].reply_bytes, stdout);
            (void)puts(speakers[i].finish == PLIM_FINISH_ERROR ? " [the device failed]" : "");
        }
    } else {
        (void)fprintf(stderr, "%s\n", error.message);
    }
    /* Closing an engine also ends its requests. */
    for (int i = 0; i < MODELS; i++) {
        plim_close(speakers[i].engine);
    }
    return succeeded ? 0 : 1;
}
