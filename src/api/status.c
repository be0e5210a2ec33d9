/* The routes that only report. They need nothing but their connection, so they answer under any
 * load. */
#include <llhttp.h>

#include "api/exchange.h"
#include "api/json_text.h"
#include "http/date.h"
#include "os/clock.h"

static void write_health(const exchange *self, writer *out) {
    (void)self;
    writer_put(out, "{\"status\":\"ok\"}");
}

bool route_health(exchange *self, string body, plim_error *error) {
    (void)body;
    if (roster_total_stats(self->api).failed) {
        return error_set(error, PLIM_ERROR_DEVICE, "the device has failed; restart the server");
    }
    if (self->api->http.is_stopping) {
        return error_set(error, PLIM_ERROR_SYSTEM, "the server is stopping");
    }
    return exchange_reply_with(self, write_health);
}

/* ---- Snapshots ---- */

static void measure_only_model(const api *shared, status_snapshot *now) {
    for (uint32_t i = PLAN_ACCELERATOR; i < shared->report.device_count; i++) {
        plim_device device = PLIM_INIT(plim_device);
        (void)plim_get_device(shared->default_model->engine, i, &device);
        now->measured_bytes[i] = device.measured_bytes;
    }
}

static void measure_roster(const api *shared, status_snapshot *now) {
    for (uint32_t i = 0; i < shared->model_count; i++) {
        if (shared->roster.policy.models[i].state == RESIDENCY_UNLOADED) {
            continue;
        }
        model_set_add(&now->loaded, i);
        for (uint32_t device = PLAN_ACCELERATOR; device < SERVER_DEVICES_MAX; device++) {
            now->measured_bytes[device] += shared->models[i].measured_bytes[device];
        }
    }
}

static void take_snapshot(exchange *self) {
    const api *shared = self->api;
    self->snapshot =
        (status_snapshot){.stats = roster_total_stats(shared), .metrics = shared->metrics};
    self->snapshot.metrics.dropped_log_lines = shared->log->dropped_count;
    self->snapshot.measured_bytes[PLAN_HOST] = os_gauge_resident_bytes(shared->resident);
    if (shared->roster.catalogue != NULL) {
        measure_roster(shared, &self->snapshot);
    } else {
        measure_only_model(shared, &self->snapshot);
    }
}

static server_report measured_report(const exchange *self) {
    server_report report = self->api->report;
    if (self->api->roster.catalogue != NULL) {
        catalogue_add_totals(self->api->roster.catalogue, &self->snapshot.loaded, &report);
    }
    for (uint32_t i = 0; i < report.device_count; i++) {
        report.devices[i].measured_bytes = self->snapshot.measured_bytes[i];
    }
    return report;
}

static http_next next_in_rounds(exchange *self, uint32_t round_count) {
    const api *shared = self->api;
    status_snapshot *now = &self->snapshot;
    now->round = (uint32_t)(self->piece_count / shared->model_count);
    now->model = (uint32_t)(self->piece_count % shared->model_count);
    if (now->round == round_count) {
        return HTTP_DONE;
    }
    const served_model *model = &shared->models[now->model];
    now->listed_count = now->model == 0 ? 0 : now->listed_count + now->is_listed;
    now->is_listed = model->fault == NULL;
    now->status = roster_status(shared, model);
    now->generations = model->metrics;
    return HTTP_PIECE;
}

http_next status_next_model(exchange *self) {
    return next_in_rounds(self, 1);
}

/* A busy model's time is counted as if it were idle from now. 0 for never. */
static uint64_t expiry_seconds(const resident *place) {
    if (place->keep_ms == RESIDENCY_FOREVER) {
        return 0;
    }
    uint64_t idle_ms = place->users > 0 ? 0 : os_now_ns() / NS_PER_MS - place->used_ms;
    return (date_now_ms() + size_subtract(place->keep_ms, idle_ms)) / 1000;
}

http_next status_next_loaded(exchange *self) {
    const api *shared = self->api;
    status_snapshot *now = &self->snapshot;
    http_next next = next_in_rounds(self, 1);
    now->is_listed = shared->models[now->model].engine != NULL;
    now->expiry_seconds = shared->roster.catalogue != NULL
                              ? expiry_seconds(&shared->roster.policy.models[now->model])
                              : 0;
    return next;
}

