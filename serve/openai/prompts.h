/* The prompts of a body, as token ids. `encoder` is a tokenizer that this thread has to itself. */
#ifndef TRELLIS_SERVE_OPENAI_PROMPTS_H
#define TRELLIS_SERVE_OPENAI_PROMPTS_H

#include "serve/openai/params.h"

enum { MAX_CHOICES = 1024 };

/* Sets params->prompts from "prompt" or "messages", as the route has it. */
MUST_CHECK bool prompts_read(struct completion_params *params, const json_t *body,
                             const struct service *service, struct tokenizer *encoder,
                             struct error *err);

/* Appends the ids of the body's conversation. */
MUST_CHECK bool prompts_encode_chat(struct id_list *ids, const json_t *body, time_t now,
                                    const struct service *service, struct tokenizer *encoder,
                                    struct error *err);

/* Appends an array of the vocabulary's ids. `name` is the field that holds it. */
MUST_CHECK bool prompts_read_ids(struct id_list *ids, const json_t *array, const char *name,
                                 const struct service *service, struct error *err);

#endif
