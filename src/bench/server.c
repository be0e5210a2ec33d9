/* A closed loop of streaming clients against /v1/completions, one thread for each. */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "api/json_text.h"
#include "base/json.h"
#include "base/math.h"
#include "bench/bench.h"
#include "bench/numbers.h"
#include "hub/libcurl.h"
#include "os/clock.h"

enum {
    LINE_BYTES_MAX = 16 * 1024,
    TOKEN_BYTES_MAX = 12, /* an id and its comma */
    FIELDS_BYTES_MAX = 512,
    STALL_TIMEOUT_SECONDS = 300,
};

typedef struct campaign {
    const bench_load *load;
    uint64_t seed;
    libcurl curl;
    char url[2048];
    atomic_uint next_request;
    double *first_token_ms; /* [request] */
    double *gaps_ms;        /* at most `output_tokens` for each request */
    atomic_size_t gap_count;
    atomic_bool failed;
    plim_error *error; /* written by whoever sets `failed` */
} campaign;

typedef struct client {
    campaign *campaign;
    pthread_t thread;
    uint32_t request;
    uint64_t last_ns;
    uint32_t event_count;
    int64_t completion_tokens;
    writer line;
    char line_storage[LINE_BYTES_MAX];
    char refusal[256]; /* the last line that was no event, or an error event */
    _Alignas(16) char json_storage[16 * LINE_BYTES_MAX];
} client;

/* ---- Reading a stream ---- */

static void note_event(client *self) {
    campaign *shared = self->campaign;
    uint64_t now_ns = os_now_ns();
    double waited_ms = (double)(now_ns - self->last_ns) / NS_PER_MS;
    self->last_ns = now_ns;
    if (self->event_count++ == 0) {
        shared->first_token_ms[self->request] = waited_ms;
    } else if (self->event_count <= shared->load->output_tokens) {
        shared->gaps_ms[shared->gap_count++] = waited_ms;
    }
}

static void read_line(client *self, string line) {
    yyjson_val *event = NULL;
    if (string_starts_with(line, "data:")) {
        arena memory = arena_over(self->json_storage, sizeof self->json_storage);
        plim_error ignored; /* "[DONE]" is not JSON */
        event =
            json_parse(string_slice(line, 5, line.length), 0, &memory, PLIM_ERROR_SYSTEM, &ignored);
    }
    if (string_starts_with(line, "{") || json_get(event, "error") != NULL) {
        (void)snprintf(self->refusal, sizeof self->refusal, "%.*s", STRING_ARGUMENTS(line));
    }
    if (yyjson_arr_size(json_get(event, "choices")) > 0) {
        note_event(self);
    }
    (void)json_integer(json_get(json_get(event, "usage"), "completion_tokens"),
                       &self->completion_tokens);
}

static size_t receive(const char *data, size_t size, size_t count, void *user) {
    client *self = user;
    for (size_t i = 0; i < size * count; i++) {
        if (data[i] == '\n') {
            read_line(self, writer_text(&self->line));
            self->line.length = 0;
        } else {
            writer_append(&self->line, (string){data + i, 1});
        }
    }
    return self->campaign->failed ? 0 : size * count;
}

/* ---- One client ---- */

static void write_body(const client *self, writer *out) {
    const bench_load *load = self->campaign->load;
    writer_put(out, "{");
    if (load->model != NULL) {
        json_put_string_member(out, "model", load->model);
    }
    json_put_count_member(out, "max_tokens", load->output_tokens);
    writer_put(out, ",\"ignore_eos\":true,\"temperature\":0,\"stream\":true,"
                    "\"stream_options\":{\"include_usage\":true},\"prompt\":");
    uint64_t generator = self->campaign->seed + self->request;
    for (uint32_t i = 0; i < load->prompt_tokens; i++) {
        writer_put(out, i == 0 ? "[" : ",");
        json_put_count(out, (uint64_t)numbers_random_token(&generator, load->vocabulary));
    }
    writer_put(out, "]}");
}

static bool send_request(client *self, CURL *handle, writer body, plim_error *error) {
    const campaign *shared = self->campaign;
    write_body(self, &body);
    shared->curl.set(handle, CURLOPT_POSTFIELDSIZE, (long)writer_text(&body).length);
    shared->curl.set(handle, CURLOPT_POSTFIELDS, body.data);
    self->line = writer_over(self->line_storage, sizeof self->line_storage);
    self->refusal[0] = '\0';
    self->event_count = 0;
    self->completion_tokens = 0;
    self->last_ns = os_now_ns();

    char failure[CURL_ERROR_SIZE] = "";
    shared->curl.set(handle, CURLOPT_ERRORBUFFER, failure);
    CURLcode result = shared->curl.perform(handle);
    shared->curl.set(handle, CURLOPT_ERRORBUFFER, NULL);
    read_line(self, writer_text(&self->line));
    long status = 0;
    shared->curl.get(handle, CURLINFO_RESPONSE_CODE, &status);
    if (result != CURLE_OK) {
        return error_set(error, PLIM_ERROR_SYSTEM, "%s: %s", shared->url, failure);
    }
    if (status != 200 || self->refusal[0] != '\0') {
        return error_set(error, PLIM_ERROR_SYSTEM, "%s answered %ld: %s", shared->url, status,
                         self->refusal);
    }
    return self->completion_tokens == shared->load->output_tokens ||
           error_set(error, PLIM_ERROR_SYSTEM,
                     "%s reported %" PRId64 " tokens where %" PRIu32
                     " were asked for; it must honour "
                     "ignore_eos and include_usage, and have the context",
                     shared->url, self->completion_tokens, shared->load->output_tokens);
}

