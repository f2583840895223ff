#include "perf/bench/scaling_report.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/output.h"
#include "perf/bench/work.h"

enum { HASH_DIGITS = 16 };

static int32_t count_ranks(const struct scaling_row *row)
{
    return row->layout.tp * row->layout.pp;
}

struct key {
    char text[40];
};

static struct key key_of(enum phase phase, const char *figure)
{
    struct key key;
    snprintf(key.text, sizeof key.text, "%s_%s", phase_name(phase), figure);
    return key;
}

static json_t *describe_row(const struct scaling_row *row)
{
    json_t *entry = json_pack("{s:o, s:i, s:i, s:i, s:i, s:b}", "layout",
                              json_sprintf("%dx%d", row->layout.tp, row->layout.pp), "tp",
                              row->layout.tp, "pp", row->layout.pp, "n_ranks", count_ranks(row),
                              "n_hosts", row->n_hosts, "fits", row->n_runs > 0);
    if (row->n_runs == 0) {
        json_object_set_new(entry, "reason", json_text(row->misfit, strlen(row->misfit)));
        return entry;
    }
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++) {
        struct rank_seconds s = row->seconds[phase];
        bench_add_rates(entry, phase, row->rates[phase], row->rates[phase] ? row->n_runs : 0);
        json_object_set_new(entry, key_of(phase, "communication_share").text,
                            s.all > 0 ? json_real(s.communicating / s.all) : json_null());
    }
    json_object_update_new(entry, json_pack("{s:I, s:I, s:s, s:i, s:O}", "memory_bytes",
                                            (json_int_t)row->memory_bytes, "resident_bytes",
                                            (json_int_t)row->resident_bytes, "logits_sha256",
                                            digest_text(row->logits).text, "max_num_batched_tokens",
                                            row->max_tokens, "ranks", row->ranks));
    return entry;
}

static bool fits(const json_t *row)
{
    return json_is_true(json_object_get(row, "fits"));
}

/* The first of the rows that fit on the fewest ranks. */
static const json_t *find_baseline(const json_t *rows)
{
    const json_t *baseline = NULL;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (fits(row) &&
            (!baseline || result_number(row, "n_ranks") < result_number(baseline, "n_ranks")))
            baseline = row;
    }
    return baseline;
}

static bool differs(const json_t *row, const json_t *baseline)
{
    return fits(row) &&
           strcmp(result_text(row, "logits_sha256"), result_text(baseline, "logits_sha256")) != 0;
}

static void compare(json_t *row, const json_t *baseline, enum phase phase)
{
    double base = result_number(baseline, key_of(phase, "tok_s").text);
    double speedup = base > 0 ? result_number(row, key_of(phase, "tok_s").text) / base : 0;
    double efficiency =
        speedup * result_number(baseline, "n_ranks") / result_number(row, "n_ranks");
    json_object_set_new(row, key_of(phase, "speedup").text,
                        base > 0 ? json_real(speedup) : json_null());
    json_object_set_new(row, key_of(phase, "efficiency").text,
                        base > 0 ? json_real(efficiency) : json_null());
}

void scaling_add_rows(json_t *result, const struct scaling_row *rows, int32_t n)
{
    json_t *entries = json_array();
    for (int32_t i = 0; i < n; i++)
        if (rows[i].n_runs > 0 || rows[i].misfit)
            json_array_append_new(entries, describe_row(&rows[i]));
    const json_t *baseline = find_baseline(entries);
    bool same = true;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *row = json_array_get(entries, i);
        same &= !differs(row, baseline);
        for (enum phase phase = 0; fits(row) && phase < (int)N_BENCH_PHASES; phase++)
            compare(row, baseline, phase);
    }
    json_object_update_new(result, json_pack("{s:s?, s:b, s:o}", "baseline",
                                             result_text(baseline, "layout"), "same_logits", same,
                                             "rows", entries));
}

bool scaling_check_logits(const json_t *result, struct error *err)
{
    const json_t *rows = json_object_get(result, "rows"), *baseline = find_baseline(rows);
    struct buffer names = {0};
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (differs(json_array_get(rows, i), baseline))
            buffer_format(&names, "%s%s", names.size > 0 ? ", " : "",
                          result_text(json_array_get(rows, i), "layout"));
    bool ok =
        names.size == 0 ||
        error_runtime(err,
                      "the logits of layout %s differ from those of %s; check that every host "
                      "has the same weights and kind of device, and sound memory",
                      names.data, result_text(baseline, "layout"));
    buffer_close(&names);
    return ok;
}

static bool has_phase(const json_t *result, enum phase phase)
{
    return result_number(result, phase_name(phase)) > 0;
}

static void print_row(const json_t *result, const json_t *row)
{
    printf("%-7s%6.0f%6.0f", result_text(row, "layout"), result_number(row, "n_ranks"),
           result_number(row, "n_hosts"));
    if (!fits(row)) {
        printf("  does not fit: %s\n", result_text(row, "reason"));
        return;
    }
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++)
        if (has_phase(result, phase))
            printf("%15.1f%11.0f%%%6.0f%%", result_number(row, key_of(phase, "tok_s").text),
                   100 * result_number(row, key_of(phase, "efficiency").text),
                   100 * result_number(row, key_of(phase, "communication_share").text));
    printf("%13s  %.*s\n", size_text((int64_t)result_number(row, "memory_bytes")).text, HASH_DIGITS,
           result_text(row, "logits_sha256"));
}

