#include "base/tile.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

enum { HALF_GROUP = GROUP_COLUMNS / 2, PART_ALIGN = 16 };

int64_t tile_offset(enum dtype type, int32_t row_in_tile, int32_t column)
{
    int32_t bits = weight_code(type)->bits;
    int64_t byte = bits == 4 ? column / GROUP_COLUMNS * HALF_GROUP + column % HALF_GROUP
                             : (int64_t)column * (bits / 8);
    return byte / WORD_BYTES * LINE_BYTES + row_in_tile * WORD_BYTES + byte % WORD_BYTES;
}

struct scale_layout tile_scale_layout(struct weight_format f, int32_t n_columns)
{
    struct scale_layout l = {0};
    if (f.group_columns == 0)
        return l;
    l.n_groups = (int32_t)ceil_div(round_up(n_columns, GROUP_COLUMNS), f.group_columns);
    l.scale_stride = (f.rows_share_scales ? 1 : TILE_ROWS) * dtype_bytes(f.scale_type);
    l.zero_stride = f.has_zero_points ? TILE_ROWS * weight_code(f.type)->bits / 8 : 0;
    l.zeros_at = (int32_t)round_up((int64_t)l.n_groups * l.scale_stride, PART_ALIGN);
    l.factor_at = l.zeros_at + (int32_t)round_up((int64_t)l.n_groups * l.zero_stride, PART_ALIGN);
    l.bytes = l.factor_at + (f.factor ? PART_ALIGN : 0);
    return l;
}

struct tile_run tile_run_open(struct weight_format format, int32_t n_columns, int32_t n_tiles)
{
    return (struct tile_run){
        memory_zeroed((size_t)n_tiles, (size_t)tile_data_bytes(format, n_columns)),
        memory_zeroed((size_t)n_tiles, (size_t)tile_scale_bytes(format, n_columns)), format,
        n_columns};
}

void tile_run_close(struct tile_run run)
{
    free(run.scales);
    free(run.data);
}

struct tile_run tile_run_skip(struct tile_run run, int32_t n_tiles)
{
    run.data = (char *)run.data + n_tiles * tile_data_bytes(run.format, run.n_columns);
    if (dtype_is_quantized(run.format.type))
        run.scales = (char *)run.scales + n_tiles * tile_scale_bytes(run.format, run.n_columns);
    return run;
}

/* A row's words are LINE_BYTES apart. */
struct tile_row {
    uint8_t *words, *tile_scales;
    struct weight_format format;
    struct scale_layout layout;
    int32_t lane, bits;
    int32_t n_used_groups; /* the scale groups that have more than padding */
};

static struct tile_row row_of(struct tile_run run, int32_t row)
{
    struct tile_run tile = tile_run_skip(run, row / TILE_ROWS);
    int32_t lane = row % TILE_ROWS, n = run.format.group_columns;
    return (struct tile_row){(uint8_t *)tile.data + lane * WORD_BYTES,
                             tile.scales,
                             run.format,
                             tile_scale_layout(run.format, run.n_columns),
                             lane,
                             weight_code(run.format.type)->bits,
                             n ? (int32_t)ceil_div(run.n_columns, n) : 0};
}

static size_t scale_size(const struct tile_row *r)
{
    return (size_t)dtype_bytes(r->format.scale_type);
}

static uint8_t *scale_at(const struct tile_row *r, int64_t group)
{
    return r->tile_scales + group * r->layout.scale_stride +
           (r->format.rows_share_scales ? 0 : (size_t)r->lane * scale_size(r));
}

static uint8_t *zeros_at(const struct tile_row *r, int64_t group)
{
    return r->tile_scales + r->layout.zeros_at + group * r->layout.zero_stride;
}

static int32_t zero_point_of(const struct tile_row *r, int32_t group)
{
    return r->format.has_zero_points ? tile_zero_point(zeros_at(r, group), r->bits, r->lane)
                                     : weight_code(r->format.type)->zero_point;
}

