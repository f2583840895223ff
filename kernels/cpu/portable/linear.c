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
        out[g].sum[token] = sum;
    }
}

/* One row of a panel, against one token. */
struct product {
    const struct panel *p;
    const uint8_t *words; /* LINE_BYTES apart */
    const uint8_t *scales;
    const struct block_head *block;
    int32_t row, token; /* in the tile, and in the block */
};

static float scale_at(const struct product *r, int32_t column)
{
    struct weight_format f = r->p->format;
    const uint8_t *scales = r->scales + column / f.group_columns * r->p->layout.scale_stride;
    return number_load(f.scale_type,
                       scales + (f.rows_share_scales ? 0 : r->row * dtype_bytes(f.scale_type)));
}

static int32_t zero_point_at(const struct product *r, int32_t column)
{
    const struct scale_layout *layout = &r->p->layout;
    struct weight_format f = r->p->format;
    if (!f.has_zero_points)
        return weight_code(f.type)->zero_point;
    return tile_zero_point(r->scales + layout->zeros_at +
                               column / f.group_columns * layout->zero_stride,
                           weight_code(f.type)->bits, r->row);
}

/* The exact dot of the step that starts at `column`, in which fp4 counts twice. */
static int32_t step_dot(const struct product *r, int32_t column, const int8_t *x)
{
    enum { HALF = GROUP_COLUMNS / 2 };
    enum dtype type = r->p->format.type;
    int32_t dot = 0, zero = zero_point_at(r, column);
    int32_t end = column + weight_step_columns(r->p->format);
    for (uint32_t k = (uint32_t)column; k < (uint32_t)end; k += WORD_BYTES, x += WORD_BYTES) {
        uint32_t byte = type == DTYPE_INT8 ? k : k / GROUP_COLUMNS * HALF + k % HALF;
        const uint8_t *word = r->words + byte / WORD_BYTES * LINE_BYTES;
        for (int32_t i = 0; i < WORD_BYTES; i++) {
            int32_t code = type == DTYPE_INT8 ? word[i] : word[i] >> k / HALF % 2 * 4 & 15;
            dot += (type == DTYPE_FP4 ? fp4_doubled((uint32_t)code) : code - zero) * x[i];
        }
    }
    return dot;
}

static float sum_integers(const struct product *r)
{
    enum { CHUNK_COLUMNS = CHUNK_GROUPS * GROUP_COLUMNS };
    const struct q8_group *groups = (const struct q8_group *)(r->block + 1);
    int32_t n = r->p->n_groups * GROUP_COLUMNS, step = weight_step_columns(r->p->format);
    float total = 0;
    for (int32_t first = 0; first < n; first += CHUNK_COLUMNS) {
        float chunk = 0;
        for (int32_t k = first; k < min_i32(first + CHUNK_COLUMNS, n); k += step) {
            const struct q8_group *x = &groups[k / GROUP_COLUMNS];
            int32_t dot = step_dot(r, k, &x->q[r->token][k % GROUP_COLUMNS]);
            chunk = fmaf((float)dot, scale_at(r, k) * x->scale[r->token], chunk);
        }
        total += chunk;
    }
    return r->p->format.type == DTYPE_FP4 ? total * 0.5F : total;
}

/* Continues a sum over n columns of one group. */
static float dot_floats(float sum, const struct product *r, int32_t column, int32_t n)
{
    const float(*x)[BLOCK_ROWS][GROUP_COLUMNS] =
        (const float(*)[BLOCK_ROWS][GROUP_COLUMNS])(r->block + 1);
    enum dtype type = r->p->format.type;
    int64_t word = (int64_t)column * dtype_bytes(type) / WORD_BYTES;
    return dot_lane(sum, type, r->words + word * LINE_BYTES, LINE_BYTES,
                    &x[column / GROUP_COLUMNS][r->token][column % GROUP_COLUMNS], n);
}

static float sum_16_bit(const struct product *r)
{
    float sum = 0;
    for (int32_t g = 0; g < r->p->n_groups; g++)
        sum = dot_floats(sum, r, g * GROUP_COLUMNS, GROUP_COLUMNS);
    return sum;
}

static float sum_fp8(const struct product *r)
{
    int32_t step = weight_step_columns(r->p->format);
    float total = 0;
    for (int32_t k = 0; k < r->p->n_groups * GROUP_COLUMNS; k += step)
        total = fmaf(dot_floats(0, r, k, step), scale_at(r, k), total);
    return total;
}

static float sum_of(const struct panel *p, int32_t tile, int32_t row, int32_t token)
{
    struct product r = {p,
                        p->tiles[tile] + row * WORD_BYTES,
                        p->scales[tile],
                        (const struct block_head *)(p->x + token / BLOCK_ROWS * p->block_bytes),
                        row,
                        token % BLOCK_ROWS};
    float sum = dtype_takes_int8(p->format.type) ? sum_integers(&r)
                : p->format.type == DTYPE_FP8    ? sum_fp8(&r)
                                                 : sum_16_bit(&r);
    if (p->format.factor) {
        float factor = number_load(DTYPE_F32, r.scales + p->layout.factor_at);
        sum = p->format.factor == FACTOR_DIVIDES ? sum / factor : sum * factor;
    }
    sum *= r.block->shrinks[r.token];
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
