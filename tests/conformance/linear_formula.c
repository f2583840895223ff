/* A linear in double precision, with a worst-case bound on what a correct back end may add.
 *
 * Rounding the activations is part of the op, so the formula does it too. That keeps the tolerance
 * far below the effect of one dropped column. */
#include <math.h>

#include "tests/conformance/linear.h"

/* A value that lies next to a tie may land one step away. */
static void quantize(struct expected *x, int32_t n)
{
    for (int32_t first = 0; first < n; first += GROUP_COLUMNS) {
        int32_t end = min_i32(first + GROUP_COLUMNS, n);
        double step = 0, slack = 0;
        for (int32_t i = first; i < end; i++) {
            step = fmax(step, fabs(x[i].value) / 127);
            slack = fmax(slack, x[i].tolerance);
        }
        for (int32_t i = first; i < end; i++) {
            double steps = step > 0 ? x[i].value / step : 0, q = rint(steps);
            bool near_tie = (0.5 - fabs(steps - q) - 127 * WOBBLE) * step < 2 * slack;
            x[i] = (struct expected){q * step, (near_tie ? step : 0) + slack};
        }
    }
}

/* Where the input is f16, a back end may round the activations to f16 or leave them. */
static void narrow(struct expected *x, int32_t n, enum dtype type)
{
    for (int32_t i = 0; i < n; i++) {
        double value = type == DTYPE_BF16 ? rounded_to(type, (float)x[i].value) : x[i].value;
        double low = rounded_to(type, (float)(x[i].value - x[i].tolerance));
        double high = rounded_to(type, (float)(x[i].value + x[i].tolerance));
        x[i] =
            (struct expected){value, fmax(fabs(low - value), fabs(high - value)) + x[i].tolerance};
    }
}

static void scale(struct expected *x, int32_t n, double factor)
{
    for (int32_t i = 0; i < n; i++)
        x[i] = (struct expected){x[i].value * factor, x[i].tolerance * factor};
}

/* Each of the n additions may lose a whole last place, since tensor cores truncate. */
static struct expected dot(const struct matrix *w, int32_t row, const struct expected *x)
{
    const float *weights = w->values + row * w->n_columns;
    double sum = w->bias ? w->bias[row] : 0, size = fabs(sum), slack = 0;
    for (int32_t i = 0; i < w->n_columns; i++) {
        double weight = weights[i], term = weight * x[i].value;
        sum += term;
        size += fabs(term);
        slack += fabs(weight) * x[i].tolerance;
    }
    return (struct expected){sum, slack + size * (WOBBLE + w->n_columns * 0x1p-23)};
}

/* x / (1 + e^-u), whose slope is at most 1.13 for silu and gelu. The argument of 2^x has roundings
 * of its own, and a limit. */
static struct expected soft_gate(struct expected x, double u)
{
    double y = x.value / (1 + exp(-u));
    return (struct expected){y, 1.13 * x.tolerance + fabs(x.value) * 0x1p-79 +
                                    fabs(y) * (WOBBLE + fmax(-u, 0) * 0x1p-22)};
}

/* A clamp moves two values no further apart. */
static struct expected clamped(struct expected x, double least, double most)
{
    return (struct expected){fmin(fmax(x.value, least), most), x.tolerance};
}

static struct expected finished(const struct linear_problem *p, int32_t token, int32_t row,
                                const struct expected *x)
{
    struct expected y = dot(&p->w, row, x);
    if (p->then == THEN_ADD) {
        double gate = p->gate ? p->gate[row] : 1;
        double sum = gate * y.value + p->residual[token * p->n_out + row];
        return (struct expected){sum, fabs(gate) * y.tolerance + fabs(sum) * 0x1p-23};
    }
    bool clamps = p->then == THEN_CLAMPED_SWIGLU;
    if (clamps)
        y = clamped(y, -INFINITY, p->limit);
    if (p->then == THEN_GELU || p->then == THEN_GEGLU)
        y = soft_gate(y, 2 * sqrt(2 / M_PI) * (y.value + 0.044715 * pow(y.value, 3)));
    else if (p->then != THEN_STORE)
        y = soft_gate(y, (clamps ? 1.702 : 1) * y.value);
    if (!then_is_gated(p->then))
        return y;
    struct expected up = dot(&p->w, p->n_out + row, x);
    if (clamps) {
        up = clamped(up, -p->limit, p->limit);
        up = (struct expected){up.value + 1, up.tolerance + 0x1p-23};
    }
    return (struct expected){y.value * up.value, y.tolerance * (fabs(up.value) + up.tolerance) +
                                                     fabs(y.value) * up.tolerance};
}

struct expected *linear_formula(struct arena *arena, const struct linear_problem *p)
{
    int32_t n = p->w.n_columns;
    struct expected *result = arena_take(arena, (size_t)p->n_tokens * p->n_out, sizeof *result);
    struct expected *x = arena_take(arena, (size_t)n, sizeof *x);
    /* The activations are then rounded before the norm's factor is applied. */
    bool norms_late =
        p->norm.gain && p->norm.kind == NORM_RMS && !p->norm.bias && p->w.format.type != DTYPE_F16;
    for (int32_t token = 0; token < p->n_tokens; token++) {
        double shrink = norm_formula(x, &p->norm, p->in + token * n, n);
        scale(x, n, norms_late ? 1 / shrink : 1);
        if (dtype_takes_int8(p->w.format.type))
            quantize(x, n);
        else
            narrow(x, n, weight_code(p->w.format.type)->input_type);
        scale(x, n, norms_late ? shrink : 1);
        for (int32_t row = 0; row < p->n_out; row++)
            result[token * p->n_out + row] = finished(p, token, row, x);
    }
    return result;
}
