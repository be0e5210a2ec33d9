/* Prompts of every kind, turned into tokens. */
#ifndef ENGINE_PROMPT_H
#define ENGINE_PROMPT_H

#include "engine/engine.h"

bool prompt_check_token(const char *field, plim_token token, uint32_t vocabulary,
                        plim_error *error);

/* Stores at most `capacity` tokens and counts them all. Needs the engine's `prompt_lock`. */
bool prompt_encode(plim_engine *engine, const plim_prompt *prompt, plim_token *tokens,
                   size_t capacity, size_t *count, plim_error *error);

#endif
