/* The public functions between text and tokens. */
#include "base/sized.h"
#include "base/writer.h"
#include "engine/engine.h"

plim_status plim_tokenize(plim_engine *engine, const plim_prompt *prompt, plim_token *tokens,
                          size_t capacity, size_t *count, plim_error *error) {
    plim_prompt input = PLIM_INIT(plim_prompt);
    sized_copy(&input, prompt);
    token_list output = {.tokens = tokens, .capacity = capacity};
    plim_error failure;
    pthread_mutex_lock(&engine->prompt_lock);
    bool encoded = engine->stage == STAGE_SERVING
                       ? prompter_encode(&engine->prompter, &input, &output, &failure)
                       : prompter_encode_unplanned(&engine->prompter, &input, &output, &failure);
    pthread_mutex_unlock(&engine->prompt_lock);
    *count = encoded ? output.count : 0;
    return error_finish(encoded, &failure, error);
}

plim_status plim_detokenize(const plim_engine *engine, const plim_token *tokens, size_t count,
                            char *text, size_t capacity, size_t *length, plim_error *error) {
    const tokenizer *vocabulary = engine->prompter.tokenizer;
    text_stream stream = {.drops_space = tokenizer_adds_space(vocabulary)};
    char storage[STREAM_TEXT_BYTES_MAX];
    writer output = writer_over(text, capacity);
    *length = 0;
    for (size_t i = 0; i < count; i++) {
        plim_error failure;
        if (!prompter_check_token(&engine->prompter, "tokens", tokens[i], &failure)) {
            return error_finish(false, &failure, error);
        }
        string bytes = tokenizer_bytes(vocabulary, tokens[i]);
        writer_append(&output, stream_push(&stream, NULL, bytes, storage));
    }
    writer_append(&output, stream_finish(&stream, storage));
    *length = output.length;
    return PLIM_OK;
}

const char *plim_token_bytes(const plim_engine *engine, plim_token token, size_t *length) {
    *length = 0;
    if ((uint32_t)token >= engine->prompter.vocabulary) {
        return NULL;
    }
    string bytes = tokenizer_bytes(engine->prompter.tokenizer, token);
    *length = bytes.length;
    return bytes.length > 0 ? bytes.data : "";
}

bool plim_token_is_special(const plim_engine *engine, plim_token token) {
    const tokenizer *vocabulary = engine->prompter.tokenizer;
    return (uint32_t)token < engine->prompter.vocabulary &&
           (tokenizer_is_control(vocabulary, token) || tokenizer_is_end(vocabulary, token));
}
