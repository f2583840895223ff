/* Models by their Hugging Face name, kept in the cache that other Hugging Face clients use. */
#ifndef TRELLIS_SHARD_HUB_H
#define TRELLIS_SHARD_HUB_H

#include "base/error.h"

/* What a command needs of a model, so that nothing more is downloaded. */
enum hub_need { HUB_CONFIG = 1, HUB_TOKENIZER = 2, HUB_WEIGHTS = 4 };

/* True for "org/name" and "org/name@revision". The caller tries the text as a path first. */
bool hub_is_name(const char *text);

/* Brings the needed files into the cache, and gives the folder that holds them under their own
 * names. Release it with free(). `needs` is a set of enum hub_need. Local: one rank calls it, and
 * tells the others. */
MUST_CHECK bool hub_fetch(char **folder, const char *name, unsigned needs, struct error *err);

#endif
