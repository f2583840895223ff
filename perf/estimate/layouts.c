#include "perf/estimate/layouts.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/output.h"
#include "engine/start/job.h"

enum goal { GOAL_PREFILL, GOAL_DECODE, GOAL_OVERALL, N_GOALS };

static const char *const goal_names[N_GOALS] = {"prefill", "decode", "overall"};

static bool check_links(const struct cluster *c, struct error *err)
{
    if (c->per_host > 1 && c->hardware.inside_host.bytes_per_s == 0)
        return error_input(err,
                           "%s has no speed for ranks inside a host, and a host holds %d here; run "
                           "doctor with several ranks on a host, or use --ranks-per-host 1",
                           c->hardware_name, c->per_host);
    return c->n_ranks <= c->per_host || c->hardware.between_hosts.bytes_per_s > 0 ||
           error_input(err,
                       "%s has no speed between hosts, which %d ranks at %d a host need; run "
                       "doctor on two hosts or more, or change --ranks or --ranks-per-host",
                       c->hardware_name, c->n_ranks, c->per_host);
}

static bool add_layout(struct estimates *e, struct layout layout, const struct model *m,
                       const struct job_settings *job, struct error *err)
{
    const struct cluster *c = e->cluster;
    struct workload w = e->work;
    struct worker_setup s = model_worker_setup(m, layout, 0);
    /* bench times a prefill and a decode apart, but a job holds the prompt while it decodes. */
    if (!job_limits(&s.limits, job, layout, w.n_seqs, w.depth + w.n_prefill + w.n_decode, err))
        return false;
    worker_set_limits(&s, s.limits);
    e->layouts = memory_resize(e->layouts, (size_t)e->n_layouts + 1, sizeof *e->layouts);
    e->layouts[e->n_layouts++] = (struct layout_estimate){
        layout, cluster_fit(NULL, c, s), estimate_layout(&s, &c->hardware, c->per_host, w)};
    return true;
}

bool estimates_make(struct estimates *e, const struct model *m, const struct job_settings *job,
                    struct error *err)
{
    const struct cluster *c = e->cluster;
    struct workload w = e->work;
    if (w.n_prefill == 0 && w.n_decode == 0)
        return error_input(err, "--prefill and --decode are 0, which leaves nothing to estimate; "
                                "raise one");
    if (!workload_check_seqs(w, job, err) ||
        !workload_check_context(w, m->context, "estimate", err) || !check_links(c, err))
        return false;
    for (int32_t dp = 1; dp <= c->n_ranks; dp++) {
        if (c->n_ranks % dp != 0 || (dp > w.n_seqs && dp != job->layout.dp))
            continue;
        for (int32_t pp = 1, n_each = c->n_ranks / dp; pp <= n_each; pp++)
            if (n_each % pp == 0 &&
                !add_layout(e, (struct layout){n_each / pp, pp, .dp = dp}, m, job, err))
                return false;
    }
    return true;
}

/* The quickest layout for the goal among those that fit and have at most max_dp replicas, or NULL.
 */
static const struct layout *best_layout(const struct estimates *e, enum goal goal, int32_t max_dp)
{
    const struct layout *best = NULL;
    double best_s = INFINITY;
    for (const struct layout_estimate *l = e->layouts; l < e->layouts + e->n_layouts; l++) {
        double seconds[N_GOALS] = {l->time.prefill_s, l->time.decode_s,
                                   l->time.prefill_s + l->time.decode_s};
        if (l->fit.fits && l->layout.dp <= max_dp && seconds[goal] > 0 && seconds[goal] < best_s) {
            best = &l->layout;
            best_s = seconds[goal];
        }
    }
    return best;
}

/* In tokens a second, or 0 for a phase with no tokens. */
static double rate_of(struct workload w, int32_t n_tokens, double seconds)
{
    return n_tokens > 0 ? (double)w.n_seqs * n_tokens / seconds : 0;
}

static json_t *describe_layout(const struct layout *l)
{
    return l ? json_pack("{s:i, s:i, s:i}", "dp", l->dp, "tp", l->tp, "pp", l->pp) : json_null();
}

static json_t *describe_best(const struct estimates *e, int32_t max_dp)
{
    json_t *goals = json_object();
    for (enum goal goal = 0; goal < N_GOALS; goal++)
        json_object_set_new(goals, goal_names[goal], describe_layout(best_layout(e, goal, max_dp)));
    return goals;
}

