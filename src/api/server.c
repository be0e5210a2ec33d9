/* The process's plan, which holds each engine's, and the way from it to "ready". */
#include "api/server.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "api/exchange.h"
#include "api/protocols/tgi.h"
#include "api/state.h"
#include "api/state_disk.h"
#include "base/assert.h"
#include "base/math.h"
#include "os/memory.h"
#include "os/supervisor.h"
#include "os/thread.h"

enum {
    /* Beyond one for each request: for refusals, health checks and uploads. */
    SPARE_CONNECTIONS = 64,
    /* The server has places for this many models to be full at once. */
    FULL_MODELS_MAX = 4,
    BODY_BYTES_MAX = 512 * 1024 * 1024,
    READ_TIMEOUT_MS = 30 * 1000,
    WRITE_TIMEOUT_MS = 60 * 1000,
    IDLE_TIMEOUT_MS = 120 * 1000,
    DRAIN_TIMEOUT_MS = 30 * 1000,
    HEARTBEAT_MS = 10 * 1000,
};

/* ---- The plan ---- */

static uint32_t given_or(uint32_t given, uint32_t otherwise) {
    return given != 0 ? given : otherwise;
}

static void plan_arena(plan *regions, const char *name, arena *memory, uint64_t bytes) {
    memory->capacity_bytes = bytes;
    PLAN_ARRAY(regions, name, memory->base, bytes);
}

/* Every region of the server is named from here. */
static void plan_regions(api *self, const server_settings *settings, const plim_limits *limits,
                         plan *regions) {
    self->request_count = limits->max_requests + limits->max_queue;
    const http_limits wire = {
        .connections = given_or(settings->max_connections, self->request_count + SPARE_CONNECTIONS),
        .body_bytes = given_or(MIN(settings->max_body_bytes, BODY_BYTES_MAX), limits->body_bytes),
        .read_timeout_ms = given_or(settings->read_timeout_ms, READ_TIMEOUT_MS),
        .write_timeout_ms = given_or(settings->write_timeout_ms, WRITE_TIMEOUT_MS),
        .idle_timeout_ms = given_or(settings->idle_timeout_ms, IDLE_TIMEOUT_MS),
        .drain_delay_ms = settings->drain_delay_ms,
        .drain_timeout_ms = given_or(settings->drain_timeout_ms, DRAIN_TIMEOUT_MS),
        .heartbeat_ms = given_or(settings->heartbeat_ms, HEARTBEAT_MS),
    };
    http_plan(&self->http, &wire, regions);
    PLAN_ARRAY(regions, "api.exchanges", self->exchanges, wire.connections);
    PLAN_ARRAY(regions, "api.choices", self->choices, self->request_count);
    PLAN_ARRAY(regions, "api.prompts", self->prompts, self->request_count);
    plan_add(regions, "api.submitted", PLAN_HOST, (void *)&self->submitted, self->request_count,
             sizeof(plim_request *));
    /* One thread reads one body at a time, so one of each of these serves every connection. */
    plan_arena(regions, "api.json", &self->json, json_memory_bytes(wire.body_bytes));
    plan_arena(regions, "api.tokens", &self->tokens, self->http.bodies.bytes);
    plan_arena(regions, "api.transcript", &self->transcript, limits->prompt_bytes);
    plan_arena(regions, "api.grammar", &self->grammar, PLIM_GRAMMAR_BYTES_MAX);
    PLAN_ARRAY(regions, "api.log", self->log, 1);
    PLAN_ARRAY(regions, "api.log_stack", self->log_stack, OS_STACK_BYTES);
    state_plan(self, settings, regions);
    plan_account(regions, "runtime.stack", PLAN_HOST, PLIM_MEMORY_RUNTIME, OS_STACK_BYTES);
}

uint64_t server_reserve(void *settings, const plim_limits *limits) {
    api unused;
    plan regions = {0};
    plan_regions(&unused, settings, limits, &regions);
    return plan_total_bytes(&regions, PLAN_HOST);
}

void server_describe_engine(plim_engine *engine, server_report *report) {
    *report =
        (server_report){.model.size = sizeof report->model, .limits.size = sizeof report->limits};
    plim_get_model_info(engine, &report->model);
    plim_get_limits(engine, &report->limits);
    plim_device device = PLIM_INIT(plim_device);
    while (report->device_count < PLAN_DEVICES_MAX &&
           plim_get_device(engine, report->device_count, &device)) {
        report->devices[report->device_count++] = device;
        report->uses_driver |= device.uses_driver;
    }
    plim_region region = PLIM_INIT(plim_region);
    while (report->region_count < PLAN_REGIONS_MAX &&
           plim_get_region(engine, report->region_count, &region)) {
        report->regions[report->region_count++] = region;
    }
}

