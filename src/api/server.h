/* The HTTP server with one model, as the command line sees it. catalogue.h is for several.
 *
 *     server_bind                              a busy port fails before any weight is read
 *     plim_open
 *     plim_plan, with server_reserve           the limits leave room for the server's regions
 *     server_describe                          `plan` prints this and stops
 *     plim_start
 *     server_run                               until SIGTERM or SIGINT
 *     plim_close, server_unbind
 */
#ifndef API_SERVER_H
#define API_SERVER_H

#include "base/writer.h"
#include "plan/plan.h"

enum {
    SERVER_KEY_BYTES_MAX = 256,
    SERVER_NAMES_MAX = 16,
    SERVER_MODELS_MAX = 256,
    SERVER_DEVICES_MAX = PLAN_DEVICES_MAX, /* the host, and the GPUs of all models */
};

/* "*" stands for every name. */
typedef struct server_names {
    const char *items[SERVER_NAMES_MAX];
    uint32_t count;
} server_names;

typedef enum server_log_format {
    SERVER_LOG_TEXT,
    SERVER_LOG_JSON,
    SERVER_LOG_OFF,
} server_log_format;

/* For TGI's routes. Each can only lower what the server allows anyway. */
typedef struct tgi_limits {
    uint32_t input_tokens;
    uint32_t best_of;
    uint32_t stop_count;
} tgi_limits;

/* A field left zero takes its default, except for `port`. */
typedef struct server_settings {
    const char *host;       /* a name or an address; "127.0.0.1" */
    uint16_t port;          /* 0 picks a free one */
    const char *model_name; /* in replies and in /v1/models */

    const char *api_key;  /* NULL lets everyone in */
    server_names hosts;   /* the server's own names, beside loopback's */
    server_names origins; /* whose pages may use it, under CORS */
    server_log_format log_format;
    const char *notify_socket; /* where systemd waits for "ready", or NULL */
    tgi_limits tgi;
    const char *state_dir;      /* for snapshots; NULL keeps none */
    uint64_t state_quota_bytes; /* 16 GiB */

    uint32_t max_connections;  /* enough for every request that may run or wait, and some more */
    uint32_t max_body_bytes;   /* the engine's `body_bytes`; at most 512 MiB */
    uint32_t read_timeout_ms;  /* for a request's head, and again for its body; 30 s */
    uint32_t write_timeout_ms; /* for a client that takes none of its reply; 60 s */
    uint32_t idle_timeout_ms;  /* between the requests of one connection; 120 s */
    uint32_t drain_delay_ms;   /* of serving on after a signal, with health failing; none */
    uint32_t drain_timeout_ms; /* for open requests, after a signal; 30 s */
    uint32_t heartbeat_ms;     /* the longest that a stream is silent; 10 s */
} server_settings;

/* ---- The plan ---- */

/* For plim_plan_options.reserve, with the server_settings as `user`. */
uint64_t server_reserve(void *settings, const plim_limits *limits);

enum {
    SERVER_REGIONS_MAX = PLAN_REGIONS_MAX + 24,
    SERVER_REPORT_JSON_BYTES = 128 * 1024, /* holds any report */
};

/* The plan of the whole process. Its strings live as long as the engine and the settings. */
typedef struct server_report {
    const char *model_name;
    plim_model_info model;
    plim_limits limits;
    uint32_t max_connections;
    uint32_t max_body_bytes;
    uint64_t host_bytes;                     /* every class but the kernel's */
    plim_device devices[SERVER_DEVICES_MAX]; /* the host's totals include the server's regions */
    uint32_t device_count;
    bool uses_driver;                        /* on any of them */
    plim_region regions[SERVER_REGIONS_MAX]; /* the engine's, then the server's */
    uint32_t region_count;
} server_report;

/* The engine must have been planned. */
void server_describe(const server_settings *settings, plim_engine *engine, server_report *report);

/* The engine's part alone, with no name. */
void server_describe_engine(plim_engine *engine, server_report *report);

/* One JSON object, with no newline. `stats` is NULL for a plan that is not being served; with it
 * come the counters and the measured use. */
void server_write_report(const server_report *report, const plim_stats *stats, writer *out);

/* "owned", "runtime" or "kernel". */
const char *server_class_name(plim_memory_class memory_class);

/* ---- Serving ---- */

typedef struct server_listener {
    int descriptor;
    char url[300]; /* "http://HOST:PORT", with the port that was picked */
} server_listener;

/* Checks the settings and takes the port. Clients that connect before server_run wait until then.
 */
bool server_bind(const server_settings *settings, server_listener *listener, plim_error *error);

/* Does nothing after a failed server_bind, or once server_run has closed the listener. */
void server_unbind(server_listener *listener);

/* Commits the server's regions, checks the resident set against the plan, writes "ready: URL" to
 * stderr and serves a started engine. SIGTERM or SIGINT closes the listener and lets open requests
 * finish; a second signal or `drain_timeout_ms` ends them. Returns true after that. */
bool server_run(const server_settings *settings, server_listener *listener, plim_engine *engine,
                plim_error *error);

#endif