void status_put_list(const exchange *self, const char *opening,
                     void (*put_item)(const exchange *, const served_model *, writer *),
                     writer *out) {
    const status_snapshot *now = &self->snapshot;
    writer_put(out, now->model == 0 ? opening : "");
    if (now->is_listed) {
        writer_put(out, now->listed_count > 0 ? "," : "");
        put_item(self, &self->api->models[now->model], out);
    }
    writer_put(out, now->model + 1 == self->api->model_count ? "]}" : "");
}

/* ---- /memory and /metrics ---- */

static void write_memory(const exchange *self, writer *out) {
    server_report report = measured_report(self);
    server_write_report(&report, &self->snapshot.stats, out);
}

static http_next next_of_catalogue(exchange *self) {
    return next_in_rounds(self, CATALOGUE_REPORT_ROUNDS);
}

static void write_catalogue(const exchange *self, writer *out) {
    const status_snapshot *now = &self->snapshot;
    server_report process = measured_report(self);
    catalogue_report report = {.catalogue = self->api->roster.catalogue,
                               .loaded = &now->loaded,
                               .process = &process,
                               .stats = &now->stats,
                               .status = &now->status};
    catalogue_write_piece(&report, now->round, now->model, out);
}

bool route_memory(exchange *self, string body, plim_error *error) {
    (void)body;
    (void)error;
    take_snapshot(self);
    if (self->api->roster.catalogue == NULL) {
        return exchange_reply_with(self, write_memory);
    }
    exchange_reply(self, HTTP_STATUS_OK,
                   (reply_kind){.advance = next_of_catalogue, .write = write_catalogue});
    return true;
}

static http_next next_family(exchange *self) {
    return next_in_rounds(self, metrics_family_count(self->api->roster.catalogue != NULL));
}

static void write_metrics(const exchange *self, writer *out) {
    const status_snapshot *now = &self->snapshot;
    if (now->round == 0 && now->model == 0) {
        server_report report = measured_report(self);
        metrics_write_process(&now->metrics, &report, out);
    }
    if (now->is_listed) {
        model_figures figures = {.plan = self->api->models[now->model].plan,
                                 .status = &now->status,
                                 .generations = &now->generations,
                                 .is_labelled = self->api->roster.catalogue != NULL,
                                 .is_first = now->listed_count == 0};
        metrics_write_family(&figures, now->round, out);
    }
}

bool route_metrics(exchange *self, string body, plim_error *error) {
    (void)body;
    (void)error;
    take_snapshot(self);
    http_response head = {.status = HTTP_STATUS_OK, .content_type = METRICS_CONTENT_TYPE};
    exchange_respond(self, head, (reply_kind){.advance = next_family, .write = write_metrics});
    return true;
}

/* ---- /v1/models ---- */

static void put_model(const exchange *self, const served_model *model, writer *out) {
    writer_put(out, "{");
    json_put_string_member(out, "id", model->name);
    json_put_string_member(out, "object", "model");
    json_put_count_member(out, "created", self->api->started_seconds);
    json_put_string_member(out, "owned_by", "plimsoll");
    /* Clients look for the context under one of these two names. */
    json_put_count_member(out, "max_model_len", model->limits.context);
    json_put_count_member(out, "context_length", model->limits.context);
    json_put_flag_member(out, "is_embedder", model->info.is_embedder);
    writer_put(out, "}");
}

static void write_model(const exchange *self, writer *out) {
    put_model(self, self->model, out);
}

static void write_models(const exchange *self, writer *out) {
    status_put_list(self, "{\"object\":\"list\",\"data\":[", put_model, out);
}

bool route_model(exchange *self, string body, plim_error *error) {
    (void)body;
    (void)error;
    return exchange_reply_with(self, write_model);
}

bool route_models(exchange *self, string body, plim_error *error) {
    (void)body;
    (void)error;
    exchange_reply(self, HTTP_STATUS_OK,
                   (reply_kind){.advance = status_next_model, .write = write_models});
    return true;
}
