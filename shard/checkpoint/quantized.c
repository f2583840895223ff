#include "shard/checkpoint/quantized.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

#define DAMAGED "; download the model again"
#define OWN_CONFIG "; use the config that came with these weights"

struct copy {
    struct tile_run out;
    struct weight_reader *reader;
    const struct placed_weight *weight;
    struct range rows;
    const int32_t *order; /* NULL if the columns keep their places */
    uint8_t *line;        /* room for an f32 for each column */
    struct error *err;
};

/* The rows of a tensor that serve a run of the matrix's rows, `n_served` of those each. */
struct block {
    const uint8_t *bytes;
    int32_t first, n_served;
    int64_t row_bytes, n_items;
};

struct weight_reader weight_reader_open(const struct model_files *files)
{
    struct weight_reader reader = {0};
    for (int32_t part = 0; part < N_PARTS; part++)
        reader.parts[part].files = files;
    return reader;
}

void weight_reader_close(struct weight_reader *reader)
{
    for (int32_t part = 0; part < N_PARTS; part++)
        placed_reader_close(&reader->parts[part]);
    free(reader->line.bytes);
    free(reader->tiles.bytes);
    free(reader->order.bytes);
}

static bool blame(const struct weight_reader *reader, const struct placed_weight *weight,
                  enum weight_part part, struct error *err)
{
    return error_prefix(err, "%s: %s", reader->parts[part].view.path,
                        weight_part(weight, part)->name);
}

static bool read_whole(const void **out, struct weight_reader *reader,
                       const struct placed_weight *weight, enum weight_part part, struct error *err)
{
    return placed_read_rows(out, &reader->parts[part], weight->parts[part], (struct range){0, 1},
                            err);
}

static bool read_block(struct block *b, const struct copy *c, enum weight_part part,
                       int32_t n_served)
{
    const struct stored_tensor *stored = weight_part(c->weight, part);
    struct range rows = {c->rows.begin / n_served, (c->rows.end - 1) / n_served + 1};
    const void *bytes = NULL;
    bool ok =
        placed_read_rows(&bytes, &c->reader->parts[part], c->weight->parts[part], rows, c->err);
    *b = (struct block){bytes, rows.begin, n_served, stored_columns(stored) * stored->item_bytes,
                        stored_columns(stored) * range_size(rows)};
    return ok;
}

static const void *block_row(const struct block *b, int32_t row)
{
    return b->bytes + (row / b->n_served - b->first) * b->row_bytes;
}

/* Columns */

/* The sort is stable, and each group must fill its share of the places exactly. */
static bool sort_columns(int32_t *order, const int32_t *groups, int32_t n, int32_t size,
                         struct error *err)
{
    int32_t n_groups = (int32_t)ceil_div(n, size);
    int32_t *counts = memory_zeroed((size_t)n_groups, sizeof *counts);
    bool ok = true;
    for (int32_t column = 0; ok && column < n; column++) {
        int32_t group = groups ? groups[column] : column / size;
        if (group < 0 || group >= n_groups)
            ok = error_input(err, "it puts column %d in group %d, but there are %d groups" DAMAGED,
                             column, group, n_groups);
        else if (counts[group] == min_i32(size, n - group * size))
            ok = error_input(err, "it puts more than %d columns in group %d" OWN_CONFIG,
                             counts[group], group);
        else
            order[group * size + counts[group]++] = column;
    }
    free(counts);
    return ok;
}

bool quantized_read_order(const int32_t **out, struct weight_reader *reader,
                          const struct placed_weight *weight, struct error *err)
{
    if (reader->sorted != weight) {
        const void *groups = NULL;
        reader->sorted = NULL;
        if (weight_part(weight, PART_GROUPS) &&
            !read_whole(&groups, reader, weight, PART_GROUPS, err))
            return false;
        if (!sort_columns(room_make(&reader->order, weight->n_columns * (int64_t)sizeof **out),
                          groups, weight->n_columns, weight->format.group_columns, err))
            return blame(reader, weight, PART_GROUPS, err);
        reader->sorted = weight;
    }
    *out = reader->order.bytes;
    return true;
}

