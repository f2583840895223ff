/* The settings beside a tokenizer, merged as transformers merges them. A tokenizer_config.json with
 * "added_tokens_decoder" stands alone. An older one yields to special_tokens_map.json, and takes
 * its added tokens from added_tokens.json. */
#ifndef TRELLIS_TEXT_TOKENIZER_CONFIG_H
#define TRELLIS_TEXT_TOKENIZER_CONFIG_H

#include "text/tokenizer/steps.h"
#include "text/tokenizer/tokenizer.h"

/* The class in which AutoTokenizer would load the files. A Mistral model gets the generic one
 * there, whatever its config names, but has a setting of its own. */
enum tokenizer_class { CLASS_GENERIC, CLASS_MISTRAL, CLASS_LLAMA, CLASS_QWEN2, CLASS_GPT2 };

struct tokenizer_config {
    enum tokenizer_class kind;
    int32_t n_model_ids; /* the model's vocab_size: a token with no id gets one only below it */
    json_t *settings;    /* an object, perhaps empty; the flags that we read are booleans or null */
    json_t *added;       /* entries as in the "added_tokens" of tokenizer.json, by rising id */
    json_t *named;       /* entries with no ids, for "bos_token" and its like */
    json_t *listed;      /* entries with no ids, for "extra_special_tokens" and its older name */
    char *path;          /* of tokenizer_config.json, for messages */
};

/* Close the config even when this fails. */
MUST_CHECK bool tokenizer_config_read(struct tokenizer_config *config,
                                      const struct tokenizer_files *files, const char *folder,
                                      struct error *err);
void tokenizer_config_close(struct tokenizer_config *config);

/* The text of a token such as "eos_token", or NULL if it is unset or empty. */
const json_t *tokenizer_config_token(const struct tokenizer_config *config, const char *key);

/* The flag's value, or `otherwise` if it is unset or null. */
bool tokenizer_config_flag(const struct tokenizer_config *config, const char *key, bool otherwise);

#endif