static void set_nibble(uint8_t *byte, bool is_high, int32_t code)
{
    *byte = (uint8_t)(is_high ? (*byte & 15) | code << 4 : (*byte & 0xF0) | code);
}

static void set_zero_point(const struct tile_row *r, int32_t group, int32_t code)
{
    if (r->bits == 8)
        zeros_at(r, group)[r->lane] = (uint8_t)code;
    else
        set_nibble(zeros_at(r, group) + r->lane % 8, r->lane >= 8, code);
}

static float factor_of(const struct tile_row *r)
{
    return r->format.factor ? number_load(DTYPE_F32, r->tile_scales + r->layout.factor_at) : 1;
}

static float scale_of(const struct tile_row *r, int32_t group)
{
    float scale = number_load(r->format.scale_type, scale_at(r, group));
    return r->format.factor == FACTOR_DIVIDES ? scale / factor_of(r) : scale * factor_of(r);
}

void tile_run_read_row(float *out, struct tile_run run, int32_t row)
{
    const struct weight_code *code = weight_code(run.format.type);
    struct tile_row in = row_of(run, row);
    int32_t n_words = GROUP_COLUMNS * code->bits / 8 / WORD_BYTES;
    for (int32_t first = 0; first < run.n_columns; first += GROUP_COLUMNS) {
        uint16_t codes[GROUP_COLUMNS];
        float values[GROUP_COLUMNS];
        for (int32_t word = 0; word < n_words; word++, in.words += LINE_BYTES)
            memcpy((char *)codes + word * WORD_BYTES, in.words, WORD_BYTES);
        code->decode(values, codes);
        memcpy(out + first, values,
               (size_t)min_i32(GROUP_COLUMNS, run.n_columns - first) * sizeof *out);
    }
    for (int32_t i = 0; i < in.n_used_groups; i++) {
        float scale = scale_of(&in, i), zero = (float)(zero_point_of(&in, i) - code->zero_point);
        int32_t first = i * run.format.group_columns;
        int32_t n = min_i32(run.format.group_columns, run.n_columns - first);
        for (int32_t column = first; column < first + n; column++)
            out[column] = (out[column] - zero) * scale;
    }
}

void tile_run_copy_row(struct tile_run to, int32_t to_row, struct tile_run from, int32_t from_row)
{
    assert(!to.format.factor && !to.format.rows_share_scales);
    struct tile_row out = row_of(to, to_row), in = row_of(from, from_row);
    for (int64_t at = 0, end = tile_data_bytes(to.format, to.n_columns); at < end; at += LINE_BYTES)
        memcpy(out.words + at, in.words + at, WORD_BYTES);
    for (int32_t i = 0; i < out.layout.n_groups; i++) {
        memcpy(scale_at(&out, i), scale_at(&in, i), scale_size(&out));
        if (to.format.has_zero_points)
            set_zero_point(&out, i, zero_point_of(&in, i));
    }
}

/* One group of a row, from n bytes of words side by side. Gives the place of the next. */
static inline uint8_t *scatter_words(uint8_t *restrict words, const uint8_t *restrict bytes,
                                     int32_t n)
{
    for (int32_t i = 0; i < n; i += WORD_BYTES, words += LINE_BYTES)
        memcpy(words, bytes + i, WORD_BYTES);
    return words;
}

/* The `n` bytes from `first` on, of a row of n_bytes: in place, or padded in `spare`. */
static inline const uint8_t *whole_group(uint8_t *spare, const uint8_t *row, int64_t first,
                                         int32_t n, int64_t n_bytes)
{
    if (first + n <= n_bytes)
        return row + first;
    memset(spare, 0, (size_t)n);
    return memcpy(spare, row + first, (size_t)(n_bytes - first));
}

