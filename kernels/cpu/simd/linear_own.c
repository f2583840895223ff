/* The kernels of our own int8 and int4, in which a step is a whole group with an f16 scale. */
#include "kernels/cpu/simd/block.h"
#include "kernels/cpu/simd/integer_dot.h"

/* dots[v][t] = the group at groups[v], against token first_token + t. */
INLINE void int8_dots(ivec dots[2][BLOCK_ROWS], const uint8_t *const *groups,
                      const struct q8_group *x, struct patch p)
{
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            dots[v][t] = q8_start(x->offset[p.first_token + t]);
    }
    UNROLL
    for (int32_t word = 0; word < GROUP_WORDS; word++) {
        q8_line w[2];
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            fetch_ahead(groups[v] + word * LINE_BYTES, p.n_tokens);
            w[v] = q8_load(groups[v] + word * LINE_BYTES);
        }
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++) {
            ivec q = ivec_set(load_word(&x->q[p.first_token + t][word * WORD_BYTES]));
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++)
                dots[v][t] = q8_dot(dots[v][t], w[v], q);
        }
    }
}

/* The low nibbles of a group's lines, or the high ones. */
INLINE void int4_half(q4_sum sums[2][BLOCK_ROWS], const uint8_t *const *groups, int32_t half,
                      const struct q8_group *x, struct patch p)
{
    UNROLL
    for (int32_t line = 0; line < GROUP_WORDS / 2; line++) {
        int32_t column = half * GROUP_COLUMNS / 2 + line * WORD_BYTES;
        ivec w[2];
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            const uint8_t *at = groups[v] + line * LINE_BYTES;
            if (half == 0)
                fetch_ahead(at, p.n_tokens);
            ivec both = vec_bits(vec_load(at));
            w[v] = ivec_and(half ? ivec_shift_right(both, 4) : both, ivec_set(0x0F0F0F0F));
        }
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++) {
            ivec q = ivec_set(load_word(&x->q[p.first_token + t][column]));
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++)
                sums[v][t] = q4_dot(sums[v][t], w[v], q);
        }
    }
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            sums[v][t] = q4_carry(sums[v][t]);
    }
}

INLINE void int4_dots(ivec dots[2][BLOCK_ROWS], const uint8_t *const *groups,
                      const struct q8_group *x, struct patch p)
{
    q4_sum sums[2][BLOCK_ROWS];
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            sums[v][t] = q4_start(x->offset[p.first_token + t]);
    }
    int4_half(sums, groups, 0, x, p);
    /* Has the lines loaded again, or the compiler spills them to keep them for the other half. */
    __asm__ volatile("" : : : "memory");
    int4_half(sums, groups, 1, x, p);
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            dots[v][t] = q4_total(sums[v][t], x->offset[p.first_token + t]);
    }
}

/* chunk[v][t] += group g of tile first_tile + v, against token first_token + t. */
INLINE void integer_group(vec chunk[MAX_LINES][BLOCK_ROWS], const struct block *b, enum dtype type,
                          int32_t g, struct patch p)
{
    const struct q8_group *x = (const struct q8_group *)b->x + g;
    int64_t group_bytes = TILE_ROWS * GROUP_COLUMNS / (type == DTYPE_INT8 ? 1 : 2);
    const uint8_t *groups[2];
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        groups[v] = b->panel->tiles[p.first_tile + v] + g * group_bytes;
        prefetch_share(b, b->panel->tiles[p.first_tile + v], g);
    }
    ivec dots[2][BLOCK_ROWS];
    if (type == DTYPE_INT8)
        int8_dots(dots, groups, x, p);
    else
        int4_dots(dots, groups, x, p);
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        vec scales =
            vec_load_f16((const uint16_t *)b->panel->scales[p.first_tile + v] + g * TILE_ROWS);
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            chunk[v][t] =
                vec_fma(vec_from_integers(dots[v][t]),
                        vec_mul(scales, vec_set(x->scale[p.first_token + t])), chunk[v][t]);
    }
}

INLINE void integer_sums(struct block *b, enum dtype type, struct patch p)
{
    clear_totals(b, p);
    int32_t n_groups = b->panel->n_groups;
    for (int32_t begin = 0; begin < n_groups; begin += CHUNK_GROUPS) {
        vec chunk[MAX_LINES][BLOCK_ROWS];
        pin_totals(b);
        clear_sums(chunk, p.n_tiles, p.n_tokens);
        for (int32_t g = begin; g < min_i32(begin + CHUNK_GROUPS, n_groups); g++)
            integer_group(chunk, b, type, g, p);
        add_to_totals(b, chunk, p);
    }
}

INLINE void integer_block(struct block *b, enum dtype type, int32_t n_tokens)
{
    EACH_INTEGER_PATCH(integer_sums, b, type, n_tokens);
}

void FOR_ISA(multiply_own_int8)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, integer_block, b, DTYPE_INT8);
}

void FOR_ISA(multiply_own_int4)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, integer_block, b, DTYPE_INT4);
}
