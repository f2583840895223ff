#include "perf/profile/report.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/output.h"

/* A tally summed over ranks, with the time that it would take each at its ceilings. */
struct total {
    int32_t group;
    int64_t n_calls;
    double seconds, bytes, multiply_adds;
    double reading_s, multiplying_s;
};

static double quotient(double a, double b)
{
    return b > 0 ? a / b : 0;
}

static json_t *quotient_or_null(double a, double b)
{
    return a > 0 && b > 0 ? json_real(a / b) : json_null();
}

static void add_tally(struct total *total, const struct rank_usage *rank, enum phase phase,
                      int32_t group)
{
    const struct op_tally *tally = &rank->phases[phase].groups[group];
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

/* Times are the mean of the ranks, and counts are their sum. */
static json_t *describe_total(const struct total *t, int32_t n_ranks)
{
    return json_pack("{s:f, s:f, s:f, s:o, s:o}", "seconds", t->seconds / n_ranks, "bytes",
                     t->bytes, "multiply_adds", t->multiply_adds, "bandwidth_share",
                     quotient_or_null(t->reading_s, t->seconds), "arithmetic_share",
                     quotient_or_null(t->multiplying_s, t->seconds));
}

static int by_falling_time(const void *a, const void *b)
{
    const struct total *x = a, *y = b;
    return (x->seconds < y->seconds) - (x->seconds > y->seconds);
}

static json_t *describe_ops(const struct rank_usage *ranks, int32_t n_ranks, enum phase phase)
{
    struct total totals[N_OP_GROUPS] = {0};
    for (int32_t group = 0; group < N_OP_GROUPS; group++) {
        totals[group].group = group;
        for (int32_t rank = 0; rank < n_ranks; rank++)
            add_tally(&totals[group], &ranks[rank], phase, group);
    }
    qsort(totals, N_OP_GROUPS, sizeof *totals, by_falling_time);
    json_t *ops = json_array();
    for (const struct total *t = totals; t < totals + N_OP_GROUPS; t++) {
        if (t->n_calls == 0)
            continue;
        json_t *op =
            json_pack("{s:s, s:I}", "op", op_group_name(t->group), "calls", (json_int_t)t->n_calls);
        json_object_update_new(op, describe_total(t, n_ranks));
        json_array_append_new(ops, op);
    }
    return ops;
}

static json_t *describe_rank(const struct phase_profile *p, int32_t rank)
{
    double computing_s = 0;
    for (int32_t group = 0; group < N_OP_GROUPS; group++)
        computing_s += op_group_communicates(group) ? 0 : p->groups[group].seconds;
    return json_pack("{s:i, s:f, s:f, s:f, s:f, s:f, s:f}", "rank", rank, "seconds", p->seconds,
                     "compute_seconds", computing_s, "gather_seconds", p->groups[OP_GATHER].seconds,
                     "send_seconds", p->groups[OP_SEND].seconds, "receive_seconds",
                     p->groups[OP_RECV].seconds, "outside_seconds", phase_outside_seconds(p));
}

static json_t *describe_phase(const struct rank_usage *ranks, int32_t n_ranks, enum phase phase)
{
    struct total whole = {0};
    double all_s = 0, communicating_s = 0, outside_s = 0;
    json_t *by_rank = json_array();
    for (int32_t rank = 0; rank < n_ranks; rank++) {
        const struct phase_profile *p = &ranks[rank].phases[phase];
        for (int32_t group = 0; group < N_OP_GROUPS; group++)
            if (!op_group_communicates(group))
                add_tally(&whole, &ranks[rank], phase, group);
        all_s += p->seconds;
        outside_s += phase_outside_seconds(p);
        communicating_s += phase_communication_seconds(p, rank == 0 || phase == PHASE_DENOISE);
        json_array_append_new(by_rank, describe_rank(p, rank));
    }
    whole.seconds = all_s;
    json_t *entry = describe_total(&whole, n_ranks);
    if (phase != PHASE_DENOISE)
        json_object_update_new(entry, json_pack("{s:I, s:I}", "steps",
                                                (json_int_t)ranks->phases[phase].n_steps, "tokens",
                                                (json_int_t)ranks->phases[phase].n_tokens));
    json_object_update_new(entry, json_pack("{s:f, s:f, s:o, s:o}", "communication_share",
                                            quotient(communicating_s, all_s), "outside_seconds",
                                            outside_s / n_ranks, "ops",
                                            describe_ops(ranks, n_ranks, phase), "ranks", by_rank));
    return entry;
}

static json_t *describe_limits(const struct rank_usage *ranks, int32_t n_ranks)
{
    struct ceilings sum = {0};
    for (int32_t rank = 0; rank < n_ranks; rank++) {
        sum.read_bytes_per_s += ranks[rank].ceilings.read_bytes_per_s;
        for (int32_t i = 0; i < N_ARITHMETICS; i++)
            sum.multiply_adds_per_s[i] += ranks[rank].ceilings.multiply_adds_per_s[i];
    }
    json_t *rates = json_object();
    for (int32_t i = 0; i < N_ARITHMETICS; i++)
        json_object_set_new(rates, arithmetic_name(i),
                            quotient_or_null(sum.multiply_adds_per_s[i], 1));
    return json_pack("{s:o, s:o}", "bytes_per_s", quotient_or_null(sum.read_bytes_per_s, 1),
                     "multiply_adds_per_s", rates);
}

json_t *profile_to_json(const struct rank_usage *ranks, int32_t n_ranks)
{
    json_t *profile = json_pack("{s:o}", "limits", describe_limits(ranks, n_ranks));
    for (enum phase phase = 0; phase < N_PHASES; phase++)
        if (ranks->phases[phase].n_steps > 0)
            json_object_set_new(profile, phase_name(phase), describe_phase(ranks, n_ranks, phase));
    return profile;
}

/* A figure of 0 does not apply, or is not known. */
static void add_cell(struct buffer *out, double figure, const char *unit)
{
    if (figure > 0)
        buffer_format(out, "%*.1f%s", *unit ? 9 : 10, figure, unit);
    else
        buffer_format(out, "%10s", "-");
}

static void add_line(struct buffer *out, const char *name, const json_t *total, double all_s)
{
    double seconds = result_number(total, "seconds");
    buffer_format(out, "  %-12s%10.2f%9.1f%%", name, 1e3 * seconds, 100 * quotient(seconds, all_s));
    add_cell(out, 1e-9 * quotient(result_number(total, "bytes"), seconds), "");
    add_cell(out, 100 * result_number(total, "bandwidth_share"), "%");
    add_cell(out, 1e-9 * quotient(result_number(total, "multiply_adds"), seconds), "");
    add_cell(out, 100 * result_number(total, "arithmetic_share"), "%");
    buffer_format(out, "\n");
}

static void add_ranks(struct buffer *out, const json_t *ranks)
{
    static const char *const keys[] = {"compute_seconds", "gather_seconds", "send_seconds",
                                       "receive_seconds", "outside_seconds"};
    buffer_format(out, "\n  %-12s%10s%10s%10s%10s%10s  (waits included)\n", "rank", "compute",
                  "gather", "send", "receive", "outside");
    for (size_t rank = 0; rank < json_array_size(ranks); rank++) {
        const json_t *entry = json_array_get(ranks, rank);
        buffer_format(out, "  %-12zu", rank);
        for (int32_t i = 0; i < COUNT_OF(keys); i++)
            add_cell(out,
                     100 * quotient(result_number(entry, keys[i]), result_number(entry, "seconds")),
                     "%");
        buffer_format(out, "\n");
    }
}

static void add_phase(struct buffer *out, const char *name, const json_t *phase)
{
    double all_s = result_number(phase, "seconds"),
           outside_s = result_number(phase, "outside_seconds");
    buffer_format(out, "\n%s", name);
    if (json_object_get(phase, "steps"))
        buffer_format(out, ": tokens %.0f, steps %.0f", result_number(phase, "tokens"),
                      result_number(phase, "steps"));
    buffer_format(out, "\n  %-12s%10s%10s%10s%10s%10s%10s\n", "op", "ms", "of time", "GB/s",
                  "of limit", "GMAC/s", "of limit");
    const json_t *ops = json_object_get(phase, "ops"), *ranks = json_object_get(phase, "ranks");
    for (size_t i = 0; i < json_array_size(ops); i++) {
        const json_t *op = json_array_get(ops, i);
        add_line(out, result_text(op, "op"), op, all_s);
    }
    buffer_format(out, "  %-12s%10.2f%9.1f%%\n", "outside ops", 1e3 * outside_s,
                  100 * quotient(outside_s, all_s));
    add_line(out, "all", phase, all_s);
    if (json_array_size(ranks) > 1)
        add_ranks(out, ranks);
}

void profile_print(const json_t *profile)
{
    struct buffer out = {0};
    const json_t *limits = json_object_get(profile, "limits");
    buffer_format(&out, "\nlimits of all ranks together\n  %-20s", "GB/s read");
    add_cell(&out, 1e-9 * result_number(limits, "bytes_per_s"), "");
    for (int32_t i = 0; i < N_ARITHMETICS; i++) {
        buffer_format(&out, "\n  GMAC/s in %-10s", arithmetic_name(i));
        add_cell(&out,
                 1e-9 * result_number(json_object_get(limits, "multiply_adds_per_s"),
                                      arithmetic_name(i)),
                 "");
    }
    buffer_format(&out, "\n");
    for (enum phase phase = 0; phase < N_PHASES; phase++)
        if (json_object_get(profile, phase_name(phase)))
            add_phase(&out, phase_name(phase), json_object_get(profile, phase_name(phase)));
    fflush(stdout);
    fputs(out.data, stderr);
    buffer_close(&out);
}