/* The loops have fixed lengths, so that the compiler vectorises them with no more than SSE2. */
void tile_run_write_codes(struct tile_run run, int32_t row, const void *codes, uint8_t flip)
{
    struct tile_row out = row_of(run, row);
    int64_t n_bytes = ceil_div((int64_t)run.n_columns * out.bits, 8);
    uint8_t spare[GROUP_COLUMNS], bytes[GROUP_COLUMNS];
    assert(out.bits <= 8);
    for (int64_t at = 0; out.bits == 8 && at < n_bytes; at += GROUP_COLUMNS) {
        const uint8_t *in = whole_group(spare, codes, at, GROUP_COLUMNS, n_bytes);
        for (int i = 0; i < GROUP_COLUMNS; i++)
            bytes[i] = in[i] ^ flip;
        out.words = scatter_words(out.words, bytes, GROUP_COLUMNS);
    }
    for (int64_t at = 0; out.bits == 4 && at < n_bytes; at += HALF_GROUP) {
        const uint8_t *in = whole_group(spare, codes, at, HALF_GROUP, n_bytes);
        for (int i = 0; i < HALF_GROUP / 2; i++) {
            uint8_t early = in[i] ^ flip, late = in[HALF_GROUP / 2 + i] ^ flip;
            bytes[2 * i] = (uint8_t)((early & 15) | late << 4);
            bytes[2 * i + 1] = (uint8_t)(early >> 4 | (late & 0xF0));
        }
        out.words = scatter_words(out.words, bytes, HALF_GROUP);
    }
}

void tile_run_write_nibbles(struct tile_run run, int32_t row, const uint8_t *codes)
{
    struct tile_row out = row_of(run, row);
    uint8_t spare[GROUP_COLUMNS], bytes[HALF_GROUP];
    assert(out.bits == 4);
    for (int64_t at = 0; at < run.n_columns; at += GROUP_COLUMNS) {
        const uint8_t *in = whole_group(spare, codes, at, GROUP_COLUMNS, run.n_columns);
        for (int i = 0; i < HALF_GROUP; i++)
            bytes[i] = (uint8_t)(in[i] | in[HALF_GROUP + i] << 4);
        out.words = scatter_words(out.words, bytes, HALF_GROUP);
    }
}

static inline void copy_scales(const struct tile_row *out, const uint8_t *in, int64_t stride_bytes,
                               size_t size)
{
    uint8_t *to = scale_at(out, 0);
    for (int64_t i = 0, n = out->n_used_groups, step = out->layout.scale_stride; i < n; i++)
        memcpy(to + i * step, in + i * stride_bytes, size);
}

void tile_run_write_scales(struct tile_run run, int32_t row, const void *scales,
                           int64_t stride_bytes)
{
    struct tile_row out = row_of(run, row);
    if (scale_size(&out) == 1) /* a constant size makes each copy one move */
        copy_scales(&out, scales, stride_bytes, 1);
    else if (scale_size(&out) == 2)
        copy_scales(&out, scales, stride_bytes, 2);
    else
        copy_scales(&out, scales, stride_bytes, 4);
}

void tile_run_write_zero_points(struct tile_run run, int32_t row, const uint8_t *zero_points)
{
    struct tile_row out = row_of(run, row);
    assert(run.format.has_zero_points);
    for (int32_t i = 0; i < out.n_used_groups; i++)
        set_zero_point(&out, i, zero_points[i]);
}

void tile_run_write_factor(struct tile_run run, int32_t row, float factor)
{
    struct tile_row out = row_of(run, row);
    assert(run.format.factor);
    memcpy(out.tile_scales + out.layout.factor_at, &factor, sizeof factor);
}

static void clear_code(const struct tile_row *r, int32_t column)
{
    uint8_t *at = r->words + tile_offset(r->format.type, 0, column);
    int32_t code = r->bits == 16 ? 0 : zero_point_of(r, column / r->format.group_columns);
    if (r->bits == 4)
        set_nibble(at, column % GROUP_COLUMNS >= HALF_GROUP, code);
    else
        memset(at, code, (size_t)r->bits / 8);
}

