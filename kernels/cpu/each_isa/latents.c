/* The elementwise loops between a cache of latents and attention. */
#include <string.h>

#include "kernels/cpu/each_isa/kernels.h"
#include "kernels/mixed.h"

static void place_pair(float *restrict low, float *restrict high, const float *restrict cos,
                       const float *restrict sin, float low_mean, float high_mean, float scale,
                       int32_t n)
{
    for (int32_t i = 0; i < n; i++) {
        float a = fmaf(low[i], scale, low_mean), b = fmaf(high[i], scale, high_mean);
        low[i] = fmaf(a, cos[i], -(b * sin[i]));
        high[i] = fmaf(b, cos[i], a * sin[i]);
    }
}

void FOR_ISA(place_keys)(struct score_row *keys, const struct score_row *turns, const float *mean,
                         float scale, int32_t head_dim, int32_t n_pages)
{
    for (int32_t i = 0, j = head_dim / 2; j < head_dim; i++, j++)
        place_pair(keys[i].scores, keys[j].scores, turns[i].scores, turns[j].scores, mean[i],
                   mean[j], scale, n_pages * PAGE_TOKENS);
}

static inline void unpack_channel(uint16_t *restrict out, const uint8_t *restrict block,
                                  struct mixed_shape shape, int32_t channel)
{
    bool is_top = channel < shape.n_top;
    int32_t bits = is_top ? shape.top_bits : shape.bottom_bits;
    int32_t at = channel * bits + (is_top ? 0 : shape.n_top * (shape.top_bits - bits));
    const uint16_t *steps = (const uint16_t *)block + (is_top ? 0 : PAGE_TOKENS);
    const uint8_t *bytes = block + LINE_BYTES + at / 8 * PAGE_TOKENS;
    ACROSS_LANES (i) {
        uint32_t both = bytes[i] | (uint32_t)bytes[PAGE_TOKENS + i] << 8;
        out[i] = mixed_value(both >> at % 8 & ((1U << bits) - 1), bf16_to_f32(steps[i]), bits);
    }
}

void FOR_ISA(unpack_keys)(uint8_t *out, const uint8_t *block, struct mixed_shape shape)
{
    uint32_t *words = (uint32_t *)out;
    for (int32_t channel = 0; channel < shape.width; channel += 2, words += PAGE_TOKENS) {
        uint16_t even[PAGE_TOKENS], odd[PAGE_TOKENS] = {0};
        unpack_channel(even, block, shape, channel);
        if (channel + 1 < shape.width)
            unpack_channel(odd, block, shape, channel + 1);
        ACROSS_LANES (i)
            words[i] = even[i] | (uint32_t)odd[i] << 16;
    }
}

void FOR_ISA(unpack_values)(uint8_t *out, const uint8_t *block, struct mixed_shape shape)
{
    for (int32_t channel = 0; channel < shape.width; channel++) {
        uint16_t values[PAGE_TOKENS];
        unpack_channel(values, block, shape, channel);
        for (int32_t word = 0; word < PAGE_TOKENS / 2; word++)
            memcpy(out + (word * shape.width + channel) * WORD_BYTES, values + 2 * word,
                   WORD_BYTES);
    }
}
