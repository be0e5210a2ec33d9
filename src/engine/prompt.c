#include "engine/prompt.h"

#include <inttypes.h>

bool prompt_check_token(const char *field, plim_token token, uint32_t vocabulary,
                        plim_error *error) {
    return (uint32_t)token < vocabulary ||
           error_field(error, field, "%s has token %" PRId32 "; ids go from 0 to %" PRIu32, field,
                       token, vocabulary - 1);
}

bool prompt_encode(plim_engine *engine, const plim_prompt *prompt, plim_token *tokens,
                   size_t capacity, size_t *count, plim_error *error) {
    if (prompt->kind != PLIM_PROMPT_TOKENS) {
        return error_field(error, "prompt", "the prompt is of an unknown kind");
    }
    const plim_token *given = prompt->data;
    for (size_t i = 0; i < prompt->length; i++) {
        if (!prompt_check_token("prompt", given[i], engine->model.program.vocabulary, error)) {
            return false;
        }
        if (i < capacity) {
            tokens[i] = given[i];
        }
    }
    *count = prompt->length;
    return true;
}
