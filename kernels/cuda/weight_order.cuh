/* Weights on the device. Each 512 bytes of a tile are rewritten as one mma's A operand, 16 bytes a
 * lane, or for 4-bit codes as two, in the low and the high nibbles. Integers become signed. A
 * group's scales are paired as rows g and g + 8. */
#ifndef TRELLIS_KERNELS_CUDA_WEIGHT_ORDER_CUH
#define TRELLIS_KERNELS_CUDA_WEIGHT_ORDER_CUH

#include "kernels/cuda/device.cuh"

/* One warp for each fragment, in place. */
KERNEL(ROW_THREADS) reorder_tiles(const reorder_args a)
{
    await_earlier_kernels();
    int64_t index = int64_t{blockIdx.x} * (ROW_THREADS / WARP) + warp_index();
    if (index >= a.n_fragments)
        return;
    int32_t lane = lane_index(), first = lane % 4 * TILE_ROWS + lane / 4;
    uint32_t *words = global<uint32_t>(dev_ptr_at(a.data, index * FRAGMENT_BYTES));
    uint32_t flip = a.zero_word;
    uint4 fragment = {words[first] ^ flip, words[first + 8] ^ flip,
                      words[first + 4 * TILE_ROWS] ^ flip, words[first + 4 * TILE_ROWS + 8] ^ flip};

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
