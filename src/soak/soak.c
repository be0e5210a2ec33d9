/* The watching thread: starts or finds the server, samples its memory while the load runs, and
 * notices when it dies or hangs. */
#include "soak/soak.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/math.h"
#include "os/clock.h"
#include "soak/account.h"
#include "soak/child.h"
#include "soak/gauge.h"
#include "soak/load.h"

enum {
    SAMPLE_PERIOD_MS = 100,
    ACCOUNT_TIMEOUT_MS = 1000,
    DURATION_DEFAULT_MS = 60 * 1000,
    PATIENCE_DEFAULT_MS = 120 * 1000,
    MAX_REQUESTS_ASSUMED = 4, /* of a server that does not say */
    SPARE_CLIENTS = 4,        /* beyond two for each request that may run */
    CLIENTS_DEFAULT_MAX = 256,
};

typedef struct watch {
    soak_options options;
    soak_report *report;
    int signals;
    bool is_interrupted;
    child server;
    gauge gauge;
    destination destination;
    requester connection;
    account first_account;
    account account; /* the latest */
    gauge_reading first_reading;
    uint64_t started_ns;
    uint64_t request_count;
} watch;

static uint64_t ms_since(uint64_t then_ns) {
    return (os_now_ns() - then_ns) / NS_PER_MS;
}

/* Waits one period, and meanwhile reads the server's log. False once we are told to stop. */
static bool rest(watch *self) {
    uint64_t began_ns = os_now_ns();
    for (uint64_t ms = 0; ms < SAMPLE_PERIOD_MS && !self->is_interrupted; ms = ms_since(began_ns)) {
        struct pollfd sources[] = {{self->signals, POLLIN, 0}, {self->server.log, POLLIN, 0}};
        (void)poll(sources, COUNT_OF(sources), (int)(SAMPLE_PERIOD_MS - ms));
        self->is_interrupted = sources[0].revents != 0;
        child_read_log(&self->server);
    }
    return !self->is_interrupted;
}

/* ---- Samples ---- */

static void add_figure(memory_figures *figures, uint64_t bytes) {
    figures->peak_bytes = MAX(figures->peak_bytes, bytes);
    figures->final_bytes = bytes;
}

static void record(watch *self, const gauge_reading *reading) {
    soak_report *report = self->report;
    sample now = {
        .seconds = (double)(os_now_ns() - self->started_ns) / NS_PER_SECOND,
        .requests = self->request_count,
        .host_bytes = reading->anonymous_bytes,
        .file_bytes = reading->file_bytes,
        .gpu_bytes = report->gpu_source == GPU_FROM_SERVER ? self->account.gpu_measured_bytes
                                                           : reading->gpu_bytes,
    };
    add_figure(&report->host, now.host_bytes);
    add_figure(&report->gpu, now.gpu_bytes);
    series_add(&report->series, now);
    report->seconds = now.seconds;
    report->server_seconds = reading->processor_seconds - self->first_reading.processor_seconds;
    report->resident_peak_bytes = reading->resident_peak_bytes;
    report->pauses = self->account.pauses - self->first_account.pauses;
    report->cancels = self->account.cancels - self->first_account.cancels;
    if (self->options.progress != NULL) {
        self->options.progress(self->options.user, &now);
    }
}

static void report_death(watch *self) {
    plim_error how = {.message = "the server has exited"};
    if (self->server.pid == 0) {
        report_fault(self->report, FAULT_DEATH, "process %" PRIu32 " has ended", self->options.pid);
        return;
    }
    child_end(&self->server);
    (void)child_succeeded(&self->server, &how);
    report_fault(self->report, FAULT_DEATH, "%s; its last line was: %s", how.message,
                 self->server.last_line);
}

/* False if the server has died. */
static bool take_sample(watch *self, bool *has_new_account) {
    call_result unused;
    *has_new_account = self->report->has_plan &&
                       account_ask(&self->account, &self->connection, ACCOUNT_TIMEOUT_MS, &unused);
    gauge_reading reading;
    if (!gauge_read(&self->gauge, &reading)) {
        report_death(self);
        return false;
    }
    record(self, &reading);
    return true;
}

/* ---- Before the load ---- */

static bool start_server(watch *self, plim_error *error) {
    if (!child_start(&self->server, self->options.server_words, error)) {
        return false;
    }
    while (self->server.url[0] == '\0') {
        if (self->server.log < 0) {
            return error_set(error, PLIM_ERROR_SYSTEM, "the server did not start");
        }
        if (!rest(self)) {
            return error_set(error, PLIM_ERROR_SYSTEM, "interrupted");
        }
    }
    self->options.url = self->server.url;
    self->options.pid = (uint32_t)self->server.pid;
    return true;
}

