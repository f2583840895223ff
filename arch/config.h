/* The description of a language model: its sizes, what each layer computes, and the tensors that
 * each layer has. A family (arch/family.h) makes it from config.json, and all else reads only this.
 */
#ifndef TRELLIS_ARCH_CONFIG_H
#define TRELLIS_ARCH_CONFIG_H

#include <jansson.h>
#include <stdint.h>
#include <string.h>

#include "arch/scheme.h"
#include "base/error.h"
#include "base/number.h"
#include "base/sha256.h"

enum { MAX_HEAD_DIM = 512, MAX_STOP_IDS = 64, MAX_LAYER_KINDS = 8 };

/* Far above real models, and low enough that any row count fits int32_t and any model's byte count
 * fits int64_t. MAX_WIDTH bounds dim, ffn_dim and n_heads * head_dim. */
enum {
    MAX_LAYERS = 4096,
    MAX_HEADS = 1024,
    MAX_WIDTH = 1 << 18,
    MAX_VOCAB = 1 << 22,
    MAX_POSITIONS = 1 << 26,
    MAX_EXPERTS = 1024,
    MAX_CHOSEN_EXPERTS = 32,
    MAX_TENSORS = 1 << 20, /* of the experts, in all layers */
};

/* A tensor's place in the forward pass. A layer takes a step such as a norm or a bias exactly when
 * it has the tensor. The values seed dummy weights, so new roles go at the end. */
enum tensor_role {
    ROLE_EMBEDDING,
    ROLE_ATTN_NORM, /* of attention's input */
    ROLE_Q,
    ROLE_K,
    ROLE_V,
    ROLE_OUT,
    ROLE_FFN_NORM, /* of the MLP's input */
    ROLE_GATE,
    ROLE_UP,
    ROLE_DOWN,
    ROLE_FINAL_NORM,
    ROLE_HEAD,
    ROLE_Q_BIAS,
    ROLE_K_BIAS,
    ROLE_V_BIAS,
    ROLE_OUT_BIAS,
    ROLE_Q_NORM, /* of the queries, before RoPE */
    ROLE_K_NORM, /* of the keys, before RoPE */
    ROLE_ROUTER,
    ROLE_ATTN_POST_NORM, /* of attention's result, before it is added to the residual */
    ROLE_FFN_POST_NORM,  /* of the MLP's result, before it is added to the residual */
    ROLE_SINKS,          /* a logit for each query head, which joins its softmax */
    ROLE_GATE_BIAS,
    ROLE_UP_BIAS,
    ROLE_DOWN_BIAS,
    ROLE_ROUTER_BIAS,       /* added to the router's logits */
    ROLE_ROUTER_NORM,       /* the router's own ROLE_FFN_NORM, stored times sqrt(dim) */
    ROLE_EXACT_ROUTER,      /* in place of ROLE_ROUTER, for one that may be f32 and must stay so */
    ROLE_CHOICE_BIAS,       /* added to the experts' scores to choose them, but not to weigh them */
    ROLE_EXPERT_FACTORS,    /* multiply the chosen experts' weights */
    ROLE_EXPERTS_POST_NORM, /* of the experts' weighted sum */
    ROLE_SHARED_NORM,       /* of the shared expert's input, in place of ROLE_FFN_NORM */
    ROLE_SHARED_GATE,       /* the shared expert is an MLP that every token of a mixture takes */
    ROLE_SHARED_UP,
    ROLE_SHARED_DOWN,
    ROLE_SHARED_POST_NORM,
    ROLE_LAYER_FACTOR, /* multiplies the residual at the layer's end */
    N_ROLES
};

/* What a tensor's rows or columns count. As in PyTorch, a matrix has a row for each output. The
 * axis of its rows also says how ranks cut it. */
enum tensor_axis {
    AXIS_NONE, /* the columns of a vector */
    AXIS_DIM,
    AXIS_VOCAB,
    AXIS_Q,        /* n_heads * head_dim */
    AXIS_K,        /* n_kv_heads * head_dim */
    AXIS_V,        /* n_kv_heads * value_dim */
    AXIS_ATTENDED, /* n_heads * value_dim */
    AXIS_HEADS,
    AXIS_HEAD_DIM,
    AXIS_FFN,
    AXIS_SHARED_FFN,
    AXIS_EXPERTS,
    AXIS_FLAT_ROUTER, /* a stored matrix of [experts][dim], as one vector */
    AXIS_ONE,
    N_TENSOR_AXES
};

/* Descriptions are compared and hashed as bytes, so they hold no pointer and no hidden padding.
 * When a new member makes the compiler pad a struct, resize the struct's `unused`. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

/* One row of a table of tensors. In a layer, the name follows "model.layers.N.". A '*' in it stands
 * for an expert's number, and the row then describes one tensor for each expert. */
struct tensor_rule {
    enum tensor_role role;
    char name[68];
    enum tensor_axis rows, columns;
};

struct rope_config {
    double base, factor; /* factor is 1 for ROPE_PLAIN */

    /* llama3 and yarn: pairs that turn fewer times than the low count within the original context
     * are stretched by the factor, and those above the high count are not. */
    double low_freq_factor, high_freq_factor;
    double attention_factor; /* yarn, and otherwise 0: it multiplies the turned numbers */

