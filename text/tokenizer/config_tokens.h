/* Joins the tokens of a tokenizer's config to those of its tokenizer.json, as transformers does. */
#ifndef TRELLIS_TEXT_TOKENIZER_CONFIG_TOKENS_H
#define TRELLIS_TEXT_TOKENIZER_CONFIG_TOKENS_H

#include "text/tokenizer/config.h"

/* Whether the vocabulary, the file or the config gives this token an id. */
bool config_tokens_have_id(const json_t *file, const struct tokenizer_config *config,
                           const char *content);

/* Fills in the BOS, EOS and unknown tokens that the config leaves to its class, if they exist. */
void config_tokens_take_defaults(struct tokenizer_config *config, const json_t *file);

/* Replaces the "added_tokens" of `file`, a shallow copy of a tokenizer.json. */
void config_tokens_add(json_t *file, const struct tokenizer_config *config);

#endif
