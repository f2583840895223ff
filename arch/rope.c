/* RoPE's part of config.json. */
#include <math.h>

#include "arch/family.h"
#include "base/range.h"
#include "base/series.h"

static bool parse_llama3(struct rope_config *rope, const json_t *block, struct error *err)
{
    if (!get_positive(&rope->low_freq_factor, block, "low_freq_factor", JSON_REQUIRED, err) ||
        !get_positive(&rope->high_freq_factor, block, "high_freq_factor", JSON_REQUIRED, err) ||
        !json_get_i32(&rope->original_max_positions, block, "original_max_position_embeddings", 1,
                      MAX_POSITIONS, JSON_OPTIONAL, err))
        return false;
    return rope->high_freq_factor > rope->low_freq_factor ||
           error_input(err, "\"high_freq_factor\" is %g, but must exceed \"low_freq_factor\", %g",
                       rope->high_freq_factor, rope->low_freq_factor);
}

static double yarn_growth(double factor, double rate)
{
    return factor > 1 ? 1 + 0.1 * rate * series_log(factor) : 1;
}

static bool parse_yarn(struct rope_config *rope, const json_t *block, struct error *err)
{
    double rate = 0, all_rate = 0;
    rope->low_freq_factor = 1;
    rope->high_freq_factor = 32;
    rope->rounds_ramp = !json_is_null(json_object_get(block, "truncate"));
    if (!json_get_double(&rate, block, "mscale", JSON_OPTIONAL, err) ||
        !json_get_double(&all_rate, block, "mscale_all_dim", JSON_OPTIONAL, err))
        return false;
    rope->attention_factor = rate != 0 && all_rate != 0 ? yarn_growth(rope->factor, rate) /
                                                              yarn_growth(rope->factor, all_rate)
                                                        : yarn_growth(rope->factor, 1);
    return get_positive(&rope->attention_factor, block, "attention_factor", JSON_OPTIONAL, err) &&
           get_positive(&rope->low_freq_factor, block, "beta_slow", JSON_OPTIONAL, err) &&
           get_positive(&rope->high_freq_factor, block, "beta_fast", JSON_OPTIONAL, err) &&
           json_get_bool(&rope->rounds_ramp, block, "truncate", JSON_OPTIONAL, err) &&
           json_get_i32(&rope->original_max_positions, block, "original_max_position_embeddings", 1,
                        MAX_POSITIONS, JSON_OPTIONAL, err) &&
           ((rope->attention_factor > 1e-6 && rope->attention_factor < 1e6) ||
            error_input(err, "yarn's attention factor comes to %g, but must be from 1e-6 to 1e6",
                        rope->attention_factor));
}

static bool parse_scaling(struct rope_config *rope, const json_t *block, struct error *err)
{
    const char *key =
        json_member(block, "type") && !json_member(block, "rope_type") ? "type" : "rope_type";
    const json_t *kind = json_member(block, key);
    size_t n_others = json_object_size(block) - (json_object_get(block, "rope_theta") != NULL) -
                      (json_object_get(block, "partial_rotary_factor") != NULL);
    if (n_others == 0 || json_is_text(kind, "default"))
        return true;
    if (!kind && json_member(block, "full_attention"))
        return error_input(err, "there is a block for each type of layer, but this \"model_type\" "
                                "has one RoPE for all");
    if (json_is_text(kind, "dynamic"))
        return error_input(err,
                           "\"%s\" is \"dynamic\", which is not supported; set it to \"default\", "
                           "which gives the same results up to \"max_position_embeddings\"",
                           key);
    if (json_is_text(kind, "proportional")) {
        rope->kind = ROPE_LINEAR;
        rope->keeps_pairs = true;
        return get_positive(&rope->factor, block, "factor", JSON_OPTIONAL, err);
    }
    rope->kind = json_is_text(kind, "linear")   ? ROPE_LINEAR
                 : json_is_text(kind, "llama3") ? ROPE_LLAMA3
                 : json_is_text(kind, "yarn")   ? ROPE_YARN
                                                : ROPE_PLAIN;
    if (rope->kind == ROPE_PLAIN)
        return unsupported(key, kind, "default, linear, llama3 or yarn RoPE", err);
    return get_positive(&rope->factor, block, "factor", JSON_REQUIRED, err) &&
           (rope->kind != ROPE_LLAMA3 || parse_llama3(rope, block, err)) &&
           (rope->kind != ROPE_YARN || parse_yarn(rope, block, err));
}

/* Reads a number that may stand both at the top level and in a RoPE block. 0 is unset. */
static bool parse_once(double *value, const json_t *json, const char *key, struct error *err)
{
    double earlier = *value;
    if (!get_positive(value, json, key, JSON_OPTIONAL, err))
        return false;
    return earlier == 0 || earlier == *value ||
           error_input(err, "\"%s\" is given as both %g and %g; keep one", key, earlier, *value);
}

struct rotation {
    double base, share;
    bool may_be_partial;
};

static bool parse_rotation(struct rotation *rotation, const json_t *json, struct error *err)
{
    static const char key[] = "partial_rotary_factor";
    const json_t *share = json_member(json, key);
    if (share && json_number_value(share) != 1 &&
        (!rotation->may_be_partial || json_number_value(share) > 1))
        return unsupported(key, share, "RoPE on the whole head", err);
    return parse_once(&rotation->share, json, key, err) &&
           parse_once(&rotation->base, json, "rope_theta", err);
}

