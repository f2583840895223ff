/* f16 and bf16: each weight is rounded to nearest even. */
#include "base/encoders/encoders.h"

/* The least magnitude that rounds to infinity in f16, and in bf16. */
static const float F16_OVERFLOW = 65520, BF16_OVERFLOW = 0x1.FFp127F;

static inline int32_t narrow_rows(uint16_t *restrict out, enum dtype type,
                                  const struct group_rows *in)
{
    for (int32_t row = 0; row < TILE_ROWS; row++, out += GROUP_COLUMNS) {
        if (in->largest[row] >= (type == DTYPE_F16 ? F16_OVERFLOW : BF16_OVERFLOW))
            return row;
        if (in->type == type) {
            memcpy(out, in->rows[row], GROUP_COLUMNS * sizeof *out);
            continue;
        }
        float w[GROUP_COLUMNS];
        numbers_widen(w, in->rows[row], in->type, GROUP_COLUMNS);
        for (int i = 0; i < GROUP_COLUMNS; i++)
            out[i] = type == DTYPE_F16 ? f16_from_f32(w[i]) : bf16_from_f32(w[i]);
    }
    return -1;
}

int32_t encode_f16(void *codes, void *scales, const struct group_rows *in)
{
    (void)scales;
    return narrow_rows(codes, DTYPE_F16, in);
}

int32_t encode_bf16(void *codes, void *scales, const struct group_rows *in)
{
    (void)scales;
    return narrow_rows(codes, DTYPE_BF16, in);
}
