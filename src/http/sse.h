/* Server-sent events whose data is one line, as JSON is. */
#ifndef HTTP_SSE_H
#define HTTP_SSE_H

#include "base/writer.h"

#define SSE_CONTENT_TYPE "text/event-stream"
/* Asks caches and reverse proxies to pass each event on as it comes. */
#define SSE_HEADERS "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n"
/* A comment, which clients skip. */
#define SSE_HEARTBEAT ": ping\n\n"

static inline void sse_begin(writer *out) {
    writer_put(out, "data: ");
}

static inline void sse_end(writer *out) {
    writer_put(out, "\n\n");
}

#endif
