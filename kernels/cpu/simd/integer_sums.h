/* The kernel of integer codes and fp4, however they are scaled. Each code has a file that makes it
 * for the sizes of step that matter. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_INTEGER_SUMS_H
#define TRELLIS_KERNELS_CPU_SIMD_INTEGER_SUMS_H

#include "kernels/cpu/simd/integer_dot.h"
#include "kernels/cpu/simd/scales.h"

enum { HALF_GROUP = GROUP_COLUMNS / 2 };

/* One group of columns of a patch. */
struct group {
    const uint8_t *codes[2]; /* of each tile */
    const int8_t *q;         /* from the patch's first token on, as are their scales */
    const float *q_scales;
};

/* dots[v][t] += some columns of tile v, against token first_token + t. */
INLINE void byte_dots(ivec dots[2][BLOCK_ROWS], struct group g, int32_t first, int32_t n,
                      struct patch p)
{
    UNROLL
    for (int32_t word = 0; word < n / WORD_BYTES; word++) {
        int32_t column = first + word * WORD_BYTES;
        q8_line w[2];
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            fetch_ahead(g.codes[v] + column * TILE_ROWS, DTYPE_INT8, p.n_tokens);
            w[v] = q8_load(g.codes[v] + column * TILE_ROWS);
        }
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++) {
            ivec q = ivec_set(load_word(g.q + t * GROUP_COLUMNS + column));
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++)
                dots[v][t] = q8_dot(dots[v][t], w[v], q);
        }
    }
}

/* Likewise, for as many columns as a q4_sum holds. */
INLINE void nibble_dots(ivec dots[2][BLOCK_ROWS], enum dtype type, struct group g, int32_t first,
                        int32_t n, struct patch p)
{
    /* Has the lines loaded again, or the compiler spills them to keep them for the high nibbles. */
    __asm__ volatile("" : : : "memory");
    q4_sum sums[2][BLOCK_ROWS];
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            sums[v][t] = q4_start(dots[v][t]);
    }
    UNROLL
    for (int32_t word = 0; word < n / WORD_BYTES; word++) {
        int32_t column = first + word * WORD_BYTES;
        ivec w[2];
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            const uint8_t *line = g.codes[v] + column % HALF_GROUP * TILE_ROWS;
            if (first < HALF_GROUP)
                fetch_ahead(line, type, p.n_tokens);
            ivec both = vec_bits(vec_load(line));
            w[v] = q4_codes(first < HALF_GROUP ? both : ivec_shift_right(both, 4), type);
        }
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++) {
            ivec q = ivec_set(load_word(g.q + t * GROUP_COLUMNS + column));
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++)
                sums[v][t] = q4_dot(sums[v][t], w[v], q);
        }
    }
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            dots[v][t] = q4_total(sums[v][t]);
    }
}

/* What a kernel is made for. The format's type and the step must be constants. */
struct integer_kind {
    struct weight_format format;
    int32_t step_columns;
};

/* The panel's format, which the caller knows to have this type and step. */
INLINE struct integer_kind kind_of(const struct block *b, enum dtype type, int32_t step_columns)
{
    struct integer_kind kind = {b->panel->format, step_columns};
    kind.format.type = type;
    return kind;
}

/* Where there are zero points, a start is at most 64 * 127 in size, so 16 bits multiply it. */
INLINE void start_dots(ivec dots[2][BLOCK_ROWS], const struct panel *panel,
                       struct weight_format format, const int32_t *starts, int64_t scale_group,
                       struct patch p)
{
    if (!format.has_zero_points) {
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            UNROLL
            for (int32_t t = 0; t < p.n_tokens; t++)
                dots[v][t] = format.type == DTYPE_INT8 ? q8_start(starts[t]) : ivec_set(starts[t]);
        }
        return;
    }
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        ivec zeros = load_zero_points(panel, format.type, p.first_tile + v, scale_group);
        zeros = format.type == DTYPE_INT8 ? q8_zero_points(zeros) : zeros;
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            dots[v][t] = ivec_dot_16(zeros, ivec_set(starts[t]));
    }
}

