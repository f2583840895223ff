/* plan: the planner's answer for a job that is not running. */
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/output.h"
#include "dit/source/source.h"
#include "engine/start/job.h"
#include "engine/start/model_cache.h"
#include "engine/start/rank_map.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/sizer.h"
#include "launcher/commands.h"
#include "launcher/commands/plan_dit.h"
#include "launcher/flags.h"
#include "perf/estimate/plan_speed.h"
#include "perf/hardware/presets.h"

struct outlook {
    struct worker_setup setup;
    struct memory_fit fit;
    json_t *ranks, *estimates;
};

static void add_rank(struct outlook *out, int32_t rank)
{
    struct worker_setup *s = &out->setup;
    s->plan = plan_make(s->config, s->plan.layout, rank);
    json_t *entry = rank_map_entry(s, rank);
    json_object_set_new(entry, "memory_bytes", json_integer(memory_fit_add(&out->fit, s)));
    json_array_append_new(out->ranks, entry);
}

static void print_table(const struct outlook *out, const char *name)
{
    const struct worker_setup *s = &out->setup;
    printf("%s: TP %d x PP %d, %s weights, %s KV cache\n", name, s->plan.layout.tp,
           s->plan.layout.pp, dtype_name(source_matrix_type(s->source)),
           dtype_name(cache_usual_type(&s->kv)));
    if (s->kv.profile)
        printf("Low-rank profile: %s\n", s->kv.profile->name);
    cache_print_exceptions(&s->kv);
    for (size_t rank = 0; rank < json_array_size(out->ranks); rank++) {
        const json_t *entry = json_array_get(out->ranks, rank);
        struct buffer line = {0};
        rank_map_describe(&line, entry);
        size_t n_files = json_array_size(json_object_get(entry, "shards"));
        if (n_files > 0)
            buffer_format(&line, " in %zu file%s", n_files, n_files == 1 ? "" : "s");
        printf("%s, KV %s a token\n", line.data,
               size_text(result_integer(entry, "kv_bytes_per_token")).text);
        buffer_close(&line);
    }
    printf("With %d sequence%s of %d tokens, a rank needs up to %s and has %s: it %s.\n"
           "There is room for %lld tokens of cache.\n",
           s->limits.max_seqs, s->limits.max_seqs == 1 ? "" : "s", s->limits.max_positions,
           size_text(out->fit.largest_bytes).text, size_text(out->fit.room_bytes).text,
           memory_fits(&out->fit) ? "fits" : "does not fit", (long long)out->fit.cache_tokens);
}

static bool report(const struct outlook *out, const struct options *o, struct error *err)
{
    const struct worker_setup *s = &out->setup;
    if (!o->json) {
        print_table(out, o->job.model.name);
        if (out->estimates)
            plan_speed_print(out->estimates);
        return true;
    }
    return output_json(json_pack("{s:i, s:i, s:s, s:s, s:s?, s:i, s:I, s:b, s:I, s:O, s:O*}", "tp",
                                 s->plan.layout.tp, "pp", s->plan.layout.pp, "weights",
                                 dtype_name(source_matrix_type(s->source)), "kv_cache_dtype",
                                 dtype_name(cache_usual_type(&s->kv)), "kv_profile",
                                 s->kv.profile ? s->kv.profile->name : NULL, "max_model_len",
                                 s->limits.max_positions, "rank_memory_bytes",
                                 (json_int_t)out->fit.room_bytes, "fits", memory_fits(&out->fit),
                                 "cache_tokens", (json_int_t)out->fit.cache_tokens, "ranks",
                                 out->ranks, "estimates", out->estimates),
                       err);
}

/* `hardware` may be NULL, here and below. */
static bool plan_model(struct model *m, const struct options *o, const struct hardware *hardware,
                       struct cluster cluster, struct error *err)
{
    struct layout layout = o->job.layout;
    int32_t n_ranks = cluster.n_ranks;
    struct outlook out = {.fit = memory_fit_in(&cluster)};
    if (!layout_resolve(&layout, n_ranks, common_divisor(n_ranks, cluster.per_host), err))
        return false;
    out.setup = model_worker_setup(m, layout, 0);
    if (!job_limits(&out.setup.limits, &o->job, layout, max_i32(o->job.max_num_seqs, 1), m->context,
                    err) ||
        (hardware && !plan_speed_estimate(&out.estimates, m, o, hardware, cluster, err)))
        return false;
    out.ranks = json_array();
    for (int32_t rank = 0; rank < n_ranks; rank++)
        add_rank(&out, rank);
    bool ok = report(&out, o, err);
    json_decref(out.ranks);
    json_decref(out.estimates);
    return ok;
}

