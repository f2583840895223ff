#include "perf/estimate/plan_speed.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/output.h"
#include "launcher/args/workload_arg.h"
#include "perf/estimate/pipeline.h"

enum goal { GOAL_PREFILL, GOAL_DECODE, GOAL_OVERALL, N_GOALS };

static const char *const goal_names[N_GOALS] = {"prefill", "decode", "overall"};

/* The quickest layout so far that fits, for each goal. Its tp is 0 while there is none. */
struct best {
    struct layout layouts[N_GOALS];
    double seconds[N_GOALS];
};

static bool check_workload(const struct model *m, const struct options *o, struct error *err)
{
    if (o->prefill == 0 && o->decode == 0)
        return error_input(err, "--prefill and --decode are 0, which leaves nothing to estimate; "
                                "raise one");
    return workload_check_seqs(o, err) && workload_check_context(o, m->context, "estimate", err);
}

static bool check_links(const struct hardware *h, const struct options *o, struct cluster c,
                        struct error *err)
{
    if (c.per_host > 1 && h->inside_host.bytes_per_s == 0)
        return error_input(err,
                           "%s has no speed for ranks inside a host, and a host holds %d here; run "
                           "doctor with several ranks on a host, or use --ranks-per-host 1",
                           o->hardware, c.per_host);
    return c.n_ranks <= c.per_host || h->between_hosts.bytes_per_s > 0 ||
           error_input(err,
                       "%s has no speed between hosts, which %d ranks at %d a host need; run "
                       "doctor on two hosts or more, or change --ranks or --ranks-per-host",
                       o->hardware, c.n_ranks, c.per_host);
}

static json_t *rate_json(const struct options *o, int32_t n_tokens, double seconds)
{
    return n_tokens > 0 ? json_real((double)o->seqs * n_tokens / seconds) : json_null();
}

static void offer(struct best *best, struct layout layout, struct estimate e)
{
    const double seconds[N_GOALS] = {e.prefill_s, e.decode_s, e.prefill_s + e.decode_s};
    for (enum goal goal = 0; goal < N_GOALS; goal++) {
        if (seconds[goal] > 0 && (!best->layouts[goal].tp || seconds[goal] < best->seconds[goal])) {
            best->layouts[goal] = layout;
            best->seconds[goal] = seconds[goal];
        }
    }
}

static bool add_layout(json_t *layouts, struct best *best, struct worker_setup s,
                       const struct options *o, const struct hardware *h, struct cluster c,
                       struct error *err)
{
    struct layout layout = s.plan.layout;
    /* bench times a prefill and a decode apart, but a job holds the prompt while it decodes. */
    int32_t n_positions = o->depth + o->prefill + o->decode;
    if (!job_limits(&s.limits, &o->job, layout, o->seqs, n_positions, err))
        return false;
    struct memory_fit fit = memory_fit_in(&c);
    for (int32_t ordered_rank = 0; ordered_rank < c.n_ranks; ordered_rank++) {
        s.plan = plan_make(s.config, layout, ordered_rank);
        memory_fit_add(&fit, &s);
    }
    struct estimate e = estimate_layout(
        &s, h, c.per_host, (struct workload){o->seqs, o->depth, o->prefill, o->decode});
    if (memory_fits(&fit))
        offer(best, layout, e);
    json_array_append_new(layouts, json_pack("{s:i, s:i, s:b, s:I, s:I, s:o, s:o}", "tp", layout.tp,
                                             "pp", layout.pp, "fits", memory_fits(&fit),
                                             "memory_bytes", (json_int_t)fit.largest_bytes,
                                             "cache_tokens", (json_int_t)fit.cache_tokens,
                                             "prefill_tok_s", rate_json(o, o->prefill, e.prefill_s),
                                             "decode_tok_s", rate_json(o, o->decode, e.decode_s)));
    return true;
}

static json_t *best_json(const struct best *best)
{
    json_t *goals = json_object();
    for (enum goal goal = 0; goal < N_GOALS; goal++) {
        struct layout l = best->layouts[goal];
        json_object_set_new(goals, goal_names[goal],
                            l.tp ? json_pack("{s:i, s:i}", "tp", l.tp, "pp", l.pp) : json_null());
    }
    return goals;
}

