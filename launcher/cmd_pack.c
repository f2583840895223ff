/* pack and verify, which report in the same way. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "launcher/commands.h"
#include "launcher/model_arg.h"
#include "launcher/output.h"
#include "shard/pack_verify.h"
#include "shard/pack_write.h"

static bool report(const struct options *o, const char *path, const char *verdict,
                   const struct pack_summary *pack, struct error *err)
{
    if (o->json)
        return output_json(json_pack("{s:b, s:o, s:i, s:i, s:I}", "ok", true, "pack",
                                     json_text(path, strlen(path)), "tensors", pack->n_tensors,
                                     "shards", pack->n_shards, "bytes", (json_int_t)pack->bytes),
                           err);
    printf("%s %s: %d tensors, %s in %d shard%s\n", path, verdict, pack->n_tensors,
           size_text(pack->bytes).text, pack->n_shards, pack->n_shards == 1 ? "" : "s");
    return true;
}

static bool check_bits(const struct source *source, int32_t bits, struct error *err)
{
    return bits == 8 || source_matrix_type(source) != DTYPE_INT8 ||
           error_input(err, "%s is int8 already, so --bits %d cannot be met; pack its checkpoint",
                       source_name(source), bits);
}

bool command_pack(const struct options *o, struct error *err)
{
    struct source *source = NULL;
    struct model_config config;
    struct pack_summary pack;
    struct weight_options weights = {.quantization = o->bits == 8 ? QUANTIZE_INT8 : QUANTIZE_NONE,
                                     .dummy = o->dummy_weights};
    unsigned needs = HUB_CONFIG | HUB_TOKENIZER | (o->dummy_weights ? 0 : HUB_WEIGHTS);
    bool ok =
        model_find_source(&source, o->model, needs, err) &&
        source_read_config(&config, source, err) &&
        source_open_weights(source, &config, weights, err) && check_bits(source, o->bits, err) &&
        pack_write(&pack, o->out, source, &config, (int64_t)o->shard_mb << 20, o->overwrite, err) &&
        report(o, o->out, "is written", &pack, err);
    source_close(source);
    return ok;
}

bool command_verify(const struct options *o, struct error *err)
{
    struct pack_summary pack;
    return pack_verify(&pack, o->model, err) && report(o, o->model, "is whole", &pack, err);
}
