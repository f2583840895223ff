/* The body of a chat request, checked and in one form. */
#ifndef TRELLIS_TEXT_CHAT_REQUEST_H
#define TRELLIS_TEXT_CHAT_REQUEST_H

#include <jansson.h>
#include <time.h>

#include "base/error.h"

struct chat_request {
    json_t *messages;          /* owned; as chat_messages_read() gives them */
    const json_t *tools;       /* an array of at least one object, or NULL */
    const json_t *tool_choice; /* unchecked, or NULL */
    json_t *arguments;         /* owned; an object of further variables, or NULL */
    const char *continued; /* the member of the last message at which the prompt ends, or NULL */
    bool needs_tools;      /* the template may not leave the tools out */
    bool add_generation_prompt, add_special_tokens, split_special_tokens;
    time_t now;
};

/* Borrows from the body. Close the request even when this fails. */
MUST_CHECK bool chat_request_read(struct chat_request *request, const json_t *body, time_t now,
                                  bool takes_thinking, struct error *err);
void chat_request_close(struct chat_request *request);

#endif
