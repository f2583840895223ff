/* plan: the planner's answer for a job that is not running. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/output.h"
#include "dit/describe.h"
#include "dit/job.h"
#include "engine/start/job.h"
#include "engine/start/model_cache.h"
#include "engine/start/rank_map.h"
#include "launcher/commands.h"
#include "launcher/flags.h"
#include "perf/estimate/layouts.h"

/* A DiT is planned for the usual request: guided, from one image of 518 x 518. */
enum { USUAL_COND_TOKENS = 1374 };

static bool has_workload_flags(const struct options *o)
{
    return memcmp(&o->workload, &default_options.workload, sizeof o->workload) != 0;
}

static void add_rank(json_t *ranks, json_t *entry, int64_t memory_bytes)
{
    json_object_set_new(entry, "memory_bytes", json_integer(memory_bytes));
    json_array_append_new(ranks, entry);
}

/* Prints a rank's record without a newline, and gives the names of the files that it reads. */
static const json_t *print_rank(const json_t *entry)
{
    rank_map_print(entry);
    return json_object_get(entry, "shards");
}

static void print_need(int64_t need_bytes, const struct cluster *c)
{
    printf(", a rank needs up to %s and has %s: it %s.\n", size_text(need_bytes).text,
           size_text(c->room_bytes).text, need_bytes <= c->room_bytes ? "fits" : "does not fit");
}

static void print_model(const char *name, struct worker_setup s, const json_t *ranks,
                        struct memory_fit fit, const struct cluster *c)
{
    struct layout l = s.plan.layout;
    const char *each = l.dp > 1 ? " in each replica" : "";
    printf("%s: %s, %s weights, %s KV cache\n", name, layout_text(l).text,
           source_formats_name(s.source).text, dtype_name(cache_usual_type(&s.kv)));
    if (s.kv.profile)
        printf("Low-rank profile: %s\n", s.kv.profile->name);
    cache_print_exceptions(&s.kv);
    worker_set_limits(&s, fit.limits);
    for (int32_t rank = 0; rank < c->n_ranks; rank++) {
        s.plan = plan_make(s.config, l, rank % layout_replica_size(l));
        size_t n_files = json_array_size(print_rank(json_array_get(ranks, (size_t)rank)));
        if (n_files > 0)
            printf(" in %zu file%s", n_files, n_files == 1 ? "" : "s");
        printf(", KV %s a token", size_text(worker_bytes_per_token(&s)).text);
        if (s.limits.window > 0)
            printf(" and %s a sequence", size_text(worker_bytes_per_sequence(&s)).text);
        printf("\n");
    }
    if (s.limits.window > 0)
        printf("%d of %d layers keep only a window of %d tokens.\n",
               kv_count_layers(&s.kv, STATE_WINDOW), s.config->n_layers, s.limits.window);
    printf("With %d sequence%s of %d tokens%s", fit.limits.max_seqs,
           fit.limits.max_seqs == 1 ? "" : "s", fit.limits.max_positions, each);
    print_need(fit.largest_bytes, c);
    printf("There is room for %lld tokens of cache%s%s.\n", (long long)fit.cache_tokens, each,
           s.limits.window > 0 ? ", in sequences of that length" : "");
}

static bool report_model(const struct options *o, struct worker_setup s, const struct estimates *e,
                         struct error *err)
{
    const struct cluster *c = e->cluster;
    struct layout l = s.plan.layout;
    int32_t n_each = layout_replica_size(l);
    int64_t *rank_bytes = memory_zeroed((size_t)n_each, sizeof *rank_bytes);
    struct memory_fit fit = cluster_fit(rank_bytes, c, s);
    json_t *ranks = json_array();
    for (int32_t rank = 0; rank < c->n_ranks; rank++) {
        s.plan = plan_make(s.config, l, rank % n_each);
        json_t *entry = rank_map_entry(&s, rank);
        json_object_set_new(entry, "kv_bytes_per_sequence",
                            json_integer(worker_bytes_per_sequence(&s)));
        if (l.dp > 1)
            json_object_set_new(entry, "replica", json_integer(rank / n_each));
        add_rank(ranks, entry, rank_bytes[rank % n_each]);
    }
    free(rank_bytes);
    if (o->json)
        return output_json(
            json_pack("{s:i, s:i, s:i, s:s, s:s, s:s?, s:i, s:I, s:b, s:I, s:o, s:o*}", "dp", l.dp,
                      "tp", l.tp, "pp", l.pp, "weights", source_formats_name(s.source).text,
                      "kv_cache_dtype", dtype_name(cache_usual_type(&s.kv)), "kv_profile",
                      s.kv.profile ? s.kv.profile->name : NULL, "max_model_len",
                      s.limits.max_positions, "rank_memory_bytes", (json_int_t)c->room_bytes,
                      "fits", fit.fits, "cache_tokens", (json_int_t)fit.cache_tokens, "ranks",
                      ranks, "estimates", e->layouts ? estimates_to_json(e) : NULL),
            err);

