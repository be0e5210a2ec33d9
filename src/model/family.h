/* What sets one family of models apart. A family made of known parts is one entry in the table. */
#ifndef MODEL_FAMILY_H
#define MODEL_FAMILY_H

#include "format/checkpoint.h"

/* Where a sliding window applies, when the settings do not list the layers. */
typedef enum window_rule {
    WINDOW_NEVER,
    WINDOW_EVERY_LAYER,
    WINDOW_UPPER_LAYERS, /* from `max_window_layers` up, if `use_sliding_window` */
} window_rule;

typedef struct family {
    const char *name;      /* config.json's model_type */
    const char *gguf_name; /* general.architecture; NULL if its GGUF files go by another family's */
    bool gguf_interleaves_rotation;
    bool norms_queries_and_keys;
    window_rule window_rule;
    /* What transformers assumes where config.json is silent; 0 to derive it. */
    uint32_t default_head_width;
    uint32_t default_context;
} family;

/* NULL if there is none, with an error that lists those there are. */
const family *family_find(checkpoint_format format, string name, plim_error *error);

#endif