static bool find_limits(watch *self, plim_error *error) {
    soak_report *report = self->report;
    const char *url = self->destination.url;
    call_result result;
    uint64_t began_ns = os_now_ns();
    do {
        report->has_plan =
            account_ask(&self->account, &self->connection, 5 * ACCOUNT_TIMEOUT_MS, &result);
    } while (result.end == CALL_LEFT && ms_since(began_ns) < self->options.patience_ms &&
             rest(self));
    if (result.end != CALL_ANSWERED) {
        return error_set(error, PLIM_ERROR_SYSTEM, "no server answers at %s. %s", url, result.note);
    }
    if (result.status == 401) {
        return error_field(error, "api_key", "%s needs its API key: give --api-key-file", url);
    }
    if (self->account.has_several_models) {
        return error_field(error, "url",
                           "%s loads models on demand, so its memory is meant to move; soak one "
                           "model at a time",
                           url);
    }
    soak_limits *limits = &report->limits;
    *limits = report->has_plan ? self->account.limits : self->options.limits;
    limits->max_requests = limits->max_requests != 0 ? limits->max_requests : MAX_REQUESTS_ASSUMED;
    if (limits->context == 0) {
        return error_field(error, "context", "%s does not report its limits; give its --context",
                           url);
    }
    return limits->context >= HOLES_CONTEXT_MIN ||
           error_field(error, "context", "a soak needs a context of %d or more, not %" PRIu32,
                       HOLES_CONTEXT_MIN, limits->context);
}

static void begin_report(watch *self) {
    const soak_options *options = &self->options;
    soak_report *report = self->report;
    uint64_t clients = 2 * (uint64_t)report->limits.max_requests + SPARE_CLIENTS;
    report->clients =
        options->clients != 0 ? options->clients : (uint32_t)MIN(clients, CLIENTS_DEFAULT_MAX);
    report->seed = options->seed;
    bool has_gpu = self->account.gpu_planned_bytes != 0;
    report->is_exact = options->is_deterministic || self->account.uses_only_the_cpu;
    report->gpu_source = self->first_reading.gpu_bytes != 0 ? GPU_FROM_DRIVER
                         : has_gpu                          ? GPU_FROM_SERVER
                                                            : GPU_NONE;
    report->host.planned_bytes = self->account.host_planned_bytes;
    report->gpu.planned_bytes = self->account.gpu_planned_bytes;
    self->first_account = self->account;
    self->started_ns = os_now_ns();
    record(self, &self->first_reading);
    report->host.start_bytes = report->host.final_bytes;
    report->gpu.start_bytes = report->gpu.final_bytes;
}

static bool meet_server(watch *self, plim_error *error) {
    const soak_options *options = &self->options;
    if (!destination_init(&self->destination, options->url, options->api_key, error)) {
        return false;
    }
    if (!self->destination.is_loopback) {
        return error_field(error, "url",
                           "a soak overloads a server on this machine, so --url must name "
                           "127.0.0.1, localhost or [::1]");
    }
    /* Before any request, so that not even the first may take memory unseen. */
    gauge_open(&self->gauge, (pid_t)options->pid);
    if (!gauge_read(&self->gauge, &self->first_reading)) {
        return error_field(error, "pid", "there is no process %" PRIu32 " to measure",
                           options->pid);
    }
    return requester_open(&self->connection, &self->destination, error) && find_limits(self, error);
}

/* ---- Under load ---- */

/* A request may rightly wait for any time, so a hang is when nothing at all moves. One request that
 * is lost shows at the end of its round. Returns whether the server is still worth asking. */
static bool watch_load(watch *self, load *running) {
    const soak_options *options = &self->options;
    uint64_t progress = 0;
    uint64_t moved_ns = os_now_ns();
    bool has_new_account;
    while (!load_is_over(running) && rest(self)) {
        self->request_count = load_request_count(running);
        if (!take_sample(self, &has_new_account)) {
            return false;
        }
        uint64_t latest = load_progress(running) + self->account.steps;
        moved_ns = latest != progress ? os_now_ns() : moved_ns;
        progress = latest;
        if (ms_since(moved_ns) > options->patience_ms) {
            report_fault(self->report, FAULT_HANG, "requests were open, and nothing moved for %g s",
                         options->patience_ms / 1e3);
            return false;
        }
        if (options->duration_ms != 0 && ms_since(self->started_ns) >= options->duration_ms) {
            load_drain(running);
            /* What is open now is long, and not stuck, if it has moved since the time was up. */
            uint64_t last_move_ms = (moved_ns - self->started_ns) / NS_PER_MS;
            if (last_move_ms > (uint64_t)options->duration_ms + options->patience_ms) {
                break;
            }
        }
    }
    return !self->is_interrupted;
}

