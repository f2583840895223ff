/* A linear in double precision, with a worst-case bound on what a correct back end may add.
 *
 * Rounding the activations is part of the op, so the formula does it too. That keeps the tolerance
 * far below the effect of one dropped column. */
#include <math.h>

#include "tests/conformance/linear.h"

/* How far, relatively, an f32 norm or a quantiser's quotient may be from the exact one. */
static const double WOBBLE = 0x1p-19;

static void normalize(double *x, const struct linear_problem *p, int32_t token)
{
    int32_t n = p->w.n_columns;
    double squares = 0;
    for (int32_t i = 0; i < n; i++) {
        x[i] = p->in[token * n + i];
        squares += x[i] * x[i];
    }
    for (int32_t i = 0; p->gain && i < n; i++)
        x[i] *= p->gain[i] / sqrt(squares / n + LINEAR_NORM_EPS);
}

/* A value that lies next to a tie may land one step away. */
static void quantize(struct expected *out, const double *x, int32_t n)
{
    for (int32_t first = 0; first < n; first += GROUP_COLUMNS) {
        int32_t end = min_i32(first + GROUP_COLUMNS, n);
        double step = 0;
        for (int32_t i = first; i < end; i++)
            step = fmax(step, fabs(x[i]) / 127);
        for (int32_t i = first; i < end; i++) {
            double steps = step > 0 ? x[i] / step : 0, q = rint(steps);
            out[i] = (struct expected){q * step, fabs(steps - q) > 0.5 - 127 * WOBBLE ? step : 0};
        }
    }
}

/* Against f16 weights, a back end may round the activations to f16 or leave them. */
static void narrow(struct expected *out, const double *x, int32_t n, enum dtype type, double wobble)
{
    for (int32_t i = 0; i < n; i++) {
        double value = type == DTYPE_BF16 ? rounded_to(type, (float)x[i]) : x[i];
        double low = rounded_to(type, (float)(x[i] * (1 - wobble)));
        double high = rounded_to(type, (float)(x[i] * (1 + wobble)));
        out[i] = (struct expected){value, fmax(fabs(low - value), fabs(high - value))};
    }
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

/* The slope of silu is at most 1.1. The argument of 2^x has a rounding of its own, and a limit. */
static struct expected swiglu(struct expected gate, struct expected up)
{
    double silu = gate.value / (1 + exp(-gate.value));
    double silu_slack = 1.1 * gate.tolerance + fabs(gate.value) * 0x1p-79 +
                        fabs(silu) * (WOBBLE + fmax(-gate.value, 0) * 0x1p-23);
    return (struct expected){silu * up.value, silu_slack * (fabs(up.value) + up.tolerance) +
                                                  fabs(silu) * up.tolerance};
}

struct expected *linear_formula(struct arena *arena, const struct linear_problem *p)
{
    int32_t n = p->w.n_columns;
    struct expected *result = arena_take(arena, (size_t)p->n_tokens * p->n_out, sizeof *result);
    struct expected *operands = arena_take(arena, (size_t)n, sizeof *operands);
    double *x = arena_take(arena, (size_t)n, sizeof *x);
    for (int32_t token = 0; token < p->n_tokens; token++) {
        normalize(x, p, token);
        if (p->w.type == DTYPE_INT8)
            quantize(operands, x, n);
        else
            narrow(operands, x, n, p->w.type, p->gain ? WOBBLE : 0);
        for (int32_t row = 0; row < p->n_out; row++) {
            struct expected *y = &result[token * p->n_out + row];
            *y = dot(&p->w, row, operands);
            if (p->then == THEN_SWIGLU)
                *y = swiglu(*y, dot(&p->w, p->n_out + row, operands));
            if (p->then == THEN_ADD) {
                y->value += p->residual[token * p->n_out + row];
                y->tolerance += fabs(y->value) * 0x1p-23;
            }
        }
    }
    return result;
}
