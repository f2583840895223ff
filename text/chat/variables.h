/* The variables that a chat template is given. */
#ifndef TRELLIS_TEXT_CHAT_VARIABLES_H
#define TRELLIS_TEXT_CHAT_VARIABLES_H

#include "text/chat/request.h"
#include "text/tokenizer/tokenizer.h"

/* A new object that maps bos_token and its kin to their text, or to null where a file says that
 * there is none. The files may be NULL. */
json_t *chat_special_tokens(const json_t *config, const json_t *map, struct tokenizer *tokenizer);

/* A new object with every variable but the messages. */
json_t *chat_variables(const json_t *special_tokens, const struct chat_request *request);

#endif
