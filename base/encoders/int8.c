/* int8, for each row of a group: scale = f16(max |w| / 127), and q = w / scale in f32, rounded to
 * nearest even and clamped to [-127, 127]. A subnormal scale that would make the clamp cut a weight
 * is raised by one step. A row whose scale is 0 has q = 0. */
#include <math.h>

#include "base/encoders/encoders.h"

/* Adding 1.5 * 2^23 rounds to nearest even and leaves the integer in the low bits. Only a subnormal
 * scale needs the clamp, for a weight of 127.5 steps. */
static inline void quantise_row(uint8_t *restrict out, const void *values, enum dtype type,
                                float scale)
{
    float w[GROUP_COLUMNS], divisor = scale > 0 ? scale : 1;
    numbers_widen(w, values, type, GROUP_COLUMNS);
    for (int i = 0; i < GROUP_COLUMNS; i++) {
        int16_t q = (int16_t)(f32_bits(w[i] / divisor + 0x1.8p23F) & 0xFFFF);
        q = (int16_t)(q < -127 ? -127 : q);
        q = (int16_t)(q > 127 ? 127 : q);
        out[i] = (uint8_t)(q + 128);
    }
}

int32_t encode_int8(void *codes, void *scales, const struct group_rows *in)
{
    uint16_t narrow[TILE_ROWS];
    float wide[TILE_ROWS];
    for (int32_t row = 0; row < TILE_ROWS; row++) {
        uint16_t nearest = f16_from_f32(in->largest[row] / 127);
        narrow[row] = (uint16_t)(nearest + (in->largest[row] > 127.5F * f16_to_f32(nearest)));
        wide[row] = f16_to_f32(narrow[row]);
    }
    for (int32_t row = 0; row < TILE_ROWS; row++) {
        if (!isfinite(wide[row]))
            return row;
        quantise_row((uint8_t *)codes + row * GROUP_COLUMNS, in->rows[row], in->type, wide[row]);
    }
    memcpy(scales, narrow, sizeof narrow);
    return -1;
}
