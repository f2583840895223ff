/* A model family is one file, arch/families/NAME.c, which defines `const struct family
 * family_NAME`. The build finds it. This header has what such a file is made of, and
 * docs/internals/extending.md has an example. */
#ifndef TRELLIS_ARCH_FAMILY_H
#define TRELLIS_ARCH_FAMILY_H

#include "arch/config.h"
#include "base/json.h"

/* What transformers assumes where a config is silent. A size left at 0 must be in the config,
 * except that n_kv_heads is then n_heads, and head_dim is dim / n_heads. */
struct family_defaults {
    int32_t n_layers, dim, ffn_dim, vocab_size, n_heads, n_kv_heads, head_dim, max_positions;
    double rope_base, norm_eps;
    double rope_share; /* the part of a head that turns; with 0, all must */
    bool tied_head, has_attention_bias;
};

struct family_reader {
    struct model_config *config;
    const struct family_defaults *defaults;
    const json_t *json; /* config.json */
    struct error *err;
    int32_t n_added;   /* layers so far */
    double rope_share; /* that of the defaults, unless the family sets another */
};

struct family {
    const char *model_types[4]; /* at most three */
    struct family_defaults defaults;

    /* Adds all config->n_layers layers. The sizes and other shared settings are already read. */
    bool (*describe)(struct family_reader *r);

    /* A module that some checkpoints store under another name than the family's table has. Each
     * name ends with a dot, and `ours` may be empty. */
    struct {
        const char *stored, *ours;
    } renamed;

    /* The prefixes of a multimodal checkpoint's other tensors, which are passed over. A family that
     * has some may keep its settings under "text_config". */
    const char *other_modules[6]; /* at most five */

    /* For a family that only wraps a text model, and has no describe(): the types that its
     * "text_config" may have. The first stands for none. */
    const char *wrapped_types[4]; /* at most three */

    /* A checkpoint may stack the experts that the table names "NAME.*.gate_proj.weight", and so on,
     * in the tensors NAME.gate_up_proj and NAME.down_proj, which have no suffix. */
    enum expert_stacking {
        STACKED_BY_ROWS,     /* [experts][gate's rows, then up's][dim], and [experts][dim][ffn] */
        STACKED_INTERLEAVED, /* gate and up alternate, floats are transposed, and biases stack too
                              */
    } stacking;

    /* A key that elsewhere means something unsupported, and in this family changes nothing. */
    const char *idle_key;

    /* Blocks of fp8 may run over each head's keys and values together (shard/checkpoint/layouts.h).
     */
    bool has_blocks_by_head;

    bool reads_layer_overrides; /* otherwise "per_layer_config" is refused */
};

/* The family that runs this model_type, or NULL. */
const struct family *family_find(const char *model_type);

/* Puts a table's rows, which end with {0}, into a layer. Each replaces any row of the same role. */
void layer_add_tensors(struct layer_spec *layer, const struct tensor_rule *table);

/* Tables that several families share, under Llama's names. */
extern const struct tensor_rule ATTENTION_TENSORS[]; /* q, k, v and the output */
extern const struct tensor_rule MLP_TENSORS[];       /* gate, up and down */
extern const struct tensor_rule EXPERT_TENSORS[];    /* the same of each expert, without a router */
extern const struct tensor_rule MIXTRAL_EXPERT_TENSORS[]; /* those, under Mixtral's names */
extern const struct tensor_rule QKV_BIAS_TENSORS[];
extern const struct tensor_rule HEAD_NORM_TENSORS[]; /* one gain for every q head, and one for k */

/* Takes a tensor out of a layer. */
static inline void layer_remove(struct layer_spec *layer, enum tensor_role role)
{
    layer->tensors[role] = (struct tensor_rule){0};
}

/* Fills in Llama's layer: a norm before attention and before a SiLU-gated MLP, RoPE as the config
 * has it, no biases and no window. Other families start from it and change what differs. */
MUST_CHECK bool family_read_llama_layer(struct family_reader *r, struct layer_spec *layer);

/* Fills in all of Llama's layer but its RoPE. */
MUST_CHECK bool family_read_llama_blocks(struct family_reader *r, struct layer_spec *layer);

/* Reads the RoPE of a model that has one for all its layers. yarn may lengthen the context. */
MUST_CHECK bool family_read_rope(struct family_reader *r, struct rope_config *rope);

/* Finds the block of RoPE's settings, which a family requires if its default is not plain RoPE. */
MUST_CHECK bool family_find_rope_block(struct family_reader *r, const json_t **block);

/* Reads the RoPE of the layers with a window, or of those without, in a model where they differ.
 * transformers 5 has a block of "rope_parameters" for each. Older configs have the base under
 * `base_key`, and a "rope_scaling" that only layers without a window take. */
