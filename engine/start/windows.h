/* A text as separate windows. It is tokenised once and cut into consecutive windows, each led by
 * the BOS if the tokenizer adds one. A last window of one token is dropped. */
#ifndef TRELLIS_ENGINE_START_WINDOWS_H
#define TRELLIS_ENGINE_START_WINDOWS_H

#include "engine/start/job.h"

/* 0 or NULL means "not given". */
struct window_settings {
    const char *text; /* a file */
    int32_t context, max_windows;
};

struct windows {
    struct id_list ids; /* end to end */
    int32_t size, n;    /* the last may be shorter */
};

/* Reads --text in windows of --context, up to --max-windows and to max_tokens in all, and sets
 * limits that suit them. */
MUST_CHECK bool windows_read(struct windows *w, struct limits *limits, const struct job *job,
                             const struct window_settings *settings, int32_t max_tokens,
                             struct error *err);

/* The same, and sets aside some text that follows the windows: an eighth as much, within limits. */
MUST_CHECK bool windows_read_and_hold_out(struct windows *w, struct windows *held_out,
                                          struct limits *limits, const struct job *job,
                                          const struct window_settings *settings,
                                          int32_t max_tokens, struct error *err);

/* A request that only feeds window `index`. */
struct request windows_request(const struct windows *w, int32_t index);

#endif
