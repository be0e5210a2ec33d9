/* Measurements of speed: of an engine through its public API, or of any server over HTTP. Prompts
 * are random token ids, so that no cache can answer them. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "base/error.h"

typedef enum bench_kind {
    BENCH_PREFILL,
    BENCH_DECODE,
} bench_kind;

/* `batch` requests, each `depth` tokens into its context, read or generate `length` more. */
typedef struct bench_case {
    bench_kind kind;
    uint32_t batch;
    uint32_t depth;
    uint32_t length;
} bench_case;

/* The context that each of the case's requests needs. */
uint64_t bench_context(const bench_case *self);

/* PLIM_ERROR_TOO_LONG, with the numbers, if the case is beyond the engine's limits. */
bool bench_engine(plim_engine *engine, const bench_case *what, uint64_t seed,
                  double *tokens_per_second, plim_error *error);

/* The least that a decode case must read from memory for each token. */
double bench_bytes_per_token(const plim_model_info *model, const bench_case *what);

/* `clients` each send a streamed completion, read it to its end, and send another. */
typedef struct bench_load {
    const char *url;   /* the server's, with or without /v1 */
    const char *model; /* or NULL */
    uint32_t clients;
    uint32_t requests; /* in all */
    uint32_t prompt_tokens;
    uint32_t output_tokens;
    uint32_t vocabulary; /* prompts use ids below this */
} bench_load;

typedef struct bench_spread {
    double median_ms;
    double p99_ms;
} bench_spread;

typedef struct bench_service {
    double tokens_per_second; /* of output */
    bench_spread first_token;
    bench_spread gap; /* between a stream's events */
} bench_service;

/* Fails if any request does, or yields another number of tokens than was asked for. */
bool bench_server(const bench_load *load, uint64_t seed, bench_service *result, plim_error *error);

#endif
