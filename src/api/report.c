/* The process's plan as JSON, for `plan --json` and GET /memory alike. */
#include "api/json_text.h"
#include "api/models/catalogue.h"

const char *server_class_name(plim_memory_class memory_class) {
    static const char *const names[] = {
        [PLIM_MEMORY_OWNED] = "owned",
        [PLIM_MEMORY_RUNTIME] = "runtime",
        [PLIM_MEMORY_KERNEL] = "kernel",
    };
    return names[memory_class];
}

static void put_model(const server_report *report, writer *out) {
    json_put_key(out, "model");
    writer_put(out, "{");
    json_put_string_member(out, "name", report->model_name);
    json_put_string_member(out, "family", report->model.family);
    json_put_string_member(out, "encoding", report->model.encoding);
    json_put_count_member(out, "parameters", report->model.parameters);
    json_put_count_member(out, "layers", report->model.layers);
    json_put_count_member(out, "vocabulary", report->model.vocabulary);
    json_put_count_member(out, "trained_context", report->model.trained_context);
    if (report->model.left_out != NULL) {
        json_put_string_member(out, "left_out", report->model.left_out);
    }
    writer_put(out, "}");
}

static void put_limits(const server_report *report, writer *out) {
    json_put_count_member(out, "context", report->limits.context);
    json_put_count_member(out, "kv_tokens", report->limits.kv_tokens);
    json_put_count_member(out, "max_requests", report->limits.max_requests);
    json_put_count_member(out, "max_queue", report->limits.max_queue);
    json_put_count_member(out, "queue_tokens", report->limits.queue_tokens);
    json_put_count_member(out, "batch_tokens", report->limits.batch_tokens);
}

static void put_stats(const plim_stats *stats, writer *out) {
    json_put_count_member(out, "running", stats->running);
    json_put_count_member(out, "queued", stats->queued);
    json_put_count_member(out, "kv_tokens_held", stats->kv_tokens_held);
    json_put_count_member(out, "kv_tokens_cached", stats->kv_tokens_cached);
    json_put_count_member(out, "steps", stats->steps);
    json_put_count_member(out, "pauses", stats->pauses);
    json_put_count_member(out, "cancels", stats->cancels);
    json_put_count_member(out, "prompt_tokens", stats->prompt_tokens);
    json_put_count_member(out, "prompt_tokens_cached", stats->prompt_tokens_cached);
    json_put_count_member(out, "generated_tokens", stats->generated_tokens);
}

static void put_layers(const plim_device *device, writer *out) {
    json_put_count_member(out, "layers", device->layers);
    json_put_count_member(out, "expert_layers", device->expert_layers);
}

static void put_device(const plim_device *device, bool is_measured, writer *out) {
    writer_put(out, "{");
    json_put_string_member(out, "name", device->name);
    json_put_string_member(out, "description", device->description);
    json_put_string_member(out, "note", device->note);
    json_put_count_member(out, "total_bytes", device->total_bytes);
    json_put_count_member(out, "budget_bytes", device->budget_bytes);
    json_put_count_member(out, "owned_bytes", device->owned_bytes);
    json_put_count_member(out, "runtime_bytes", device->runtime_bytes);
    json_put_count_member(out, "planned_bytes", device->owned_bytes + device->runtime_bytes);
    put_layers(device, out);
    if (is_measured) {
        json_put_count_member(out, "measured_bytes", device->measured_bytes);
    }
    writer_put(out, "}");
}

/* `owner` is NULL, or the model that the regions come and go with. */
static void put_regions(const server_report *report, const char *owner, bool follows, writer *out) {
    for (uint32_t i = 0; i < report->region_count; i++) {
        const plim_region *region = &report->regions[i];
        writer_put(out, follows || i > 0 ? ",{" : "{");
        json_put_string_member(out, "name", region->name);
        json_put_string_member(out, "device", report->devices[region->device].name);
        json_put_string_member(out, "class", server_class_name(region->memory_class));
        json_put_count_member(out, "bytes", region->bytes);
        if (owner != NULL) {
            json_put_string_member(out, "model", owner);
        }
        writer_put(out, "}");
    }
}

/* Leaves the array of regions open. */
static void open_report(const server_report *report, const plim_stats *stats, writer *out) {
    writer_put(out, "{");
    put_model(report, out);
    json_put_count_member(out, "host_bytes", report->host_bytes);
    json_put_flag_member(out, "uses_driver", report->uses_driver);
    if (stats != NULL) {
        json_put_count_member(out, "host_measured_bytes",
                              report->devices[PLAN_HOST].measured_bytes);
        put_stats(stats, out);
    }
    put_limits(report, out);
    json_put_count_member(out, "max_connections", report->max_connections);
    json_put_count_member(out, "max_body_bytes", report->max_body_bytes);
    writer_put(out, ",\"devices\":[");
    for (uint32_t i = 0; i < report->device_count; i++) {
        writer_put(out, i > 0 ? "," : "");
        put_device(&report->devices[i], stats != NULL, out);
    }
    writer_put(out, "],\"regions\":[");
    put_regions(report, NULL, false, out);
}

void server_write_report(const server_report *report, const plim_stats *stats, writer *out) {
    open_report(report, stats, out);
    writer_put(out, "]}");
}

/* ---- Several models ---- */

static void put_needs(const server_report *own, writer *out) {
    writer_put(out, ",\"devices\":[");
    for (uint32_t i = 0; i < own->device_count; i++) {
        const plim_device *device = &own->devices[i];
        writer_put(out, i > 0 ? ",{" : "{");
        json_put_string_member(out, "name", device->name);
        json_put_count_member(out, "planned_bytes", device->owned_bytes + device->runtime_bytes);
        put_layers(device, out);
        writer_put(out, "}");
    }
    writer_put(out, "]");
}

static void put_entry(const catalogue_model *model, const model_status *status, writer *out) {
    json_put_string_member(out, "name", model->name);
    if (!catalogue_can_serve(model)) {
        json_put_string_member(out, "state", "failed");
        json_put_string_member(out, "error", model->fault.message);
        return;
    }
    json_put_string_member(out, "state", status != NULL ? status->state : "planned");
    put_model(&model->plan, out);
    put_limits(&model->plan, out);
    put_needs(&model->plan, out);
    if (status != NULL) {
        put_stats(&status->stats, out);
        json_put_count_member(out, "loads", status->loads);
    } else {
        writer_put(out, ",\"regions\":[");
        put_regions(&model->plan, NULL, false, out);
        writer_put(out, "]");
    }
}

void catalogue_write_piece(const catalogue_report *report, uint32_t round, uint32_t model,
                           writer *out) {
    const catalogue_model *entry = &report->catalogue->models[model];
    if (round == 0 && model == 0) {
        open_report(report->process, report->stats, out);
    }
    if (round == 0 && model_set_has(report->loaded, model)) {
        put_regions(&entry->plan, entry->name, true, out);
    }
    if (round == 1) {
        writer_put(out, model == 0 ? "],\"models\":[{" : ",{");
        put_entry(entry, report->status, out);
        writer_put(out, model + 1 == report->catalogue->count ? "}]}" : "}");
    }
}