static struct cluster cluster_of(const struct options *o, const struct hardware *hardware)
{
    int32_t n_ranks =
        o->n_ranks ? o->n_ranks : max_i32(o->job.layout.tp, 1) * max_i32(o->job.layout.pp, 1);
    int32_t usual = hardware ? hardware->ranks_per_host : n_ranks;
    struct cluster c = {n_ranks, min_i32(o->ranks_per_host ? o->ranks_per_host : usual, n_ranks)};
    if (o->rank_memory_gib > 0)
        c.room_bytes = (int64_t)(o->rank_memory_gib * 0x1p30);
    else if (!hardware)
        c.room_bytes = memory_available_bytes() / c.per_host;
    else if (hardware->is_gpu)
        c.room_bytes = hardware->rank_memory_bytes;
    else
        c.room_bytes = (int64_t)fmin(
            (double)hardware->rank_memory_bytes * hardware->ranks_per_host / c.per_host, 0x1p62);
    return c;
}

static bool find_sizer(struct cluster *c, const struct options *o, struct error *err)
{
    if (o->job.device.kind == DEVICE_CUDA) {
        c->sizer = cuda_sizer;
        return true;
    }
    int32_t usual = max_i32((int32_t)sysconf(_SC_NPROCESSORS_ONLN) / c->per_host, 1);
    return cpu_sizer(&c->sizer, o->job.device.n_threads ? o->job.device.n_threads : usual, err);
}

static bool plan_on(const struct options *o, const struct hardware *hardware, struct error *err)
{
    struct cluster cluster = cluster_of(o, hardware);
    if (!find_sizer(&cluster, o, err))
        return false;
    if (dit_is_model(o->job.model.name))
        return hardware
                   ? error_input(err, "--hardware estimates only language models, and %s is a DiT",
                                 o->job.model.name)
                   : plan_dit(o, &cluster, err);
    if (o->n_heads || o->byte_layout)
        return error_input(err, "--heads and --layout apply only to a DiT, and %s is none",
                           o->job.model.name);
    struct model model = {&o->job.model};
    bool ok = model_find_source(&model, HUB_CONFIG, err) && model_configure(&model, true, err) &&
              plan_model(&model, o, hardware, cluster, err);
    model_close(&model);
    return ok;
}

/* The hardware decides the device, and with it the size of a step. */
static bool plan_on_hardware(const struct options *given, struct error *err)
{
    struct options o = *given;
    struct hardware hardware;
    if (!hardware_find(&hardware, o.hardware, o.job.device.gpu_memory_utilization, err))
        return false;
    o.job.device.kind = hardware.is_gpu ? DEVICE_CUDA : DEVICE_CPU;
    if (given->job.device.kind != DEVICE_AUTO && given->job.device.kind != o.job.device.kind)
        return error_input(
            err, "--hardware %s describes %s, and --device names the other kind; drop --device",
            o.hardware, hardware.is_gpu ? "GPUs" : "CPUs");
    return plan_on(&o, &hardware, err);
}

static bool check_no_workload(const struct options *o, struct error *err)
{
    const struct options *usual = &default_options;
    return (o->prefill == usual->prefill && o->decode == usual->decode && o->seqs == usual->seqs &&
            o->depth == usual->depth) ||
           error_input(err, "--prefill, --decode, --seqs and --depth describe work to estimate; "
                            "give --hardware too");
}

bool command_plan(const struct options *o, struct error *err)
{
    int64_t n_implied = (int64_t)o->job.layout.tp * o->job.layout.pp;
    if (!o->n_ranks && n_implied > MAX_RANKS)
        return error_input(err, "--tp %d and --pp %d make over %d ranks; lower them",
                           o->job.layout.tp, o->job.layout.pp, MAX_RANKS);
    return o->hardware ? plan_on_hardware(o, err)
                       : check_no_workload(o, err) && plan_on(o, NULL, err);
}
