/* Private to serve/openai/responses/: a request's items as the messages of a chat. */
#ifndef TRELLIS_SERVE_OPENAI_RESPONSES_INPUT_H
#define TRELLIS_SERVE_OPENAI_RESPONSES_INPUT_H

#include "base/json.h"

/* Appends the body's "instructions" and "input" to an array. */
MUST_CHECK bool responses_read_input(json_t *messages, const json_t *body, struct error *err);

#endif
