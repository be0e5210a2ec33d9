/* Counts of finished requests, and all of the server's figures in Prometheus's text format. */
#ifndef API_METRICS_H
#define API_METRICS_H

#include "api/record.h"
#include "api/server.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

enum {
    METRICS_BUCKETS = 17,
    METRICS_STATUSES_MAX = 24, /* more than the server has */
};

typedef struct histogram {
    uint64_t counts[METRICS_BUCKETS]; /* not cumulative */
    double sum_seconds;
} histogram;

typedef struct status_count {
    int status; /* 0 while the entry is unused */
    uint64_t count;
} status_count;

/* Ready when zeroed. */
typedef struct request_metrics {
    status_count statuses[METRICS_STATUSES_MAX];
    histogram duration;
    histogram first_token;
    histogram token_interval;
    uint64_t dropped_log_lines;
} request_metrics;

void metrics_count(request_metrics *self, const request_record *record);

/* The report's devices have their measured use. */
void metrics_write(const request_metrics *self, const server_report *report,
                   const plim_stats *stats, writer *out);

#endif