static bool send_requests(client *self, CURL *handle, writer body, plim_error *error) {
    campaign *shared = self->campaign;
    if (handle == NULL || body.data == NULL) {
        return error_set(error, PLIM_ERROR_MEMORY, "no memory for a client");
    }
    /* An empty Expect, since waiting for "100 Continue" would count as the server's time. */
    struct curl_slist no_expect = {(char *)"Expect:", NULL};
    struct curl_slist headers = {(char *)"Content-Type: application/json", &no_expect};
    shared->curl.set(handle, CURLOPT_URL, shared->url);
    shared->curl.set(handle, CURLOPT_HTTPHEADER, &headers);
    shared->curl.set(handle, CURLOPT_NOSIGNAL, 1L);
    shared->curl.set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    shared->curl.set(handle, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_SECONDS);
    shared->curl.set(handle, CURLOPT_WRITEFUNCTION, receive);
    shared->curl.set(handle, CURLOPT_WRITEDATA, self);
    while (!shared->failed && (self->request = shared->next_request++) < shared->load->requests) {
        if (!send_request(self, handle, body, error)) {
            return false;
        }
    }
    return true;
}

static void fail(campaign *self, const plim_error *error) {
    if (!atomic_exchange(&self->failed, true)) {
        *self->error = *error;
    }
}

static void *run_client(void *argument) {
    client *self = argument;
    const bench_load *load = self->campaign->load;
    size_t name_bytes = load->model != NULL ? 6 * strlen(load->model) : 0; /* escaped at worst */
    size_t capacity = FIELDS_BYTES_MAX + name_bytes + (size_t)load->prompt_tokens * TOKEN_BYTES_MAX;
    writer body = writer_over(malloc(capacity), capacity);
    CURL *handle = self->campaign->curl.open();
    plim_error error;
    if (!send_requests(self, handle, body, &error)) {
        fail(self->campaign, &error);
    }
    self->campaign->curl.close(handle);
    free(body.data);
    return NULL;
}

/* ---- All of them ---- */

static bool set_url(campaign *self, plim_error *error) {
    string base = string_from(self->load->url);
    if (!string_starts_with(base, "http://") && !string_starts_with(base, "https://")) {
        return error_field(error, "url", "--url starts with http:// or https://, unlike '%.*s'",
                           STRING_ARGUMENTS(base));
    }
    static const char *const endings[] = {"/", "/completions", "/v1"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        base.length -= string_ends_with(base, endings[i]) ? strlen(endings[i]) : 0;
    }
    writer out = writer_over(self->url, sizeof self->url - 1);
    writer_append(&out, base);
    writer_put(&out, "/v1/completions");
    return !writer_overflowed(&out) || error_field(error, "url", "--url is too long");
}

static bench_spread spread_of(double *values_ms, size_t count) {
    return (bench_spread){numbers_quantile(values_ms, count, 0.5),
                          numbers_quantile(values_ms, count, 0.99)};
}

static bool run_campaign(campaign *self, client *clients, bench_service *result) {
    const bench_load *load = self->load;
    if (clients == NULL || self->first_token_ms == NULL || self->gaps_ms == NULL) {
        return error_set(self->error, PLIM_ERROR_MEMORY, "no memory for that many measurements");
    }
    uint64_t start_ns = os_now_ns();
    uint32_t started = 0;
    for (; started < load->clients; started++) {
        clients[started].campaign = self;
        if (pthread_create(&clients[started].thread, NULL, run_client, &clients[started]) != 0) {
            plim_error error;
            error_describe(&error, PLIM_ERROR_SYSTEM, "", "cannot start client %" PRIu32,
                           started + 1);
            fail(self, &error);
            break;
        }
    }
    for (uint32_t i = 0; i < started; i++) {
        pthread_join(clients[i].thread, NULL);
    }
    double seconds = (double)(os_now_ns() - start_ns) / NS_PER_SECOND;
    *result = (bench_service){
        .tokens_per_second = (double)load->requests * load->output_tokens / seconds,
        .first_token = spread_of(self->first_token_ms, load->requests),
        .gap = spread_of(self->gaps_ms, self->gap_count),
    };
    return !self->failed;
}

bool bench_server(const bench_load *load, uint64_t seed, bench_service *result, plim_error *error) {
    campaign self = {.load = load, .seed = seed, .error = error};
    if (!set_url(&self, error) || !libcurl_load(&self.curl, error)) {
        return false;
    }
    self.first_token_ms = calloc(load->requests, sizeof(double));
    self.gaps_ms = calloc((size_t)load->requests * load->output_tokens, sizeof(double));
    client *clients = calloc(load->clients, sizeof(client));
    bool succeeded = run_campaign(&self, clients, result);
    free(clients);
    free(self.gaps_ms);
    free(self.first_token_ms);
    return succeeded;
}
