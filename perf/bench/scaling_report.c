#include "perf/bench/scaling_report.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/median.h"
#include "base/memory.h"
#include "base/output.h"

enum { HASH_DIGITS = 16 };

struct report {
    const struct bench *bench;
    const struct scaling_row *rows, *end;
    const struct scaling_row *baseline; /* the first of the rows that fit on the fewest ranks */
    struct buffer odd_rows;             /* the names of those whose logits differ from its own */
};

/* One phase of one row. All are 0 for a phase that is skipped, or a model that does not fit. */
struct figures {
    double rate, speedup, efficiency, communication_share;
};

static struct figures figures_of(const struct report *r, const struct scaling_row *row,
                                 enum phase phase)
{
    if (row->misfit || bench_tokens(r->bench, phase) == 0)
        return (struct figures){0};
    double rate = median_of(row->rates[phase], row->n_runs);
    double speedup = rate / median_of(r->baseline->rates[phase], r->baseline->n_runs);
    return (struct figures){rate, speedup,
                            speedup * scaling_row_ranks(r->baseline) / scaling_row_ranks(row),
                            row->seconds[phase].communicating / row->seconds[phase].all};
}

static json_t *describe_row(const struct report *r, const struct scaling_row *row)
{
    json_t *entry =
        json_pack("{s:s, s:i, s:i, s:i, s:i, s:i, s:b, s:o*}", "layout", row->name, "tp",
                  row->layout.tp, "pp", row->layout.pp, "dp", row->layout.dp, "n_ranks",
                  scaling_row_ranks(row), "n_hosts", row->n_hosts, "fits", !row->misfit, "reason",
                  row->misfit ? json_from_name(row->misfit) : NULL);
    if (row->misfit)
        return entry;
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++) {
        struct figures f = figures_of(r, row, phase);
        bench_set_rates(entry, phase, row->rates[phase], f.rate > 0 ? row->n_runs : 0);
        bench_set_figure(entry, phase, "communication_share",
                         f.rate > 0 ? json_real(f.communication_share) : json_null());
        bench_set_figure(entry, phase, "speedup", json_from_figure(f.speedup));
        bench_set_figure(entry, phase, "efficiency", json_from_figure(f.efficiency));
    }
    json_object_update_new(entry, json_pack("{s:I, s:I, s:s, s:i, s:O}", "memory_bytes",
                                            (json_int_t)row->memory_bytes, "resident_bytes",
                                            (json_int_t)row->resident_bytes, "logits_sha256",
                                            digest_text(row->logits).text, "max_num_batched_tokens",
                                            row->max_tokens, "ranks", row->ranks));
    return entry;
}

static bool print_json(const struct report *r, bool is_complete, struct error *err)
{
    json_t *result = json_copy(r->baseline->work), *rows = json_array();
    for (const struct scaling_row *row = r->rows; row < r->end; row++)
        json_array_append_new(rows, describe_row(r, row));
    struct device_settings device = r->bench->job.device;
    json_object_update_new(
        result, json_pack("{s:o, s:b, s:s, s:b, s:o}", "threads",
                          device.kind == DEVICE_CPU ? json_integer(device.n_threads) : json_null(),
                          "complete", is_complete, "baseline", r->baseline->name, "same_logits",
                          r->odd_rows.size == 0, "rows", rows));
    return output_json(result, err);
}

static void print_row(const struct report *r, const struct scaling_row *row)
{
    printf("%-9s%6d%6d", row->name, scaling_row_ranks(row), row->n_hosts);
    if (row->misfit) {
        printf("  does not fit: %s\n", row->misfit);
        return;
    }
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++) {
        struct figures f = figures_of(r, row, phase);
        if (f.rate > 0)
            printf("%15.1f%11.0f%%%6.0f%%", f.rate, 100 * f.efficiency,
                   100 * f.communication_share);
    }
    printf("%13s  %.*s\n", size_text(row->memory_bytes).text, HASH_DIGITS,
           digest_text(row->logits).text);
}

static bool print_table(const struct report *r, struct error *err)
{
    printf("%-9s%6s%6s", "TPxPPxDP", "ranks", "hosts");
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++)
        if (bench_tokens(r->bench, phase) > 0)
            printf("%9s tok/s%12s%7s", phase_name(phase), "efficiency", "comm");
    printf("%13s  %s\n", "memory/rank", "logits");
    for (const struct scaling_row *row = r->rows; row < r->end; row++)
        print_row(r, row);
    printf(
        "\nEfficiency is the speed of a rank against that in %s. Comm is the share of the ranks' "
        "time\nspent communicating or waiting for each other.\nSampling: %s.\n",
        r->baseline->name, bench_sampling_text(r->bench).text);
    return output_flush(err);
}

/* The columns of the plot's data, counted from 1 as gnuplot does. */
enum { LAYOUT_COLUMN = 1, MEMORY_COLUMN, FIRST_PHASE_COLUMN };
enum { RATE, EFFICIENCY, COMMUNICATION, COLUMNS_PER_PHASE };

