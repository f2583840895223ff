/* What a model's generation_config.json asks of generation. A setting that would change
 * transformers' output is applied or refused, never left out. docs/reference/requests.md lists
 * them. */
#ifndef TRELLIS_ENGINE_GENERATION_CONFIG_H
#define TRELLIS_ENGINE_GENERATION_CONFIG_H

#include "engine/sampler.h"
#include "shard/source.h"
#include "text/stop_strings.h"
#include "text/tokenizer/tokenizer.h"

struct generation_config {
    /* Without do_sample, the sampling has temperature 1 and no cut. It borrows `bans`. */
    struct sampling sampling;
    bool do_sample;
    struct token_ban *bans;

    int32_t max_new_tokens, max_length; /* 0 if not set */
    struct id_list stop_ids;
    struct stop_set stops;
};

/* The settings of a model that has none: it only stops at its EOS tokens. The tokenizer may be
 * NULL. */
void generation_config_open(struct generation_config *g, const struct model_config *config,
                            const struct tokenizer *tokenizer);

/* Adds the model's own settings to an open `g`. Close `g` even when this fails. */
MUST_CHECK bool generation_config_read(struct generation_config *g, struct source *source,
                                       const struct model_config *config,
                                       const struct tokenizer *tokenizer, struct error *err);
void generation_config_close(struct generation_config *g);

#endif
