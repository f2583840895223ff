/* The kernel of fp8 weights, which are widened to bf16 in registers. */
#include "kernels/cpu/simd/scales.h"

/* Adds to the totals the step that starts at column `first`. Taking two steps side by side would
 * hide their latency, but the processor's prefetcher then loses the stream, and decoding halves. */
INLINE void add_step(struct block *b, uint32_t first, uint32_t step, struct patch p)
{
    const struct panel *panel = b->panel;
    const uint8_t *const *tiles = panel->tiles + p.first_tile;
    int64_t value_bytes = operand_bytes(DTYPE_FP8), row_bytes = GROUP_COLUMNS * value_bytes;
    const uint8_t *x =
        b->x + first / GROUP_COLUMNS * BLOCK_ROWS * row_bytes + first % GROUP_COLUMNS * value_bytes;
    vec sums[MAX_LINES][BLOCK_ROWS];
    clear_sums(sums, p.n_tiles, p.n_tokens);
    for (int32_t v = 0; first % GROUP_COLUMNS == 0 && v < p.n_tiles; v++)
        prefetch_share(b, tiles[v], first / GROUP_COLUMNS);
    _Pragma("GCC unroll 1") for (int64_t k = 0; k < step; k += WORD_BYTES)
    {
        int64_t offset = (first + k) * TILE_ROWS;
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++)
            fetch_ahead(tiles[v] + offset, DTYPE_FP8, p.n_tokens);
        dot_lines(sums, DTYPE_FP8, tiles, offset, p.n_tiles, x + k * value_bytes, row_bytes,
                  p.n_tokens);
    }
    pin_totals(b);
    vec scales[2];
    load_scales(scales, panel, panel->format,
                first >> __builtin_ctz((uint32_t)panel->format.group_columns), p);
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
    uint32_t step = (uint32_t)weight_step_columns(b->panel->format);
    uint32_t n_columns = (uint32_t)b->panel->n_groups * GROUP_COLUMNS;
    int32_t n_tiles = min_i32(2, lines_at_once(n_tokens));
    for (int32_t tile = 0; tile < 2; tile += n_tiles) {
        struct patch p = {tile, n_tiles, 0, n_tokens};
        clear_totals(b, p);
        for (uint32_t first = 0; first < n_columns; first += step)
            add_step(b, first, step, p);
    }
}

void FOR_ISA(multiply_fp8)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, fp8_block, b);
}
