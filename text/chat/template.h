/* One chat template, and the search for a spelling of a conversation that it holds whole. */
#ifndef TRELLIS_TEXT_CHAT_TEMPLATE_H
#define TRELLIS_TEXT_CHAT_TEMPLATE_H

#include "text/chat/request.h"
#include "text/jinja/jinja.h"

struct chat_template {
    struct jinja *jinja;
    const json_t *special_tokens; /* from chat_special_tokens() */
    const char *const *needed;    /* as in struct jinja_input */
    bool reads_content, reads_messages, holds_system, holds_tools, holds_tool_calls;
    unsigned form;           /* the adaptations that every conversation gets */
    unsigned needed_members; /* a bit for each optional member that a function must have here */
};

struct chat_prompt {
    struct buffer text;
    char *guard; /* for each byte of the text, 1 if it may not be part of a control token */
};

/* Parses the source, and learns the template's ways from a few small conversations.
 * `special_tokens` and `needed` must outlive the template. The caller closes its `jinja`. */
MUST_CHECK bool chat_template_open(struct chat_template *template, const char *source, size_t n,
                                   const json_t *special_tokens, const char *const *needed,
                                   struct error *err);

MUST_CHECK bool chat_template_render(struct chat_prompt *out, const struct chat_template *template,
                                     const struct chat_request *request, struct error *err);
void chat_prompt_close(struct chat_prompt *prompt);

#endif
