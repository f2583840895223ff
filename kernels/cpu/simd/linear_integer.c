/* The kernels of integer codes and fp4, however they are scaled.
 *
 * They take a step in quarters of a group, of 4 words each, so one loop serves every size of group.
 * Codes are multiplied as unsigned bytes, and each step starts from what cancels their offset. */
#include "kernels/cpu/simd/integer_dot.h"
#include "kernels/cpu/simd/scales.h"

enum { QUARTER_WORDS = 4, QUARTER_COLUMNS = QUARTER_WORDS * WORD_BYTES };

/* The low nibble of each byte, as an unsigned code. */
INLINE ivec nibble_codes(ivec bytes, enum dtype type)
{
    enum { Z = FP4_OFFSET };
    static const uint8_t values[16] = {Z, Z + 1, Z + 2, Z + 3, Z + 4, Z + 6, Z + 8, Z + 12,
                                       Z, Z - 1, Z - 2, Z - 3, Z - 4, Z - 6, Z - 8, Z - 12};
#ifdef __AVX512VBMI__
    if (type == DTYPE_FP4) /* the table repeats, so the high nibbles need no mask */
        return _mm512_permutexvar_epi8(bytes, ivec_repeat(values));
#endif
    ivec nibbles = ivec_and(bytes, ivec_set_bytes(0x0F));
    return type == DTYPE_FP4 ? ivec_pick_bytes(ivec_repeat(values), nibbles) : nibbles;
}

INLINE const int8_t *quarter_inputs(const struct block *b, int64_t quarter, struct patch p)
{
    const struct q8_group *x = (const struct q8_group *)b->x + (quarter >> 2);
    return &x->q[p.first_token][(quarter & 3) * QUARTER_COLUMNS];
}

INLINE void byte_quarter(ivec dots[2][BLOCK_ROWS], const struct block *b, int64_t quarter,
                         struct patch p)
{
    const int8_t *x = quarter_inputs(b, quarter, p);
    UNROLL
    for (int32_t word = 0; word < QUARTER_WORDS; word++) {
        q8_line w[2];
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            const uint8_t *line =
                b->panel->tiles[p.first_tile + v] + (quarter * QUARTER_WORDS + word) * LINE_BYTES;
            fetch_ahead(line, p.n_tokens);
            w[v] = q8_load(line);
        }
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++) {
            ivec q = ivec_set(load_word(x + t * GROUP_COLUMNS + word * WORD_BYTES));
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++)
                dots[v][t] = q8_dot(dots[v][t], w[v], q);
        }
    }
}

/* A group's first two quarters are the low nibbles of its lines, and the others the high ones. */
INLINE void nibble_quarter(ivec dots[2][BLOCK_ROWS], const struct block *b, enum dtype type,
                           int64_t quarter, struct patch p)
{
    static const int32_t shifts[4] = {0, 0, 4, 4};
    const int8_t *x = quarter_inputs(b, quarter, p);
    int64_t first_line = ((quarter >> 2) * 2 + (quarter & 1)) * QUARTER_WORDS;
    ivec shift = ivec_set(shifts[quarter & 3]);
    q4_sum sums[2][BLOCK_ROWS];
    UNROLL
    for (int32_t word = 0; word < QUARTER_WORDS; word++) {
        ivec w[2];
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            const uint8_t *line =
                b->panel->tiles[p.first_tile + v] + (first_line + word) * LINE_BYTES;
            fetch_ahead(line, p.n_tokens);
            w[v] = nibble_codes(ivec_shift_right_by(vec_bits(vec_load(line)), shift), type);
        }
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++) {
            ivec q = ivec_set(load_word(x + t * GROUP_COLUMNS + word * WORD_BYTES));
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++) {
                sums[v][t] = q4_dot(word == 0 ? q4_resume(dots[v][t]) : sums[v][t], w[v], q);
                if (word == QUARTER_WORDS - 1)
                    dots[v][t] = q4_whole(q4_carry(sums[v][t]));
            }
        }
    }
}

