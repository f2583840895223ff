/* Private to serve/openai/responses/: a request's tools as the functions of a chat. */
#ifndef TRELLIS_SERVE_OPENAI_RESPONSES_TOOLS_H
#define TRELLIS_SERVE_OPENAI_RESPONSES_TOOLS_H

#include "base/json.h"

/* Sets "tools" and "tool_choice" in the chat's body, and "tools" in `echoed`. */
MUST_CHECK bool responses_read_tools(json_t *chat, json_t *echoed, const json_t *body,
                                     struct error *err);

/* A new string: the name by which the model knows a function. `space` may be NULL. */
json_t *responses_full_name(const char *space, const char *name);

/* A new object with the "name" and any "namespace" of the function that has this full name. */
json_t *responses_split_name(const json_t *echoed, const char *full_name);

#endif
