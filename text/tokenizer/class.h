/* What the settings that transformers gives to a tokenizer's class change in its tokenizer.json.
 *
 * transformers 5 builds a class's steps afresh, and so forgets those that the model was trained
 * with. Here a setting that the config states outranks the file, and the file decides the rest. */
#ifndef TRELLIS_TEXT_TOKENIZER_CLASS_H
#define TRELLIS_TEXT_TOKENIZER_CLASS_H

#include "text/tokenizer/config.h"

/* Replaces sections of `file`, a shallow copy of a tokenizer.json, and changes none in place. */
void tokenizer_class_apply(json_t *file, const struct tokenizer_config *config);

/* The steps of a class that reads vocab.json, as a new tokenizer.json with no model. NULL for the
 * other classes. */
json_t *tokenizer_class_steps(const struct tokenizer_config *config);

/* The class's own choice for a token such as "eos_token", or NULL. */
const char *tokenizer_class_token(const struct tokenizer_config *config, const char *key);

/* The decoder for text whose spaces are marks. It can take one space off the start. */
json_t *space_mark_decoder(bool has_prefix);

#endif