/* A start is at most 64 * 127 in size where there are zero points, so 16 bits multiply it. */
INLINE void start_dots(ivec dots[2][BLOCK_ROWS], const struct panel *panel, enum dtype type,
                       const int32_t *starts, int64_t scale_group, struct patch p)
{
    if (type == DTYPE_FP4 || !panel->format.has_zero_points) {
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            UNROLL
            for (int32_t t = 0; t < p.n_tokens; t++)
                dots[v][t] = type == DTYPE_INT8 ? q8_start(starts[t]) : ivec_set(starts[t]);
        }
        return;
    }
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        ivec zeros = load_zero_points(panel, type, p.first_tile + v, scale_group);
        zeros = type == DTYPE_INT8 ? q8_zero_points(zeros) : zeros;
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            dots[v][t] = ivec_dot_16(zeros, ivec_set(starts[t]));
    }
}

/* chunk[v][t] += the step of these quarters. */
INLINE void add_step(vec chunk[MAX_LINES][BLOCK_ROWS], const struct block *b, enum dtype type,
                     struct range quarters, const int32_t *starts, int64_t scale_group,
                     struct patch p)
{
    ivec dots[2][BLOCK_ROWS];
    start_dots(dots, b->panel, type, starts, scale_group, p);
    int64_t quarter = quarters.begin;
    do {
        if (type == DTYPE_INT8)
            byte_quarter(dots, b, quarter, p);
        else
            nibble_quarter(dots, b, type, quarter, p);
    } while (++quarter < quarters.end);

    const float *x_scales = ((const struct q8_group *)b->x)[quarters.begin >> 2].scale;
    vec scales[2];
    load_scales(scales, b->panel, scale_group, p);
    UNROLL
    for (int32_t t = 0; t < p.n_tokens; t++) {
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++)
            chunk[v][t] =
                vec_fma(vec_from_integers(dots[v][t]),
                        vec_mul(scales[v], vec_set(x_scales[p.first_token + t])), chunk[v][t]);
    }
}

INLINE void integer_sums(struct block *b, enum dtype type, struct patch p)
{
    const struct panel *panel = b->panel;
    int32_t n_quarters = 4 * panel->n_groups;
    int32_t step = weight_step_columns(panel->format) / QUARTER_COLUMNS;
    int32_t group_shift = __builtin_ctz((uint32_t)panel->format.group_columns / QUARTER_COLUMNS);
    const int32_t *starts =
        (const int32_t *)((const struct q8_group *)b->x + panel->n_groups) + p.first_token;
    clear_totals(b, p);
    for (int32_t begin = 0; begin < n_quarters; begin += 4 * CHUNK_GROUPS) {
        vec chunk[MAX_LINES][BLOCK_ROWS];
        pin_totals(b);
        clear_sums(chunk, p.n_tiles, p.n_tokens);
        int32_t end = min_i32(begin + 4 * CHUNK_GROUPS, n_quarters);
        for (int32_t q = begin; q < end; q += step, starts += BLOCK_ROWS) {
            for (int32_t v = 0; p.n_tokens > 1 && q % 4 == 0 && v < p.n_tiles; v++)
                prefetch_share(b, panel->tiles[p.first_tile + v], q / 4);
            add_step(chunk, b, type, (struct range){q, q + step}, starts, q >> group_shift, p);
        }
        add_to_totals(b, chunk, p);
    }
}

INLINE void integer_block(struct block *b, enum dtype type, int32_t n_tokens)
{
    EACH_INTEGER_PATCH(integer_sums, b, type, n_tokens);
}

void FOR_ISA(multiply_int8)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, integer_block, b, DTYPE_INT8);
}

void FOR_ISA(multiply_int4)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, integer_block, b, DTYPE_INT4);
}

void FOR_ISA(multiply_fp4)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, integer_block, b, DTYPE_FP4);
}
