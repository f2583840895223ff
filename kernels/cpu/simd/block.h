/* One block of tokens against a panel: what linear.c asks of each format's kernel.
 *
 * A panel's two tiles stay in the L2 cache while the tokens pass six at a time, with all sums in
 * registers. With one block of tokens the same code is a matrix-vector product over two streams. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_BLOCK_H
#define TRELLIS_KERNELS_CPU_SIMD_BLOCK_H

#include "kernels/cpu/simd/dot.h"

enum { PANEL_ROWS = 2 * TILE_ROWS, GROUP_WORDS = GROUP_COLUMNS / WORD_BYTES };

struct block {
    alignas(LINE_BYTES) float sums[BLOCK_ROWS][PANEL_ROWS];
    const struct panel *panel;
    const uint8_t *x;
    int64_t ahead_bytes; /* from a tile's start to where each group prefetches n_ahead lines */
    int32_t n_ahead;
};

/* Each fills a block's sums, all but for the tiles' factors and the halving of fp4. */
typedef void block_kernel(struct block *b, int32_t n_tokens);
block_kernel FOR_ISA(multiply_f16), FOR_ISA(multiply_bf16), FOR_ISA(multiply_fp8);
block_kernel FOR_ISA(multiply_int8), FOR_ISA(multiply_int4), FOR_ISA(multiply_fp4);

INLINE void prefetch_share(const struct block *b, const uint8_t *tile, int64_t g)
{
    for (int32_t line = 0; line < b->n_ahead; line++)
        __builtin_prefetch(tile + b->ahead_bytes + (g * b->n_ahead + line) * LINE_BYTES, 0, 2);
}

/* A few tokens are bound by memory. On Intel's cores from Skylake to Ice Lake, which have AVX-512
 * but no bf16, fetching ahead gains 5 to 20%. On Zen 5 it gains as much for codes that must be
 * unpacked, and for the others only hinders the processor's prefetcher. */
INLINE void fetch_ahead(const uint8_t *line, enum dtype type, int32_t n_tokens)
{
#if defined(__AVX512BF16__)
    bool gains = type == DTYPE_INT4 || type == DTYPE_FP4 || type == DTYPE_FP8;
#elif defined(__AVX512F__)
    bool gains = true;
#else
    bool gains = false;
#endif
    (void)type;
    if (gains && n_tokens < BLOCK_ROWS)
        __builtin_prefetch(line + 32 * LINE_BYTES, 0, 3);
}

/* Some of a block's tokens against one or both tiles of its panel. */
struct patch {
    int32_t first_tile, n_tiles, first_token, n_tokens;
};

INLINE void clear_totals(struct block *b, struct patch p)
{
    vec zeros[MAX_LINES][BLOCK_ROWS];
    clear_sums(zeros, p.n_tiles, p.n_tokens);
    store_sums(&b->sums[p.first_token][p.first_tile * TILE_ROWS], sizeof b->sums[0], zeros,
               p.n_tiles, p.n_tokens);
}

/* Keeps the totals in memory, or the compiler spills other sums to make room for them. */
INLINE void pin_totals(struct block *b)
{
    __asm__ volatile("" : : "r"(b->sums) : "memory");
}

INLINE float *total_of(struct block *b, struct patch p, int32_t v, int32_t t)
{
    return &b->sums[p.first_token + t][(p.first_tile + v) * TILE_ROWS];
}

#endif
