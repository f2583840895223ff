/* Private to the opening of a tokenizer. Each kind of file is restated as a tokenizer.json, which
 * the config's settings and tokens then change. */
#ifndef TRELLIS_TEXT_TOKENIZER_OPEN_H
#define TRELLIS_TEXT_TOKENIZER_OPEN_H

#include "text/tokenizer/config.h"
#include "text/tokenizer/pipeline.h"

/* class.c. Replaces sections of `file`, a shallow copy of a tokenizer.json, and changes none in
 * place. */
void tokenizer_class_apply(json_t *file, const struct tokenizer_config *config);

/* The steps of a class that reads vocab.json, as a new tokenizer.json with no model. NULL for the
 * other classes. */
json_t *tokenizer_class_steps(const struct tokenizer_config *config);

/* The class's own choice for a token such as "eos_token", or NULL. */
const char *tokenizer_class_token(const struct tokenizer_config *config, const char *key);

/* The decoder for text whose spaces are marks. It can take one space off the start. */
json_t *space_mark_decoder(bool has_prefix);

/* config_tokens.c. Whether the vocabulary, the file or the config gives this token an id. */
bool config_tokens_have_id(const json_t *file, const struct tokenizer_config *config,
                           const char *content);

/* Fills in the BOS, EOS and unknown tokens that the config leaves to its class, if they exist. */
void config_tokens_take_defaults(struct tokenizer_config *config, const json_t *file);

/* Replaces the "added_tokens" of `file`, a shallow copy of a tokenizer.json. */
void config_tokens_add(json_t *file, const struct tokenizer_config *config);

/* vocab_files.c. Restates the files as a new tokenizer.json, which must not outlive the arena. */
MUST_CHECK bool vocab_files_read(json_t **out, struct arena *arena,
                                 const struct tokenizer_files *files,
                                 const struct tokenizer_config *config, const char *folder,
                                 struct error *err);

/* sentencepiece.c. Fills a tokenizer that has only its path. */
MUST_CHECK bool sentencepiece_read(struct tokenizer *tokenizer, struct span bytes,
                                   const struct tokenizer_config *config, struct error *err);

#endif
