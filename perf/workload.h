/* The work of --seqs, --depth, --prefill and --decode, which bench times and plan estimates. */
#ifndef TRELLIS_PERF_WORKLOAD_H
#define TRELLIS_PERF_WORKLOAD_H

#include "engine/start/settings.h"

/* Each sequence has `depth` tokens cached. From there it takes a prompt of n_prefill, or n_decode
 * steps. */
struct workload {
    int32_t n_seqs, depth, n_prefill, n_decode;
};

/* The number of positions that a sequence reaches. */
static inline int32_t workload_positions(struct workload w)
{
    return w.depth + max_i32(max_i32(w.n_prefill, w.n_decode), 1);
}

/* Fails unless --max-num-seqs allows the sequences. */
MUST_CHECK bool workload_check_seqs(struct workload w, const struct job_settings *job,
                                    struct error *err);

/* Fails unless the context holds the positions. `name` is what the message calls the work. */
MUST_CHECK bool workload_check_context(struct workload w, int32_t context, const char *name,
                                       struct error *err);

#endif
