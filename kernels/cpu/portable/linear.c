/* The definition of a linear's arithmetic, one output at a time. */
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

void FOR_ISA(apply_gain)(float *out, float *squares, const float *x, const float *gain,
                         int32_t n_groups)
{
    for (int32_t g = 0; g < n_groups; g++)
        squares[g] = FOR_ISA(sum_squares)(x + g * GROUP_COLUMNS, 0, GROUP_COLUMNS);
    for (int32_t i = 0; i < n_groups * GROUP_COLUMNS; i++)
        out[i] = x[i] * gain[i];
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

/* The exact dot of one group of a row, whose words are LINE_BYTES apart, with quantised inputs. */
typedef int32_t group_dot(const uint8_t *words, const int8_t *x);

static inline int32_t row_byte(const uint8_t *words, int32_t index)
{
    return words[index / WORD_BYTES * LINE_BYTES + index % WORD_BYTES];
}

static inline int32_t dot_int8(const uint8_t *words, const int8_t *x)
{
    int32_t dot = 0;
    for (int32_t k = 0; k < GROUP_COLUMNS; k++)
        dot += (row_byte(words, k) - 128) * x[k];
    return dot;
}

static inline int32_t dot_int4(const uint8_t *words, const int8_t *x)
{
    int32_t dot = 0;
    for (int32_t k = 0; k < GROUP_COLUMNS / 2; k++)
        dot += ((row_byte(words, k) & 15) - 8) * x[k] +
               ((row_byte(words, k) >> 4) - 8) * x[GROUP_COLUMNS / 2 + k];
    return dot;
}

static const struct block_head *block_of(const struct panel *p, int32_t token)
{
    int64_t block_bytes = prepared_block_bytes(p->format.type, p->n_groups, BF16_OPERAND_BYTES);
    return (const struct block_head *)(p->x + token / BLOCK_ROWS * block_bytes);
}

/* For formats with an f16 scale for each group of GROUP_COLUMNS. */
static inline float sum_integers(group_dot *dot, const struct panel *p, int32_t tile, int32_t row,
                                 int32_t token)
{
    const struct q8_group *x = (const struct q8_group *)(block_of(p, token) + 1);
    const uint16_t *scales = p->scales[tile];
    int64_t group_bytes = tile_data_bytes(p->format, GROUP_COLUMNS);
    int32_t t = token % BLOCK_ROWS;
    float total = 0;
    for (int32_t first = 0; first < p->n_groups; first += CHUNK_GROUPS) {
        float chunk = 0;
        for (int32_t g = first; g < min_i32(first + CHUNK_GROUPS, p->n_groups); g++) {
            const uint8_t *words = p->tiles[tile] + g * group_bytes + row * WORD_BYTES;
            float scale = f16_to_f32(scales[g * TILE_ROWS + row]) * x[g].scale[t];
            chunk = fmaf((float)dot(words, x[g].q[t]), scale, chunk);
        }
        total += chunk;
    }
    return total;
}

static float sum_int8(const struct panel *p, int32_t tile, int32_t row, int32_t token)
{
    return sum_integers(dot_int8, p, tile, row, token);
}

static float sum_int4(const struct panel *p, int32_t tile, int32_t row, int32_t token)
{
    return sum_integers(dot_int4, p, tile, row, token);
}

static float sum_16_bit(const struct panel *p, int32_t tile, int32_t row, int32_t token)
{
    enum { GROUP_BYTES = TILE_ROWS * GROUP_COLUMNS * sizeof(uint16_t) };
    const float(*x)[BLOCK_ROWS][GROUP_COLUMNS] =
        (const float(*)[BLOCK_ROWS][GROUP_COLUMNS])(block_of(p, token) + 1);
    float sum = 0;
    for (int64_t g = 0; g < p->n_groups; g++)
        sum = dot_lane(sum, p->format.type, p->tiles[tile] + g * GROUP_BYTES + row * WORD_BYTES,
                       LINE_BYTES, x[g][token % BLOCK_ROWS], GROUP_COLUMNS);
    return sum;
}

/* The portable kernel of each weight format. */
static float (*const row_sums[N_DTYPES])(const struct panel *p, int32_t tile, int32_t row,
                                         int32_t token) = {
    [DTYPE_F16] = sum_16_bit,
    [DTYPE_BF16] = sum_16_bit,
    [DTYPE_INT8] = sum_int8,
    [DTYPE_INT4] = sum_int4,
};

bool FOR_ISA(has_panel)(enum dtype type)
{
    return row_sums[type] != NULL;
}

static float sum_of(const struct panel *p, int32_t tile, int32_t row, int32_t token)
{
    float sum = row_sums[p->format.type](p, tile, row, token) *
                block_of(p, token)->shrinks[token % BLOCK_ROWS];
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
    return activate(p->then, sum, then_is_gated(p->then) ? sum_of(p, 1, row, token) : 0, p->limit);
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
