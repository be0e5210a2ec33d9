/* The process's plan as JSON, for `plan --json` and GET /memory alike. */
#include "api/json_text.h"
#include "api/server.h"

const char *server_class_name(plim_memory_class memory_class) {
    static const char *const names[] = {
        [PLIM_MEMORY_OWNED] = "owned",
        [PLIM_MEMORY_RUNTIME] = "runtime",
        [PLIM_MEMORY_KERNEL] = "kernel",
    };
    return names[memory_class];
}

static void put_model(const server_report *report, writer *out) {
    writer_put(out, "\"model\":{");
    json_put_string_member(out, "name", report->model_name);
    json_put_string_member(out, "family", report->model.family);
    json_put_string_member(out, "encoding", report->model.encoding);
    json_put_count_member(out, "parameters", report->model.parameters);
    json_put_count_member(out, "layers", report->model.layers);
    json_put_count_member(out, "vocabulary", report->model.vocabulary);
    json_put_count_member(out, "trained_context", report->model.trained_context);
    writer_put(out, "}");
}

static void put_limits(const server_report *report, writer *out) {
    json_put_count_member(out, "context", report->limits.context);
    json_put_count_member(out, "kv_tokens", report->limits.kv_tokens);
    json_put_count_member(out, "max_requests", report->limits.max_requests);
    json_put_count_member(out, "max_queue", report->limits.max_queue);
    json_put_count_member(out, "queue_tokens", report->limits.queue_tokens);
    json_put_count_member(out, "batch_tokens", report->limits.batch_tokens);
    json_put_count_member(out, "max_connections", report->max_connections);
    json_put_count_member(out, "max_body_bytes", report->max_body_bytes);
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
    if (is_measured) {
        json_put_count_member(out, "measured_bytes", device->measured_bytes);
    }
    writer_put(out, "}");
}

static void put_region(const server_report *report, const plim_region *region, writer *out) {
    writer_put(out, "{");
    json_put_string_member(out, "name", region->name);
    json_put_string_member(out, "device", report->devices[region->device].name);
    json_put_string_member(out, "class", server_class_name(region->memory_class));
    json_put_count_member(out, "bytes", region->bytes);
    writer_put(out, "}");
}

void server_write_report(const server_report *report, const plim_stats *stats, writer *out) {
    writer_put(out, "{");
    put_model(report, out);
    json_put_count_member(out, "host_bytes", report->host_bytes);
    if (stats != NULL) {
        json_put_count_member(out, "host_measured_bytes",
                              report->devices[PLAN_HOST].measured_bytes);
        put_stats(stats, out);
    }
    put_limits(report, out);
    writer_put(out, ",\"devices\":[");
    for (uint32_t i = 0; i < report->device_count; i++) {
        writer_put(out, i > 0 ? "," : "");
        put_device(&report->devices[i], stats != NULL, out);
    }
    writer_put(out, "],\"regions\":[");
    for (uint32_t i = 0; i < report->region_count; i++) {
        writer_put(out, i > 0 ? "," : "");
        put_region(report, &report->regions[i], out);
    }
    writer_put(out, "]}");
}
