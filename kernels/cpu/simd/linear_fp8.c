/* The kernel of fp8 weights, which are widened to bf16 in registers. */
#include "kernels/cpu/simd/scales.h"

/* Adds the step of these columns to the totals. Steps are separate chains, so they overlap. */
INLINE void add_step(struct block *b, struct range columns, int64_t scale_group, struct patch p)
{
    const uint8_t *const *tiles = b->panel->tiles + p.first_tile;
    int64_t value_bytes = operand_bytes(DTYPE_FP8), row_bytes = GROUP_COLUMNS * value_bytes;
    uint32_t first = (uint32_t)columns.begin;
    const uint8_t *x =
        b->x + first / GROUP_COLUMNS * BLOCK_ROWS * row_bytes + first % GROUP_COLUMNS * value_bytes;
    vec sums[MAX_LINES][BLOCK_ROWS], scales[2];
    clear_sums(sums, p.n_tiles, p.n_tokens);
    int64_t offset = (int64_t)first * TILE_ROWS;
    do {
        _Pragma("GCC unroll 2") for (int32_t i = 0; i < 2; i++)
        {
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++)
                fetch_ahead(tiles[v] + offset, p.n_tokens);
            dot_lines(sums, DTYPE_FP8, tiles, offset, p.n_tiles, x, row_bytes, p.n_tokens);
            offset += LINE_BYTES, x += WORD_BYTES * value_bytes;
        }
    } while (offset < (int64_t)columns.end * TILE_ROWS);

    load_scales(scales, b->panel, scale_group, p);
    pin_totals(b);
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            vec_store(total_of(b, p, v, t),
                      vec_fma(sums[v][t], scales[v], vec_load(total_of(b, p, v, t))));
    }
}

INLINE void fp8_block(struct block *b, int32_t n_tokens)
{
    struct weight_format format = b->panel->format;
    int32_t step = weight_step_columns(format), n_columns = b->panel->n_groups * GROUP_COLUMNS;
    int32_t group_shift = __builtin_ctz((uint32_t)format.group_columns);
    int32_t n_tiles = min_i32(2, lines_at_once(n_tokens));
    for (int32_t tile = 0; tile < 2; tile += n_tiles) {
        struct patch p = {tile, n_tiles, 0, n_tokens};
        clear_totals(b, p);
        for (int32_t k = 0; k < n_columns; k += step) {
            for (int32_t v = 0; k % GROUP_COLUMNS == 0 && v < n_tiles; v++)
                prefetch_share(b, b->panel->tiles[tile + v], k / GROUP_COLUMNS);
            add_step(b, (struct range){k, k + step}, k >> group_shift, p);
        }
    }
}

void FOR_ISA(multiply_fp8)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, fp8_block, b);
}
