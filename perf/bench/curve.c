#include "perf/bench/curve.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arch/config.h"
#include "base/median.h"
#include "base/memory.h"
#include "base/output.h"
#include "base/range.h"

enum { MAX_FILE_BYTES = 256 << 20, LEVEL_ENTRIES = 8, MAX_STEPS_PRINTED = 8 };

static const double STEP_RISE = 0.05;

static bool read_values(struct curve *curve, const json_t *array, struct error *err)
{
    if (json_array_size(array) == 0)
        return error_input(err, "%s must hold a JSON array of latencies, one for each position",
                           curve->name);
    curve->n = (int32_t)json_array_size(array);
    curve->ms = memory_zeroed((size_t)curve->n, sizeof *curve->ms);
    for (int32_t i = 0; i < curve->n; i++) {
        const json_t *entry = json_array_get(array, (size_t)i);
        curve->ms[i] = json_number_value(entry);
        if (curve->ms[i] < 1e-12 || curve->ms[i] > 1e12)
            return error_input(err, "%s: entry %d is %s, but must be a positive time", curve->name,
                               i, json_brief(entry).text);
    }
    return true;
}

static bool read_setup(struct curve *curve, const char *path, struct error *err)
{
    json_t *setup = NULL;
    int32_t version = 0;
    const char *unit = "ms";
    if (!json_read_file(&setup, path, MAX_FILE_BYTES, err))
        return false;
    bool ok = json_get_i32(&version, setup, "version", 1, CURVE_VERSION, JSON_REQUIRED, err) &&
              json_get_i32(&curve->first_position, setup, "first_position", 0, MAX_POSITIONS,
                           JSON_REQUIRED, err) &&
              json_get_string(&unit, setup, "unit", JSON_REQUIRED, err) &&
              (strcmp(unit, "ms") == 0 ||
               error_input(err, "\"unit\" is \"%s\", but must be \"ms\"; convert the curve", unit));
    if (!ok)
        error_prefix(err, "%s", path);
    json_decref(setup);
    return ok;
}

bool curve_read(struct curve *curve, const char *path, struct error *err)
{
    char *setup_path = string_format("%s" CURVE_SETUP_SUFFIX, path);
    *curve = (struct curve){.name = path, .unit_is_assumed = !path_exists(setup_path)};
    json_t *array = NULL;
    bool ok = json_read_file(&array, path, MAX_FILE_BYTES, err) && read_values(curve, array, err) &&
              (curve->unit_is_assumed || read_setup(curve, setup_path, err));
    json_decref(array);
    free(setup_path);
    return ok;
}

void curve_close(struct curve *curve)
{
    free(curve->ms);
    *curve = (struct curve){0};
}

static bool write_json(struct atomic_file *file, const json_t *json, size_t flags,
                       struct error *err)
{
    struct buffer text = {0};
    json_format(&text, json, flags);
    buffer_format(&text, "\n");
    bool ok = file_write(file->fd, file->path, text.data, text.size, err);
    buffer_close(&text);
    return ok;
}

bool curve_files_open(struct curve_files *files, const char *path, struct error *err)
{
    char *setup_path = string_format("%s" CURVE_SETUP_SUFFIX, path);
    bool ok = atomic_file_open(&files->values, path, err) &&
              atomic_file_open(&files->setup, setup_path, err);
    free(setup_path);
    return ok;
}

void curve_files_close(struct curve_files *files)
{
    atomic_file_close(&files->values);
    atomic_file_close(&files->setup);
}

bool curve_write(struct curve_files *files, const struct curve *curve, json_t *setup,
                 struct error *err)
{
    json_t *array = json_array();
    for (int32_t i = 0; i < curve->n; i++)
        json_array_append_new(array, json_real(curve->ms[i]));
    json_object_update_new(setup, json_pack("{s:i, s:s, s:i}", "version", CURVE_VERSION, "unit",
                                            "ms", "first_position", curve->first_position));
    bool ok = write_json(&files->values, array, JSON_REAL_PRECISION(5), err) &&
              write_json(&files->setup, setup, JSON_INDENT(1), err) &&
              atomic_file_publish(&files->setup, err) && atomic_file_publish(&files->values, err);
    json_decref(array);
    return ok;
}

static double level_before(const struct curve *c, int32_t i)
{
    return median_of(c->ms + i - LEVEL_ENTRIES, LEVEL_ENTRIES);
}

static bool level_rises(const struct curve *c, int32_t i)
{
    return i + LEVEL_ENTRIES <= c->n &&
           level_before(c, i + LEVEL_ENTRIES) >= (1 + STEP_RISE) * level_before(c, i);
}

/* The least by which the entries just after i lie above those just before. Only at a step is that
 * much of the rise: a ramp's is one entry's worth, and a spike's is none. */
