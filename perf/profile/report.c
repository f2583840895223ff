/* Each part of the report adds its lines to the text and returns the same figures as JSON. */
#include "perf/profile/report.h"

#include <stdlib.h>

#include "base/output.h"

/* A tally summed over ranks, with the time that it would take each at its ceilings. */
struct total {
    int32_t group;
    int64_t n_calls;
    double seconds, bytes, multiply_adds;
    double reading_s, multiplying_s;
};

struct report {
    struct buffer *text;
    const struct rank_usage *ranks;
    int32_t n_ranks;
    enum phase phase;
    double all_s; /* the phase's time, summed over the ranks */
};

static double quotient(double a, double b)
{
    return b > 0 ? a / b : 0;
}

/* A figure of 0 does not apply, or is not known. */
static void add_cell(struct buffer *text, double figure, const char *unit)
{
    if (figure > 0)
        buffer_format(text, "%*.1f%s", *unit ? 9 : 10, figure, unit);
    else
        buffer_format(text, "%10s", "-");
}

static void add_tallies(struct total *total, const struct report *r, int32_t group)
{
    for (const struct rank_usage *rank = r->ranks; rank < r->ranks + r->n_ranks; rank++) {
        const struct op_tally *tally = &rank->phases[r->phase].groups[group];
        total->n_calls += tally->n_calls;
        total->seconds += tally->seconds;
        total->bytes += tally->bytes;
        if (!op_group_communicates(group))
            total->reading_s += quotient(tally->bytes, rank->ceilings.read_bytes_per_s);
        for (int32_t i = 0; i < N_ARITHMETICS; i++) {
            total->multiply_adds += tally->multiply_adds[i];
            total->multiplying_s +=
                quotient(tally->multiply_adds[i], rank->ceilings.multiply_adds_per_s[i]);
        }
    }
}

/* Starts a line of the table of ops. `seconds` is summed over the ranks. */
static void add_time(const struct report *r, const char *name, double seconds)
{
    buffer_format(r->text, "\n  %-12s%10.2f%9.1f%%", name, 1e3 * seconds / r->n_ranks,
                  100 * quotient(seconds, r->all_s));
}

/* Times are the mean of the ranks, and counts are their sum. */
static json_t *report_total(const struct report *r, const char *name, const struct total *t)
{
    double seconds = t->seconds / r->n_ranks;
    double bandwidth_share = quotient(t->reading_s, t->seconds);
    double arithmetic_share = quotient(t->multiplying_s, t->seconds);
    add_time(r, name, t->seconds);
    add_cell(r->text, 1e-9 * quotient(t->bytes, seconds), "");
    add_cell(r->text, 100 * bandwidth_share, "%");
    add_cell(r->text, 1e-9 * quotient(t->multiply_adds, seconds), "");
    add_cell(r->text, 100 * arithmetic_share, "%");
    return json_pack("{s:f, s:f, s:f, s:o, s:o}", "seconds", seconds, "bytes", t->bytes,
                     "multiply_adds", t->multiply_adds, "bandwidth_share",
                     json_from_figure(bandwidth_share), "arithmetic_share",
                     json_from_figure(arithmetic_share));
}

static int by_falling_time(const void *a, const void *b)
{
    const struct total *x = a, *y = b;
    return (x->seconds < y->seconds) - (x->seconds > y->seconds);
}

static json_t *report_ops(const struct report *r)
{
    struct total totals[N_OP_GROUPS] = {0};
    for (int32_t group = 0; group < N_OP_GROUPS; group++) {
        totals[group].group = group;
        add_tallies(&totals[group], r, group);
    }
    qsort(totals, N_OP_GROUPS, sizeof *totals, by_falling_time);
    buffer_format(r->text, "\n  %-12s%10s%10s%10s%10s%10s%10s", "op", "ms", "of time", "GB/s",
                  "of limit", "GMAC/s", "of limit");
    json_t *ops = json_array();
    for (const struct total *t = totals; t < totals + N_OP_GROUPS; t++) {
        if (t->n_calls == 0)
            continue;
        const char *name = op_group_name(t->group);
        json_t *op = json_pack("{s:s, s:I}", "op", name, "calls", (json_int_t)t->n_calls);
        json_object_update_new(op, report_total(r, name, t));
        json_array_append_new(ops, op);
    }
    return ops;
}

