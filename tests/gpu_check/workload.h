/* What gpu-check runs at real sizes: one op of a language model or of the diffusion transformer, in
 * one step. */
#ifndef TRELLIS_TESTS_GPU_CHECK_WORKLOAD_H
#define TRELLIS_TESTS_GPU_CHECK_WORKLOAD_H

#include "kernels/op.h"
#include "kernels/sample.h"

struct workload {
    char name[64]; /* such as "tp8/int8/decode1/qkv" */
    enum op_kind kind;
    enum dtype type;                    /* of the weights or the cache */
    const struct format_sample *stored; /* for weights that run as stored, or NULL */
    int32_t n_seqs, n_tokens;
    int32_t n_keys; /* of each sequence, the step's included */

    /* A matrix, of which OP_PROJECT has n_runs; the norms have n_runs runs of n_columns. */
    int32_t n_rows, n_columns, n_runs;
    bool has_norm, is_modulated; /* the second: a layer norm with a bias, or a gate */
    enum then then;
    int32_t n_experts, n_chosen; /* the matrix is then one expert's, and with a norm reads tokens */
    int32_t n_groups;            /* if not 0, the router is the biased one, and keeps half */

    int32_t n_heads, n_kv_heads, head_dim, window;
    int32_t value_dim, rope_dim; /* 0 stands for head_dim */
    bool has_sinks;
    bool is_full;                   /* neither causal nor rotated */
    int32_t key_width, value_width; /* of latents, or 0 */
    int32_t heads_per_unit;         /* of latent values */

    struct sample_row sampling; /* for every row of n_columns logits */
};

/* Lists every workload. Release with free(). */
struct workload *workload_list(int32_t *n, int32_t n_prefill_tokens);

static inline struct weight_format workload_format(const struct workload *w)
{
    return w->stored ? w->stored->format : weight_format_of(w->type);
}

/* Those that the step feeds. Every sequence but the last has one token. They end at n_keys, except
 * that a prompt beside decoding sequences starts at 0. */
struct range workload_positions(const struct workload *w, int32_t seq);

static inline bool workload_decodes(const struct workload *w)
{
    return w->n_tokens == w->n_seqs;
}

static inline bool workload_has_decoding(const struct workload *w)
{
    return workload_decodes(w) || w->n_seqs > 1;
}

/* Token 0 chooses the first experts, and any other a run of them from a random place. */
bool workload_chooses(const struct workload *w, int32_t token, int32_t expert);

/* The keys or the values, with nothing allocated, and the first unit of that stream. */
struct kv_stream workload_stream(const struct workload *w, bool is_values);
struct kv_unit workload_unit(const struct workload *w, bool is_values);

/* The weights, the cache or the input that one run has to read. */
int64_t workload_bytes(const struct workload *w);

/* Two for each multiply-add, leaving out those that rebuild keys. */
double workload_operations(const struct workload *w);

#endif
