#include "launcher/commands/plan_dit.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/output.h"
#include "dit/worker.h"
#include "engine/start/rank_map.h"
#include "launcher/args/dit_arg.h"

/* A plan is for the usual request: guided, from one image of 518 x 518. */
enum { USUAL_COND_TOKENS = 1374 };

struct outlook {
    struct dit_source *source;
    struct dit_layout layout;
    struct sizer sizer;
    int64_t room_bytes, largest_bytes;
    json_t *ranks;
};

static void add_rank(struct outlook *out, int32_t rank)
{
    struct dit_shape shape = dit_arg_shape(out->source, out->layout, rank, USUAL_COND_TOKENS);
    json_t *entry = dit_rank_entry(out->source, &shape, rank);
    struct dit_budget need = dit_budget_of(out->source, &shape, &out->sizer);
    int64_t bytes = need.weight_bytes + need.work_bytes;
    out->largest_bytes = max_i64(out->largest_bytes, bytes);
    json_object_set_new(entry, "memory_bytes", json_integer(bytes));
    json_array_append_new(out->ranks, entry);
}

static void print_table(const struct outlook *out, const char *name)
{
    struct buffer text = {0};
    dit_setup_describe(&text, out->source, out->layout);
    for (size_t rank = 0; rank < json_array_size(out->ranks); rank++) {
        const json_t *entry = json_array_get(out->ranks, rank);
        const json_t *shards = json_object_get(entry, "shards");
        buffer_format(&text, "\n");
        rank_map_describe(&text, entry);
        for (size_t i = 0; i < json_array_size(shards); i++)
            buffer_format(&text, "%s%s", i == 0 ? " in " : ", ",
                          json_string_value(json_array_get(shards, i)));
    }
    printf("%s: %s\nWith guidance and %d condition tokens, a rank needs up to %s and has %s: it "
           "%s.\n",
           name, text.data, USUAL_COND_TOKENS, size_text(out->largest_bytes).text,
           size_text(out->room_bytes).text,
           out->largest_bytes <= out->room_bytes ? "fits" : "does not fit");
    buffer_close(&text);
}

static bool report(const struct outlook *out, const struct options *o, struct error *err)
{
    if (!o->json) {
        print_table(out, o->job.model.name);
        return true;
    }
    json_t *result = dit_setup_json(out->source, out->layout);
    json_object_update_new(result,
                           json_pack("{s:i, s:I, s:b, s:O}", "cond_tokens", USUAL_COND_TOKENS,
                                     "rank_memory_bytes", (json_int_t)out->room_bytes, "fits",
                                     out->largest_bytes <= out->room_bytes, "ranks", out->ranks));
    return output_json(result, err);
}

bool plan_dit(const struct options *o, const struct cluster *cluster, struct error *err)
{
    if (o->job.model.kv_cache != KV_AUTO || o->job.model.kv_scales || o->job.model.kv_low_rank ||
        o->job.model.kv_profile || o->job.model.max_model_len || o->job.max_num_seqs ||
        o->job.max_num_batched_tokens)
        return error_input(err, "%s is a DiT, to which no --kv- or --max- flag applies; drop them",
                           o->job.model.name);
    struct outlook out = {
        .sizer = cluster->sizer, .room_bytes = cluster->room_bytes, .ranks = json_array()};
    bool ok = dit_layout_resolve(&out.layout, o->job.layout, cluster->n_ranks, true, err) &&
              dit_arg_open(&out.source, o, true, err);
    for (int32_t rank = 0; ok && rank < cluster->n_ranks; rank++)
        add_rank(&out, rank);
    ok = ok && report(&out, o, err);
    json_decref(out.ranks);
    dit_source_close(out.source);
    return ok;
}
