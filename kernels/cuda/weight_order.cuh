/* Weights on the device. Each 512 bytes of a tile are rewritten as one mma's A operand, 16 bytes a
 * lane. Codes that are widened in registers make two operands: int4 in the low and the high
 * nibbles, e2m1 in the low and the high halves of words, and fp8 in a lane's first two words and
 * its last.
 *
 * Integers become signed, unless they are 4-bit codes that run as stored. In our own formats, a
 * group's scales are paired as rows g and g + 8. */
#ifndef TRELLIS_KERNELS_CUDA_WEIGHT_ORDER_CUH
#define TRELLIS_KERNELS_CUDA_WEIGHT_ORDER_CUH

#include "kernels/cuda/device.cuh"

/* A word's low nibbles side by side, in its low half. */
DEVICE uint32_t low_nibbles_together(uint32_t word)
{
    word &= 0x0F0F0F0F;
    return __byte_perm(word | word >> 4, 0, 0x4420);
}

/* Word i of the lane's 16 bytes, from a fragment as base/tile.h has it. */
DEVICE uint32_t operand_word(const reorder_args &a, const uint32_t *words, int32_t i)
{
    int32_t t = lane_index() % 4;
    const uint32_t *row = words + i / 2 * 4 * TILE_ROWS + i % 2 * 8 + lane_index() / 4;
    if (a.type == DTYPE_FP8)
        return __byte_perm(row[t / 2 * TILE_ROWS], row[(t / 2 + 2) * TILE_ROWS],
                           t % 2 ? 0x7632 : 0x5410);
    uint32_t word = row[t * TILE_ROWS];
    return a.type == DTYPE_FP4 ? low_nibbles_together(word) | low_nibbles_together(word >> 4) << 16
                               : word ^ a.flip;
}

/* One warp for each fragment, in place. */
KERNEL(ROW_THREADS) reorder_tiles(const reorder_args a)
{
    await_earlier_kernels();
    int64_t index = int64_t{blockIdx.x} * (ROW_THREADS / WARP) + warp_index();
    if (index >= a.n_fragments)
        return;
    int32_t lane = lane_index();
    uint32_t *words = global<uint32_t>(dev_ptr_at(a.data, index * FRAGMENT_BYTES));
    uint4 fragment = {operand_word(a, words, 0), operand_word(a, words, 1),
                      operand_word(a, words, 2), operand_word(a, words, 3)};

    int64_t group = index / max(a.group_fragments, 1);
    bool moves_scale =
        a.group_fragments > 0 && index == group * a.group_fragments && lane < TILE_ROWS;
    uint16_t *scales = global<uint16_t>(a.scales) + group * TILE_ROWS;
    uint16_t scale = moves_scale ? scales[lane] : 0;
    __syncwarp();
    reinterpret_cast<uint4 *>(words)[lane] = fragment;
    if (moves_scale)
        scales[lane % 8 * 2 + lane / 8] = scale;
}

/* Reads the formats that check_embedding() of launch.c lists. */
DEVICE float weight_at(const embed_args &a, int32_t row, int32_t column)
{
    const weight &w = a.op.w;
    int32_t tile = row / TILE_ROWS, g = row % 8, is_lower = row % TILE_ROWS / 8;
    int32_t byte = column * dtype_bytes(w.format.type), word = byte / WORD_BYTES;
    const uint8_t *stored = global<uint8_t>(dev_ptr_at(w.data, tile * a.data_bytes)) +
                            word / 8 * FRAGMENT_BYTES + (g * 4 + word % 4) * PIECE_BYTES +
                            (word % 8 / 4 * 2 + is_lower) * WORD_BYTES + byte % WORD_BYTES;
    if (w.format.type != DTYPE_INT8) {
        uint16_t half = *reinterpret_cast<const uint16_t *>(stored);
        return w.format.type == DTYPE_BF16 ? bf16_to_f32(half) : widen_f16(half);
    }
    const uint16_t *scales = global<uint16_t>(dev_ptr_at(w.scales, tile * a.scale_bytes));
    return static_cast<int8_t>(*stored) *
           widen_f16(scales[column / GROUP_COLUMNS * TILE_ROWS + g * 2 + is_lower]);
}

/* OP_EMBED: one block for each token. */
KERNEL(ROW_THREADS) embed_rows(const embed_args a)
{
    await_earlier_kernels();
    int32_t row = blockIdx.x;
    if (row >= count_rows(a.rows))
        return;
    int32_t token =
        token_resolve(step_tokens(global<step>(a.rows.step))[row], global<int32_t>(a.op.chosen));
    if (!range_has(a.op.vocab_rows, token))
        return;
    for (int32_t c = threadIdx.x; c < a.op.w.n_columns; c += ROW_THREADS)
        tensor_row(a.op.out, row)[c] = weight_at(a, token - a.op.vocab_rows.begin, c);
}

#endif
