/* The prompt that the flags give. Only rank 0 reads it, because only it gets the input. */
#ifndef TRELLIS_LAUNCHER_ARGS_PROMPT_H
#define TRELLIS_LAUNCHER_ARGS_PROMPT_H

#include "launcher/options.h"

/* What a chat's prompt was made from. It stays zeroed for any other prompt. */
struct conversation {
    struct chat *chat;
    json_t *body;       /* as that of a chat request */
    struct buffer text; /* as the template renders it */
};

/* Appends the ids of whichever prompt flag was given. --prompt-ids needs no tokenizer. Close the
 * conversation even when this fails. */
MUST_CHECK bool prompt_read(struct id_list *ids, struct conversation *conversation,
                            const struct model *model, const struct options *o, struct error *err);
void conversation_close(struct conversation *conversation);

bool prompt_is_chat(const struct options *o);

/* Where the prompt came from, for messages. */
const char *prompt_origin(const struct options *o);

/* Reads a file for --messages, which holds an array of messages or the body of a chat request. */
MUST_CHECK bool conversation_parse(json_t **out, const struct buffer *bytes, const char *name,
                                   struct error *err);

#endif
