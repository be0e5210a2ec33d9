#include <stdio.h>

#include "cli/commands.h"
#include "cli/model.h"
#include "cli/report.h"

static void print_json(const server_report *report) {
    char json[SERVER_REPORT_JSON_BYTES];
    writer out = writer_over(json, sizeof json);
    server_write_report(report, NULL, &out);
    printf("%.*s\n", (int)writer_text(&out).length, json);
}

bool command_plan(options *settings, plim_error *error) {
    model_choose_name(settings);
    plim_engine *engine = model_open(settings, HUB_NEED_HEADERS, error);
    server_report report;
    bool planned = engine != NULL && model_plan_server(engine, settings, &report, error);
    if (planned && settings->json) {
        print_json(&report);
    } else if (planned) {
        report_print_table(&report);
    }
    plim_close(engine);
    return planned;
}