MUST_CHECK bool family_read_rope_by_window(struct family_reader *r, struct rope_config *rope,
                                           bool has_window, const char *base_key,
                                           double usual_base);

/* Gives q, k, v and the output biases if "attention_bias" is true. */
MUST_CHECK bool family_read_attention_bias(struct family_reader *r, struct layer_spec *layer);

/* Reads how many experts there are, and how many a token chooses. */
MUST_CHECK bool family_read_experts(struct family_reader *r, struct experts_config *experts);

/* Gives a layer DeepSeek's router, which scores by a sigmoid and chooses with a bias, perhaps from
 * the best groups; its experts, of "moe_intermediate_size"; and any shared expert. */
MUST_CHECK bool family_read_biased_experts(struct family_reader *r, struct layer_spec *layer,
                                           int32_t usual_n_shared);

/* Fills in the blocks of a Gemma layer, each between two norms, and sets the embedding's scale. */
MUST_CHECK bool family_read_gemma_blocks(struct family_reader *r, struct layer_spec *layer);

/* Which layers have a sliding window. A zeroed rule gives none. */
struct window_rule {
    int32_t size;
    int32_t first_layer;
    int32_t global_every; /* if this is n, every nth layer has no window */
    bool follows_list; /* "layer_types" overrules the rest; otherwise the list must agree with it */
};

/* Reads "sliding_window" into *size, which holds the default. A window of null is none. */
MUST_CHECK bool family_read_window(struct family_reader *r, int32_t *size);

/* Reads Qwen's rule: with "use_sliding_window", the layers from "max_window_layers" on slide. */
MUST_CHECK bool family_read_qwen_windows(struct family_reader *r, struct window_rule *rule);

/* Sets the window of the layer that is added next. */
MUST_CHECK bool family_set_window(struct family_reader *r, struct layer_spec *layer,
                                  struct window_rule rule);

/* Sizes of heads that are left at 0 are the config's, and value_dim is then head_dim. */
MUST_CHECK bool family_add_layer(struct family_reader *r, const struct layer_spec *layer);

/* Adds all the layers of a model in which only their windows differ. */
MUST_CHECK bool family_add_layers(struct family_reader *r, struct layer_spec *layer,
                                  struct window_rule rule);

/* Refuses a key's value. `supported` completes "use a model with ...". */
static inline bool unsupported(const char *key, const json_t *value, const char *supported,
                               struct error *err)
{
    return error_input(err, "\"%s\" is %s, which is not supported; use a model with %s", key,
                       json_brief(value).text, supported);
}

/* Refuses a key unless it is absent, null or false. */
static inline bool require_off(const json_t *json, const char *key, const char *supported,
                               struct error *err)
{
    const json_t *value = json_member(json, key);
    return !value || json_is_false(value) || unsupported(key, value, supported, err);
}

/* Refuses a key unless it is absent, null or this text. */
static inline bool require_text(const json_t *json, const char *key, const char *text,
                                struct error *err)
{
    const json_t *value = json_member(json, key);
    return !value || json_is_text(value, text) ||
           error_input(err, "\"%s\" is %s, which is not supported; use a model with \"%s\"", key,
                       json_brief(value).text, text);
}

/* Refuses a key unless it is absent, null or this number. */
static inline bool require_number(const json_t *json, const char *key, double number,
                                  const char *supported, struct error *err)
{
    const json_t *value = json_member(json, key);
    return !value || (json_is_number(value) && json_number_value(value) == number) ||
           unsupported(key, value, supported, err);
}

/* Reads a size from 1 to `most`. The key is required unless *out holds a default. */
static inline bool get_size(int32_t *out, const json_t *json, const char *key, int32_t most,
                            struct error *err)
{
    return json_get_i32(out, json, key, 1, most, *out ? JSON_OPTIONAL : JSON_REQUIRED, err);
}

/* Reads a number within bounds that keep it, and its reciprocal, normal in f32. */
static inline bool get_positive(double *out, const json_t *json, const char *key,
                                enum json_need need, struct error *err)
{
    if (!json_get_double(out, json, key, need, err))
        return false;
    return !json_member(json, key) || (*out >= 1e-30 && *out <= 1e30) ||
           error_input(err, "\"%s\" is %g, but must be from 1e-30 to 1e30", key, *out);
}

/* The same, of an optional key. */
static inline bool get_factor(float *out, const json_t *json, const char *key, struct error *err)
{
    double value = *out;
    bool ok = get_positive(&value, json, key, JSON_OPTIONAL, err);
    *out = ok ? (float)value : 0;
    return ok;
}

#endif