static void add_data(struct buffer *script, const struct report *r)
{
    buffer_format(script, "$rows << END\n");
    for (const struct scaling_row *row = r->rows; row < r->end; row++) {
        buffer_format(script, "\"%s%s\" %g", row->name, row->misfit ? " (no fit)" : "",
                      (double)row->memory_bytes / (1 << 20));
        for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++) {
            struct figures f = figures_of(r, row, phase);
            buffer_format(script, " %g %g %g", f.rate, 100 * f.efficiency,
                          100 * f.communication_share);
        }
        buffer_format(script, "\n");
    }
    buffer_format(script, "END\n");
}

/* Adds a panel that shows one figure of some phases, as bars side by side. */
static void add_panel(struct buffer *script, const struct report *r, const char *title,
                      int32_t figure, struct range phases)
{
    static const char *const colors[N_BENCH_PHASES] = {"#2a6fb0", "#e08a2e"};
    buffer_format(script, "set title '%s'\n", title);
    const char *lead = "plot";
    for (int32_t phase = phases.begin; phase < phases.end; phase++) {
        if (bench_tokens(r->bench, phase) == 0)
            continue;
        buffer_format(script, "%s $rows using %d:xtic(%d) linecolor '%s' title '%s'", lead,
                      FIRST_PHASE_COLUMN + phase * COLUMNS_PER_PHASE + figure, LAYOUT_COLUMN,
                      colors[phase], phase_name(phase));
        lead = ",";
    }
    buffer_format(script, "\n");
}

/* Three panels lie side by side, each with an axis and a label for every row. */
int32_t scaling_plot_width(int32_t n_rows)
{
    return max_i32(PLOT_WIDTH, 3 * (150 + 18 * n_rows));
}

static bool draw(struct plot *plot, const struct report *r, struct error *err)
{
    struct buffer *script = &plot->script;
    add_data(script, r);
    buffer_format(script,
                  "set style data histograms\nset style histogram clustered gap 1\n"
                  "set style fill solid noborder\nset boxwidth 0.9\nunset key\nset border 3\n"
                  "set grid ytics\nset tics nomirror scale 0\nset xrange [-0.6:%g]\n"
                  "set yrange [0:*]\nset xtics %s\nset multiplot layout 2,3 title ",
                  (double)(r->end - r->rows) - 0.4,
                  r->end - r->rows > 4 ? "rotate by 90 right" : "norotate");
    char *path = string_copy(r->bench->job.model.name);
    plot_add_text(plot, string_format("%s by TP x PP x DP; logits %.*s %s", basename(path),
                                      HASH_DIGITS, digest_text(r->baseline->logits).text,
                                      r->odd_rows.size ? "NOT everywhere" : "in every layout"));
    free(path);
    buffer_format(script, "\n");
    static const char *const titles[] = {"Prefill, tokens a second", "Decode, tokens a second"};
    for (int32_t phase = 0; phase < N_BENCH_PHASES; phase++)
        if (bench_tokens(r->bench, phase) > 0)
            add_panel(script, r, titles[phase], RATE, (struct range){phase, phase + 1});
    buffer_format(script,
                  "set title 'Memory of a rank, MiB'\nplot $rows using %d:xtic(%d) linecolor "
                  "'#777777'\n",
                  MEMORY_COLUMN, LAYOUT_COLUMN);
    struct range both = {0, N_BENCH_PHASES};
    add_panel(script, r, "Efficiency, %", EFFICIENCY, both);
    buffer_format(script, "set yrange [0:100]\nset key at screen 0.85,0.3\n");
    add_panel(script, r, "Time in communication, %", COMMUNICATION, both);
    buffer_format(script, "unset multiplot\n");
    return plot_draw(plot, err);
}

/* The figures are printed first, so that no later failure loses them. */
bool scaling_report(const struct bench *bench, const struct scaling_row *rows, int32_t n_rows,
                    bool is_complete, struct plot *plot, struct error *err)
{
    struct report r = {bench, rows, rows};
    for (; r.end < rows + n_rows && (r.end->n_runs > 0 || r.end->misfit); r.end++)
        if (!r.end->misfit &&
            (!r.baseline || scaling_row_ranks(r.end) < scaling_row_ranks(r.baseline)))
            r.baseline = r.end;
    if (!r.baseline)
        return !is_complete || error_input(err, "the model fits in no layout; in %s: %s",
                                           rows[n_rows - 1].name, rows[n_rows - 1].misfit);
    for (const struct scaling_row *row = rows; row < r.end; row++)
        if (!row->misfit && !digest_equal(row->logits, r.baseline->logits))
            buffer_format(&r.odd_rows, "%s%s", r.odd_rows.size > 0 ? ", " : "", row->name);
    bool ok = (bench->as_json ? print_json(&r, is_complete, err) : print_table(&r, err)) &&
              (!bench->settings.plot || draw(plot, &r, err));
    if (r.odd_rows.size > 0)
        ok = error_runtime(err,
                           "the logits of layout %s differ from those of %s; check that every host "
                           "has the same weights and kind of device, and sound memory",
                           r.odd_rows.data, r.baseline->name);
    buffer_close(&r.odd_rows);
    return ok;
}
