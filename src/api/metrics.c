#include "api/metrics.h"

#include <inttypes.h>

#include "base/math.h"
#include "os/clock.h"

/* The last bucket has no bound. */
static const double bounds_seconds[METRICS_BUCKETS - 1] = {
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 100, 300};

/* ---- Counting ---- */

static void observe(histogram *self, uint64_t time_ns) {
    double seconds = (double)time_ns / (double)NS_PER_SECOND;
    size_t bucket = 0;
    while (bucket < COUNT_OF(bounds_seconds) && seconds > bounds_seconds[bucket]) {
        bucket++;
    }
    self->counts[bucket]++;
    self->sum_seconds += seconds;
}

void metrics_count(request_metrics *self, const request_record *record) {
    for (status_count *entry = self->statuses; entry < self->statuses + METRICS_STATUSES_MAX;
         entry++) {
        if (entry->status == record->status || entry->status == 0) {
            *entry = (status_count){record->status, entry->count + 1};
            break;
        }
    }
    if (record->is_generation) {
        observe(&self->duration, record->elapsed_ns);
    }
    if (record->first_token_ns > 0) {
        observe(&self->first_token, record->first_token_ns);
    }
    if (record->first_token_ns > 0 && record->usage.generated > 1) {
        observe(&self->token_interval,
                (record->elapsed_ns - record->first_token_ns) / (record->usage.generated - 1));
    }
}

/* ---- Writing. Label values are our own words, so none needs an escape. ---- */

static void put_family(const char *name, const char *type, const char *help, writer *out) {
    writer_format(out, "# HELP plimsoll_%s %s.\n# TYPE plimsoll_%s %s\n", name, help, name, type);
}

/* A counter if its name says so. */
static void put_single(const char *name, const char *help, uint64_t value, writer *out) {
    put_family(name, string_ends_with(string_from(name), "_total") ? "counter" : "gauge", help,
               out);
    writer_format(out, "plimsoll_%s %" PRIu64 "\n", name, value);
}

static void put_histogram(const char *name, const char *help, const histogram *self, writer *out) {
    put_family(name, "histogram", help, out);
    uint64_t count = 0;
    for (size_t i = 0; i < COUNT_OF(bounds_seconds); i++) {
        count += self->counts[i];
        writer_format(out, "plimsoll_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bounds_seconds[i],
                      count);
    }
    count += self->counts[METRICS_BUCKETS - 1];
    writer_format(out, "plimsoll_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    writer_format(out, "plimsoll_%s_sum %.9f\n", name, self->sum_seconds);
    writer_format(out, "plimsoll_%s_count %" PRIu64 "\n", name, count);
}

static uint64_t budget_of(const plim_device *device) {
    return device->budget_bytes;
}

static uint64_t planned_of(const plim_device *device) {
    return device->owned_bytes + device->runtime_bytes;
}

static uint64_t measured_of(const plim_device *device) {
    return device->measured_bytes;
}

static void put_devices(const char *name, const char *help, const server_report *report,
                        uint64_t (*bytes_of)(const plim_device *), writer *out) {
    put_family(name, "gauge", help, out);
    for (uint32_t i = 0; i < report->device_count; i++) {
        writer_format(out, "plimsoll_%s{device=\"%s\"} %" PRIu64 "\n", name,
                      report->devices[i].name, bytes_of(&report->devices[i]));
    }
}

static void put_engine(const plim_limits *limits, const plim_stats *stats, writer *out) {
    put_single("device_failed", "1 once the device has failed", stats->failed, out);
    put_single("kv_capacity_tokens", "Tokens that the KV pages hold", limits->kv_tokens, out);
    put_single("kv_held_tokens", "Tokens in the pages of live requests", stats->kv_tokens_held,
               out);
    put_single("kv_cached_tokens", "Tokens in pages kept for reuse", stats->kv_tokens_cached, out);
    put_single("running_requests", "Requests in a slot", stats->running, out);
    put_single("running_requests_limit", "Requests that may run", limits->max_requests, out);
    put_single("queued_requests", "Requests waiting to start or to resume", stats->queued, out);
    put_single("queued_requests_limit", "Requests that may wait", limits->max_queue, out);
    put_single("steps_total", "Steps of the engine", stats->steps, out);
    put_single("pauses_total", "Requests paused to make room", stats->pauses, out);
    put_single("cancels_total", "Requests given up before they finished", stats->cancels, out);
    put_single("prompt_tokens_total", "Prompt tokens of started requests", stats->prompt_tokens,
               out);
    put_single("cached_prompt_tokens_total", "Prompt tokens found in the prefix cache",
               stats->prompt_tokens_cached, out);
    put_single("generated_tokens_total", "Tokens generated", stats->generated_tokens, out);
}

void metrics_write(const request_metrics *self, const server_report *report,
                   const plim_stats *stats, writer *out) {
    put_devices("memory_budget_bytes", "Memory that the plan may use", report, budget_of, out);
    put_devices("memory_planned_bytes", "Memory in the plan", report, planned_of, out);
    put_devices("memory_measured_bytes", "Memory in use", report, measured_of, out);
    put_engine(&report->limits, stats, out);
    put_family("http_requests_total", "counter", "Finished requests, by status", out);
    for (size_t i = 0; i < METRICS_STATUSES_MAX && self->statuses[i].status != 0; i++) {
        writer_format(out, "plimsoll_http_requests_total{code=\"%d\"} %" PRIu64 "\n",
                      self->statuses[i].status, self->statuses[i].count);
    }
    put_histogram("generation_duration_seconds", "From a generation's arrival to its last byte",
                  &self->duration, out);
    put_histogram("time_to_first_token_seconds", "From a generation's arrival to its first token",
                  &self->first_token, out);
    put_histogram("time_per_output_token_seconds", "A generation's mean time for each later token",
                  &self->token_interval, out);
    put_single("dropped_log_lines_total", "Lines lost because stderr was not being read",
               self->dropped_log_lines, out);
}
