/* From the name of a model and the user's settings to an open model. */
#ifndef TRELLIS_ENGINE_START_MODEL_H
#define TRELLIS_ENGINE_START_MODEL_H

#include "base/buffer.h"
#include "base/error.h"
#include "engine/start/settings.h"
#include "engine/worker.h"
#include "kv/scales.h"
#include "shard/hub/hub.h"
#include "text/tokenizer/tokenizer.h"

/* Begin with only `settings` set. The model owns all the rest. */
struct model {
    const struct model_settings *settings;
    struct source *source;
    struct tokenizer *tokenizer; /* on rank 0, if the command uses one and the model has one */
    struct model_config config;
    bool has_config;
    int32_t context;
    enum dtype kv_type;
    struct kv_scales kv_scales;
    struct kv_profile kv_profile; /* zeroed without --kv-low-rank */
    struct kv_factors *kv_factors;
};

/* What a command does with a model's text files, as a set. */
enum text_use {
    USES_TOKENIZER = 1,
    USES_CHAT_TEMPLATE = 2,
    USES_GENERATION_CONFIG = 4, /* with the tokenizer, if the model has one */
};

/* The files of a hub model that those uses need, as a set of enum hub_need. */
unsigned model_text_needs(const struct model_settings *settings, unsigned text_uses);

/* Gives a path, or BUILTIN_NAME. A hub name that is not also a path is downloaded. Its weights come
 * only after its config and the files of `text_uses` have opened, and `m` keeps what was opened. */
MUST_CHECK bool model_locate(struct buffer *location, struct model *m, unsigned hub_needs,
                             unsigned text_uses, struct error *err);

/* Opening the source and reading the config do nothing where a download has done them. */
MUST_CHECK bool model_open_source(struct model *m, const char *location, struct error *err);
MUST_CHECK bool model_read_config(struct model *m, struct error *err);

/* Locates the model and opens its source, for a command on one rank. */
MUST_CHECK bool model_find_source(struct model *m, unsigned hub_needs, struct error *err);

/* Completes a model whose source is open, and reads no weights. */
MUST_CHECK bool model_configure(struct model *m, bool plan_only, struct error *err);
void model_close(struct model *m);

/* The parts of a worker's set-up that follow from the model, the layout and a rank's place in it.
 */
struct worker_setup model_worker_setup(const struct model *m, struct layout layout,
                                       int32_t ordered_rank);

#endif