static void add_to_report(api *self, const plan *regions) {
    server_report *report = &self->report;
    ASSERT(report->region_count + regions->count <= SERVER_REGIONS_MAX);
    for (uint32_t i = 0; i < regions->count; i++) {
        const plan_region *entry = &regions->regions[i];
        report->regions[report->region_count++] = (plim_region){
            sizeof(plim_region), entry->name, entry->device, entry->memory_class, entry->bytes};
    }
    plim_device *host = &report->devices[PLAN_HOST];
    host->owned_bytes += plan_class_bytes(regions, PLAN_HOST, PLIM_MEMORY_OWNED);
    host->runtime_bytes += plan_class_bytes(regions, PLAN_HOST, PLIM_MEMORY_RUNTIME);
    report->host_bytes = host->owned_bytes + host->runtime_bytes;
    report->max_connections = self->http.limits.connections;
    report->max_body_bytes = self->http.limits.body_bytes;
}

static void plan_beside_engine(api *self, const server_settings *settings, plim_engine *engine,
                               plan *regions) {
    server_describe_engine(engine, &self->report);
    self->report.model_name = settings->model_name != NULL ? settings->model_name : "model";
    plan_regions(self, settings, &self->report.limits, regions);
    add_to_report(self, regions);
}

/* The server's regions are shared, so they follow the largest of each limit. */
static plim_limits widest_limits(const catalogue *models) {
    plim_limits widest = catalogue_default(models)->plan.limits;
    uint32_t most_places = 0;
    uint32_t all_places = 0;
    for (uint32_t i = 0; i < models->count; i++) {
        const plim_limits *limits = &models->models[i].plan.limits;
        if (catalogue_can_serve(&models->models[i])) {
            widest.context = MAX(widest.context, limits->context);
            widest.prompt_bytes = MAX(widest.prompt_bytes, limits->prompt_bytes);
            widest.body_bytes = MAX(widest.body_bytes, limits->body_bytes);
            widest.max_requests = MAX(widest.max_requests, limits->max_requests);
            most_places = MAX(most_places, limits->max_requests + limits->max_queue);
            all_places += limits->max_requests + limits->max_queue;
        }
    }
    widest.max_queue = MIN(all_places, FULL_MODELS_MAX * most_places) - widest.max_requests;
    return widest;
}

static void plan_beside_catalogue(api *self, const server_settings *settings,
                                  const catalogue *models, plan *regions) {
    const catalogue_model *first = catalogue_default(models);
    self->report = (server_report){.model_name = first->name,
                                   .model = first->plan.model,
                                   .limits = first->plan.limits,
                                   .device_count = models->device_count};
    memcpy(self->report.devices, models->devices, sizeof models->devices);
    plim_limits widest = widest_limits(models);
    plan_regions(self, settings, &widest, regions);
    roster_plan(self, models, regions);
    uint64_t driver_bytes = 0;
    for (uint32_t i = 0; i < models->count; i++) {
        driver_bytes = MAX(driver_bytes, models->models[i].driver_bytes);
        self->report.uses_driver |= models->models[i].plan.uses_driver;
    }
    plan_account(regions, "runtime.program", PLAN_HOST, PLIM_MEMORY_RUNTIME, first->program_bytes);
    plan_account(regions, "runtime.gpu_driver", PLAN_HOST, PLIM_MEMORY_RUNTIME, driver_bytes);
    add_to_report(self, regions);
}

void server_describe_catalogue(const server_settings *settings, const catalogue *models,
                               server_report *process) {
    api planned;
    plan regions = {0};
    plan_beside_catalogue(&planned, settings, models, &regions);
    *process = planned.report;
}

void server_describe(const server_settings *settings, plim_engine *engine, server_report *report) {
    api planned;
    plan regions = {0};
    plan_beside_engine(&planned, settings, engine, &regions);
    *report = planned.report;
}

/* ---- Serving ---- */

bool server_bind(const server_settings *settings, server_listener *listener, plim_error *error) {
    const char *host = settings->host != NULL ? settings->host : "127.0.0.1";
    uint16_t port = settings->port;
    bool is_sound = access_check_settings(settings, error) &&
                    (settings->state_dir == NULL || state_disk_prepare(settings->state_dir, error));
    listener->descriptor = is_sound ? http_listen(host, &port, error) : -1;
    bool is_version_6 = strchr(host, ':') != NULL;
    (void)snprintf(listener->url, sizeof listener->url, "http://%s%s%s:%u", is_version_6 ? "[" : "",
                   host, is_version_6 ? "]" : "", port);
    return listener->descriptor >= 0;
}

void server_unbind(server_listener *listener) {
    if (listener->descriptor >= 0) {
        (void)close(listener->descriptor);
        listener->descriptor = -1;
    }
}

/* Templates are rendered on this thread, to a depth that requests decide. */
__attribute__((noinline)) static void touch_stack(void) {
    char stack[OS_STACK_BYTES];
    memset(stack, 0, sizeof stack);
    os_touch(stack, sizeof stack);
}