static double clear_jump(const struct curve *c, int32_t i)
{
    double after = c->ms[i] < c->ms[i + 1] ? c->ms[i] : c->ms[i + 1];
    return after - (c->ms[i - 1] > c->ms[i - 2] ? c->ms[i - 1] : c->ms[i - 2]);
}

/* Whether the entries after i lie above those before it, but for one outlier on each side. */
static bool stands_out(const struct curve *c, int32_t i)
{
    double around[2][LEVEL_ENTRIES];
    memcpy(around, c->ms + i - LEVEL_ENTRIES, sizeof around);
    median_sorting(around[0], LEVEL_ENTRIES);
    median_sorting(around[1], LEVEL_ENTRIES);
    return around[1][1] >= (1 + STEP_RISE) * around[0][LEVEL_ENTRIES - 2];
}

/* Medians make the level rise over a run of entries around a step; its sharpest one is marked. */
static void mark_rises(bool *is_step, const struct curve *c, bool is_reversed)
{
    for (int32_t i = LEVEL_ENTRIES; i < c->n; i++) {
        if (!level_rises(c, i))
            continue;
        int32_t at = i;
        for (; level_rises(c, i); i++)
            at = clear_jump(c, i) > clear_jump(c, at) ? i : at;
        double rise = level_before(c, at + LEVEL_ENTRIES) - level_before(c, at);
        is_step[is_reversed ? c->n - at : at] |= 2 * clear_jump(c, at) >= rise && stands_out(c, at);
    }
}

/* Marks each entry at which the level steps. A fall is a rise of the curve read backwards. Release
 * the marks with free(). */
static bool *find_steps(const struct curve *c)
{
    bool *is_step = memory_zeroed((size_t)c->n, sizeof *is_step);
    struct curve reversed = {.n = c->n, .ms = memory_zeroed((size_t)c->n, sizeof *c->ms)};
    for (int32_t i = 0; i < c->n; i++)
        reversed.ms[i] = c->ms[c->n - 1 - i];
    mark_rises(is_step, c, false);
    mark_rises(is_step, &reversed, true);
    free(reversed.ms);
    return is_step;
}

json_t *curve_summary(const struct curve *c, bool prints)
{
    bool *is_step = find_steps(c);
    json_t *steps = json_array();
    struct buffer lines = {0};
    for (int32_t at = 0; at < c->n; at++) {
        if (!is_step[at])
            continue;
        double before = level_before(c, at), after = level_before(c, at + LEVEL_ENTRIES);
        json_array_append_new(steps,
                              json_pack("{s:i, s:f, s:f}", "position", c->first_position + at,
                                        "before_ms", before, "after_ms", after));
        if (json_array_size(steps) <= MAX_STEPS_PRINTED)
            buffer_format(&lines, "  a step at position %d, from %.4g to %.4g ms (%+.0f%%)\n",
                          c->first_position + at, before, after, 100 * (after / before - 1));
    }
    size_t n_steps = json_array_size(steps);
    double median = median_of(c->ms, c->n);
    if (prints)
        printf("%s: first %.4g, median %.4g, last %.4g ms%s; %zu step%s\n%s%s", c->name, c->ms[0],
               median, c->ms[c->n - 1],
               c->unit_is_assumed ? " (assumed: the file records neither its unit nor its set-up)"
                                  : "",
               n_steps, n_steps == 1 ? "" : "s", n_steps > 0 ? lines.data : "",
               n_steps > MAX_STEPS_PRINTED ? "  and more, which --json lists\n" : "");
    buffer_close(&lines);
    free(is_step);
    return json_pack("{s:o, s:[i, i], s:b, s:f, s:f, s:f, s:o}", "file", json_from_name(c->name),
                     "positions", c->first_position, c->first_position + c->n, "unit_is_assumed",
                     c->unit_is_assumed, "first_ms", c->ms[0], "median_ms", median, "last_ms",
                     c->ms[c->n - 1], "steps", steps);
}

bool curve_draw(struct plot *plot, const struct curve *curves, int32_t n, struct error *err)
{
    struct buffer *script = &plot->script;
    buffer_format(
        script,
        "set xlabel 'Position'\nset ylabel 'Milliseconds for one attention call'\n"
        "set yrange [0:*]\nset grid\nset autoscale xfix\nset key top left Left reverse\nplot ");
    for (const struct curve *c = curves; c < curves + n; c++) {
        buffer_format(script, "%s'-' with lines linewidth 2 title ", c > curves ? ", " : "");
        plot_add_text(plot, string_format("%s%s", c->name,
                                          c->unit_is_assumed ? " (unit and set-up unknown)" : ""));
    }
    for (const struct curve *c = curves; c < curves + n; c++) {
        for (int32_t i = 0; i < c->n; i++)
            buffer_format(script, "\n%d %g", c->first_position + i, c->ms[i]);
        buffer_format(script, "\ne");
    }
    buffer_format(script, "\n");
    return plot_draw(plot, err);
}