void scaling_print(const json_t *result)
{
    printf("%-7s%6s%6s", "TPxPP", "ranks", "hosts");
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++)
        if (has_phase(result, phase))
            printf("%9s tok/s%12s%7s", phase_name(phase), "efficiency", "comm");
    printf("%13s  %s\n", "memory/rank", "logits");
    const json_t *rows = json_object_get(result, "rows");
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_row(result, json_array_get(rows, i));
    printf(
        "\nEfficiency is the speed of a rank against that in %s. Comm is the share of the ranks' "
        "time\nspent communicating or waiting for each other.\n",
        result_text(result, "baseline"));
}

/* The columns of the plot's data, counted from 1 as gnuplot does. */
enum { LAYOUT_COLUMN = 1, MEMORY_COLUMN, FIRST_PHASE_COLUMN };
enum { RATE, EFFICIENCY, COMMUNICATION, COLUMNS_PER_PHASE };

static void add_data(struct buffer *script, const json_t *rows)
{
    buffer_format(script, "$rows << END\n");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        buffer_format(script, "\"%s%s\" %g", result_text(row, "layout"),
                      fits(row) ? "" : " (no fit)", result_number(row, "memory_bytes") / (1 << 20));
        for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++)
            buffer_format(script, " %g %g %g", result_number(row, key_of(phase, "tok_s").text),
                          100 * result_number(row, key_of(phase, "efficiency").text),
                          100 * result_number(row, key_of(phase, "communication_share").text));
        buffer_format(script, "\n");
    }
    buffer_format(script, "END\n");
}

/* One figure of some phases, as bars side by side. */
static void add_panel(struct buffer *script, const json_t *result, const char *title,
                      int32_t figure, struct range phases)
{
    static const char *const colors[N_BENCH_PHASES] = {"#2a6fb0", "#e08a2e"};
    buffer_format(script, "set title '%s'\n", title);
    const char *lead = "plot";
    for (int32_t phase = phases.begin; phase < phases.end; phase++) {
        if (!has_phase(result, phase))
            continue;
        buffer_format(script, "%s $rows using %d:xtic(%d) linecolor '%s' title '%s'", lead,
                      FIRST_PHASE_COLUMN + phase * COLUMNS_PER_PHASE + figure, LAYOUT_COLUMN,
                      colors[phase], phase_name(phase));
        lead = ",";
    }
    buffer_format(script, "\n");
}

static void add_title(struct plot *plot, const json_t *result)
{
    const json_t *baseline = find_baseline(json_object_get(result, "rows"));
    char *path = string_copy(result_text(result, "model"));
    char *title =
        string_format("%s by TP x PP; logits %.*s %s", basename(path), HASH_DIGITS,
                      result_text(baseline, "logits_sha256"),
                      json_is_true(json_object_get(result, "same_logits")) ? "in every layout"
                                                                           : "NOT everywhere");
    plot_add_text(plot, title);
    free(title);
    free(path);
}

/* Three panels lie side by side, each with an axis and a label for every row. */
int32_t scaling_plot_width(int32_t n_rows)
{
    return max_i32(PLOT_WIDTH, 3 * (150 + 18 * n_rows));
}

bool scaling_draw(struct plot *plot, const json_t *result, struct error *err)
{
    const json_t *rows = json_object_get(result, "rows");
    struct buffer *script = &plot->script;
    add_data(script, rows);
    buffer_format(script,
                  "set style data histograms\nset style histogram clustered gap 1\n"
                  "set style fill solid noborder\nset boxwidth 0.9\nunset key\nset border 3\n"
                  "set grid ytics\nset tics nomirror scale 0\nset xrange [-0.6:%g]\n"
                  "set yrange [0:*]\nset xtics %s\nset multiplot layout 2,3 title ",
                  (double)json_array_size(rows) - 0.4,
                  json_array_size(rows) > 4 ? "rotate by 90 right" : "norotate");
    add_title(plot, result);
    buffer_format(script, "\n");
    static const char *const titles[] = {"Prefill, tokens a second", "Decode, tokens a second"};
    for (int32_t phase = 0; phase < N_BENCH_PHASES; phase++)
        if (has_phase(result, phase))
            add_panel(script, result, titles[phase], RATE, (struct range){phase, phase + 1});
    buffer_format(script,
                  "set title 'Memory of a rank, MiB'\nplot $rows using %d:xtic(%d) linecolor "
                  "'#777777'\n",
                  MEMORY_COLUMN, LAYOUT_COLUMN);
    struct range both = {0, N_BENCH_PHASES};
    add_panel(script, result, "Efficiency, %", EFFICIENCY, both);
    buffer_format(script, "set yrange [0:100]\nset key at screen 0.85,0.3\n");
    add_panel(script, result, "Time in communication, %", COMMUNICATION, both);
    buffer_format(script, "unset multiplot\n");
    return plot_draw(plot, err);
}
