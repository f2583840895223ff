/* The variables that a chat template is given. */
#ifndef TRELLIS_TEXT_CHAT_VARIABLES_H
#define TRELLIS_TEXT_CHAT_VARIABLES_H

#include "text/chat.h"

/* A new object that maps bos_token and its kin to their text, or to null where a file says that
 * there is none. Any argument may be NULL. */
json_t *chat_special_tokens(const json_t *config, const json_t *map, struct tokenizer *tokenizer);

/* Checks the request, and sets its variables and the special tokens in the object `out`. */
MUST_CHECK bool chat_set_variables(json_t *out, const json_t *special_tokens,
                                   const struct chat_request *request, struct error *err);

#endif
