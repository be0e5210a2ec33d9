/* The weights of a Hugging Face folder: model.safetensors, or the shards that its index lists. */
#ifndef FORMAT_SAFETENSORS_H
#define FORMAT_SAFETENSORS_H

#include "format/checkpoint.h"

bool safetensors_open(checkpoint *model, plim_error *error);

#endif