    /* If not 0, only this share of a head turns: its first numbers, or with `keeps_pairs` the first
     * pairs of the whole head, at the speeds that they have there. */
    double turned_share;

    /* Queries are multiplied by 1 + query_growth * ln(1 + floor(position / the original context)).
     */
    double query_growth;
    int32_t original_max_positions;
    enum rope_kind { ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN } kind;
    bool rounds_ramp; /* yarn: the blend between the two counts starts and ends at whole pairs */
    bool keeps_pairs;
    char unused[6];
};

/* kernels/op.h says how a token chooses and weighs its experts. */
struct experts_config {
    int32_t n, n_chosen;             /* n is 0 for a dense MLP */
    int32_t n_groups, n_kept_groups; /* 0 for no groups */
    int32_t shared_dim;              /* of the shared expert, or 0 */
    float factor;                    /* on every weight, or 0 for none */
    bool among_chosen;               /* the chosen experts' weights sum to 1 before any factor */
    bool by_sigmoid;                 /* otherwise the weights are a softmax */
    char unused[2];
};

enum activation {
    ACTIVATION_SILU,
    ACTIVATION_GELU,    /* in its tanh form */
    ACTIVATION_CLAMPED, /* gpt-oss's, with activation_limit */
};

struct layer_spec {
    struct rope_config rope;
    double score_scale; /* attention's scores are q . k * score_scale / sqrt(head_dim) */
    int32_t window;     /* the positions that a query sees, its own included, or 0 for all */
    int32_t n_kv_heads; /* query head h reads KV head h / (n_heads / n_kv_heads) */
    int32_t head_dim;   /* of queries and keys: even, and at most MAX_HEAD_DIM */
    int32_t value_dim;  /* likewise */
    float value_factor; /* multiplies the values before they are cached, unless it is 0 */
    bool norms_values;  /* by an RMS norm without a gain. Without ROLE_V, they are the raw keys. */
    char unused[3];
    enum activation activation;
    float activation_limit;
    int32_t ffn_dim; /* of the MLP, or of one expert */
    struct experts_config experts;
    struct tensor_rule tensors[N_ROLES]; /* by role; an absent tensor has no name */
};

/* Plain data: copy it freely. */
struct model_config {
    struct layer_spec kinds[MAX_LAYER_KINDS]; /* the distinct layers; see config_layer() */
    uint8_t kind_of[MAX_LAYERS];
    int32_t n_layers, n_kinds;
    int32_t layer_ends[MAX_LAYERS];   /* how many tensors the layers up to each one have in all */
    struct tensor_rule ends[N_ROLES]; /* by role: the embedding, the final norm and the head */

    char model_type[32];
    int32_t dim, vocab_size;
    int32_t n_heads;
    int32_t n_kv_heads, head_dim; /* the largest that any layer has */
    int32_t max_positions;
    float norm_eps;
    float gain_offset;     /* a norm's gain is its stored weight plus this */
    float embedding_scale; /* multiplies a token's embedding, but not a tied head */
    float logit_cap;       /* logits become cap * tanh(logit / cap), unless it is 0 */
    enum dtype dtype; /* as the config declares it: f32, f16 or bf16, and f16 when it is silent */
    struct checkpoint_scheme scheme;
    int32_t bos_id;                             /* -1 for none */
    int32_t stop_ids[MAX_STOP_IDS], n_stop_ids; /* distinct, and inside the vocabulary */
    bool tied_head;
    char unused[7];
};

#pragma GCC diagnostic pop

static inline const struct layer_spec *config_layer(const struct model_config *config,
                                                    int32_t layer)
{
    return &config->kinds[config->kind_of[layer]];
}

static inline bool rope_equal(const struct rope_config *a, const struct rope_config *b)
{
    return memcmp((const void *)a, (const void *)b, sizeof *a) == 0;
}

/* How many numbers of a head RoPE pairs up, counted from the first. */
static inline int32_t rope_width(const struct rope_config *rope, int32_t head_dim)
{
    return rope->turned_share == 0 || rope->keeps_pairs ? head_dim
                                                        : (int32_t)(head_dim * rope->turned_share);
}

static inline bool layer_has(const struct layer_spec *layer, enum tensor_role role)
{
    return layer->tensors[role].name[0] != '\0';
}

/* Refuses by name whatever we do not implement. The caller adds the file to an error. */
MUST_CHECK bool config_parse(struct model_config *config, const json_t *json, struct error *err);

/* Refuses, by name, a model whose attention a low-rank cache cannot serve. In any other, every
 * layer has the config's n_kv_heads, and keys and values of its head_dim. */
MUST_CHECK bool config_check_low_rank(const struct model_config *config, struct error *err);

/* Adds the stop ids of generation_config.json. */
MUST_CHECK bool config_add_generation(struct model_config *config, const json_t *json,
                                      struct error *err);

/* Two files that describe the same model have the same digest, within one build. */
static inline struct digest config_digest(const struct model_config *config)
{
    return sha256_of(config, sizeof *config);
}

#endif
