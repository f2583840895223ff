/* From a conversation to the ids of a prompt, through a model's chat template. */
#ifndef TRELLIS_TEXT_CHAT_CHAT_H
#define TRELLIS_TEXT_CHAT_CHAT_H

#include <jansson.h>
#include <time.h>

#include "base/buffer.h"
#include "base/error.h"
#include "text/tokenizer/tokenizer.h"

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

struct chat;

/* Neither the files nor the tokenizer is kept. A model without a template is an error. */
MUST_CHECK bool chat_open(struct chat **out, const struct chat_files *files,
                          struct tokenizer *tokenizer, struct error *err);
void chat_close(struct chat *chat);

/* The text of the template for conversations without tools, as a borrowed string. */
json_t *chat_source(const struct chat *chat);

/* Whether the template has no place for tools, so that chat_encode() describes them in words, and
 * asks for each call as a line {"name": N, "arguments": {...}}. */
bool chat_describes_tools(const struct chat *chat);

/* A new object that maps bos_token and its kin to their text, or to null where a file says that
 * there is none. The files, tokenizer_config.json and special_tokens_map.json, may be NULL. */
json_t *chat_special_tokens(const json_t *config, const json_t *map, struct tokenizer *tokenizer);

/* The members of a body that chat_encode() reads; ends with NULL. */
extern const char *const chat_fields[];

/* Whether a body's prompt ends inside its last message. */
bool chat_is_continued(const json_t *body);

/* Appends the ids of the conversation in a request's body, and its text unless `text` is NULL.
 * Integers and reals render differently, so the body must come from json_parse_typed(). `now` is
 * for templates that write the date. Every failure is ERROR_INPUT. Threads may share a chat, if
 * each has its own tokenizer from the same files. */
MUST_CHECK bool chat_encode(struct id_list *ids, struct buffer *text, const struct chat *chat,
                            struct tokenizer *tokenizer, const json_t *body, time_t now,
                            struct error *err);

#endif