/* In "layouts" and "recommended", tp and pp alone describe a job of all the ranks. */
json_t *estimates_to_json(const struct estimates *e)
{
    struct workload w = e->work;
    json_t *single = json_array(), *replicated = json_array();
    for (const struct layout_estimate *l = e->layouts; l < e->layouts + e->n_layouts; l++) {
        json_t *entry = describe_layout(&l->layout);
        json_object_update_new(
            entry,
            json_pack("{s:b, s:I, s:I, s:o, s:o}", "fits", l->fit.fits, "memory_bytes",
                      (json_int_t)l->fit.largest_bytes, "cache_tokens",
                      (json_int_t)l->fit.cache_tokens, "prefill_tok_s",
                      json_from_figure(rate_of(w, w.n_prefill, l->time.prefill_s)), "decode_tok_s",
                      json_from_figure(rate_of(w, w.n_decode, l->time.decode_s))));
        json_array_append_new(l->layout.dp == 1 ? single : replicated, entry);
    }
    return json_pack("{s:o, s:i, s:i, s:i, s:i, s:i, s:o, s:o, s:o, s:o}", "hardware",
                     hardware_to_json(&e->cluster->hardware), "ranks_per_host",
                     e->cluster->per_host, "prefill", w.n_prefill, "decode", w.n_decode, "seqs",
                     w.n_seqs, "depth", w.depth, "layouts", single, "replica_layouts", replicated,
                     "recommended", describe_best(e, 1), "fastest", describe_best(e, MAX_RANKS));
}

/* Prints a rate to three figures, which is more than an estimate is good for. */
static void print_rate(double rate)
{
    if (rate == 0) {
        printf(" %14s", "-");
        return;
    }
    int n_decimals = 2 - (int)floor(log10(rate));
    double unit = pow(10, -n_decimals);
    printf(" %14.*f", max_i32(n_decimals, 0), round(rate / unit) * unit);
}

static void print_advice(const struct estimates *e)
{
    const struct layout *overall = best_layout(e, GOAL_OVERALL, MAX_RANKS);
    if (!overall) {
        puts("No layout fits. Use more ranks, fewer or shorter sequences, --quantization int8 or "
             "--kv-cache-dtype fp8.");
        return;
    }
    printf("Recommended: --dp %d --tp %d --pp %d, estimated to finish this work soonest.\n",
           overall->dp, overall->tp, overall->pp);
    for (enum goal goal = 0; goal < GOAL_OVERALL; goal++) {
        const struct layout *best = best_layout(e, goal, MAX_RANKS);
        if (best && best != overall)
            printf("For %s alone: --dp %d --tp %d --pp %d.\n", goal_names[goal], best->dp, best->tp,
                   best->pp);
    }
    if (e->work.n_seqs < e->cluster->n_ranks)
        puts(
            "Each replica needs a sequence, so a larger --seqs brings layouts with more replicas.");
}

void estimates_print(const struct estimates *e)
{
    struct workload w = e->work;
    fputs("\nHardware: ", stdout);
    output_text(e->cluster->hardware.name);
    printf(", %d to a host\nThese are estimates, from %s.\n", e->cluster->per_host,
           e->cluster->hardware.is_measured ? "timings of single ops"
                                            : "its data sheet and assumed efficiencies");
    printf("%d sequence%s at depth %d, with a prefill of %d tokens and a decode of %d:\n", w.n_seqs,
           w.n_seqs == 1 ? "" : "s", w.depth, w.n_prefill, w.n_decode);
    printf("%4s %4s %4s %12s %5s %14s %14s\n", "DP", "TP", "PP", "a rank needs", "fits",
           "prefill tok/s", "decode tok/s");
    for (const struct layout_estimate *l = e->layouts; l < e->layouts + e->n_layouts; l++) {
        printf("%4d %4d %4d %12s %5s", l->layout.dp, l->layout.tp, l->layout.pp,
               size_text(l->fit.largest_bytes).text, l->fit.fits ? "yes" : "no");
        print_rate(rate_of(w, w.n_prefill, l->time.prefill_s));
        print_rate(rate_of(w, w.n_decode, l->time.decode_s));
        putchar('\n');
    }
    print_advice(e);
}
