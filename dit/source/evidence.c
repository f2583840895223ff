#include "dit/source/evidence.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/tile.h"

static const double SIGNED_BELOW = 64, LEAST_FULL_GROUPS = 0.99;
static const double CONTRAST_LEAD = 1.3, CORRELATION_LEAD = 0.05;

/* The matrix as one candidate layout decodes it. */
struct trial {
    struct stored_matrix stored;
    struct tile_run tiles;
    int32_t n_tiles, n_groups;
    float *rms; /* of q, in the order of the tiles' scales; 0 in padded rows */
};

static double mean_size(const struct trial *t)
{
    int64_t n = t->n_tiles * tile_data_bytes(t->tiles.format, t->stored.n_columns), sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += abs((int8_t)t->stored.data[i]);
    return (double)sum / (double)n;
}

static int64_t group_index(const struct trial *t, int32_t row, int32_t group)
{
    return ((int64_t)(row / TILE_ROWS) * t->n_groups + group) * TILE_ROWS + row % TILE_ROWS;
}

static int32_t group_width(const struct trial *t, int32_t group)
{
    return min_i32(GROUP_COLUMNS, t->stored.n_columns - group * GROUP_COLUMNS);
}

/* |q| of one row's group. */
static inline void load_sizes(int16_t *restrict sizes, const struct trial *t, int32_t row,
                              int32_t group)
{
    const uint8_t *first = (const uint8_t *)t->tiles.data +
                           group_index(t, row - row % TILE_ROWS, group) * GROUP_COLUMNS +
                           row % TILE_ROWS * WORD_BYTES;
    uint8_t bytes[GROUP_COLUMNS];
    for (int32_t word = 0; word < GROUP_COLUMNS / WORD_BYTES; word++)
        memcpy(bytes + word * WORD_BYTES, first + word * LINE_BYTES, WORD_BYTES);
    for (int32_t i = 0; i < GROUP_COLUMNS; i++)
        sizes[i] = (int16_t)abs(bytes[i] - 128);
}

/* Decodes the data, and sets `rms`. Returns the share of full groups among those not all zero. */
static double try_order(struct trial *t, struct byte_layout layout)
{
    byte_layout_decode_data(t->tiles, layout, t->stored.data, t->n_tiles);
    tile_run_clear_padding(t->tiles, t->stored.n_rows);
    int64_t n_full = 0, n_used = 0;
    for (int32_t row = 0; row < t->stored.n_rows; row++)
        for (int32_t group = 0; group < t->n_groups; group++) {
            int16_t sizes[GROUP_COLUMNS], top = 0;
            int32_t squares = 0;
            load_sizes(sizes, t, row, group);
            for (int32_t i = 0; i < GROUP_COLUMNS; i++) {
                top = sizes[i] > top ? sizes[i] : top;
                squares += sizes[i] * sizes[i];
            }
            n_used += top > 0;
            n_full += top >= 127;
            t->rms[group_index(t, row, group)] =
                sqrtf((float)squares / (float)group_width(t, group));
        }
    return n_used > 0 ? (double)n_full / (double)n_used : 0;
}

/* With a = |q| / rms: rows * variance(column means of a) / variance(a). That is near 1 when columns
 * are alike, and grows when an order keeps together the values of columns that differ in size. */
static double column_contrast(const struct trial *t)
{
    int32_t n_columns = t->stored.n_columns;
    double *sums = memory_zeroed((size_t)t->n_groups * GROUP_COLUMNS, sizeof *sums);
    double n_rows = t->stored.n_rows, squares = 0;
    for (int32_t row = 0; row < t->stored.n_rows; row++)
        for (int32_t group = 0; group < t->n_groups; group++) {
            float rms = t->rms[group_index(t, row, group)];
            if (rms == 0)
                continue;
            int16_t sizes[GROUP_COLUMNS];
            load_sizes(sizes, t, row, group);
            for (int32_t i = 0; i < GROUP_COLUMNS; i++)
                sums[group * GROUP_COLUMNS + i] += (float)sizes[i] / rms;
            squares += group_width(t, group); /* a has an rms of 1 in each group */
        }
    double mean = 0, between = 0;
    for (int32_t column = 0; column < n_columns; column++)
        mean += sums[column] / n_rows / n_columns;
    for (int32_t column = 0; column < n_columns; column++)
        between += pow(sums[column] / n_rows - mean, 2) / n_columns;
    free(sums);
    double variance = squares / n_rows / n_columns - mean * mean;
    return variance > 1e-6 ? n_rows * between / variance : 0;
}

