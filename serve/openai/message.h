/* Private to serve/openai/: the parts of a reply as a chat's "message", or as a "delta" of one. */
#ifndef TRELLIS_SERVE_OPENAI_MESSAGE_H
#define TRELLIS_SERVE_OPENAI_MESSAGE_H

#include "serve/openai/choice.h"

/* A new object with what the choice has gained since the mark. Moves the mark. */
json_t *message_take_new(struct choice_mark *mark, const struct completion_choice *choice,
                         bool is_chunk);

#endif
