#include "shard/dummy.h"

#include <string.h>

#include "base/random.h"
#include "base/tile.h"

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

static bool read_tiles(struct tile_run out, struct magnitudes *sizes, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    (void)sizes, (void)weights, (void)err;
    const struct weight_format *format = weight_format(out.type);
    for (int32_t tile = tiles.begin; tile < tiles.end; tile++, out = tile_run_skip(out, 1)) {
        uint64_t seed = random_bits(seed_of(tensor), (uint64_t)tile);
        fill(out.data, tile_data_bytes(out.type, out.n_columns), seed, format->random_codes);
        fill(out.scales, tile_scale_bytes(out.type, out.n_columns), ~seed, format->random_scales);
        tile_run_clear_padding(out, min_i32(TILE_ROWS, tensor->n_rows - tile * TILE_ROWS));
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

const struct weights_ops DUMMY_WEIGHTS = {.read_tiles = read_tiles, .read_vector = read_vector};
