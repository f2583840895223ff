#include "perf/bench/curves.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

static bool open_measured(struct bench_curves *c, const struct options *o, struct error *err)
{
    c->measured = (struct curve){o->by_position, memory_zeroed((size_t)o->decode, sizeof(double)),
                                 o->decode, o->depth};
    char *setup_path = string_format("%s" CURVE_SETUP_SUFFIX, o->by_position);
    bool ok = atomic_file_open(&c->file, o->by_position, err) &&
              atomic_file_open(&c->setup_file, setup_path, err);
    free(setup_path);
    return ok;
}

bool bench_curves_open(struct bench_curves *c, const struct options *o, struct error *err)
{
    if (o->plot && !o->by_position && !o->compare)
        return error_input(
            err, "--plot has no curve to draw; give --by-position, --compare or --scaling");
    if (o->plot && o->by_position && strcmp(o->plot, o->by_position) == 0)
        return error_input(
            err, "--by-position and --plot would both write %s; give them different names",
            o->plot);
    return (!o->compare || curve_read(&c->compared, o->compare, err)) &&
           (!o->by_position || open_measured(c, o, err)) &&
           (!o->plot || plot_open(&c->plot, o->plot, PLOT_WIDTH, err));
}

void bench_curves_close(struct bench_curves *c)
{
    curve_close(&c->measured);
    curve_close(&c->compared);
    atomic_file_close(&c->file);
    atomic_file_close(&c->setup_file);
    plot_close(&c->plot);
}

static bool draw(struct plot *plot, const struct curve *const *curves, int32_t n, struct error *err)
{
    struct buffer *script = &plot->script;
    buffer_format(
        script,
        "set xlabel 'Position'\nset ylabel 'Milliseconds for one attention call'\n"
        "set yrange [0:*]\nset grid\nset autoscale xfix\nset key top left Left reverse\nplot ");
    for (int32_t i = 0; i < n; i++) {
        char *title = string_format("%s%s", curves[i]->name,
                                    curves[i]->unit_is_assumed ? " (unit and set-up unknown)" : "");
        buffer_format(script, "%s'-' with lines linewidth 2 title ", i > 0 ? ", " : "");
        plot_add_text(plot, title);
        free(title);
    }
    for (int32_t i = 0; i < n; i++) {
        for (int32_t j = 0; j < curves[i]->n; j++)
            buffer_format(script, "\n%d %g", curves[i]->first_position + j, curves[i]->ms[j]);
        buffer_format(script, "\ne");
    }
    buffer_format(script, "\n");
    return plot_draw(plot, err);
}

bool bench_curves_report(struct bench_curves *c, json_t *result, const struct options *o,
                         struct error *err)
{
    const struct curve *curves[2];
    int32_t n = 0;
    if (o->by_position) {
        json_t *profile = o->job.model.kv_low_rank ? json_text(o->job.model.kv_low_rank,
                                                               strlen(o->job.model.kv_low_rank))
                                                   : NULL;
        json_t *setup =
            json_pack("{s:s, s:s, s:o*, s:O}", "measures",
                      "decode attention for all sequences, as the mean of rank 0's layers", "timer",
                      "the host's monotonic clock", "kv_low_rank", profile, "bench", result);
        bool ok = curve_write(&c->file, &c->setup_file, &c->measured, setup, err);
        json_decref(setup);
        if (!ok)
            return false;
        curves[n++] = &c->measured;
    }
    if (o->compare)
        curves[n++] = &c->compared;
    json_t *summaries = json_array();
    for (int32_t i = 0; i < n; i++) {
        json_array_append_new(summaries, curve_summary(curves[i]));
        if (!o->json)
            curve_print_summary(json_array_get(summaries, (size_t)i));
    }
    json_object_set_new(result, "curves", summaries);
    return !o->plot || draw(&c->plot, curves, n, err);
}
