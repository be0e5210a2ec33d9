/* Who may ask: the API key, and the checks that keep a web page in the user's browser from reaching
 * a server on the user's machine, directly or by pointing its own name at 127.0.0.1. */
#ifndef API_ACCESS_H
#define API_ACCESS_H

#include "api/server.h"
#include "http/http.h"

typedef struct access_rules {
    const server_settings *settings;
    bool is_loopback;
    char key[SERVER_KEY_BYTES_MAX]; /* padded with zeros */
    size_t key_length;              /* 0 lets everyone in */
} access_rules;

/* Refuses a key or an origin that no header could match. */
bool access_check_settings(const server_settings *settings, plim_error *error);

/* The settings have been checked, and outlive the rules. */
access_rules access_rules_for(const server_settings *settings, bool is_loopback);

/* The entry of --allow-origin that opens CORS to this request, or NULL. */
const char *access_open_origin(const access_rules *self, const http_request *request);

/* Returns 0, or the status of a refusal. */
int access_check(const access_rules *self, const http_request *request, bool needs_key,
                 plim_error *error);

#endif
