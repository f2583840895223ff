/* The kernels of 16-bit weights. */
#include "kernels/cpu/simd/block.h"

INLINE void float_block(struct block *b, enum dtype type, int32_t n_tokens)
{
    enum { GROUP_LINES = GROUP_COLUMNS / 2 };
    int32_t n_tiles = min_i32(2, lines_at_once(n_tokens));
    int64_t row_bytes = GROUP_COLUMNS * operand_bytes(type);
    for (int32_t tile = 0; tile < 2; tile += n_tiles) {
        const uint8_t *const *tiles = b->panel->tiles + tile;
        vec sums[MAX_LINES][BLOCK_ROWS];
        clear_sums(sums, n_tiles, n_tokens);
        for (int64_t g = 0; g < b->panel->n_groups; g++) {
            const uint8_t *x = b->x + g * BLOCK_ROWS * row_bytes;
            UNROLL
            for (int32_t v = 0; v < n_tiles; v++)
                prefetch_share(b, tiles[v], g);
            _Pragma("GCC unroll 4") for (int32_t line = 0; line < GROUP_LINES; line++)
            {
                int64_t offset = (g * GROUP_LINES + line) * LINE_BYTES;
                UNROLL
                for (int32_t v = 0; v < n_tiles; v++)
                    fetch_ahead(tiles[v] + offset, type, n_tokens);
                dot_lines(sums, type, tiles, offset, n_tiles,
                          x + line * slices_per_line(type) * WORD_BYTES, row_bytes, n_tokens);
            }
        }
        store_sums(&b->sums[0][tile * TILE_ROWS], sizeof b->sums[0], sums, n_tiles, n_tokens);
    }
}

void FOR_ISA(multiply_f16)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, float_block, b, DTYPE_F16);
}

void FOR_ISA(multiply_bf16)(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, float_block, b, DTYPE_BF16);
}
