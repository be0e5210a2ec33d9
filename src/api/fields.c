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
