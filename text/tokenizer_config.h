/* The settings beside a tokenizer, merged as transformers merges them. A tokenizer_config.json with
 * "added_tokens_decoder" stands alone. An older one yields to special_tokens_map.json, and takes
 * its added tokens from added_tokens.json. */
#ifndef TRELLIS_TEXT_TOKENIZER_CONFIG_H
#define TRELLIS_TEXT_TOKENIZER_CONFIG_H

#include "text/steps.h"
#include "text/tokenizer.h"

struct tokenizer_config {
    json_t *settings; /* an object, perhaps empty */
    json_t *added;    /* entries as in the "added_tokens" of tokenizer.json, by rising id */
    json_t *special;  /* the same, with no ids, for "bos_token" and its like */
    char *path;       /* of tokenizer_config.json, for messages */
};

/* Close the config even when this fails. */
MUST_CHECK bool tokenizer_config_read(struct tokenizer_config *config,
                                      const struct tokenizer_files *files, const char *folder,
                                      struct error *err);
void tokenizer_config_close(struct tokenizer_config *config);

/* The text of a token such as "eos_token", or NULL if it is unset or empty. */
const json_t *tokenizer_config_token(const struct tokenizer_config *config, const char *key);

#endif
