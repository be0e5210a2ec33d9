/* The kinds of value that a flag can take, as people type them. */
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include "base/string.h"

typedef struct value_kind {
    /* Stores `bytes` at `value`. Returns false if the text is not of this kind. */
    bool (*parse)(const char *text, void *value);
    size_t bytes;
    const char *expected; /* completes "--flag takes ..." */
} value_kind;

typedef struct text_list {
    string items[PLIM_STOPS_MAX];
    uint32_t count;
} text_list;

enum {
    COUNT_LIST_MAX = 12
};

typedef struct count_list {
    uint32_t items[COUNT_LIST_MAX];
    uint32_t count;
} count_list;

extern const value_kind value_switch;     /* bool; takes no text */
extern const value_kind value_text;       /* const char * */
extern const value_kind value_texts;      /* text_list; each use adds one */
extern const value_kind value_count;      /* uint32_t, from 0 */
extern const value_kind value_limit;      /* uint32_t, from 1, since 0 would mean "fit it" */
extern const value_kind value_counts;     /* count_list, from 0 */
extern const value_kind value_limits;     /* count_list, from 1 */
extern const value_kind value_queue;      /* uint32_t; 0 becomes PLIM_QUEUE_NONE */
extern const value_kind value_port;       /* uint16_t */
extern const value_kind value_seed;       /* uint64_t */
extern const value_kind value_real;       /* float */
extern const value_kind value_share;      /* float, above 0 and at most 1 */
extern const value_kind value_layers;     /* uint32_t; 0 becomes PLIM_LAYERS_NONE */
extern const value_kind value_streaming;  /* uint32_t; off becomes PLIM_STREAM_NONE */
extern const value_kind value_split;      /* float[PLIM_GPUS_MAX] */
extern const value_kind value_size;       /* uint64_t bytes */
extern const value_kind value_host_size;  /* uint64_t bytes; may be typed as a percentage */
extern const value_kind value_small_size; /* uint32_t bytes */
extern const value_kind value_seconds;    /* uint32_t milliseconds */
extern const value_kind value_names;      /* server_names; each use adds one */
extern const value_kind value_log_format; /* server_log_format */

#endif