/* Each place in the tiles must get a column of the group whose scale lies there. */
static bool choose_order(struct copy *c, const struct placed_weight *leader)
{
    const struct placed_weight *w = c->weight;
    const void *read = NULL;
    if (c->out.format.has_column_order &&
        !quantized_read_order(&c->order, c->reader, leader, c->err))
        return false;
    if (weight_part(w, PART_GROUPS) && !read_whole(&read, c->reader, w, PART_GROUPS, c->err))
        return false;
    const int32_t *groups = read, *order = c->order;
    int32_t size = w->format.group_columns, at = groups || order ? 0 : w->n_columns;
    for (; at < w->n_columns; at++) {
        int32_t column = order ? order[at] : at;
        if ((groups ? groups[column] : column / size) != at / size)
            break;
    }
    if (at == w->n_columns)
        return true;
    if (!quantized_read_order(&c->order, c->reader, w, c->err))
        return false;
    if (order)
        return error_input(c->err,
                           "%s: %s and %s group their columns differently, but run as one product; "
                           "use another release, or give --quantization",
                           c->reader->parts->files->name, weight_part(leader, PART_VALUES)->name,
                           weight_part(w, PART_VALUES)->name);
    error_fill(c->err, ERROR_INPUT,
               "its groups are scattered, but config.json does not set \"desc_act\" or "
               "\"actorder\"" OWN_CONFIG);
    return blame(c->reader, w, PART_GROUPS, c->err);
}

/* Codes */

/* Picks one row's codes from words that hold several rows. */
static void pick_codes(uint8_t *restrict out, const struct copy *c, const struct block *b,
                       int32_t row)
{
    const uint32_t *restrict words = block_row(b, row);
    int32_t bits = 32 / b->n_served, lane = row % b->n_served;
    int32_t shift = bits * (c->weight->layout->packs_rows ? lane / 2 + lane % 2 * 4 : lane);
    uint32_t mask = (1U << bits) - 1;
    for (int64_t i = 0, n = b->row_bytes / 4; i < n; i++)
        out[i] = (uint8_t)(words[i] >> shift & mask);
}

static void split_nibbles(uint8_t *restrict out, const uint8_t *restrict bytes, int64_t n_bytes)
{
    for (int64_t i = 0; i < n_bytes; i++) {
        out[2 * i] = bytes[i] & 15;
        out[2 * i + 1] = bytes[i] >> 4;
    }
}

static void reorder(uint8_t *restrict out, const uint8_t *restrict codes,
                    const int32_t *restrict order, int32_t n)
{
    for (int32_t i = 0; i < n; i++)
        out[i] = codes[order[i]];
}

static bool copy_codes(const struct copy *c)
{
    const struct file_layout *layout = c->weight->layout;
    bool unpacks = weight_code(c->out.format.type)->bits == 4 && (layout->packs_rows || c->order);
    uint8_t flip = stored_has_type(weight_part(c->weight, PART_VALUES), "I8") ? 0x80 : 0;
    uint8_t *unpacked = c->line, *sorted = c->line + c->out.n_columns + 1;
    struct block b;
    if (!read_block(&b, c, PART_VALUES, layout->packs_rows ? layout->n_in_item : 1))
        return false;
    for (int32_t row = c->rows.begin; row < c->rows.end; row++) {
        const uint8_t *codes = unpacks ? unpacked : block_row(&b, row);
        if (layout->packs_rows)
            pick_codes(unpacked, c, &b, row);
        else if (unpacks)
            split_nibbles(unpacked, block_row(&b, row), ceil_div(c->out.n_columns, 2));
        if (c->order) {
            reorder(sorted, codes, c->order, c->out.n_columns);
            codes = sorted;
        }
        if (unpacks)
            tile_run_write_nibbles(c->out, row - c->rows.begin, codes);
        else
            tile_run_write_codes(c->out, row - c->rows.begin, codes, flip);
    }
    return true;
}

/* Scales */

static int32_t count_groups(const struct copy *c)
{
    return (int32_t)ceil_div(c->out.n_columns, c->out.format.group_columns);
}

/* The stored group in which one of the tiles' groups lies. */
static int32_t stored_group(const struct copy *c, int32_t group)
{
    return group * c->out.format.group_columns / c->weight->format.group_columns;
}

