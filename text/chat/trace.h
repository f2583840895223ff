/* One rendering of a conversation, with each message followed into the prompt: which bytes came
 * from users and tools, and whether anything was left out. */
#ifndef TRELLIS_TEXT_CHAT_TRACE_H
#define TRELLIS_TEXT_CHAT_TRACE_H

#include "text/chat/adapt.h"
#include "text/chat/request.h"
#include "text/chat/template.h"

enum { ALL_LOST = INT32_MAX };

struct chat_trace {
    struct chat_prompt prompt; /* whole only on success */
    int32_t n_lost;            /* texts and calls with no trace; ALL_LOST if the template failed */
    size_t n_steps;
};

/* Fails if the template does, or if something is lost. The turns, which have had the
 * adaptations, may be changed. Close the trace's prompt in either case. */
MUST_CHECK bool chat_trace(struct chat_trace *out, const struct chat_template *template,
                           const struct chat_request *request, struct chat_turns *turns,
                           unsigned adaptations, struct error *err);

#endif
