/* From a model's files to what reads and writes its text. */
#ifndef TRELLIS_ENGINE_START_MODEL_TEXT_H
#define TRELLIS_ENGINE_START_MODEL_TEXT_H

#include "engine/generation_config.h"
#include "engine/start/model.h"
#include "text/chat/chat.h"

/* A model without a tokenizer leaves *out NULL, or is an error if one is `needed`. */
MUST_CHECK bool model_open_tokenizer(struct tokenizer **out, struct source *source, bool needed,
                                     struct error *err);

/* The template of --chat-template, or else the model's own. The model must have its tokenizer. */
MUST_CHECK bool model_open_chat(struct chat **out, const struct model *m, struct error *err);

/* The model's settings for generation, unless --generation-config leaves them out. Close `g` even
 * when this fails. */
MUST_CHECK bool model_open_generation(struct generation_config *g, const struct model *m,
                                      struct error *err);

#endif