/* Some quantisers use a negative scale to give integers' extra code to the other side. */
static bool check_scales(const struct copy *c, enum weight_part part, const uint8_t *scales,
                         enum dtype type, int64_t n)
{
    bool may_be_negative = weight_code(c->out.format.type)->zero_point > 0;
    for (int64_t i = 0; i < n; i++) {
        float scale = number_load(type, scales + i * dtype_bytes(type));
        if (fabsf(scale) <= FLT_MAX && (scale >= 0 || may_be_negative))
            continue;
        error_fill(c->err, ERROR_INPUT, "it holds %g, but a scale must be finite%s" DAMAGED,
                   (double)scale, may_be_negative ? "" : " and not negative");
        return blame(c->reader, c->weight, part, c->err);
    }
    return true;
}

static bool read_scales(struct block *b, const struct copy *c, int32_t n_served)
{
    return read_block(b, c, PART_SCALES, n_served) &&
           check_scales(c, PART_SCALES, b->bytes, c->weight->format.scale_type, b->n_items);
}

/* Reads just the scales of one row, from the keys' tensor or the values'. */
static bool read_head_scales(struct block *b, struct copy c, int32_t row)
{
    struct head_blocks h = c.weight->heads;
    bool is_key = c.weight == h.keys;
    int32_t side = c.weight->block_rows, n_rows = is_key ? h.key_rows : h.value_rows;
    int32_t block = (row % n_rows + (is_key ? 0 : h.key_rows)) / side;
    int32_t n_early = (int32_t)ceil_div(h.key_rows, side);
    int32_t n_late = (int32_t)ceil_div(h.key_rows + h.value_rows, side) - n_early;
    int32_t at =
        block < n_early ? row / n_rows * n_early + block : row / n_rows * n_late + block - n_early;
    c.weight = block < n_early ? h.keys : h.values;
    c.rows = (struct range){at, at + 1};
    bool ok = read_scales(b, &c, 1);
    b->first = row;
    return ok;
}

static bool copy_scales(const struct copy *c)
{
    struct weight_format from = c->weight->format, to = c->out.format;
    int64_t size = dtype_bytes(to.scale_type), stored_size = dtype_bytes(from.scale_type);
    bool differs = to.scale_type != from.scale_type || to.group_columns != from.group_columns;
    struct block b = {0};
    if (!c->weight->heads.keys && !read_scales(&b, c, c->weight->block_rows))
        return false;
    int32_t step = to.rows_share_scales ? TILE_ROWS : 1;
    for (int32_t row = c->rows.begin; row < c->rows.end; row += step) {
        if (c->weight->heads.keys && !read_head_scales(&b, *c, row))
            return false;
        const uint8_t *scales = block_row(&b, row);
        for (int32_t i = 0; differs && i < count_groups(c); i++)
            number_store(c->line + i * size, to.scale_type,
                         number_load(from.scale_type, scales + stored_group(c, i) * stored_size));
        tile_run_write_scales(c->out, row - c->rows.begin, differs ? c->line : scales, size);
    }
    return true;
}

static bool refuse_zero(const struct copy *c, int32_t row, int32_t zero)
{
    const struct weight_code *code = weight_code(c->out.format.type);
    int32_t stored = zero - c->weight->zero_offset;
    if (zero == 1 << code->bits && c->weight->zero_offset == 1)
        error_fill(c->err, ERROR_INPUT,
                   "row %d has a zero point stored as %d, which GPTQ's libraries read in different "
                   "ways; use a release whose \"checkpoint_format\" is gptq_v2, or a symmetric one",
                   row, stored);
    else if (zero >> code->bits != 0)
        error_fill(c->err, ERROR_INPUT, "row %d has a zero point of %d, outside %d bits" DAMAGED,
                   row, stored, code->bits);
    else
        error_fill(c->err, ERROR_INPUT,
                   "row %d has a zero point stored as %d, but config.json says that the weights "
                   "are symmetric, which implies %d" OWN_CONFIG,
                   row, stored, code->zero_point - c->weight->zero_offset);
    return blame(c->reader, c->weight, PART_ZEROS, c->err);
}

/* Those of a symmetric matrix are only checked. Some GPTQ files store the middle code itself there,
 * although they name the format that stores one less. */
