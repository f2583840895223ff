/* What config.json and generation_config.json say about a model. */
#ifndef TRELLIS_ARCH_CONFIG_H
#define TRELLIS_ARCH_CONFIG_H

#include <jansson.h>
#include <stdint.h>

#include "arch/scheme.h"
#include "base/error.h"
#include "base/number.h"
#include "base/sha256.h"

enum { MAX_HEAD_DIM = 256, MAX_STOP_IDS = 64 };

/* Far above real models, and low enough that any row count fits int32_t and any model's byte count
 * fits int64_t. MAX_WIDTH bounds dim, ffn_dim and n_heads * head_dim. */
enum {
    MAX_LAYERS = 4096,
    MAX_HEADS = 1024,
    MAX_WIDTH = MAX_HEADS * MAX_HEAD_DIM,
    MAX_VOCAB = 1 << 22,
    MAX_POSITIONS = 1 << 26,
    MAX_EXPERTS = 1024,
    MAX_CHOSEN_EXPERTS = 32,
    MAX_TENSORS = 1 << 20, /* of the experts, in all layers */
};

struct rope_config {
    enum rope_kind { ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN } kind;
    double base, factor; /* factor is 1 for ROPE_PLAIN */

    /* llama3 and yarn: pairs that turn fewer times than the low count within the original context
     * are stretched by the factor, and those above the high count are not. */
    double low_freq_factor, high_freq_factor;
    int32_t original_max_positions;

    bool rounds_ramp;        /* yarn: the blend between them starts and ends at whole pairs */
    double attention_factor; /* yarn, and otherwise 0: scores are multiplied by its square */
};

/* n is 0 for a dense model. Otherwise ffn_dim is the width of one expert. */
struct experts_config {
    int32_t n, n_chosen;
    bool among_chosen; /* their weights sum to 1 */
    bool mixtral_names;
};

/* Plain data: copy it freely. */
struct model_config {
    char model_type[32];
    int32_t n_layers, dim, ffn_dim, vocab_size;
    int32_t n_heads, n_kv_heads; /* query head h reads KV head h / (n_heads / n_kv_heads) */
    int32_t head_dim;            /* even, and at most MAX_HEAD_DIM */
    int32_t max_positions;
    float norm_eps;
    bool tied_head;
    bool qkv_bias, out_bias;
    bool qk_norm; /* an RMS norm of each query and key head, before RoPE */
    struct experts_config experts;
    int32_t window;                       /* the positions that a sliding layer sees, or 0 */
    uint8_t layer_slides[MAX_LAYERS / 8]; /* a bit for each */
    enum dtype dtype; /* as the config declares it: f32, f16 or bf16, and f16 when it is silent */
    struct checkpoint_scheme scheme;
    struct rope_config rope;
    int32_t bos_id;                             /* -1 for none */
    int32_t stop_ids[MAX_STOP_IDS], n_stop_ids; /* distinct, and inside the vocabulary */
};

static inline int32_t config_window(const struct model_config *config, int32_t layer)
{
    return config->layer_slides[layer / 8] >> layer % 8 & 1 ? config->window : 0;
}

/* Refuses by name whatever we do not implement. The caller adds the file to an error. */
MUST_CHECK bool config_parse(struct model_config *config, const json_t *json, struct error *err);

/* Adds the stop ids of generation_config.json. */
MUST_CHECK bool config_add_generation(struct model_config *config, const json_t *json,
                                      struct error *err);

/* Equal for configs whose fields are equal. */
struct digest config_digest(const struct model_config *config);

#endif
