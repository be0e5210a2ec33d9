/* Which path goes where, and the handler through which http/ drives each exchange. */
#include <llhttp.h>
#include <time.h>

#include "api/exchange.h"
#include "api/openai.h"
#include "base/math.h"

typedef struct route {
    const char *method;
    const char *path; /* one that ends in a slash takes everything under it */
    route_handler *handle;
    void (*write_error)(const exchange *self, writer *out);
} route;

static const route routes[] = {
    {"POST", "/v1/chat/completions", openai_chat, openai_write_error},
    {"POST", "/v1/completions", openai_completion, openai_write_error},
    {"GET", "/v1/models", route_models, openai_write_error},
    {"GET", "/v1/models/", route_model, openai_write_error},
    {"POST", "/tokenize", route_tokenize, openai_write_error},
    {"POST", "/detokenize", route_detokenize, openai_write_error},
    {"GET", "/health", route_health, openai_write_error},
    {"GET", "/memory", route_memory, openai_write_error},
};

static const route *find_route(string path) {
    for (const route *entry = routes; entry < routes + COUNT_OF(routes); entry++) {
        bool is_folder = string_ends_with(string_from(entry->path), "/");
        if (is_folder ? string_starts_with(path, entry->path) : string_is(path, entry->path)) {
            return entry;
        }
    }
    return NULL;
}

static exchange *exchange_in(void *user, uint32_t slot) {
    return &((api *)user)->exchanges[slot];
}

static void begin(void *user, uint32_t slot, const http_request *request) {
    exchange *self = exchange_in(user, slot);
    const route *found = find_route(request->path);
    *self = (exchange){.api = user, .slot = slot};
    self->write_error = found != NULL ? found->write_error : openai_write_error;
    list_init(&self->link);
    plim_error *error = &self->error;
    if (request->refusal != NULL) {
        error_describe(error, PLIM_ERROR_ARGUMENT, "", "%s", request->refusal);
        exchange_fail(self, request->refusal_status, NULL);
    } else if (found == NULL) {
        error_describe(error, PLIM_ERROR_ARGUMENT, "",
                       "there is no route %.*s; OpenAI clients need a base URL that ends in /v1",
                       STRING_ARGUMENTS(request->path));
        exchange_fail(self, HTTP_STATUS_NOT_FOUND, NULL);
    } else if (strcmp(request->method, found->method) != 0) {
        error_describe(error, PLIM_ERROR_ARGUMENT, "", "%s takes %s, not %s", found->path,
                       found->method, request->method);
        bool takes_get = strcmp(found->method, "GET") == 0;
        exchange_fail(self, HTTP_STATUS_METHOD_NOT_ALLOWED,
                      takes_get ? "Allow: GET, HEAD\r\n" : "Allow: POST\r\n");
    } else if (!found->handle(self, request->body, error)) {
        exchange_fail(self, exchange_status_for(error), NULL);
    }
}

static http_next advance(void *user, uint32_t slot) {
    exchange *self = exchange_in(user, slot);
    http_next next = self->piece_count == 0 ? HTTP_PIECE : HTTP_DONE;
    if (self->reply.advance != NULL) {
        next = self->reply.advance(self);
    }
    self->piece_count += next == HTTP_PIECE;
    return next;
}

static void write_piece(void *user, uint32_t slot, writer *out) {
    const exchange *self = exchange_in(user, slot);
    self->reply.write(self, out);
}

static void end(void *user, uint32_t slot) {
    exchange *self = exchange_in(user, slot);
    if (self->reply.end != NULL) {
        self->reply.end(self);
    }
}

/* Resuming an exchange may end it, but never another. */
static void wake(void *user) {
    api *self = user;
    plim_clear_wakeup(self->engine);
    for (list *link = self->generating.next; link != &self->generating;) {
        uint32_t slot = CONTAINER_OF(link, exchange, link)->slot;
        link = link->next;
        http_resume(&self->http, slot);
    }
}

static void abandon(void *user) {
    api *self = user;
    self->is_abandoning = true;
    wake(self);
}

http_handler api_open(api *self) {
    list_init(&self->generating);
    list_init(&self->free_choices);
    for (uint32_t i = 0; i < self->request_count; i++) {
        list_append(&self->free_choices, &self->choices[i].link);
    }
    self->started_seconds = (uint64_t)time(NULL);
    /* Ids count up from a random start, so that two servers' logs do not share any. */
    plim_request_options defaults = PLIM_INIT(plim_request_options);
    plim_get_request_defaults(self->engine, &defaults);
    self->next_id = defaults.seed;
    return (http_handler){
        .user = self,
        .begin = begin,
        .advance = advance,
        .write = write_piece,
        .end = end,
        .wakeup_descriptor = plim_wakeup_descriptor(self->engine),
        .wake = wake,
        .abandon = abandon,
    };
}