/* With every client gone, the server must hold nothing. */
static bool await_quiet(watch *self) {
    const account *latest = &self->account;
    uint64_t began_ns = os_now_ns();
    bool has_new_account;
    while (rest(self) && take_sample(self, &has_new_account)) {
        if (!self->report->has_plan ||
            (has_new_account && latest->open_requests == 0 && latest->held_tokens == 0)) {
            return true;
        }
        if (ms_since(began_ns) > self->options.patience_ms) {
            report_fault(self->report, FAULT_HANG,
                         "with every client gone, it still held %" PRIu64 " requests and %" PRIu64
                         " tokens",
                         latest->open_requests, latest->held_tokens);
            break;
        }
    }
    return false;
}

static void stop_server(watch *self) {
    uint64_t began_ns = os_now_ns();
    (void)kill(self->server.pid, SIGTERM);
    while (self->server.log >= 0 && ms_since(began_ns) <= self->options.patience_ms && rest(self)) {
    }
    bool has_ended = self->server.log < 0;
    child_end(&self->server);
    plim_error how;
    if (has_ended && !child_succeeded(&self->server, &how)) {
        report_fault(self->report, FAULT_DEATH, "on SIGTERM, %s", how.message);
    } else if (!has_ended && !self->is_interrupted) {
        report_fault(self->report, FAULT_HANG, "the server did not exit on SIGTERM");
    }
}

/* ---- The verdict ---- */

static void judge_growth(soak_report *report, const char *name, const memory_figures *figures) {
    if (figures->peak_bytes > figures->start_bytes) {
        report_fault(report, FAULT_GROWTH, "%s memory grew by %s", name,
                     size_in_words(figures->peak_bytes - figures->start_bytes).text);
    }
}

static void judge_plan(soak_report *report, const char *name, uint64_t peak_bytes,
                       uint64_t planned_bytes) {
    if (planned_bytes != 0 && peak_bytes > planned_bytes) {
        report_fault(report, FAULT_OVER_PLAN, "%s memory was %s above the plan", name,
                     size_in_words(peak_bytes - planned_bytes).text);
    }
}

static void judge(const watch *self) {
    soak_report *report = self->report;
    judge_growth(report, "host", &report->host);
    judge_growth(report, "GPU", &report->gpu);
    judge_plan(report, "host", MAX(report->resident_peak_bytes, report->host.peak_bytes),
               report->host.planned_bytes);
    judge_plan(report, "GPU", report->gpu.peak_bytes, report->gpu.planned_bytes);
    if (self->is_interrupted) {
        report_fault(report, FAULT_INCONCLUSIVE, "the run was interrupted");
    } else if (!report_has_passed(report)) {
        return;
    } else if (report->server_seconds <= 0) {
        report_fault(report, FAULT_INCONCLUSIVE,
                     "process %" PRIu32 " did no work, so it is not the server", self->options.pid);
    } else if (report_total(report).compared == 0) {
        report_fault(report, FAULT_INCONCLUSIVE,
                     "no answer could be compared with a solo run; give it more time or requests");
    }
}

static bool run(watch *self, plim_error *error) {
    const soak_options *options = &self->options;
    if ((options->server_words != NULL && !start_server(self, error)) ||
        !meet_server(self, error)) {
        return false;
    }
    begin_report(self);
    uint64_t requests = options->requests != 0 ? options->requests : UINT64_MAX;
    load *running = load_start(&self->destination, options->model, requests, self->report, error);
    if (running == NULL) {
        return false;
    }
    bool is_sound = watch_load(self, running);
    load_stop(running);
    tally total = report_total(self->report);
    self->request_count = report_requests(&total);
    if (is_sound && await_quiet(self) && self->server.pid != 0) {
        stop_server(self);
    }
    judge(self);
    return true;
}

bool soak_run(const soak_options *options, soak_report *report, plim_error *error) {
    *report = (soak_report){.lock = PTHREAD_MUTEX_INITIALIZER};
    watch self = {.options = *options, .report = report, .server.log = -1};
    if (options->requests == 0 && options->duration_ms == 0) {
        self.options.duration_ms = DURATION_DEFAULT_MS;
    }
    self.options.patience_ms =
        options->patience_ms != 0 ? options->patience_ms : PATIENCE_DEFAULT_MS;

    /* They stay blocked, so that a second Ctrl-C cannot cut the verdict short. */
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGHUP);
    (void)pthread_sigmask(SIG_BLOCK, &endings, NULL);
    self.signals = signalfd(-1, &endings, SFD_CLOEXEC);
    if (self.signals < 0) {
        return error_errno(error, PLIM_ERROR_SYSTEM, "cannot watch for signals");
    }
    bool has_run = run(&self, error);
    child_end(&self.server);
    requester_close(&self.connection);
    gauge_close(&self.gauge);
    close(self.signals);
    return has_run;
}
