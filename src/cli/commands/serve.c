#include <signal.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/key.h"
#include "cli/lineup.h"
#include "cli/model.h"
#include "cli/report.h"
#include "os/foreign.h"

static bool serve(options *settings, server_listener *listener, plim_engine *engine,
                  plim_error *error) {
    server_report report;
    if (!model_plan_server(engine, settings, &report, error)) {
        return false;
    }
    report_print_summary(&report);
    if (!model_start(engine, error)) {
        return false;
    }
    if (report.uses_driver) {
        os_foreign_force();
    }
    return server_run(&settings->server, listener, engine, error);
}

static bool serve_one(options *settings, server_listener *listener, plim_error *error) {
    os_foreign_share_heap();
    model_choose_name(settings);
    plim_engine *engine = model_open(settings, HUB_NEED_WEIGHTS, error);
    bool served = engine != NULL && serve(settings, listener, engine, error);
    plim_close(engine);
    return served;
}

static bool serve_several(const options *settings, server_listener *listener, plim_error *error) {
    lineup models;
    bool served = lineup_open(&models, settings, HUB_NEED_WEIGHTS, error);
    if (served) {
        report_print_overview(stderr, &models.catalogue, &models.process);
        served = server_run_catalogue(&settings->server, listener, &models.catalogue, error);
    }
    lineup_close(&models);
    return served;
}

bool command_serve(options *settings, plim_error *error) {
    /* A reader of the log that goes away must not take the server with it. */
    (void)signal(SIGPIPE, SIG_IGN);
    settings->server.notify_socket = getenv("NOTIFY_SOCKET");
    hub_path state_dir;
    if (settings->server.state_dir != NULL) {
        state_dir = path_expand_home(settings->server.state_dir);
        settings->server.state_dir = state_dir.text;
    }
    server_listener listener;
    key_text key = {0};
    if (!key_find(settings, &key, error) || !server_bind(&settings->server, &listener, error)) {
        return false;
    }
    bool served = lineup_is_wanted(settings) ? serve_several(settings, &listener, error)
                                             : serve_one(settings, &listener, error);
    server_unbind(&listener);
    return served;
}
