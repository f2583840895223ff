/* Models by their Hugging Face name, kept in the cache that other Hugging Face clients use. */
#ifndef TRELLIS_SHARD_HUB_HUB_H
#define TRELLIS_SHARD_HUB_HUB_H

#include "base/error.h"

/* What a command needs of a model, so that nothing more is downloaded. */
enum hub_need {
    HUB_CONFIG = 1,
    HUB_VOCABULARY = 2, /* the tokenizer, for a command that applies none of its chat templates */
    HUB_TEMPLATES = 4,
    HUB_WEIGHTS = 8, /* implies HUB_CONFIG */
    HUB_TOKENIZER = HUB_VOCABULARY | HUB_TEMPLATES,
};

/* Judges the model's folder when its config has arrived, and again when its vocabulary has. A
 * refusal saves the download of its weights. With a check, a quantised model is also judged by the
 * headers of its weight files. */
struct hub_check {
    bool (*accepts)(const char *folder, enum hub_need arrived, const void *context,
                    struct error *err);
    const void *context;
};

/* True for "org/name" and "org/name@revision". The caller tries the text as a path first. */
bool hub_is_name(const char *text);

/* Brings the needed files into the cache, and gives the folder that holds them under their own
 * names. Release it with free(). A needed file that the folder lacks is one that the model lacks.
 * `needs` is a set of enum hub_need, and `check` may be NULL. Local: one rank calls it, and tells
 * the others. */
MUST_CHECK bool hub_fetch(char **folder, const char *name, unsigned needs,
                          const struct hub_check *check, struct error *err);

#endif
