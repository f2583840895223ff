/* The text and ids that a user gives. Only rank 0 calls these, because only it gets the input. */
#ifndef TRELLIS_LAUNCHER_ARGS_PROMPT_H
#define TRELLIS_LAUNCHER_ARGS_PROMPT_H

#include "base/buffer.h"
#include "base/error.h"
#include "engine/start/model.h"
#include "launcher/options.h"

/* The ids of whichever prompt flag was given. --prompt-ids needs no tokenizer. */
MUST_CHECK bool prompt_read(struct id_list *ids, struct tokenizer *tokenizer,
                            const struct options *o, struct error *err);

/* Whether the flags ask for a chat, which prompt_read_chat() then reads. */
bool prompt_is_chat(const struct options *o);

/* The ids of the conversation as the template renders it, and that text unless `text` is NULL. */
MUST_CHECK bool prompt_read_chat(struct id_list *ids, struct buffer *text,
                                 const struct model *model, const struct options *o,
                                 struct error *err);

/* Where the prompt came from, for messages. */
const char *prompt_origin(const struct options *o);

#endif
