/* The ops of one Llama-8B layer as one rank sees them, each as a program of its own on random
 * data. */
#ifndef TRELLIS_TESTS_GPU_CHECK_WORKLOAD_H
#define TRELLIS_TESTS_GPU_CHECK_WORKLOAD_H

#include "kernels/backend.h"

struct workload {
    char name[48]; /* such as "tp8/int8/decode1/qkv" */
    enum op_kind kind;
    enum dtype type; /* of the weights or the cache */
    int32_t tp, n_seqs, n_tokens;
    int32_t n_keys; /* of each sequence, the step's included */

    int32_t n_rows, n_columns;
    bool has_norm;
    enum then then;
};

/* False after the last. */
bool workload_at(struct workload *w, int32_t index, int32_t n_prefill_tokens);

static inline bool workload_decodes(const struct workload *w)
{
    return w->n_tokens == w->n_seqs;
}

/* The weights, or the cache, that one run has to read. */
int64_t workload_bytes(const struct workload *w);

/* Two for each multiply-add. */
double workload_operations(const struct workload *w);

struct trial {
    struct program program;
    struct executable *executable;
    struct step *step;
};

/* The program holds the op n_copies times, each with weights or a cache of its own, so that a run
 * does not find them in L2. Close the trial after the back end. */
MUST_CHECK bool trial_open(struct trial *trial, struct backend *b, const struct workload *w,
                           int32_t n_copies, struct error *err);
void trial_close(struct trial *trial);

/* Allocates noise: bf16 values in (-1, 1), which are finite and small as any other type too. */
MUST_CHECK bool alloc_noise(struct backend *b, struct dev_ptr *out, int64_t bytes,
                            struct error *err);

#endif
