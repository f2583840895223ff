#include "tests/gpusim/ptx/lanes.h"

#include <math.h>

void compute_by_scalar(struct warp *w, const struct instruction *in)
{
    uint64_t x[N_LANES][4] = {0};
    for (int32_t i = 0, source = 0; i < in->n_operands; i++) {
        enum type type = in->source_types[i];
        const uint32_t *low = source_row(w, in, source++);
        const uint32_t *high = type & WIDE_TYPES ? source_row(w, in, source++) : low;
        for (int32_t lane = 0; lane < N_LANES; lane++)
            x[lane][i] = type_extend(type, wide(low[lane], high[lane]));
    }
    uint32_t *low = w->rows[in->results[0]], *high = w->rows[in->results[1]];
    for (int32_t lane = 0; lane < N_LANES; lane++) {
        uint64_t value = in->scalar(in, x[lane]);
        low[lane] = (uint32_t)value;
        high[lane] = (uint32_t)(value >> 32);
    }
}

double float_source(const struct instruction *in, enum type type, uint64_t bits)
{
    return float_value(type, in->flags & FLUSHES ? float_flush(type, bits) : bits);
}

uint64_t float_result(const struct instruction *in, enum type type, long double x)
{
    if (in->flags & RECTIFIES && x <= 0)
        x = 0;
    if (in->flags & SATURATES)
        x = x > 0 ? fminl(x, 1) : 0;
    uint64_t bits = float_round(type, x, in->rounding, in->flags & STAYS_FINITE);
    return in->flags & FLUSHES ? float_flush(type, bits) : bits;
}
