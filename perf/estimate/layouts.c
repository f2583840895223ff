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
    e->layouts = memory_zeroed((size_t)c->n_ranks, sizeof *e->layouts);
    for (int32_t pp = 1; pp <= c->n_ranks; pp++) {
        if (c->n_ranks % pp != 0)
            continue;
        struct worker_setup s = model_worker_setup(m, (struct layout){c->n_ranks / pp, pp}, 0);
        /* bench times a prefill and a decode apart, but a job holds the prompt while it decodes. */
        int32_t n_positions = w.depth + w.n_prefill + w.n_decode;
        if (!job_limits(&s.limits, job, s.plan.layout, w.n_seqs, n_positions, err))
            return false;
        e->layouts[e->n_layouts++] =
            (struct layout_estimate){s.plan.layout, cluster_fit(NULL, c, s),
                                     estimate_layout(&s, &c->hardware, c->per_host, w)};
    }
    return true;
}

/* The quickest layout for the goal among those that fit, or NULL. */
static const struct layout *best_layout(const struct estimates *e, enum goal goal)
{
    const struct layout *best = NULL;
    double best_s = INFINITY;
    for (const struct layout_estimate *l = e->layouts; l < e->layouts + e->n_layouts; l++) {
        double seconds[N_GOALS] = {l->time.prefill_s, l->time.decode_s,
                                   l->time.prefill_s + l->time.decode_s};
        if (l->fit.fits && seconds[goal] > 0 && seconds[goal] < best_s) {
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

json_t *estimates_to_json(const struct estimates *e)
{
    struct workload w = e->work;
    json_t *layouts = json_array(), *goals = json_object();
    for (const struct layout_estimate *l = e->layouts; l < e->layouts + e->n_layouts; l++)
        json_array_append_new(
            layouts,
            json_pack("{s:i, s:i, s:b, s:I, s:I, s:o, s:o}", "tp", l->layout.tp, "pp", l->layout.pp,
                      "fits", l->fit.fits, "memory_bytes", (json_int_t)l->fit.largest_bytes,
                      "cache_tokens", (json_int_t)l->fit.cache_tokens, "prefill_tok_s",
                      json_from_figure(rate_of(w, w.n_prefill, l->time.prefill_s)), "decode_tok_s",
                      json_from_figure(rate_of(w, w.n_decode, l->time.decode_s))));
    for (enum goal goal = 0; goal < N_GOALS; goal++) {
        const struct layout *l = best_layout(e, goal);
        json_object_set_new(goals, goal_names[goal],
                            l ? json_pack("{s:i, s:i}", "tp", l->tp, "pp", l->pp) : json_null());
    }
    return json_pack("{s:o, s:i, s:i, s:i, s:i, s:i, s:o, s:o}", "hardware",
                     hardware_to_json(&e->cluster->hardware), "ranks_per_host",
                     e->cluster->per_host, "prefill", w.n_prefill, "decode", w.n_decode, "seqs",
                     w.n_seqs, "depth", w.depth, "layouts", layouts, "recommended", goals);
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
    const struct layout *overall = best_layout(e, GOAL_OVERALL);
    if (!overall) {
        puts("No layout fits. Use more ranks, fewer or shorter sequences, --quantization int8 or "
             "--kv-cache-dtype fp8.");
        return;
    }
    printf("Recommended: --tp %d --pp %d, estimated to finish this work soonest.\n", overall->tp,
           overall->pp);
    for (enum goal goal = 0; goal < GOAL_OVERALL; goal++) {
        const struct layout *best = best_layout(e, goal);
        if (best && best != overall)
            printf("For %s alone: --tp %d --pp %d.\n", goal_names[goal], best->tp, best->pp);
    }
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
    printf("%4s %4s %12s %5s %14s %14s\n", "TP", "PP", "a rank needs", "fits", "prefill tok/s",
           "decode tok/s");
    for (const struct layout_estimate *l = e->layouts; l < e->layouts + e->n_layouts; l++) {
        printf("%4d %4d %12s %5s", l->layout.tp, l->layout.pp, size_text(l->fit.largest_bytes).text,
               l->fit.fits ? "yes" : "no");
        print_rate(rate_of(w, w.n_prefill, l->time.prefill_s));
        print_rate(rate_of(w, w.n_decode, l->time.decode_s));
        putchar('\n');
    }
    print_advice(e);
}
