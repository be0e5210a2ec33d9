/* What a Plimsoll server says of itself at GET /memory. */
#ifndef SOAK_ACCOUNT_H
#define SOAK_ACCOUNT_H

#include "bench/requester.h"
#include "soak/holes.h"

typedef struct account {
    soak_limits limits;
    uint64_t host_planned_bytes;
    uint64_t gpu_planned_bytes; /* over all of its GPUs; 0 if it uses none */
    uint64_t gpu_measured_bytes;
    uint64_t open_requests;
    uint64_t held_tokens;
    uint64_t steps;
    uint64_t pauses;
    uint64_t cancels;
    bool has_several_models;
    bool uses_only_the_cpu; /* and so answers the same in any batch */
} account;

/* Changes `self` only if the reply is Plimsoll's, and returns whether it was. */
bool account_ask(account *self, requester *connection, uint32_t timeout_ms, call_result *result);

#endif
