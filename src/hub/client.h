/* HTTP requests to the hub. */
#ifndef HUB_CLIENT_H
#define HUB_CLIENT_H

#include "hub/libcurl.h"
#include "hub/source.h"

typedef struct hub_client {
    const hub_source *source;
    hub_path token;
    libcurl curl;
    CURL *handle;
    char failure[CURL_ERROR_SIZE];
} hub_client;

/* Takes the body's bytes from `offset` on. Offsets only grow, and leave no gaps. */
typedef bool hub_sink(void *user, uint64_t offset, string bytes, plim_error *error);

typedef struct hub_transfer {
    const char *url;
    uint64_t offset; /* the first byte wanted; moves on as bytes arrive */
    uint64_t end;    /* one past the last, or 0 for all the rest */
    hub_sink *sink;
    void *user;
    hub_path next_page; /* from the reply's Link header, or empty */
} hub_transfer;

/* There is no closing: the client lasts as long as the child process that opens it. */
bool client_open(hub_client *self, const hub_source *source, plim_error *error);

/* Follows redirects, and after a broken connection or a busy server goes on from where it was. The
 * token is sent to the endpoint's own scheme, host and port, and nowhere else. */
bool client_get(hub_client *self, hub_transfer *transfer, plim_error *error);

/* Says what the user can do about a gated repository. Returns false. */
bool client_refuse_gated(const hub_client *self, plim_error *error);

/* Percent-encodes a path inside a repository, or a revision. */
hub_path client_escape(const char *text, bool keeps_slashes);

#endif
