#include "calibrate/lowrank/allot.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/range.h"

enum { STEPS_PER_HEAD = 8 };

struct offer {
    double gain; /* for each channel */
    int32_t unit, step;
};

static int compare_offers(const void *left, const void *right)
{
    const struct offer *a = left, *b = right;
    if (a->gain != b->gain)
        return a->gain > b->gain ? -1 : 1;
    return a->step != b->step ? a->step - b->step : a->unit - b->unit;
}

/* Rounded up, where 8 does not divide the head size. */
static int32_t width_after(int32_t n_steps, int32_t head_dim)
{
    return (int32_t)ceil_div((int64_t)n_steps * head_dim, STEPS_PER_HEAD);
}

static double mean_gain(const struct allotment *a, int32_t unit, int32_t step)
{
    int32_t begin = width_after(step, a->head_dim), end = width_after(step + 1, a->head_dim);
    double sum = 0;
    for (int32_t i = begin; a->gains && i < end; i++)
        sum += a->gains[(int64_t)unit * a->unit_heads * a->head_dim + i];
    return sum / max_i32(end - begin, 1);
}

void allot_widths(int32_t *widths, const struct allotment *a)
{
    int32_t n_units = a->n_layers * a->n_units, n = a->unit_heads * a->head_dim;
    int32_t n_steps = a->unit_heads * STEPS_PER_HEAD;
    int64_t left = (int64_t)(a->keep * n_units * n + 1e-6);
    struct offer *offers = memory_zeroed((size_t)n_units * (size_t)n_steps, sizeof *offers);
    size_t n_offers = 0;
    for (int32_t unit = 0; unit < n_units; unit++) {
        widths[unit] = width_after(a->unit_heads, a->head_dim);
        left -= widths[unit];
        for (int32_t step = a->unit_heads; step < n_steps; step++)
            offers[n_offers++] = (struct offer){mean_gain(a, unit, step), unit, step};
    }
    qsort(offers, n_offers, sizeof *offers, compare_offers);
    for (const struct offer *o = offers; o < offers + n_offers; o++) {
        int32_t more = max_i32(width_after(o->step + 1, a->head_dim) - widths[o->unit], 0);
        if (more > left)
            break;
        widths[o->unit] += more;
        left -= more;
    }
    free(offers);

    for (int32_t *layer = widths; layer < widths + n_units; layer += a->n_units) {
        int32_t least = n;
        for (int32_t unit = 0; unit < a->n_units; unit++)
            least = min_i32(least, layer[unit]);
        if (least == n)
            memset(layer, 0, (size_t)a->n_units * sizeof *layer);
    }
}
