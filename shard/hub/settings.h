/* What the environment says about the hub, read as other Hugging Face clients read it. */
#ifndef TRELLIS_SHARD_HUB_SETTINGS_H
#define TRELLIS_SHARD_HUB_SETTINGS_H

#include "base/arena.h"
#include "base/error.h"

struct hub_settings {
    struct arena *arena; /* holds these texts, and those of the requests */
    char *cache_root;
    char *endpoint;                  /* with no slash at its end */
    char *token;                     /* NULL, or printable ASCII with no blanks */
    const char *token_origin;        /* its variable or its file, for messages */
    const char *ca_file, *ca_folder; /* NULL for the system's */
    const char *offline_variable;    /* the one that forbids requests, or NULL */
    bool withholds_token, expects_oidc, uses_symlinks, shows_progress;
    long answer_timeout_s, stall_timeout_s;
};

MUST_CHECK bool hub_settings_read(struct hub_settings *settings, struct arena *arena,
                                  struct error *err);

#endif
