/* From a conversation to the text of a prompt, through a model's chat template. */
#ifndef TRELLIS_TEXT_CHAT_H
#define TRELLIS_TEXT_CHAT_H

#include <jansson.h>
#include <time.h>

#include "base/buffer.h"
#include "base/error.h"
#include "text/tokenizer.h"

/* The bytes of files, in any form that encoding_to_utf8() takes. An absent one has NULL data. */
struct chat_files {
    const char *folder;             /* of the model, for messages */
    struct buffer template_jinja;   /* chat_template.jinja */
    struct buffer template_json;    /* chat_template.json */
    struct buffer tokenizer_config; /* tokenizer_config.json */
    struct buffer special_tokens;   /* special_tokens_map.json */

    const char *custom_path; /* a user's template, which replaces the model's; or NULL */
    struct buffer custom;

    struct buffer tool_jinja; /* additional_chat_templates/tool_use.jinja, beside template_jinja */
};

/* Integers and reals render differently, so these must come from json_parse_typed().
 * `tools` and `arguments` may be NULL or null. */
struct chat_request {
    const json_t *messages;  /* an array of objects, each with a role */
    const json_t *tools;     /* an array of objects */
    const json_t *arguments; /* an object of further variables, such as enable_thinking */
    bool add_generation_prompt;
    time_t now; /* for templates that write the date */
};

struct chat;

/* `tokenizer` may be NULL; it supplies a BOS or EOS that the files do not name. Nothing is kept.
 * A model without a template is an error. */
MUST_CHECK bool chat_open(struct chat **out, const struct chat_files *files,
                          struct tokenizer *tokenizer, struct error *err);
void chat_close(struct chat *chat);

/* Appends the prompt. It already has its special tokens, so encode it without `add_special`.
 * Every failure is ERROR_INPUT. Threads may share a chat. */
MUST_CHECK bool chat_render(struct buffer *out, const struct chat *chat,
                            const struct chat_request *request, struct error *err);

#endif
