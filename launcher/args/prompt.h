/* The text and ids that a user gives. Only rank 0 calls these, because only it gets the input. */
#ifndef TRELLIS_LAUNCHER_ARGS_PROMPT_H
#define TRELLIS_LAUNCHER_ARGS_PROMPT_H

#include "base/buffer.h"
#include "base/error.h"
#include "launcher/options.h"
#include "shard/source.h"
#include "text/tokenizer/tokenizer.h"

/* The ids of a text file, or of standard input for "-". */
MUST_CHECK bool prompt_encode_file(struct id_list *ids, struct tokenizer *tokenizer,
                                   const char *path, bool add_special, struct error *err);

/* The ids of whichever prompt flag was given. --prompt-ids needs no tokenizer. */
MUST_CHECK bool prompt_read(struct id_list *ids, struct tokenizer *tokenizer,
                            const struct options *o, struct error *err);

/* Whether the flags ask for a chat, which prompt_read_chat() then reads. */
bool prompt_is_chat(const struct options *o);

/* The conversation as the template renders it, and the ids of that text. */
MUST_CHECK bool prompt_read_chat(struct id_list *ids, struct buffer *text, struct source *source,
                                 struct tokenizer *tokenizer, const struct options *o,
                                 struct error *err);

/* Where the prompt came from, for messages. */
const char *prompt_origin(const struct options *o);

#endif
