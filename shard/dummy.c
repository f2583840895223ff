#include "shard/dummy.h"

#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/tile.h"
#include "shard/quant/tiling.h"

/* Random bits become weights through (bits & keep) | set, on every 16 bits. */
struct bit_pattern {
    uint16_t keep, set;
};

/* int8 takes the odd q from -127 to 127, whose rms is 74, and int4 those from -7 to 7, with 4.6.
 * The 16-bit types take any sign and mantissa, with magnitudes from 2^-7 to 2^-5, whose rms is
 * 0.019. */
static const struct bit_pattern patterns[] = {
    [DTYPE_INT8] = {0xFFFF, 0x0101},
    [DTYPE_INT4] = {0xFFFF, 0x1111},
    [DTYPE_BF16] = {0x80FF, 0x3C00},
    [DTYPE_F16] = {0x87FF, 0x2000},
};

/* From 2^-12 to 1.25 * 2^-12, which is about 0.02 / 74, and for int4 16 times that. */
static const struct bit_pattern scale_patterns[] = {
    [DTYPE_INT8] = {0x00FF, 0x0C00},
    [DTYPE_INT4] = {0x00FF, 0x1C00},
};

static uint64_t seed_of(const struct tensor_spec *tensor)
{
    return random_bits((uint64_t)tensor->role | (uint64_t)tensor->expert << 32,
                       (uint64_t)tensor->layer);
}

static void fill(char *out, int64_t n_bytes, uint64_t seed, struct bit_pattern pattern)
{
    const uint64_t lanes = 0x0001000100010001U;
    uint64_t keep = pattern.keep * lanes, set = pattern.set * lanes;
    for (int64_t i = 0; i < n_bytes / 8; i++) {
        uint64_t bits = (random_bits(seed, (uint64_t)i) & keep) | set;
        memcpy(out + 8 * i, &bits, sizeof bits);
    }
}

static bool read_tiles(void *data, void *scales, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    (void)err;
    enum dtype type = weights_type_of(weights, tensor);
    int64_t data_bytes = tile_data_bytes(type, tensor->n_columns);
    int64_t scale_bytes = tile_scale_bytes(type, tensor->n_columns);
    for (int32_t i = 0; i < range_size(tiles); i++) {
        int32_t tile = tiles.begin + i;
        uint64_t seed = random_bits(seed_of(tensor), (uint64_t)tile);
        char *tile_data = (char *)data + i * data_bytes;
        char *tile_scales = scale_bytes > 0 ? (char *)scales + i * scale_bytes : NULL;
        fill(tile_data, data_bytes, seed, patterns[type]);
        if (tile_scales)
            fill(tile_scales, scale_bytes, ~seed, scale_patterns[type]);
        tiling_clear_padding((struct tile_run){tile_data, tile_scales, type, tensor->n_columns},
                             min_i32(TILE_ROWS, tensor->n_rows - tile * TILE_ROWS));
    }
    return true;
}

static bool read_vector(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err)
{
    (void)weights, (void)err;
    *type = DTYPE_F32;
    for (int32_t i = 0; i < tensor->n_rows; i++)
        ((float *)out)[i] = (float)(0.95 + 0.1 * random_unit(seed_of(tensor), (uint64_t)i));
    return true;
}

struct weights *dummy_open(enum dtype matrix_type, enum dtype half_type)
{
    static const struct weights_ops ops = {.read_tiles = read_tiles, .read_vector = read_vector};
    struct weights *weights = memory_zeroed(1, sizeof *weights);
    *weights = (struct weights){.ops = &ops, .matrix_type = matrix_type, .half_type = half_type};
    return weights;
}
