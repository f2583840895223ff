/* What config.json and generation_config.json say about a model. */
#ifndef TRELLIS_SHARD_CONFIG_H
#define TRELLIS_SHARD_CONFIG_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"
#include "base/number.h"
#include "base/sha256.h"
#include "shard/checkpoint_scheme.h"

enum { MAX_HEAD_DIM = 256, MAX_STOP_IDS = 64 };

/* Far above real models, and low enough that any row count fits int32_t and any model's byte count
 * fits int64_t. MAX_WIDTH bounds dim, ffn_dim and n_heads * head_dim. */
enum {
    MAX_LAYERS = 4096,
    MAX_HEADS = 1024,
    MAX_WIDTH = MAX_HEADS * MAX_HEAD_DIM,
    MAX_VOCAB = 1 << 22,
    MAX_POSITIONS = 1 << 26,
};

struct rope_config {
    enum rope_kind { ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3 } kind;
    double base, factor;                      /* factor is 1 for ROPE_PLAIN */
    double low_freq_factor, high_freq_factor; /* llama3 only, as is the next */
    int32_t original_max_positions;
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
    enum dtype dtype; /* as the config declares it: f32, f16 or bf16, and f16 when it is silent */
    struct checkpoint_scheme scheme;
    struct rope_config rope;
    int32_t bos_id;                             /* -1 for none */
    int32_t stop_ids[MAX_STOP_IDS], n_stop_ids; /* distinct, and inside the vocabulary */
};

/* Refuses by name whatever we do not implement. The caller adds the file to an error. */
MUST_CHECK bool config_parse(struct model_config *config, const json_t *json, struct error *err);

/* Adds the stop ids of generation_config.json. */
MUST_CHECK bool config_add_generation(struct model_config *config, const json_t *json,
                                      struct error *err);

/* Equal for configs whose fields are equal. */
struct digest config_digest(const struct model_config *config);

#endif