/* Model cards advise adding "rope_scaling", so it wins over default "rope_parameters", whose base
 * still holds. Any other disagreement has no one meaning. */
static bool parse_forms(struct rope_config *rope, double usual_share, const json_t *json,
                        struct error *err)
{
    static const char *const forms[] = {"rope_scaling", "rope_parameters"};
    struct rotation rotation = {.may_be_partial = usual_share > 0};
    if (!parse_rotation(&rotation, json, err))
        return false;
    *rope = (struct rope_config){.factor = 1};
    for (int32_t i = 0, n_forms = 0; i < COUNT_OF(forms); i++) {
        const json_t *block = json_member(json, forms[i]);
        if (!block || (json_is_object(block) && json_object_size(block) == 0))
            continue;
        if (!json_is_object(block))
            return error_input(err, "\"%s\" is %s, but must be an object or null", forms[i],
                               json_brief(block).text);
        struct rope_config parsed = {.factor = 1};
        if (!parse_rotation(&rotation, block, err) || !parse_scaling(&parsed, block, err))
            return error_prefix(err, "in \"%s\"", forms[i]);
        if (n_forms > 0 && parsed.kind == ROPE_PLAIN)
            continue;
        if (n_forms++ > 0 && !rope_equal(rope, &parsed))
            return error_input(err, "\"%s\" and \"%s\" disagree; keep one", forms[0], forms[1]);
        *rope = parsed;
    }
    double share = rotation.share > 0 ? rotation.share : usual_share;
    rope->base = rotation.base;
    rope->turned_share = share < 1 ? share : 0;
    rope->keeps_pairs &= rope->turned_share > 0;
    return true;
}

/* transformers 5 prefers a length at the top level to the block's, and 4 the reverse. */
static bool parse_outer_length(struct rope_config *rope, int32_t usual_length, const json_t *json,
                               struct error *err)
{
    static const char key[] = "original_max_position_embeddings";
    int32_t inner = rope->original_max_positions;
    if (rope->kind != ROPE_LLAMA3 && rope->kind != ROPE_YARN)
        return true;
    if (inner == 0) {
        rope->original_max_positions = usual_length;
        if (!json_get_i32(&rope->original_max_positions, json, "max_position_embeddings", 1,
                          MAX_POSITIONS, JSON_OPTIONAL, err))
            return false;
    }
    return json_get_i32(&rope->original_max_positions, json, key, 1, MAX_POSITIONS, JSON_OPTIONAL,
                        err) &&
           (inner == 0 || inner == rope->original_max_positions ||
            error_input(err, "\"%s\" is given as both %d and %d; keep one", key,
                        rope->original_max_positions, inner));
}

/* yarn is usually added to a config by hand, which leaves max_position_embeddings as it was. */
static bool read_rope(struct family_reader *r, struct rope_config *rope, const json_t *json,
                      double usual_base)
{
    struct model_config *config = r->config;
    struct error *err = r->err;
    if (!parse_forms(rope, r->rope_share, json, err) ||
        !parse_outer_length(rope, r->defaults->max_positions, json, err))
        return false;
    if (rope->base == 0)
        rope->base = usual_base;
    if (rope->kind != ROPE_YARN)
        return true;
    double stretched = fmin(rope->original_max_positions * rope->factor, MAX_POSITIONS);
    config->max_positions = max_i32(config->max_positions, (int32_t)stretched);
    return rope->base > 1 ||
           error_input(err, "\"rope_theta\" is %g, but yarn needs more than 1", rope->base);
}

bool family_read_rope(struct family_reader *r, struct rope_config *rope)
{
    return read_rope(r, rope, r->json, r->defaults->rope_base);
}

bool family_find_rope_block(struct family_reader *r, const json_t **block)
{
    *block = json_member(r->json, "rope_scaling");
    if (json_object_size(*block) == 0)
        *block = json_member(r->json, "rope_parameters");
    return json_object_size(*block) > 0 ||
           error_input(r->err, "it has no \"rope_parameters\", which this family needs; use the "
                               "config that came with the model");
}

bool family_read_rope_by_window(struct family_reader *r, struct rope_config *rope, bool has_window,
                                const char *base_key, double usual_base)
{
    const char *type = has_window ? "sliding_attention" : "full_attention";
    const json_t *blocks = json_member(r->json, "rope_parameters");
    size_t n_known = (json_object_get(blocks, "sliding_attention") ? 1U : 0U) +
                     (json_object_get(blocks, "full_attention") ? 1U : 0U);
    if (blocks && (!json_is_object(blocks) || json_object_size(blocks) > n_known))
        return unsupported("rope_parameters", blocks,
                           "a block for \"full_attention\" and one for \"sliding_attention\"",
                           r->err);
    json_t *own = json_copy((json_t *)r->json);
    json_t *block = json_member(blocks, type), *base = json_member(r->json, base_key);
    json_object_set(own, "rope_parameters", block ? block : json_null());
    json_object_set(own, "rope_theta", base ? base : json_null());
    if (has_window)
        json_object_del(own, "rope_scaling");
    bool ok = read_rope(r, rope, own, usual_base);
    json_decref(own);
    return ok ||
           error_prefix(r->err, "the RoPE of %s layers, whose base may be \"%s\"", type, base_key);
}