    /* Where the user described work, the text says whether that work fits, as its table does. */
    for (int32_t i = 0; has_workload_flags(o) && i < e->n_layouts; i++)
        if (e->layouts[i].layout.dp == l.dp && e->layouts[i].layout.pp == l.pp)
            fit = e->layouts[i].fit;
    print_model(o->job.model.name, s, ranks, fit, c);
    if (e->layouts)
        estimates_print(e);
    json_decref(ranks);
    return true;
}

static bool plan_model(const struct options *o, const struct cluster *c, struct error *err)
{
    if (o->dit.n_heads || o->dit.byte_layout)
        return error_input(err, "--heads and --layout apply only to a DiT, and %s is none",
                           o->job.model.name);
    struct model m = {&o->job.model};
    struct layout layout = o->job.layout;
    struct estimates estimates = {c, o->workload};
    bool ok = model_find_source(&m, HUB_CONFIG, err) && model_configure(&m, true, err) &&
              layout_resolve(&layout, c->n_ranks, common_divisor(c->n_ranks, c->per_host), err);
    if (ok) {
        struct worker_setup s = model_worker_setup(&m, layout, 0);
        int32_t n_seqs = max_i32(o->job.max_num_seqs, 1);
        ok = job_limits(&s.limits, &o->job, layout, n_seqs, m.context, err);
        worker_set_limits(&s, s.limits);
        ok = ok && (!c->hardware_name || estimates_make(&estimates, &m, &o->job, err)) &&
             report_model(o, s, &estimates, err);
    }
    free(estimates.layouts);
    model_close(&m);
    return ok;
}

static bool report_dit(const struct options *o, struct dit_source *source, struct dit_layout layout,
                       const struct cluster *c, struct error *err)
{
    json_t *ranks = json_array();
    int64_t largest_bytes = 0;
    for (int32_t rank = 0; rank < c->n_ranks; rank++) {
        struct dit_shape shape = dit_shape_of(source, layout, rank, USUAL_COND_TOKENS);
        struct dit_budget need = dit_budget_of(source, &shape, &c->sizer);
        largest_bytes = max_i64(largest_bytes, need.weight_bytes + need.work_bytes);
        add_rank(ranks, dit_rank_entry(source, &shape, rank), need.weight_bytes + need.work_bytes);
    }
    if (o->json) {
        json_t *result = dit_setup_json(source, layout);
        json_object_update_new(result,
                               json_pack("{s:i, s:I, s:b, s:o}", "cond_tokens", USUAL_COND_TOKENS,
                                         "rank_memory_bytes", (json_int_t)c->room_bytes, "fits",
                                         largest_bytes <= c->room_bytes, "ranks", ranks));
        return output_json(result, err);
    }
    printf("%s: %s\n", o->job.model.name, dit_setup_text(source, layout).text);
    for (size_t rank = 0; rank < json_array_size(ranks); rank++) {
        const json_t *files = print_rank(json_array_get(ranks, rank));
        for (size_t i = 0; i < json_array_size(files); i++)
            printf("%s%s", i == 0 ? " in " : ", ", json_string_value(json_array_get(files, i)));
        putchar('\n');
    }
    printf("With guidance and %d condition tokens", USUAL_COND_TOKENS);
    print_need(largest_bytes, c);
    json_decref(ranks);
    return true;
}

static bool plan_dit(const struct options *o, const struct cluster *c, struct error *err)
{
    const struct model_settings *m = &o->job.model;
    if (c->hardware_name)
        return error_input(err, "--hardware estimates only language models, and %s is a DiT",
                           m->name);
    if (m->kv_cache != KV_AUTO || m->kv_scales || m->kv_low_rank || m->kv_profile ||
        m->max_model_len || o->job.max_num_seqs || o->job.max_num_batched_tokens)
        return error_input(err, "%s is a DiT, to which no --kv- or --max- flag applies; drop them",
                           m->name);
    struct dit_options options = o->dit;
    options.plan_only = true;
    struct dit_source *source = NULL;
    struct dit_layout layout;
    bool ok = dit_layout_resolve(&layout, o->job.layout, c->n_ranks, true, err) &&
              dit_open_model(&source, m, options, err) && report_dit(o, source, layout, c, err);
    dit_source_close(source);
    return ok;
}

bool command_plan(const struct options *given, struct error *err)
{
    struct options o = *given;
    struct cluster cluster;
    if (!o.cluster.hardware && has_workload_flags(&o))
        return error_input(err, "--prefill, --decode, --seqs and --depth describe work to "
                                "estimate; give --hardware too");
    return cluster_make(&cluster, &o.job, &o.cluster, err) &&
           (dit_is_model(o.job.model.name) ? plan_dit : plan_model)(&o, &cluster, err);
}
