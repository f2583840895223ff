/* From a model's files and --chat-template to a chat template. */
#ifndef TRELLIS_LAUNCHER_ARGS_CHAT_ARG_H
#define TRELLIS_LAUNCHER_ARGS_CHAT_ARG_H

#include "shard/source.h"
#include "text/chat/chat.h"

/* `custom_path` is --chat-template, or NULL for the model's own. */
MUST_CHECK bool model_open_chat(struct chat **out, struct source *source,
                                struct tokenizer *tokenizer, const char *custom_path,
                                struct error *err);

#endif
