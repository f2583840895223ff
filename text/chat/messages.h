/* From messages as OpenAI's clients and transformers spell them to the form that templates read. */
#ifndef TRELLIS_TEXT_CHAT_MESSAGES_H
#define TRELLIS_TEXT_CHAT_MESSAGES_H

#include <jansson.h>

#include "base/error.h"

/* The members that may hold a message's reasoning; ends with NULL. */
extern const char *const chat_reasoning_keys[];

/* What Mistral's templates write around a content part of the type "thinking". */
#define CHAT_THINK_OPEN "[THINK]"
#define CHAT_THINK_CLOSE "[/THINK]"

/* Appends a copy of each message to the array `out`. A copy has a role and no null members. Its
 * content is a string, except that a tool's may be data and an assistant's may be absent, and any
 * "tool_calls" is an array of at least one object. With `takes_thinking`, the template has the
 * markers above, and the system's and the assistant's content may have such parts. */
MUST_CHECK bool chat_messages_read(json_t *out, const json_t *messages, bool takes_thinking,
                                   struct error *err);

/* The type of a content part that is an image, a sound, a video or a file; or NULL. Some clients
 * leave out "type" beside a member such as "image_url". */
const char *chat_media_type(const json_t *part);

bool chat_has_role(const json_t *message, const char *role);

/* Whether the role is "system" or "developer". */
bool chat_is_instruction(const json_t *message);

/* Whether the message has "tool_calls" or a "function_call". */
bool chat_has_calls(const json_t *message);

/* The object with a call's name and arguments: its "function", or else the call itself. */
json_t *chat_function_of(const json_t *call);

#endif
