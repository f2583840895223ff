/* bench: times one layout, or with --scaling several. */
#include "launcher/commands.h"

static bool check_scaling_flags(const struct options *o, struct error *err)
{
    struct layout l = o->job.layout;
    if (l.dp || l.tp || l.pp)
        return error_input(err, "--scaling sweeps layouts, and --%s fixes one; use --layouts",
                           l.dp   ? "dp"
                           : l.tp ? "tp"
                                  : "pp");
    const char *other = o->bench.by_position ? "--by-position"
                        : o->bench.compare   ? "--compare"
                        : o->profile         ? "--profile"
                        : o->bench.warm_up   ? "--warm-up"
                                             : NULL;
    return !other || error_input(err, "%s is for one layout; drop it or --scaling", other);
}

static bool check_flags(const struct options *o, struct error *err)
{
    const struct bench_settings *s = &o->bench;
    struct workload w = o->workload;
    if (s->layouts && !s->scaling)
        return error_input(err, "--layouts is for --scaling; add that, or use --dp, --tp and --pp");
    if (s->by_position && o->job.layout.dp > 1)
        return error_input(err, "--by-position times the attention of rank 0, which with replicas "
                                "lacks some of the sequences; drop --dp");
    if (w.n_decode == 0 && ((w.n_prefill == 0 && !s->compare) || s->by_position))
        return error_input(err, "--decode is 0, which leaves nothing to %s; raise it",
                           s->by_position ? "write for --by-position" : "time");
    return workload_check_seqs(w, &o->job, err) && (!s->scaling || check_scaling_flags(o, err));
}

bool command_bench(const struct options *o, struct comm *comm, struct error *err)
{
    struct bench bench = {o->job, o->workload, o->bench, sampling_of_flags(o), o->json, o->profile};
    bool scales = o->bench.scaling;
    return comm_agree(comm, check_flags(o, err), err) &&
           comm_agree_on(comm, sha256_of(&scales, sizeof scales), "command line", err) &&
           (scales ? bench_scaling : bench_one_layout)(&bench, comm, err);
}
