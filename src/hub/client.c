#include "hub/client.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/math.h"
#include "base/writer.h"

enum {
    REDIRECTS_MAX = 10,
    /* Attempts in a row that bring no new byte. The pause between them doubles. */
    ATTEMPTS_MAX = 4,
    FIRST_PAUSE_US = 250000,
    CONNECT_TIMEOUT_SECONDS = 15,
    STALL_TIMEOUT_SECONDS = 60,
    RECEIVE_BUFFER_BYTES = 512 * 1024,
    /* Of a redirect's or a refusal's body, which nobody reads. */
    IGNORED_BYTES_MAX = 1024 * 1024,
};

/* One request and its reply. */
typedef struct exchange {
    hub_client *client;
    hub_transfer *transfer;
    plim_error *error;
    bool sink_failed;
    uint64_t position; /* in the whole file, of the body's next byte */
    char code[64];     /* the hub's name for a refusal */
    char reason[256];  /* and its words */
} exchange;

typedef enum outcome {
    OUTCOME_DONE,
    OUTCOME_FAILED,
    OUTCOME_TRY_AGAIN,
} outcome;

hub_path client_escape(const char *text, bool keeps_slashes) {
    hub_path escaped = {0};
    writer out = writer_over(escaped.text, sizeof escaped.text - 1);
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
        bool is_plain = (*at < 0x80 && isalnum(*at)) || strchr("-._~", *at) != NULL ||
                        (keeps_slashes && *at == '/');
        writer_format(&out, is_plain ? "%c" : "%%%02X", *at);
    }
    return escaped;
}