static bool copy_zeros(const struct copy *c)
{
    const struct stored_tensor *stored = weight_part(c->weight, PART_ZEROS);
    const struct weight_code *code = weight_code(c->out.format.type);
    bool is_packed = stored && stored_has_type(stored, "I32");
    bool is_asymmetric = c->weight->format.has_zero_points;
    if (!stored && !c->out.format.has_zero_points)
        return true;
    struct block b = {0};
    if (stored &&
        !read_block(&b, c, PART_ZEROS, is_packed ? 32 / code->bits : c->weight->block_rows))
        return false;
    uint8_t *picked = c->line, *zeros = c->line + c->out.n_columns;
    for (int32_t row = c->rows.begin, n = count_groups(c); row < c->rows.end; row++) {
        if (is_packed)
            pick_codes(picked, c, &b, row);
        for (int32_t i = 0; i < n; i++) {
            int32_t at = stored_group(c, i), zero = c->weight->zero_offset;
            if (stored)
                zero += is_packed ? picked[at] : ((const int8_t *)block_row(&b, row))[at];
            else
                zero = code->zero_point;
            if (!is_asymmetric && c->weight->zero_offset == 1 && zero == code->zero_point + 1)
                zero = code->zero_point;
            if (is_asymmetric ? zero >> code->bits != 0 : zero != code->zero_point)
                return refuse_zero(c, row, zero);
            zeros[i] = (uint8_t)zero;
        }
        if (c->out.format.has_zero_points)
            tile_run_write_zero_points(c->out, row - c->rows.begin, zeros);
    }
    return true;
}

static bool copy_factor(const struct copy *c)
{
    const struct stored_tensor *stored = weight_part(c->weight, PART_FACTOR);
    const void *factor = NULL;
    if (!stored)
        return true;
    if (!read_whole(&factor, c->reader, c->weight, PART_FACTOR, c->err) ||
        !check_scales(c, PART_FACTOR, factor, stored->type, 1))
        return false;
    for (int32_t row = 0; row < range_size(c->rows); row += TILE_ROWS)
        tile_run_write_factor(c->out, row, number_load(stored->type, factor));
    return true;
}

bool quantized_read_tiles(struct tile_run out, struct weight_reader *reader,
                          const struct placed_weight *weight, const struct placed_weight *leader,
                          struct range rows, struct error *err)
{
    uint8_t *line = room_make(&reader->line, out.n_columns * (int64_t)sizeof(float));
    struct copy c = {out, reader, weight, rows, NULL, line, err};
    if (!choose_order(&c, leader) || !copy_codes(&c) || !copy_scales(&c) || !copy_zeros(&c) ||
        !copy_factor(&c))
        return false;
    tile_run_clear_padding(out, range_size(rows));
    int32_t row = 0;
    const char *fault = tile_run_fault(&row, out, range_size(rows));
    if (fault)
        error_fill(err, ERROR_INPUT, "row %d has %s" DAMAGED, rows.begin + row, fault);
    return !fault || blame(reader, weight, PART_VALUES, err);
}

static void narrow(void *restrict out, enum dtype type, const float *restrict values, int32_t n)
{
    uint16_t *halves = out;
    if (type == DTYPE_F32)
        memcpy(out, values, (size_t)n * sizeof *values);
    for (int32_t i = 0; type == DTYPE_BF16 && i < n; i++)
        halves[i] = bf16_from_f32(values[i]);
    for (int32_t i = 0; type == DTYPE_F16 && i < n; i++)
        halves[i] = f16_from_f32(values[i]);
}

/* The reference decoder takes groups of any size. */
bool quantized_read_values(void *out, enum dtype type, struct weight_reader *reader,
                           const struct placed_weight *weight, struct range rows, struct error *err)
{
    struct tile_run run = {.format = weight->format, .n_columns = weight->n_columns};
    run.format.rows_share_scales = false;
    int64_t n = run.n_columns, n_tiles = ceil_div(range_size(rows), TILE_ROWS);
    int64_t row_bytes = n * (int64_t)sizeof(float);
    float *decoded =
        room_make(&reader->tiles, 2 * row_bytes + n_tiles * tile_bytes(run.format, run.n_columns));
    float *unsorted = decoded + n;
    run.data = unsorted + n;
    run.scales = (char *)run.data + n_tiles * tile_data_bytes(run.format, run.n_columns);
    if (!quantized_read_tiles(run, reader, weight, weight, rows, err))
        return false;
    const int32_t *order = run.format.has_column_order ? reader->order.bytes : NULL;
    for (int32_t row = 0; row < range_size(rows); row++) {
        tile_run_read_row(decoded, run, row);
        for (int32_t i = 0; order && i < n; i++)
            unsorted[order[i]] = decoded[i];
        narrow((char *)out + row * n * dtype_bytes(type), type, order ? unsorted : decoded,
               run.n_columns);
    }
    return true;
}
