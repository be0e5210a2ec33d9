#include "api/fields.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/assert.h"
#include "base/math.h"

static const char *kind_of(yyjson_val *value) {
    switch (yyjson_get_type(value)) {
    case YYJSON_TYPE_BOOL:
        return "a boolean";
    case YYJSON_TYPE_STR:
        return "a string";
    case YYJSON_TYPE_ARR:
        return "an array";
    case YYJSON_TYPE_OBJ:
        return "an object";
    default:
        return "null";
    }
}

bool field_mismatch(const char *key, const char *expected, yyjson_val *found, plim_error *error) {
    if (found == NULL) {
        return error_field(error, key, "%s is required, and must be %s", key, expected);
    }
    if (yyjson_is_num(found)) {
        return error_field(error, key, "%s must be %s, not %.15g", key, expected,
                           yyjson_get_num(found));
    }
    return error_field(error, key, "%s must be %s, not %s", key, expected, kind_of(found));
}

bool field_bool(yyjson_val *object, const char *key, bool *value, plim_error *error) {
    yyjson_val *member = json_get(object, key);
    if (member == NULL) {
        return true;
    }
    *value = yyjson_get_bool(member);
    return yyjson_is_bool(member) || field_mismatch(key, "true or false", member, error);
}

float field_narrow(yyjson_val *number) {
    return (float)fmax(fmin(yyjson_get_num(number), FLT_MAX), -FLT_MAX);
}

bool field_float(yyjson_val *object, const char *key, float *value, plim_error *error) {
    yyjson_val *member = json_get(object, key);
    if (member == NULL) {
        return true;
    }
    *value = field_narrow(member);
    return yyjson_is_num(member) || field_mismatch(key, "a number", member, error);
}

bool field_count(yyjson_val *object, const char *key, uint32_t least, uint32_t most,
                 uint32_t *value, plim_error *error) {
    yyjson_val *member = json_get(object, key);
    if (member == NULL) {
        return true;
    }
    double number = yyjson_get_num(member);
    if (!yyjson_is_num(member) || number != floor(number)) {
        return field_mismatch(key, "a whole number", member, error);
    }
    if (number < least) {
        return error_field(error, key, "%s is %.15g; the least is %" PRIu32, key, number, least);
    }
    if (number > most && most < UINT32_MAX) {
        return error_field(error, key, "%s is %.15g; the most is %" PRIu32, key, number, most);
    }
    *value = (uint32_t)MIN(number, most);
    return true;
}

bool field_tokens(yyjson_val *array, const char *key, arena *tokens, plim_prompt *prompt,
                  plim_error *error) {
    if (!yyjson_is_arr(array)) {
        return field_mismatch(key, "an array of token ids", array, error);
    }
    plim_token *ids = arena_take(tokens, yyjson_arr_size(array), sizeof *ids);
    ASSERT(ids != NULL); /* it holds as many tokens as a body has bytes */
    size_t index;
    size_t count;
    yyjson_val *item;
    yyjson_arr_foreach (array, index, count, item) {
        int64_t id;
        if (!json_integer(item, &id) || id < 0 || id > INT32_MAX) {
            return error_field(error, key, "%s[%zu] is not a token id", key, index);
        }
        ids[index] = (plim_token)id;
    }
    *prompt = PLIM_INIT(plim_prompt);
    prompt->kind = PLIM_PROMPT_TOKENS;
    prompt->data = ids;
    prompt->length = count;
    return true;
}

bool field_string(yyjson_val *object, const char *key, string *value, plim_error *error) {
    yyjson_val *member = json_get(object, key);
    if (member == NULL) {
        return true;
    }
    *value = json_string(member);
    return yyjson_is_str(member) || field_mismatch(key, "a string", member, error);
}

bool field_object(yyjson_val *object, const char *key, yyjson_val **value, plim_error *error) {
    *value = json_get(object, key);
    return *value == NULL || yyjson_is_obj(*value) ||
           field_mismatch(key, "an object", *value, error);
}

bool field_text_prompt(yyjson_val *object, const char *key, plim_prompt *prompt,
                       plim_error *error) {
    yyjson_val *member = json_get(object, key);
    *prompt = (plim_prompt){.size = sizeof *prompt,
                            .kind = PLIM_PROMPT_TEXT,
                            .data = yyjson_get_str(member),
                            .length = yyjson_get_len(member)};
    return yyjson_is_str(member) || field_mismatch(key, "a string", member, error);
}

bool field_is_empty(yyjson_val *value) {
    return value == NULL || yyjson_is_false(value) ||
           ((yyjson_is_str(value) || yyjson_is_ctn(value)) && yyjson_get_len(value) == 0);
}

bool field_refuse(yyjson_val *object, const char *const *keys, plim_error *error) {
    for (; *keys != NULL; keys++) {
        if (!field_is_empty(json_get(object, *keys))) {
            return error_field(error, *keys, "%s is not supported", *keys);
        }
    }
    return true;
}

/* ---- Fields that the protocols share ---- */

bool field_seed(yyjson_val *object, uint64_t *seed, plim_error *error) {
    yyjson_val *value = json_get(object, "seed");
    int64_t integer = 0;
    if (yyjson_is_uint(value)) {
        *seed = yyjson_get_uint(value);
    } else if (json_integer(value, &integer)) {
        *seed = (uint64_t)integer;
    } else if (value != NULL) {
        return field_mismatch("seed", "a whole number of 64 bits", value, error);
    }
    return true;
}

static bool read_top_k(yyjson_val *object, uint32_t *top_k, plim_error *error) {
    /* Clients of other servers say "keep all" this way. */
    if (yyjson_get_num(json_get(object, "top_k")) == -1) {
        *top_k = 0;
        return true;
    }
    return field_count(object, "top_k", 0, UINT32_MAX, top_k, error);
}

static bool add_stop(yyjson_val *value, const char *key, generation_request *request,
                     plim_error *error) {
    if (!yyjson_is_str(value)) {
        return field_mismatch(key, "a string or an array of strings", value, error);
    }
    if (yyjson_get_len(value) > 0) {
        request->stops[request->options.stop_count++] = json_string(value);
    }
    return true;
}

bool field_stops(yyjson_val *object, const char *key, generation_request *request,
                 plim_error *error) {
    yyjson_val *stops = json_get(object, key);
    if (!yyjson_is_arr(stops)) {
        return stops == NULL || add_stop(stops, key, request, error);
    }
    if (yyjson_arr_size(stops) > PLIM_STOPS_MAX) {
        return error_field(error, key, "%s has %zu entries; the most is %d", key,
                           yyjson_arr_size(stops), PLIM_STOPS_MAX);
    }
    size_t index;
    size_t count;
    yyjson_val *item;
    yyjson_arr_foreach (stops, index, count, item) {
        if (!add_stop(item, key, request, error)) {
            return false;
        }
    }
    return true;
}

bool field_sampling(yyjson_val *object, const char *repetition_key, plim_request_options *options,
                    plim_error *error) {
    return field_float(object, "temperature", &options->temperature, error) &&
           read_top_k(object, &options->top_k, error) &&
           field_float(object, "top_p", &options->top_p, error) &&
           field_float(object, "min_p", &options->min_p, error) &&
           field_float(object, "typical_p", &options->typical_p, error) &&
           field_float(object, repetition_key, &options->repetition_penalty, error) &&
           field_float(object, "presence_penalty", &options->presence_penalty, error) &&
           field_float(object, "frequency_penalty", &options->frequency_penalty, error);
}
