/* Typed members of a request's JSON object. A member that is absent or null leaves the destination
 * as it was, and one of the wrong kind is an error that names it. */
#ifndef API_FIELDS_H
#define API_FIELDS_H

#include "base/json.h"

bool field_bool(yyjson_val *object, const char *key, bool *value, plim_error *error);
bool field_float(yyjson_val *object, const char *key, float *value, plim_error *error);

/* A number as a float, or the nearest that a float can be. */
float field_narrow(yyjson_val *number);

/* A whole number from `least` to `most`. A `most` of UINT32_MAX takes any larger number as that. */
bool field_count(yyjson_val *object, const char *key, uint32_t least, uint32_t most,
                 uint32_t *value, plim_error *error);

/* Appends a JSON array of token ids to `tokens`. `key` is for messages. */
bool field_tokens(yyjson_val *array, const char *key, arena *tokens, plim_prompt *prompt,
                  plim_error *error);

/* "KEY must be EXPECTED, not a string", and so on. Always false. */
bool field_mismatch(const char *key, const char *expected, yyjson_val *found, plim_error *error);

#endif
