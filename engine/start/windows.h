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
    struct id_list ids;       /* of all windows, end to end */
    int32_t size;             /* of each window, though the last may be shorter */
    struct request *requests; /* [window], made by windows_run() */
};

static inline int32_t windows_count(const struct windows *w)
{
    return (int32_t)ceil_div(w->ids.n, w->size);
}

/* For the `prepare` of a job that uses the tokenizer. Reads up to max_tokens of the text, and sets
 * limits that suit its windows. Unless `held_out` is NULL, it gets about an eighth as much of the
 * text that follows, and the limits are for one window at a time. */
MUST_CHECK bool windows_read(struct windows *w, struct windows *held_out, struct limits *limits,
                             const struct job *job, const struct window_settings *settings,
                             int32_t max_tokens, struct error *err);
void windows_close(struct windows *w);

/* A request that only feeds window `index`. */
struct request windows_request(const struct windows *w, int32_t index);

/* Runs a copy of `pattern` for each window, with the window as its prompt. */
MUST_CHECK bool windows_run(struct windows *w, struct engine *engine, struct request pattern,
                            struct error *err);

#endif