static long reply_status(const hub_client *self) {
    long status = 0;
    self->curl.get(self->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* ---- Receiving ---- */

/* The value, if the line is the named header, or else NULL. */
static const char *header_value(const char *line, const char *name) {
    size_t length = strlen(name);
    bool matches = strncasecmp(line, name, length) == 0 && line[length] == ':';
    return matches ? line + length + 1 + strspn(line + length + 1, " \t") : NULL;
}

/* <URL>; rel="next", perhaps among other links. */
static void read_next_page(const char *links, hub_path *next) {
    const char *relation = strstr(links, "rel=\"next\"");
    const char *start = relation == NULL ? NULL : memrchr(links, '<', (size_t)(relation - links));
    if (start != NULL) {
        *next = path_format("%.*s", (int)strcspn(start + 1, ">"), start + 1);
    }
}

static size_t receive_header(char *data, size_t size, size_t count, void *user) {
    exchange *self = user;
    hub_path line = path_format("%.*s", (int)(size * count), data);
    line.text[strcspn(line.text, "\r\n")] = '\0';
    const char *code = header_value(line.text, "X-Error-Code");
    const char *reason = header_value(line.text, "X-Error-Message");
    const char *links = header_value(line.text, "Link");
    const char *range = header_value(line.text, "Content-Range");
    if (code != NULL) {
        (void)snprintf(self->code, sizeof self->code, "%s", code);
    } else if (reason != NULL) {
        (void)snprintf(self->reason, sizeof self->reason, "%s", reason);
    } else if (links != NULL) {
        read_next_page(links, &self->transfer->next_page);
    } else if (range != NULL) {
        self->position = strtoull(range + strcspn(range, "0123456789"), NULL, 10);
    }
    return size * count;
}

static bool is_complete(const hub_transfer *transfer) {
    return transfer->end != 0 && transfer->offset == transfer->end;
}

/* A server may ignore a range and send the whole file, so bytes outside it are dropped here. */
static size_t receive_body(char *data, size_t size, size_t count, void *user) {
    exchange *self = user;
    hub_transfer *transfer = self->transfer;
    size_t length = size * count;
    uint64_t start = self->position;
    self->position += length;
    if (reply_status(self->client) / 100 != 2) {
        return self->position <= IGNORED_BYTES_MAX ? length : 0;
    }
    if (start > transfer->offset || is_complete(transfer)) {
        return 0;
    }
    uint64_t end = transfer->end != 0 ? MIN(transfer->end, self->position) : self->position;
    if (end > transfer->offset) {
        string wanted = {data + (transfer->offset - start), end - transfer->offset};
        self->sink_failed = !transfer->sink(transfer->user, transfer->offset, wanted, self->error);
        transfer->offset = end;
    }
    return self->sink_failed ? 0 : length;
}

/* ---- Opening ---- */

static void configure(hub_client *self) {
    CURL *handle = self->handle;
    self->curl.set(handle, CURLOPT_USERAGENT, "plimsoll/" PLIM_VERSION);
    self->curl.set(handle, CURLOPT_ERRORBUFFER, self->failure);
    self->curl.set(handle, CURLOPT_HEADERFUNCTION, receive_header);
    self->curl.set(handle, CURLOPT_WRITEFUNCTION, receive_body);
    self->curl.set(handle, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);
    self->curl.set(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_SECONDS);
    self->curl.set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    self->curl.set(handle, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_SECONDS);
    /* libcurl reads the proxy variables itself, but of these only its command-line tool does. */
    const char *bundle = source_variable("CURL_CA_BUNDLE", "SSL_CERT_FILE");
    if (bundle != NULL) {
        self->curl.set(handle, CURLOPT_CAINFO, bundle);
        self->curl.set(handle, CURLOPT_PROXY_CAINFO, bundle);
    }
    const char *proxy = source_variable("http_proxy", "HTTP_PROXY");
    if (proxy != NULL && string_starts_with(string_from(self->source->endpoint.text), "http:")) {
        self->curl.set(handle, CURLOPT_PROXY, proxy);
    }
}

bool client_open(hub_client *self, const hub_source *source, plim_error *error) {
    *self = (hub_client){.source = source};
    if (!libcurl_load(&self->curl, error)) {
        return false;
    }
    self->handle = self->curl.open();
    if (self->handle == NULL) {
        return error_set(error, PLIM_ERROR_SYSTEM, "cannot start libcurl");
    }
    configure(self);
    return source_read_token(&self->token, error);
}

/* ---- Refusals ---- */

bool client_refuse_gated(const hub_client *self, plim_error *error) {
    const hub_source *source = self->source;
    return error_set(error, PLIM_ERROR_FILE, "%s is gated: accept its terms at %s/%s, and %s",
                     source->repository, source->endpoint.text, source->repository,
                     self->token.text[0] == '\0'
                         ? "set HF_TOKEN to an access token of that account"
                         : "check that your token is that account's and may read gated models");
}

static bool explain_status(const exchange *self, long status) {
    const hub_source *source = self->client->source;
    if (strcmp(self->code, "GatedRepo") == 0) {
        return client_refuse_gated(self->client, self->error);
    }
    if (strcmp(self->code, "RevisionNotFound") == 0) {
        return error_set(self->error, PLIM_ERROR_FILE, "%s has no revision '%s'",
                         source->repository, source->revision);
    }
    /* The hub does not let on whether a private repository exists. */
    bool is_listing = self->transfer->end == 0;
    if (status == 401 || (status == 404 && is_listing)) {
        return error_set(
            self->error, PLIM_ERROR_FILE,
            "%s was not found at %s, nor is it a path here: check the spelling, or, if "
            "it is private, %s",
            source->repository, source->endpoint.text,
            self->client->token.text[0] == '\0' ? "set HF_TOKEN"
                                                : "that your token is valid and may read it");
    }
    const char *meaning = status == 404 ? " (not found)" : status == 403 ? " (forbidden)" : "";
    return error_set(self->error, PLIM_ERROR_SYSTEM, "%s was answered with HTTP %ld%s%s%s",
                     self->transfer->url, status, meaning, self->reason[0] != '\0' ? ": " : "",
                     self->reason);
}

static bool may_pass(CURLcode code) {
    return code == CURLE_COULDNT_CONNECT || code == CURLE_PARTIAL_FILE ||
           code == CURLE_OPERATION_TIMEDOUT || code == CURLE_GOT_NOTHING ||
           code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR || code == CURLE_HTTP2 ||
           code == CURLE_HTTP2_STREAM || code == CURLE_SSL_CONNECT_ERROR;
}

static outcome judge(const exchange *self, CURLcode code) {
    long status = reply_status(self->client);
    if (self->sink_failed) {
        return OUTCOME_FAILED;
    }
    if (is_complete(self->transfer)) {
        return OUTCOME_DONE;
    }
    if (code != CURLE_OK) {
        error_describe(self->error, PLIM_ERROR_SYSTEM, "", "cannot get %s: %s", self->transfer->url,
                       self->client->failure);
        /* A hub that never answered is not worth more of the user's time. */
        bool has_answered = status != 0 || self->transfer->end != 0;
        return may_pass(code) && has_answered ? OUTCOME_TRY_AGAIN : OUTCOME_FAILED;
    }
    if (status / 100 != 2) {
        explain_status(self, status);
        return status == 408 || status == 429 || status >= 500 ? OUTCOME_TRY_AGAIN : OUTCOME_FAILED;
    }
    if (self->transfer->end != 0) {
        error_describe(self->error, PLIM_ERROR_SYSTEM, "",
                       "%s ended after %" PRIu64 " of %" PRIu64 " bytes", self->transfer->url,
                       self->transfer->offset, self->transfer->end);
        return OUTCOME_TRY_AGAIN;
    }
    return OUTCOME_DONE;
}

/* ---- Requests ---- */

static bool is_at_endpoint(const hub_client *self, const char *url) {
    const char *endpoint = self->source->endpoint.text;
    const char *host = strstr(endpoint, "://") + strlen("://");
    size_t origin_length = (size_t)(host - endpoint) + strcspn(host, "/");
    return strncmp(url, endpoint, origin_length) == 0 && url[origin_length] == '/';
}

/* A hub that is reached over TLS is not left for plain HTTP, nor any hub for another protocol. */
static bool may_visit(const hub_client *self, const char *url) {
    bool is_secure = string_starts_with(string_from(self->source->endpoint.text), "https:");
    return string_starts_with(string_from(url), "https://") ||
           (!is_secure && string_starts_with(string_from(url), "http://"));
}

static CURLcode send_request(hub_client *self, const char *url, exchange *current) {
    const hub_transfer *transfer = current->transfer;
    hub_path range = path_format("%" PRIu64 "-%" PRIu64, transfer->offset, transfer->end - 1);
    hub_path authorization = path_format("Authorization: Bearer %s", self->token.text);
    struct curl_slist headers = {.data = authorization.text};
    bool sends_token = self->token.text[0] != '\0' && is_at_endpoint(self, url);
    self->curl.set(self->handle, CURLOPT_URL, url);
    self->curl.set(self->handle, CURLOPT_HTTPHEADER, sends_token ? &headers : NULL);
    self->curl.set(self->handle, CURLOPT_RANGE, transfer->end != 0 ? range.text : NULL);
    self->curl.set(self->handle, CURLOPT_HEADERDATA, current);
    self->curl.set(self->handle, CURLOPT_WRITEDATA, current);
    return self->curl.perform(self->handle);
}

/* Starts from the hub's own address each time, since the ones that it redirects to expire. */
static outcome attempt(hub_client *self, hub_transfer *transfer, plim_error *error) {
    const char *url = transfer->url;
    for (int hop = 0; hop <= REDIRECTS_MAX && may_visit(self, url); hop++) {
        exchange current = {.client = self, .transfer = transfer, .error = error};
        transfer->next_page.text[0] = '\0';
        CURLcode code = send_request(self, url, &current);
        url = NULL;
        self->curl.get(self->handle, CURLINFO_REDIRECT_URL, &url);
        if (code != CURLE_OK || url == NULL) {
            return judge(&current, code);
        }
    }
    error_describe(error, PLIM_ERROR_SYSTEM, "", "%s leads %s", transfer->url,
                   may_visit(self, url) ? "through too many redirects"
                                        : "to an address that is not HTTPS");
    return OUTCOME_FAILED;
}

bool client_get(hub_client *self, hub_transfer *transfer, plim_error *error) {
    for (unsigned failures = 0;;) {
        uint64_t offset = transfer->offset;
        outcome result = attempt(self, transfer, error);
        failures = transfer->offset > offset ? 1 : failures + 1;
        if (result != OUTCOME_TRY_AGAIN || failures == ATTEMPTS_MAX) {
            return result == OUTCOME_DONE;
        }
        usleep((unsigned)FIRST_PAUSE_US << (failures - 1));
    }
}
