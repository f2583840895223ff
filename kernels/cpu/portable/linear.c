/* The definition of a linear's arithmetic, one output at a time. */
#include "base/tile_codes.h"
#include "kernels/activation.h"
#include "kernels/cpu/portable/lanes.h"

void FOR_ISA(project)(float out[][TILE_ROWS], const struct projection_tile *p)
{
    const float *weights = p->lines + TILE_ROWS;
    for (int32_t token = 0; token < p->n_tokens; token++)
        for (int32_t row = 0; row < TILE_ROWS; row++)
            out[token][row] = dot_lane(p->lines[row], DTYPE_F32, (const uint8_t *)(weights + row),
                                       LINE_BYTES, p->in + token * p->in_stride, p->n_in);
}

void FOR_ISA(quantize)(struct q8_group *out, int32_t token, const float *x, int32_t n_groups)
{
    for (int32_t g = 0; g < n_groups; g++, x += GROUP_COLUMNS) {
        /* Compared as integers, so that a NaN reaches the scale. */
        int32_t largest_bits = 0, sum = 0;
        for (int32_t i = 0; i < GROUP_COLUMNS; i++)
            largest_bits = max_i32(largest_bits, (int32_t)f32_size_bits(x[i]));
        float largest = f32_from_bits((uint32_t)largest_bits);
        float stretch = quantize_stretch(largest);
        for (int32_t i = 0; i < GROUP_COLUMNS; i++) {
            out[g].q[token][i] = (int8_t)lrintf(x[i] * stretch);
            sum += out[g].q[token][i];
        }
        out[g].scale[token] = largest / 127;
        out[g].offset[token] = -128 * sum;
    }
}

static inline int32_t dot_group(enum dtype type, const uint8_t *group, int32_t row, const int8_t *x)
{
    int32_t dot = 0;
    for (int32_t k = 0; k < GROUP_COLUMNS; k++)
        dot += tile_integer(type, group, row, k) * x[k];
    return dot;
}

static float sum_integers(const struct panel *p, int32_t tile, int32_t row, int32_t token)
{
    const struct q8_group *x = (const struct q8_group *)p->x + token / BLOCK_ROWS * p->n_groups;
    int32_t t = token % BLOCK_ROWS;
    float total = 0;
    for (int32_t first = 0; first < p->n_groups; first += CHUNK_GROUPS) {
        float chunk = 0;
        for (int32_t g = first; g < min_i32(first + CHUNK_GROUPS, p->n_groups); g++) {
            const uint8_t *w = p->tiles[tile] + g * tile_data_bytes(p->type, GROUP_COLUMNS);
            int32_t dot = p->type == DTYPE_INT8 ? dot_group(DTYPE_INT8, w, row, x[g].q[t])
                                                : dot_group(DTYPE_INT4, w, row, x[g].q[t]);
            float scale = f16_to_f32(p->scales[tile][g * TILE_ROWS + row]) * x[g].scale[t];
            chunk = fmaf((float)dot, scale, chunk);
        }
        total += chunk;
    }
    return total;
}

static float sum_16_bit(const struct panel *p, int32_t tile, int32_t row, int32_t token)
{
    const float(*x)[BLOCK_ROWS][GROUP_COLUMNS] = (const float(*)[BLOCK_ROWS][GROUP_COLUMNS])p->x;
    x += token / BLOCK_ROWS * p->n_groups;
    float sum = 0;
    for (int32_t g = 0; g < p->n_groups; g++)
        sum = dot_lane(sum, p->type, p->tiles[tile] + tile_offset(p->type, row, g * GROUP_COLUMNS),
                       LINE_BYTES, x[g][token % BLOCK_ROWS], GROUP_COLUMNS);
    return sum;
}

static float sum_of(const struct panel *p, int32_t tile, int32_t row, int32_t token)
{
    float sum = dtype_is_integer(p->type) ? sum_integers(p, tile, row, token)
                                          : sum_16_bit(p, tile, row, token);
    return p->bias[tile] ? sum + p->bias[tile][row] : sum;
}

static float finished(const struct panel *p, int32_t tile, int32_t row, int32_t token,
                      const float *out)
{
    float sum = sum_of(p, tile, row, token);
    if (p->then == THEN_STORE)
        return sum;
    if (p->then == THEN_ADD)
        return p->gate[tile] ? fmaf(p->gate[tile][row], sum, *out) : *out + sum;
    return activate(p->then, sum, then_is_gated(p->then) ? sum_of(p, 1, row, token) : 0);
}

void FOR_ISA(panel)(const struct panel *p)
{
    for (int32_t tile = 0; tile < 2 && p->out[tile]; tile++)
        for (int32_t token = 0; token < p->n_tokens; token++)
            for (int32_t row = 0; row < TILE_ROWS; row++) {
                float *out = p->out[tile] + token * p->out_stride + row;
                *out = finished(p, tile, row, token, out);
            }
}
