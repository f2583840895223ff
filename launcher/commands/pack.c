/* pack and verify, which report in the same way. */
#include <stdio.h>

#include "base/memory.h"
#include "base/output.h"
#include "dit/source/pack.h"
#include "engine/start/model.h"
#include "launcher/commands.h"
#include "shard/pack/from_source.h"
#include "shard/pack/verify.h"

enum { USUAL_BITS = 8 };

struct outcome {
    struct pack_summary pack;
    char layout[DIT_LAYOUT_NAME_BYTES]; /* of a trellis-webgpu-pack that was read, or "" */
};

static bool report(const struct options *o, const char *path, const char *state,
                   const struct outcome *outcome, struct error *err)
{
    const struct pack_summary *pack = &outcome->pack;
    if (o->json)
        return output_json(json_pack("{s:b, s:o, s:i, s:i, s:I, s:s*}", "ok", true, "pack",
                                     json_from_name(path), "tensors", pack->n_tensors, "shards",
                                     pack->n_shards, "bytes", (json_int_t)pack->bytes, "layout",
                                     *outcome->layout ? outcome->layout : NULL),
                           err);
    printf("%s %s: %d tensors, %s in %d shard%s\n", path, state, pack->n_tensors,
           size_text(pack->bytes).text, pack->n_shards, pack->n_shards == 1 ? "" : "s");
    return true;
}

static bool check_bits(const char *name, struct weight_format format, int32_t bits,
                       struct error *err)
{
    return bits < 16 || !dtype_is_quantized(format.type) ||
           error_input(err, "%s is %s already, so --bits %d cannot be met; pack its checkpoint",
                       name, weight_format_name(format).text, bits);
}

static bool lacks_dit_flags(const struct options *o, struct error *err)
{
    return (o->dit.n_heads == 0 && !o->dit.byte_layout) ||
           error_input(err, "%s applies only to a diffusion transformer, and %s is none",
                       o->dit.byte_layout ? "--layout" : "--heads", o->job.model.name);
}

/* --bits takes the first format of that size. */
static enum dtype quantization_of(const struct options *o)
{
    int32_t bits = o->bits ? o->bits : USUAL_BITS;
    for (enum dtype type = 0; type < N_DTYPES; type++)
        if (dtype_can_quantize(type) && weight_code(type)->bits == bits)
            return type;
    return QUANTIZE_NONE;
}

static bool is_quantized(struct model *m)
{
    const struct pack *pack = source_pack(m->source);
    for (int32_t i = 0; pack && i < pack->manifest.n_tensors; i++)
        if (dtype_is_quantized(pack->manifest.tensors[i].format.type))
            return true;
    return m->config.scheme.n_formats > 0;
}

/* Quantising again would add to the error, so a quantised model stays as it is unless --bits is
 * given. Only a checkpoint is widened to 16 bits. */
static bool open_weights(struct model *m, const struct options *o, struct error *err)
{
    struct weight_options weights = {
        .quantization = !o->bits && is_quantized(m) ? QUANTIZE_NONE : quantization_of(o),
        .dummy = o->job.model.dummy_weights};
    if (!source_open_weights(m->source, &m->config, weights, err))
        return false;
    weights.quantization = source_half_type(m->source);
    return o->bits != 16 || m->config.scheme.n_formats == 0 ||
           source_open_weights(m->source, &m->config, weights, err);
}

static bool pack_language_model(struct outcome *outcome, const struct options *o, struct error *err)
{
    struct model m = {&o->job.model};
    unsigned needs = HUB_CONFIG | HUB_TOKENIZER | (o->job.model.dummy_weights ? 0 : HUB_WEIGHTS);
    bool ok = model_find_source(&m, needs, err) && lacks_dit_flags(o, err) &&
              model_read_config(&m, err) && open_weights(&m, o, err) &&
              check_bits(source_name(m.source), weight_format_of(source_matrix_type(m.source)),
                         o->bits, err);
    for (int32_t i = 0; ok && i < tensor_count(&m.config); i++) {
        struct tensor_spec tensor = tensor_at(&m.config, i);
        ok = tensor.n_columns == 0 ||
             check_bits(tensor.name, source_tensor_type(m.source, &tensor), o->bits, err);
    }
    ok = ok && pack_write(&outcome->pack, o->out, m.source, &m.config, (int64_t)o->shard_mb << 20,
                          o->overwrite, err);
    model_close(&m);
    return ok;
}

static bool pack_dit(struct outcome *outcome, const struct options *o, struct error *err)
{
    struct dit_source *source = NULL;
    struct dit_options options = {o->dit.n_heads, o->dit.byte_layout, quantization_of(o),
                                  o->job.model.dummy_weights};
    if (!dit_source_open(&source, o->job.model.name, options, err))
        return false;
    bool ok = check_bits(source->name, weight_format_of(source->block_type), o->bits, err) &&
              dit_source_detect_layout(source, (struct range){0, 1}, err) &&
              dit_pack_write(&outcome->pack, o->out, source, (int64_t)o->shard_mb << 20,
                             o->overwrite, err);
    snprintf(outcome->layout, sizeof outcome->layout, "%s", source->layout_name.text);
    dit_source_close(source);
    return ok;
}

bool command_pack(const struct options *o, struct error *err)
{
    struct outcome outcome = {0};
    return (dit_is_model(o->job.model.name) ? pack_dit(&outcome, o, err)
                                            : pack_language_model(&outcome, o, err)) &&
           report(o, o->out, "is written", &outcome, err);
}

bool command_verify(const struct options *o, struct error *err)
{
    struct outcome outcome = {0};
    return (dit_is_model(o->job.model.name)
                ? dit_pack_verify(&outcome.pack, outcome.layout, o->job.model.name, o->dit, err)
                : pack_verify(&outcome.pack, o->job.model.name, err) && lacks_dit_flags(o, err)) &&
           report(o, o->job.model.name, "is whole", &outcome, err);
}
