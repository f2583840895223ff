/* Tools described in words, for a template that has no place for them. */
#ifndef TRELLIS_TEXT_CHAT_TOOL_DESCRIPTION_H
#define TRELLIS_TEXT_CHAT_TOOL_DESCRIPTION_H

#include "base/buffer.h"
#include "text/chat/request.h"

/* Appends the request's tools, how to call them, and whether the model must. The text holds the
 * user's own, so all of it must be guarded. */
MUST_CHECK bool chat_describe_tools(struct buffer *out, const struct chat_request *request,
                                    struct error *err);

#endif
