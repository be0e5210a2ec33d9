#include <signal.h>

#include "cli/commands.h"
#include "cli/model.h"
#include "cli/report.h"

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
    if (!server_bind(&settings->server, &listener, error)) {
        return false;
    }
    plim_engine *engine = model_open(settings, HUB_NEED_WEIGHTS, error);
    bool served = engine != NULL && serve(settings, &listener, engine, error);
    plim_close(engine);
    server_unbind(&listener);
    return served;
}