static bool check_resident(const server_report *report, plim_error *error) {
    uint64_t resident_bytes = os_resident_bytes();
    uint64_t budget_bytes = report->devices[PLAN_HOST].budget_bytes;
    if (resident_bytes > budget_bytes) {
        return error_set(error, PLIM_ERROR_MEMORY,
                         "the process holds %s where %s was planned, and the budget is %s; "
                         "lower --kv-tokens or raise --memory",
                         size_in_words(resident_bytes).text, size_in_words(report->host_bytes).text,
                         size_in_words(budget_bytes).text);
    }
    if (resident_bytes > report->host_bytes) {
        (void)fprintf(stderr, "warning: the process holds %s more than the %s that was planned\n",
                      size_in_words(resident_bytes - report->host_bytes).text,
                      size_in_words(report->host_bytes).text);
    }
    return true;
}

/* One write, so that a supervisor never sees half of the line. */
static void announce(const server_listener *listener) {
    char line[sizeof listener->url + 16];
    writer text = writer_over(line, sizeof line);
    writer_format(&text, "ready: %s\n", listener->url);
    ssize_t ignored = write(STDERR_FILENO, line, text.length);
    (void)ignored;
}

static void run_loop(api *self, const server_settings *settings, const server_listener *listener) {
    const http_server *http = &self->http;
    if (http->limits.connections < self->report.max_connections) {
        (void)fprintf(stderr,
                      "warning: a limit of %" PRIu32 " descriptors leaves room for %" PRIu32
                      " of the %" PRIu32 " connections; raise it with ulimit -n\n",
                      http->descriptors_max, http->limits.connections,
                      self->report.max_connections);
        self->report.max_connections = http->limits.connections;
    }
    if (!self->access.is_loopback && self->access.key_length == 0) {
        (void)fprintf(stderr,
                      "warning: anyone who can reach %s can use this server; set --api-key\n",
                      listener->url);
    }
    plim_error error;
    if (settings->notify_socket != NULL && !os_notify_ready(settings->notify_socket, &error)) {
        (void)fprintf(stderr, "warning: NOTIFY_SOCKET: %s\n", error.message);
    }
    announce(listener);
    http_run(&self->http);
}

static bool open_http(api *self, server_listener *listener, const http_handler *handler,
                      plim_error *error) {
    int descriptor = listener->descriptor;
    listener->descriptor = -1;
    return http_open(&self->http, descriptor, handler, error);
}

static bool serve(api *self, const server_settings *settings, server_listener *listener,
                  plim_error *error) {
    self->access = access_rules_for(settings, http_is_loopback(listener->descriptor));
    if (!log_open(self->log, settings->log_format, self->log_stack, error)) {
        return false;
    }
    touch_stack();
    os_touch_code((uintptr_t)server_run);
    http_touch_code();
    if (!check_resident(&self->report, error)) {
        return false;
    }
    self->resident = os_gauge_open();
    http_handler handler = api_open(self);
    bool is_open =
        state_open(self, settings, &handler, error) && open_http(self, listener, &handler, error);
    if (is_open) {
        run_loop(self, settings, listener);
    }
    state_close(self);
    os_gauge_close(self->resident);
    return is_open;
}

static bool commit(plan *regions, plim_error *error) {
    if (!plan_commit(regions, error)) {
        return false;
    }
    plan_touch(regions, NULL, 0, 1);
    return true;
}

static void release(const api *self, plan *regions) {
    if (self->log == NULL || log_close(self->log)) {
        plan_release(regions);
    }
}

static served_model served_by(const server_settings *settings, const server_report *own) {
    served_model model = {.name = own->model_name,
                          .info = own->model,
                          .limits = own->limits,
                          .request_count = own->limits.max_requests + own->limits.max_queue,
                          .plan = own};
    model.tgi = tgi_limits_for(&model, &settings->tgi);
    return model;
}

bool server_run(const server_settings *settings, server_listener *listener, plim_engine *engine,
                plim_error *error) {
    served_model only;
    api self = {.models = &only, .model_count = 1, .default_model = &only};
    plan regions = {0};
    plan_beside_engine(&self, settings, engine, &regions);
    only = served_by(settings, &self.report);
    only.engine = engine;
    bool succeeded = commit(&regions, error) && serve(&self, settings, listener, error);
    release(&self, &regions);
    return succeeded;
}

bool server_run_catalogue(const server_settings *settings, server_listener *listener,
                          const catalogue *models, plim_error *error) {
    api self = {0};
    plan regions = {0};
    plan_beside_catalogue(&self, settings, models, &regions);
    if (!commit(&regions, error)) {
        return false;
    }
    for (uint32_t i = 0; i < models->count; i++) {
        const catalogue_model *entry = &models->models[i];
        self.models[i] = catalogue_can_serve(entry)
                             ? served_by(settings, &entry->plan)
                             : (served_model){.name = entry->name, .fault = &entry->fault};
    }
    self.default_model = &self.models[catalogue_default(models) - models->models];
    bool succeeded = roster_open(&self, error) && serve(&self, settings, listener, error);
    roster_close(&self);
    release(&self, &regions);
    return succeeded;
}