bool plan_speed_estimate(json_t **out, const struct model *m, const struct options *o,
                         const struct hardware *h, struct cluster cluster, struct error *err)
{
    struct best best = {0};
    json_t *layouts = json_array();
    bool ok = check_workload(m, o, err) && check_links(h, o, cluster, err);
    for (int32_t pp = 1; ok && pp <= cluster.n_ranks; pp++)
        if (cluster.n_ranks % pp == 0)
            ok = add_layout(layouts, &best,
                            model_worker_setup(m, (struct layout){cluster.n_ranks / pp, pp}, 0), o,
                            h, cluster, err);
    if (ok)
        *out = json_pack("{s:o, s:i, s:i, s:i, s:i, s:i, s:O, s:o}", "hardware",
                         hardware_to_json(h), "ranks_per_host", cluster.per_host, "prefill",
                         o->prefill, "decode", o->decode, "seqs", o->seqs, "depth", o->depth,
                         "layouts", layouts, "recommended", best_json(&best));
    json_decref(layouts);
    return ok;
}

/* To three figures, which is more than an estimate is good for. */
static void print_rate(const json_t *rate)
{
    if (json_is_null(rate)) {
        printf(" %14s", "-");
        return;
    }
    int n_decimals = 2 - (int)floor(log10(json_real_value(rate)));
    double unit = pow(10, -n_decimals);
    printf(" %14.*f", max_i32(n_decimals, 0), round(json_real_value(rate) / unit) * unit);
}

static void print_layout(const json_t *layout)
{
    printf("%4lld %4lld %12s %5s", result_integer(layout, "tp"), result_integer(layout, "pp"),
           size_text(result_integer(layout, "memory_bytes")).text,
           json_is_true(json_object_get(layout, "fits")) ? "yes" : "no");
    print_rate(json_object_get(layout, "prefill_tok_s"));
    print_rate(json_object_get(layout, "decode_tok_s"));
    putchar('\n');
}

static void print_advice(const json_t *goals)
{
    const json_t *overall = json_member(goals, goal_names[GOAL_OVERALL]);
    if (!overall) {
        puts("No layout fits. Use more ranks, fewer or shorter sequences, --quantization int8 or "
             "--kv-cache-dtype fp8.");
        return;
    }
    printf("Recommended: --tp %lld --pp %lld, estimated to finish this work soonest.\n",
           result_integer(overall, "tp"), result_integer(overall, "pp"));
    for (enum goal goal = 0; goal < GOAL_OVERALL; goal++) {
        const json_t *layout = json_member(goals, goal_names[goal]);
        if (layout && !json_equal(layout, overall))
            printf("For %s alone: --tp %lld --pp %lld.\n", goal_names[goal],
                   result_integer(layout, "tp"), result_integer(layout, "pp"));
    }
}

void plan_speed_print(const json_t *e)
{
    const json_t *hardware = json_object_get(e, "hardware"),
                 *layouts = json_object_get(e, "layouts");
    fputs("\nHardware: ", stdout);
    output_text(result_text(hardware, "name"));
    printf(", %lld to a host\nThese are estimates, from %s.\n", result_integer(e, "ranks_per_host"),
           json_is_true(json_object_get(hardware, "measured"))
               ? "timings of single ops"
               : "its data sheet and assumed efficiencies");
    printf("%lld sequence%s at depth %lld, with a prefill of %lld tokens and a decode of %lld:\n",
           result_integer(e, "seqs"), result_integer(e, "seqs") == 1 ? "" : "s",
           result_integer(e, "depth"), result_integer(e, "prefill"), result_integer(e, "decode"));
    printf("%4s %4s %12s %5s %14s %14s\n", "TP", "PP", "a rank needs", "fits", "prefill tok/s",
           "decode tok/s");
    for (size_t i = 0; i < json_array_size(layouts); i++)
        print_layout(json_array_get(layouts, i));
    print_advice(json_object_get(e, "recommended"));
}
