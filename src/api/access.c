#include "api/access.h"

#include <arpa/inet.h>
#include <llhttp.h>
#include <strings.h>

/* ---- Settings ---- */

static bool is_header_word(const char *text, size_t bytes_max) {
    size_t length = 0;
    while (text[length] > ' ' && text[length] <= '~') {
        length++;
    }
    return text[length] == '\0' && length > 0 && length <= bytes_max;
}

static bool is_origin(const char *text) {
    const char *separator = strstr(text, "://");
    return is_header_word(text, HTTP_ORIGIN_BYTES_MAX) && separator != NULL &&
           strchr(separator + strlen("://"), '/') == NULL;
}

bool access_check_settings(const server_settings *settings, plim_error *error) {
    if (settings->api_key != NULL && !is_header_word(settings->api_key, SERVER_KEY_BYTES_MAX)) {
        return error_field(error, "api_key",
                           "the API key must be 1 to %d printable ASCII characters, with no spaces",
                           SERVER_KEY_BYTES_MAX);
    }
    for (uint32_t i = 0; i < settings->origins.count; i++) {
        const char *origin = settings->origins.items[i];
        if (strcmp(origin, "*") != 0 && !is_origin(origin)) {
            return error_field(error, "allow_origin",
                               "--allow-origin takes * or an origin with no path, such as "
                               "https://example.com:8443, not '%.200s'",
                               origin);
        }
    }
    return true;
}

access_rules access_rules_for(const server_settings *settings, bool is_loopback) {
    access_rules rules = {.settings = settings, .is_loopback = is_loopback};
    if (settings->api_key != NULL) {
        rules.key_length = strlen(settings->api_key);
        memcpy(rules.key, settings->api_key, rules.key_length);
    }
    return rules;
}

/* ---- Hosts and origins ---- */

static bool is_named(string text, const char *name) {
    return text.length == strlen(name) && strncasecmp(text.data, name, text.length) == 0;
}

static const char *find_name(const server_names *names, string text) {
    for (uint32_t i = 0; i < names->count; i++) {
        if (strcmp(names->items[i], "*") == 0 || is_named(text, names->items[i])) {
            return names->items[i];
        }
    }
    return NULL;
}

static string without_port(string authority) {
    size_t end = authority.length;
    while (end > 0 && authority.data[end - 1] >= '0' && authority.data[end - 1] <= '9') {
        end--;
    }
    bool has_port = end > 0 && authority.data[end - 1] == ':';
    return has_port ? string_slice(authority, 0, end - 1) : authority;
}

static bool is_loopback_address(string name) {
    char text[INET_ADDRSTRLEN] = {0};
    struct in_addr address;
    memcpy(text, name.data, MIN(name.length, sizeof text - 1));
    return name.length < sizeof text && string_starts_with(name, "127.") &&
           inet_pton(AF_INET, text, &address) == 1;
}

static bool is_own_host(const access_rules *self, string authority) {
    const server_settings *settings = self->settings;
    string name = without_port(authority);
    return is_named(name, "localhost") || is_named(name, "[::1]") || is_loopback_address(name) ||
           (settings->host != NULL && is_named(name, settings->host)) ||
           find_name(&settings->hosts, name) != NULL;
}

/* An origin with no host, such as a sandboxed page's "null", is nobody's own. */
static bool is_own_origin(const access_rules *self, string origin, string host) {
    const char *separator = memmem(origin.data, origin.length, "://", strlen("://"));
    if (separator == NULL) {
        return false;
    }
    size_t start = (size_t)(separator - origin.data) + strlen("://");
    string authority = string_slice(origin, start, origin.length);
    return string_equal(authority, host) || is_own_host(self, authority);
}

const char *access_open_origin(const access_rules *self, const http_request *request) {
    string origin = request->headers[HTTP_HEADER_ORIGIN];
    return origin.length > 0 ? find_name(&self->settings->origins, origin) : NULL;
}

/* ---- The key ---- */

/* The time that this takes depends on neither the key nor how much of it was guessed. */
static bool is_key(const access_rules *self, string offered) {
    char padded[sizeof self->key] = {0};
    memcpy(padded, offered.data, MIN(offered.length, sizeof padded));
    volatile size_t difference = offered.length ^ self->key_length;
    for (size_t i = 0; i < sizeof padded; i++) {
        difference |= (unsigned char)(padded[i] ^ self->key[i]);
    }
    return difference == 0;
}

static bool has_key(const access_rules *self, const http_request *request) {
    string credentials = request->headers[HTTP_HEADER_AUTHORIZATION];
    size_t start = MIN(strlen("Bearer "), credentials.length);
    return (is_named(string_slice(credentials, 0, start), "Bearer ") &&
            is_key(self, string_slice(credentials, start, credentials.length))) ||
           is_key(self, request->headers[HTTP_HEADER_API_KEY]);
}

int access_check(const access_rules *self, const http_request *request, bool needs_key,
                 plim_error *error) {
    string host = request->headers[HTTP_HEADER_HOST];
    string origin = request->headers[HTTP_HEADER_ORIGIN];
    if (self->is_loopback && host.length > 0 && !is_own_host(self, host)) {
        error_describe(error, PLIM_ERROR_ARGUMENT, "",
                       "this server listens on loopback, and the Host header names '%.*s'; if that "
                       "name is yours, start the server with --allow-host NAME",
                       STRING_ARGUMENTS(host));
        return HTTP_STATUS_FORBIDDEN;
    }
    if (origin.length > 0 && !is_own_origin(self, origin, host) &&
        access_open_origin(self, request) == NULL) {
        error_describe(error, PLIM_ERROR_ARGUMENT, "",
                       "pages from '%.*s' may not use this server; start it with --allow-origin "
                       "ORIGIN for another site, or --allow-host NAME for a name of its own",
                       STRING_ARGUMENTS(origin));
        return HTTP_STATUS_FORBIDDEN;
    }
    if (needs_key && self->key_length > 0 && !has_key(self, request)) {
        error_describe(error, PLIM_ERROR_ARGUMENT, "",
                       "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or "
                       "'x-api-key: KEY'");
        return HTTP_STATUS_UNAUTHORIZED;
    }
    return 0;
}
