#include "dit/flow.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/linspace.h"
#include "base/memory.h"

bool flow_parse_method(struct flow_settings *settings, const char *name, struct error *err)
{
    static const char POWERED[] = "heun_";
    settings->is_heun = strcmp(name, "euler") != 0;
    settings->power = 0;
    if (!settings->is_heun || strcmp(name, "heun") == 0)
        return true;
    char *end = NULL;
    if (strncmp(name, POWERED, strlen(POWERED)) == 0)
        settings->power = strtod(name + strlen(POWERED), &end);
    return (end && !*end && settings->power > 0 && isfinite(settings->power)) ||
           error_input(err,
                       "--method is \"%s\", but must be euler, heun, or heun_A with a positive "
                       "number A, such as heun_2",
                       name);
}

static float grid_time(const struct flow_settings *s, int32_t point)
{
    return s->power > 0 ? 1 - (float)pow(1 - (double)point / (s->n_points - 1), s->power)
                        : linspace_point(s->t_start, 1, point, s->n_points);
}

void flow_open(struct flow *flow, const struct flow_settings *settings, int64_t n_values)
{
    *flow = (struct flow){.settings = *settings,
                          .n_values = n_values,
                          .z = memory_zeroed((size_t)n_values, sizeof(float)),
                          .slope = memory_zeroed((size_t)n_values, sizeof(float))};
}

void flow_close(struct flow *flow)
{
    free(flow->z);
    free(flow->slope);
    *flow = (struct flow){0};
}

struct interval {
    float begin, end;
    bool is_at_end; /* the next evaluation is Heun's second */
};

static struct interval present_interval(const struct flow *flow)
{
    const struct flow_settings *s = &flow->settings;
    int32_t point = s->is_heun ? flow->n_done / 2 : flow->n_done;
    return (struct interval){grid_time(s, point), grid_time(s, point + 1),
                             s->is_heun && flow->n_done % 2 == 1};
}

float flow_next_point(float *z, const struct flow *flow)
{
    struct interval t = present_interval(flow);
    float h = t.end - t.begin;
    for (int64_t i = 0; i < flow->n_values; i++)
        z[i] = t.is_at_end ? flow->z[i] + h * flow->slope[i] : flow->z[i];
    return t.is_at_end ? t.end : t.begin;
}

void flow_advance(struct flow *flow, const float *conditional, const float *unconditional)
{
    struct interval t = present_interval(flow);
    float h = t.end - t.begin, w = flow->settings.cfg_scale;
    bool is_guided = flow_is_guided(&flow->settings), is_heun = flow->settings.is_heun;
    for (int64_t i = 0; i < flow->n_values; i++) {
        float f =
            is_guided ? unconditional[i] + w * (conditional[i] - unconditional[i]) : conditional[i];
        if (!is_heun)
            flow->z[i] += h * f;
        else if (t.is_at_end)
            flow->z[i] += h / 2 * (flow->slope[i] + f);
        else
            flow->slope[i] = f;
    }
    flow->n_done++;
}