/* A group with an outlier has a large scale and small q, so in the true order the two have a
 * negative correlation. */
static double scale_correlation(double *weight_rms, const struct trial *t,
                                struct byte_layout layout)
{
    byte_layout_decode_scales(t->tiles, layout, t->stored.scales, t->n_tiles);
    double n = 0, sx = 0, sy = 0, sxx = 0, syy = 0, sxy = 0, squares = 0;
    for (int64_t i = 0; i < (int64_t)t->n_tiles * t->n_groups * TILE_ROWS; i++) {
        double scale = f16_to_f32(((const uint16_t *)t->tiles.scales)[i]), rms = t->rms[i];
        if (rms == 0 || scale == 0)
            continue;
        double x = log(fabs(scale)), y = log(rms);
        n++, sx += x, sy += y, sxx += x * x, syy += y * y, sxy += x * y;
        squares += scale * rms * scale * rms;
    }
    *weight_rms = n > 0 ? sqrt(squares / n) : 0;
    double spread = (n * sxx - sx * sx) * (n * syy - sy * sy);
    return spread > 1e-12 * n * n * n * n ? (n * sxy - sx * sy) / sqrt(spread) : 0;
}

static void judge_data(struct evidence *e, struct trial *t)
{
    double best = -1;
    for (int32_t i = 0; i < N_DATA_ORDERS; i++) {
        e->full_groups[i] = try_order(t, (struct byte_layout){i, 0, e->best.is_offset});
        if (e->full_groups[i] < LEAST_FULL_GROUPS)
            continue;
        e->column_contrast[i] = column_contrast(t);
        if (e->column_contrast[i] > best) {
            best = e->column_contrast[i];
            e->best.data_order = i;
        }
    }
    /* A contrast below 1 is noise, and a lead over it proves nothing. */
    for (int32_t i = 0; i < N_DATA_ORDERS; i++)
        if (e->full_groups[i] >= LEAST_FULL_GROUPS &&
            fmax(e->column_contrast[i], 1) * CONTRAST_LEAD >= best)
            e->data_orders |= 1U << i;
}

static void judge_scales(struct evidence *e, struct trial *t)
{
    try_order(t, e->best);
    double rms[N_SCALE_ORDERS];
    for (int32_t i = 0; i < N_SCALE_ORDERS; i++) {
        e->correlation[i] = scale_correlation(&rms[i], t, (struct byte_layout){.scale_order = i});
        if (e->correlation[i] < e->correlation[e->best.scale_order])
            e->best.scale_order = i;
    }
    e->weight_rms = rms[e->best.scale_order];
    for (int32_t i = 0; i < N_SCALE_ORDERS; i++)
        if (e->correlation[i] < e->correlation[e->best.scale_order] + CORRELATION_LEAD)
            e->scale_orders |= 1U << i;
}

struct evidence evidence_gather(struct stored_matrix matrix)
{
    struct trial t = {.stored = matrix,
                      .n_tiles = (int32_t)ceil_div(matrix.n_rows, TILE_ROWS),
                      .n_groups = tile_groups(matrix.n_columns)};
    size_t n_scales = (size_t)t.n_tiles * (size_t)t.n_groups * TILE_ROWS;
    t.tiles = tile_run_open(weight_format_of(DTYPE_INT8), matrix.n_columns, t.n_tiles);
    t.rms = memory_zeroed(n_scales, sizeof *t.rms);

    struct evidence e = {.mean_size = mean_size(&t)};
    e.best.is_offset = e.mean_size >= SIGNED_BELOW;
    judge_data(&e, &t);
    if (e.data_orders)
        judge_scales(&e, &t);
    free(t.rms);
    tile_run_close(t.tiles);
    return e;
}
