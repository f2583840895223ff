/* The conversation that --chat, --system and --messages describe. It is held as the body of a chat
 * request, for chat_encode(). */
#ifndef TRELLIS_LAUNCHER_ARGS_CONVERSATION_H
#define TRELLIS_LAUNCHER_ARGS_CONVERSATION_H

#include "text/chat/chat.h"

/* One user's message, with exactly these bytes. */
MUST_CHECK bool conversation_of_text(json_t **out, const char *text, size_t n, const char *name,
                                     struct error *err);

/* A file with an array of messages, or with such a body. */
MUST_CHECK bool conversation_parse(json_t **out, const struct buffer *bytes, const char *name,
                                   struct error *err);

MUST_CHECK bool conversation_add_system(json_t *conversation, const char *text, struct error *err);

#endif
