/* The kernel of fp8 weights, which are widened to bf16 in registers. */
#include "kernels/cpu/simd/scales.h"

enum { MAX_STEPS = 2 };

/* Adds to the totals `n_steps` steps from column `first` on. Each is a chain of its own, so taking
 * two side by side hides the latency that a few tokens leave bare. */
INLINE void add_steps(struct block *b, uint32_t first, uint32_t step, struct patch p,
                      int32_t n_steps)
{
    const struct panel *panel = b->panel;
    const uint8_t *const *tiles = panel->tiles + p.first_tile;
    int64_t value_bytes = operand_bytes(DTYPE_FP8), row_bytes = GROUP_COLUMNS * value_bytes;
    vec sums[MAX_STEPS][MAX_LINES][BLOCK_ROWS];
    const uint8_t *x[MAX_STEPS];
    UNROLL
    for (int32_t s = 0; s < n_steps; s++) {
        uint32_t column = first + (uint32_t)s * step;
        x[s] = b->x + column / GROUP_COLUMNS * BLOCK_ROWS * row_bytes +
               column % GROUP_COLUMNS * value_bytes;
        clear_sums(sums[s], p.n_tiles, p.n_tokens);
        for (int32_t v = 0; column % GROUP_COLUMNS == 0 && v < p.n_tiles; v++)
            prefetch_share(b, tiles[v], column / GROUP_COLUMNS);
    }
    _Pragma("GCC unroll 1") for (int64_t k = 0; k < step; k += WORD_BYTES)
    {
        UNROLL
        for (int32_t s = 0; s < n_steps; s++) {
            int64_t offset = (first + s * (int64_t)step + k) * TILE_ROWS;
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++)
                fetch_ahead(tiles[v] + offset, p.n_tokens);
            dot_lines(sums[s], DTYPE_FP8, tiles, offset, p.n_tiles, x[s] + k * value_bytes,
                      row_bytes, p.n_tokens);
        }
    }
    pin_totals(b);
    UNROLL
    for (int32_t s = 0; s < n_steps; s++) {
        uint32_t column = first + (uint32_t)s * step;
        vec scales[2];
        load_scales(scales, panel, panel->format,
                    column >> __builtin_ctz((uint32_t)panel->format.group_columns), p);
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            UNROLL
            for (int32_t t = 0; t < p.n_tokens; t++)
                vec_store(total_of(b, p, v, t),
                          vec_fma(sums[s][v][t], scales[v], vec_load(total_of(b, p, v, t))));
        }
    }
}

INLINE void fp8_block(struct block *b, int32_t n_tokens)
{
    uint32_t step = (uint32_t)weight_step_columns(b->panel->format);
    uint32_t n_columns = (uint32_t)b->panel->n_groups * GROUP_COLUMNS;
    int32_t n_tiles = min_i32(2, lines_at_once(n_tokens));
    bool takes_pairs = 12 * n_tokens <= MAX_SUMS;
    for (int32_t tile = 0; tile < 2; tile += n_tiles) {
        struct patch p = {tile, n_tiles, 0, n_tokens};
        clear_totals(b, p);
        uint32_t first = 0;
        for (; takes_pairs && first + MAX_STEPS * step <= n_columns; first += MAX_STEPS * step)
            add_steps(b, first, step, p, MAX_STEPS);
        for (; first < n_columns; first += step)
            add_steps(b, first, step, p, 1);
    }
}

void FOR_ISA(multiply_fp8)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, fp8_block, b);
}