static void clear_spare_bytes(const struct tile_row *r)
{
    const struct scale_layout *l = &r->layout;
    struct range gaps[] = {{l->n_groups * l->scale_stride, l->zeros_at},
                           {l->zeros_at + l->n_groups * l->zero_stride, l->factor_at},
                           {l->factor_at + (int32_t)sizeof(float), l->bytes}};
    for (int32_t i = 0; i < 3; i++)
        for (int32_t at = gaps[i].begin; at < gaps[i].end; at++)
            r->tile_scales[at] = 0;
}

void tile_run_clear_padding(struct tile_run run, int32_t n_rows)
{
    int32_t n_padded = tile_groups(run.n_columns) * GROUP_COLUMNS;
    for (int32_t row = 0; row < round_up(n_rows, TILE_ROWS); row++) {
        struct tile_row out = row_of(run, row);
        bool has_scales = row < n_rows || run.format.rows_share_scales;
        for (int32_t i = has_scales ? out.n_used_groups : 0; i < out.layout.n_groups; i++)
            memset(scale_at(&out, i), 0, scale_size(&out));
        for (int32_t i = row < n_rows ? out.n_used_groups : 0;
             run.format.has_zero_points && i < out.layout.n_groups; i++)
            set_zero_point(&out, i, weight_code(run.format.type)->zero_point);
        for (int32_t column = row < n_rows ? run.n_columns : 0; column < n_padded; column++)
            clear_code(&out, column);
        if (out.lane == 0)
            clear_spare_bytes(&out);
    }
}

/* The offset of a byte of the first number, of `size` bytes, that has all the bits of `mask` set,
 * or -1. It takes 8 bytes at a time, and looks for a number with no missing bits by subtracting 1.
 */
static int64_t find_all_set(const uint8_t *bytes, int64_t n_bytes, uint32_t mask, int32_t size)
{
    uint64_t ones = size == 1 ? 0x0101010101010101 : size == 2 ? 0x0001000100010001 : 0x100000001;
    uint64_t tops = ones << (8 * size - 1), masks = ones * mask;
    for (int64_t at = 0; at < n_bytes; at += (int64_t)sizeof masks) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        uint64_t missing = ~word & masks, found = (missing - ones) & ~missing & tops;
        if (found)
            return at + __builtin_ctzll(found) / 8;
    }
    return -1;
}

/* The offset of a byte of the first number that is not finite, or -1. */
static int64_t find_not_finite(const void *bytes, int64_t n_bytes, enum dtype type)
{
    static const uint32_t masks[N_DTYPES] = {[DTYPE_F32] = 0x7F800000,
                                             [DTYPE_F16] = 0x7C00,
                                             [DTYPE_BF16] = 0x7F80,
                                             [DTYPE_FP8] = 0x7F,
                                             [DTYPE_E8M0] = 0xFF};
    return masks[type] ? find_all_set(bytes, n_bytes, masks[type], dtype_bytes(type)) : -1;
}

const char *tile_run_fault(int32_t *row, struct tile_run run, int32_t n_rows)
{
    struct weight_format f = run.format;
    for (*row = 0; dtype_is_quantized(f.type) && *row < n_rows; *row += TILE_ROWS) {
        struct tile_row tile = row_of(run, *row);
        int64_t at = find_not_finite(tile.words, tile_data_bytes(f, run.n_columns), f.type);
        if (at >= 0) {
            *row += (int32_t)(at % LINE_BYTES / WORD_BYTES);
            return "a code that is NaN";
        }
        at = find_not_finite(tile.tile_scales, tile.layout.zeros_at, f.scale_type);
        if (at >= 0) {
            *row += (int32_t)(at % tile.layout.scale_stride / dtype_bytes(f.scale_type));
            return "a scale that is not finite";
        }
        if (!isfinite(factor_of(&tile)))
            return "a global scale that is not finite";
        if (f.factor == FACTOR_DIVIDES && !isfinite(1 / factor_of(&tile)))
            return "a global scale that is too small to divide by";
    }
    return NULL;
}