/* chunk[v][t] += step `step` of the row, which starts at column `first` of the group. */
INLINE void add_step(vec chunk[MAX_LINES][BLOCK_ROWS], const struct block *b, struct integer_kind k,
                     struct group g, int64_t step, int32_t first, struct patch p)
{
    const int32_t *starts = (const int32_t *)((const struct q8_group *)b->x + b->panel->n_groups);
    int64_t scale_group =
        k.step_columns < GROUP_COLUMNS
            ? step
            : step >> __builtin_ctz((uint32_t)k.format.group_columns / GROUP_COLUMNS);
    ivec dots[2][BLOCK_ROWS];
    start_dots(dots, b->panel, k.format, starts + step * BLOCK_ROWS + p.first_token, scale_group,
               p);
    int32_t n = min_i32(k.step_columns, k.format.type == DTYPE_FP4 ? 16 : HALF_GROUP);
    if (k.format.type == DTYPE_INT8) {
        byte_dots(dots, g, first, k.step_columns, p);
    } else {
        nibble_dots(dots, k.format.type, g, first, n, p);
        if (n < k.step_columns)
            nibble_dots(dots, k.format.type, g, first + n, n, p);
    }
    vec scales[2];
    load_scales(scales, b->panel, k.format, scale_group, p);
    UNROLL
    for (int32_t t = 0; t < p.n_tokens; t++) {
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++)
            chunk[v][t] = vec_fma(vec_from_integers(dots[v][t]),
                                  vec_mul(scales[v], vec_set(g.q_scales[t])), chunk[v][t]);
    }
}

INLINE void add_group(vec chunk[MAX_LINES][BLOCK_ROWS], const struct block *b,
                      struct integer_kind k, int64_t index, struct patch p)
{
    int64_t group_bytes = TILE_ROWS * (k.format.type == DTYPE_INT8 ? GROUP_COLUMNS : HALF_GROUP);
    int32_t n_steps = GROUP_COLUMNS / k.step_columns;
    const struct q8_group *x = (const struct q8_group *)b->x + index;
    struct group g = {.q = (const int8_t *)x->q + p.first_token * GROUP_COLUMNS,
                      .q_scales = x->scale + p.first_token};
    /* Or the compiler keeps an offset for each word of each token, and spills them all. */
    __asm__("" : "+r"(g.q));
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        g.codes[v] = b->panel->tiles[p.first_tile + v] + index * group_bytes;
        prefetch_share(b, b->panel->tiles[p.first_tile + v], index);
    }
    UNROLL
    for (int32_t i = 0; i < n_steps; i++)
        add_step(chunk, b, k, g, index * n_steps + i, i * k.step_columns, p);
}

INLINE void integer_sums(struct block *b, struct integer_kind k, struct patch p)
{
    int32_t n_groups = b->panel->n_groups;
    clear_totals(b, p);
    for (int32_t begin = 0; begin < n_groups; begin += CHUNK_GROUPS) {
        vec chunk[MAX_LINES][BLOCK_ROWS];
        pin_totals(b);
        clear_sums(chunk, p.n_tiles, p.n_tokens);
        for (int32_t g = begin; g < min_i32(begin + CHUNK_GROUPS, n_groups); g++)
            add_group(chunk, b, k, g, p);
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            UNROLL
            for (int32_t t = 0; t < p.n_tokens; t++)
                vec_store(total_of(b, p, v, t),
                          vec_add(vec_load(total_of(b, p, v, t)), chunk[v][t]));
        }
    }
}

/* Each sum is held twice: as an integer within a step, and as a float across steps. */
INLINE void integer_patches(struct block *b, struct integer_kind k, int32_t first_token,
                            int32_t n_tokens)
{
    int32_t n_tiles = 4 * n_tokens <= MAX_SUMS ? 2 : 1;
    for (int32_t tile = 0; tile < 2; tile += n_tiles)
        integer_sums(b, k, (struct patch){tile, n_tiles, first_token, n_tokens});
}

/* Defines a block_kernel that takes up to `most` tokens at once. A kind that few checkpoints have
 * takes RARE_ROWS, which needs a seventh of the code. */
enum { RARE_ROWS = 2 };
#define INTEGER_KERNEL(name, kind, most)                                                           \
    INLINE void name##_rows(struct block *b, int32_t first, int32_t n)                             \
    {                                                                                              \
        if (n <= (most))                                                                           \
            integer_patches(b, kind, (int32_t)(most) < BLOCK_ROWS ? first : 0, n);                 \
    }                                                                                              \
    static void name(struct block *b, int32_t n_tokens)                                            \
    {                                                                                              \
        int32_t n_at_once = n_tokens <= (most) ? n_tokens : min_i32(most, BLOCK_ROWS / 2);         \
        for (int32_t first = 0; first < n_tokens; first += n_at_once)                              \
            WITH_ROWS(min_i32(n_at_once, n_tokens - first), name##_rows, b, first);                \
    }

#endif
