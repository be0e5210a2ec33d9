#include <signal.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/input.h"
#include "cli/model.h"
#include "cli/report.h"

/* Room for one byte too many, so that the server refuses a long key and none is cut to fit. */
typedef struct key_text {
    char text[SERVER_KEY_BYTES_MAX + 2];
} key_text;

static bool find_key(options *settings, key_text *storage, plim_error *error) {
    const char **key = &settings->server.api_key;
    if (settings->api_key_file == NULL) {
        *key = *key != NULL ? *key : getenv("PLIMSOLL_API_KEY");
        return true;
    }
    input file = {0};
    bool was_read = input_read_file(&file, settings->api_key_file, error);
    if (was_read) {
        string text = file.text;
        text.length -= string_ends_with(text, "\n");
        writer copy = writer_over(storage->text, sizeof storage->text - 1);
        writer_append(&copy, text);
        *key = storage->text;
    }
    input_close(&file);
    return was_read || error_wrap(error, "--api-key-file");
}

static bool serve(options *settings, server_listener *listener, plim_engine *engine,
                  plim_error *error) {
    server_report report;
    if (!model_plan_server(engine, settings, &report, error)) {
        return false;
    }
    report_print_summary(&report);
    return model_start(engine, error) && server_run(&settings->server, listener, engine, error);
}

bool command_serve(options *settings, plim_error *error) {
    /* A reader of the log that goes away must not take the server with it. */
    (void)signal(SIGPIPE, SIG_IGN);
    model_choose_name(settings);
    server_listener listener;
    key_text key = {0};
    if (!find_key(settings, &key, error) || !server_bind(&settings->server, &listener, error)) {
        return false;
    }
    plim_engine *engine = model_open(settings, HUB_NEED_WEIGHTS, error);
    bool served = engine != NULL && serve(settings, &listener, engine, error);
    plim_close(engine);
    server_unbind(&listener);
    return served;
}
