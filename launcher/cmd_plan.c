/* plan: the planner's answer for a job that is not running. */
#include <stdio.h>

#include "base/memory.h"
#include "launcher/commands.h"
#include "launcher/model_arg.h"
#include "launcher/output.h"
#include "launcher/plan_dit.h"
#include "launcher/rank_map.h"
#include "shard/dit/source.h"

struct cluster {
    int32_t n_ranks, per_host;
    int64_t room_bytes; /* of a rank */
};

struct outlook {
    struct worker_setup setup;
    int64_t room_bytes, largest_bytes;
    int64_t cache_tokens; /* what the rank with the least room could hold */
    json_t *ranks;
};

static void add_rank(struct outlook *out, int32_t rank)
{
    struct worker_setup *s = &out->setup;
    s->plan = plan_make(s->config, s->plan.layout, rank);
    struct memory_need need = worker_memory_need(s);
    int64_t fixed = need.weight_bytes + need.work_bytes, total = fixed + need.cache_bytes;
    int64_t per_token = worker_bytes_per_token(s);
    out->largest_bytes = max_i64(out->largest_bytes, total);
    if (per_token > 0)
        out->cache_tokens = min_i64(out->cache_tokens, (out->room_bytes - fixed) / per_token);
    if (fixed > out->room_bytes)
        out->cache_tokens = 0;
    json_t *entry = rank_map_entry(s, rank);
    json_object_set_new(entry, "memory_bytes", json_integer(total));
    json_array_append_new(out->ranks, entry);
}

static void print_table(const struct outlook *out, const char *name)
{
    const struct worker_setup *s = &out->setup;
    printf("%s: TP %d x PP %d, %s weights, %s KV cache\n", name, s->plan.layout.tp,
           s->plan.layout.pp, dtype_name(source_matrix_type(s->source)), dtype_name(s->kv.type));
    if (s->kv.profile)
        printf("Low-rank profile: %s\n", s->kv.profile->name);
    for (size_t rank = 0; rank < json_array_size(out->ranks); rank++) {
        const json_t *entry = json_array_get(out->ranks, rank);
        struct buffer line = {0};
        rank_map_describe(&line, entry);
        size_t n_files = json_array_size(json_object_get(entry, "shards"));
        if (n_files > 0)
            buffer_format(&line, " in %zu file%s", n_files, n_files == 1 ? "" : "s");
        printf("%s, KV %s a token\n", line.data,
               size_text(json_integer_value(json_object_get(entry, "kv_bytes_per_token"))).text);
        buffer_close(&line);
    }
    printf("With %d sequence%s of %d tokens, a rank needs up to %s and has %s: it %s.\n"
           "There is room for %lld tokens of cache.\n",
           s->limits.max_seqs, s->limits.max_seqs == 1 ? "" : "s", s->limits.max_positions,
           size_text(out->largest_bytes).text, size_text(out->room_bytes).text,
           out->largest_bytes <= out->room_bytes ? "fits" : "does not fit",
           (long long)out->cache_tokens);
}

static bool report(const struct outlook *out, const struct options *o, struct error *err)
{
    const struct worker_setup *s = &out->setup;
    if (!o->json) {
        print_table(out, o->model);
        return true;
    }
    return output_json(
        json_pack("{s:i, s:i, s:s, s:s, s:s?, s:i, s:I, s:b, s:I, s:O}", "tp", s->plan.layout.tp,
                  "pp", s->plan.layout.pp, "weights", dtype_name(source_matrix_type(s->source)),
                  "kv_cache_dtype", dtype_name(s->kv.type), "kv_profile",
                  s->kv.profile ? s->kv.profile->name : NULL, "max_model_len",
                  s->limits.max_positions, "rank_memory_bytes", (json_int_t)out->room_bytes, "fits",
                  out->largest_bytes <= out->room_bytes, "cache_tokens",
                  (json_int_t)out->cache_tokens, "ranks", out->ranks),
        err);
}

static bool plan_model(struct model *m, const struct options *o, struct cluster cluster,
                       struct error *err)
{
    struct layout layout = o->layout;
    int32_t n_ranks = cluster.n_ranks;
    struct outlook out = {.room_bytes = cluster.room_bytes, .cache_tokens = INT64_MAX};
    if (!layout_resolve(&layout, n_ranks, common_divisor(n_ranks, cluster.per_host), err))
        return false;
    out.setup = model_worker_setup(m, layout);
    if (!model_limits(&out.setup.limits, o, layout, max_i32(o->max_num_seqs, 1), m->context, err))
        return false;
    out.ranks = json_array();
    for (int32_t rank = 0; rank < n_ranks; rank++)
        add_rank(&out, rank);
    bool ok = report(&out, o, err);
    json_decref(out.ranks);
    return ok;
}

static struct cluster cluster_of(const struct options *o)
{
    int32_t n_ranks = o->n_ranks ? o->n_ranks : max_i32(o->layout.tp, 1) * max_i32(o->layout.pp, 1);
    int32_t per_host = o->ranks_per_host ? min_i32(o->ranks_per_host, n_ranks) : n_ranks;
    return (struct cluster){n_ranks, per_host,
                            o->rank_memory_gib > 0 ? (int64_t)(o->rank_memory_gib * 0x1p30)
                                                   : memory_available_bytes() / per_host};
}

bool command_plan(const struct options *o, struct error *err)
{
    int64_t n_implied = (int64_t)o->layout.tp * o->layout.pp;
    if (!o->n_ranks && n_implied > MAX_RANKS)
        return error_input(err, "--tp %d and --pp %d make over %d ranks; lower them", o->layout.tp,
                           o->layout.pp, MAX_RANKS);
    struct cluster cluster = cluster_of(o);
    if (dit_is_model(o->model))
        return plan_dit(o, cluster.n_ranks, cluster.room_bytes, err);
    if (o->n_heads || o->byte_layout)
        return error_input(err, "--heads and --layout apply only to a DiT, and %s is none",
                           o->model);
    struct model model = {0};
    bool ok = model_find_source(&model.source, o->model, HUB_CONFIG, err) &&
              model_configure(&model, o, true, err) && plan_model(&model, o, cluster, err);
    model_close(&model);
    return ok;
}