/* The table of ranks is left out of the text for a job of one rank. */
static json_t *report_ranks(const struct report *r)
{
    static const char *const keys[] = {"compute_seconds", "gather_seconds", "send_seconds",
                                       "receive_seconds", "outside_seconds"};
    size_t size_before = r->text->size;
    buffer_format(r->text, "\n\n  %-12s%10s%10s%10s%10s%10s  (waits included)", "rank", "compute",
                  "gather", "send", "receive", "outside");
    json_t *ranks = json_array();
    for (int32_t rank = 0; rank < r->n_ranks; rank++) {
        const struct phase_profile *p = &r->ranks[rank].phases[r->phase];
        double seconds[] = {0, p->groups[OP_GATHER].seconds, p->groups[OP_SEND].seconds,
                            p->groups[OP_RECV].seconds, phase_outside_seconds(p)};
        for (int32_t group = 0; group < N_OP_GROUPS; group++)
            seconds[0] += op_group_communicates(group) ? 0 : p->groups[group].seconds;
        json_t *entry = json_pack("{s:i, s:f}", "rank", rank, "seconds", p->seconds);
        buffer_format(r->text, "\n  %-12d", rank);
        for (int32_t i = 0; i < COUNT_OF(keys); i++) {
            json_object_set_new(entry, keys[i], json_real(seconds[i]));
            add_cell(r->text, 100 * quotient(seconds[i], p->seconds), "%");
        }
        json_array_append_new(ranks, entry);
    }
    if (r->n_ranks == 1)
        buffer_truncate(r->text, size_before);
    return ranks;
}

static json_t *report_phase(struct report r)
{
    double communicating_s = 0, outside_s = 0;
    for (int32_t rank = 0; rank < r.n_ranks; rank++) {
        const struct phase_profile *p = &r.ranks[rank].phases[r.phase];
        r.all_s += p->seconds;
        outside_s += phase_outside_seconds(p);
        communicating_s +=
            phase_communication_seconds(p, r.ranks[rank].leads || r.phase == PHASE_DENOISE);
    }
    struct total whole = {0};
    for (int32_t group = 0; group < N_OP_GROUPS; group++)
        if (!op_group_communicates(group))
            add_tallies(&whole, &r, group);
    whole.seconds = r.all_s;

    json_int_t n_steps = 0, n_tokens = 0;
    for (const struct rank_usage *rank = r.ranks; rank < r.ranks + r.n_ranks; rank++) {
        n_steps += rank->leads ? rank->phases[r.phase].n_steps : 0;
        n_tokens += rank->leads ? rank->phases[r.phase].n_tokens : 0;
    }
    buffer_format(r.text, "\n\n%s", phase_name(r.phase));
    if (r.phase != PHASE_DENOISE)
        buffer_format(r.text, ": tokens %lld, steps %lld", n_tokens, n_steps);
    json_t *ops = report_ops(&r);
    add_time(&r, "outside ops", outside_s);
    json_t *entry = report_total(&r, "all", &whole);
    if (r.phase != PHASE_DENOISE)
        json_object_update_new(entry,
                               json_pack("{s:I, s:I}", "steps", n_steps, "tokens", n_tokens));
    json_object_update_new(entry,
                           json_pack("{s:f, s:f, s:o, s:o}", "communication_share",
                                     quotient(communicating_s, r.all_s), "outside_seconds",
                                     outside_s / r.n_ranks, "ops", ops, "ranks", report_ranks(&r)));
    return entry;
}

static json_t *report_limits(struct buffer *text, const struct rank_usage *ranks, int32_t n_ranks)
{
    struct ceilings sum = {0};
    for (int32_t rank = 0; rank < n_ranks; rank++) {
        sum.read_bytes_per_s += ranks[rank].ceilings.read_bytes_per_s;
        for (int32_t i = 0; i < N_ARITHMETICS; i++)
            sum.multiply_adds_per_s[i] += ranks[rank].ceilings.multiply_adds_per_s[i];
    }
    buffer_format(text, "\nlimits of all ranks together\n  %-20s", "GB/s read");
    add_cell(text, 1e-9 * sum.read_bytes_per_s, "");
    json_t *rates = json_object();
    for (int32_t i = 0; i < N_ARITHMETICS; i++) {
        buffer_format(text, "\n  GMAC/s in %-10s", arithmetic_name(i));
        add_cell(text, 1e-9 * sum.multiply_adds_per_s[i], "");
        json_object_set_new(rates, arithmetic_name(i),
                            json_from_figure(sum.multiply_adds_per_s[i]));
    }
    return json_pack("{s:o, s:o}", "bytes_per_s", json_from_figure(sum.read_bytes_per_s),
                     "multiply_adds_per_s", rates);
}

json_t *profile_describe(struct buffer *text, const struct rank_usage *ranks, int32_t n_ranks)
{
    json_t *profile = json_pack("{s:o}", "limits", report_limits(text, ranks, n_ranks));
    for (enum phase phase = 0; phase < N_PHASES; phase++)
        if (ranks->phases[phase].n_steps > 0)
            json_object_set_new(profile, phase_name(phase),
                                report_phase((struct report){text, ranks, n_ranks, phase}));
    buffer_format(text, "\n");
    return profile;
}
