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

/* A scale is the f16 that the code's pattern gives, in the format's type. A factor takes a power of
 * two out of it, as it does in a real matrix to bring fp8 scales into their range. */
static void fill_scales(struct tile_run tile, uint64_t seed)
{
    struct weight_format f = tile.format;
    const struct weight_code *code = weight_code(f.type);
    struct scale_layout layout = tile_scale_layout(f, tile.n_columns);
    char *scales = tile.scales;
    if (weight_format_is_own(f)) {
        fill(scales, layout.bytes, seed, code->random_scales);
        return;
    }
    enum { N_CHOICES = 8 };
    float stretch = f.factor ? 4096 : 1;
    int32_t size = dtype_bytes(f.scale_type);
    uint16_t halves[N_CHOICES];
    char choices[N_CHOICES * sizeof(float)];
    fill((char *)halves, sizeof halves, seed, code->random_scales);
    for (int32_t i = 0; i < N_CHOICES; i++)
        number_store(choices + i * size, f.scale_type, f16_to_f32(halves[i]) * stretch);
    for (int32_t at = 0; at < layout.zeros_at; at += 8)
        memcpy(scales + at, choices + random_bits(seed, (uint64_t)at) % (uint64_t)size * 8, 8);

    /* The middle code, or the one after it. */
    struct bit_pattern zeros = code->bits == 4 ? (struct bit_pattern){0x1111, 0x8888}
                                               : (struct bit_pattern){0x0101, 0x8080};
    fill(scales + layout.zeros_at, layout.factor_at - layout.zeros_at, ~seed, zeros);
    if (f.factor)
        tile_run_write_factor(tile, 0, f.factor == FACTOR_DIVIDES ? stretch : 1 / stretch);
}

static bool read_tiles(struct tile_run out, struct magnitudes *sizes, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    (void)sizes, (void)weights, (void)err;
    struct bit_pattern codes = weight_code(out.format.type)->random_codes;
    for (int32_t tile = tiles.begin; tile < tiles.end; tile++, out = tile_run_skip(out, 1)) {
        uint64_t seed = random_bits(seed_of(tensor), (uint64_t)tile);
        fill(out.data, tile_data_bytes(out.format, out.n_columns), seed, codes);
        fill_scales(out, ~seed);
        tile_run_clear_padding(out, min_i32(TILE_ROWS, tensor->n_rows - tile * TILE_ROWS));
    }
    return true;
}

/* Near 1, as gains are, biases would swamp the tokens, and send them all to the same experts. */
static bool is_centred(enum tensor_role role)
{
    for (enum tensor_role matrix = 0; matrix < N_ROLES; matrix++)
        if (role_bias(matrix) == role)
            return true;
    return role == ROLE_EXACT_ROUTER;
}

static bool read_vector(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err)
{
    (void)weights, (void)err;
    *type = DTYPE_F32;
    double least = is_centred(tensor->role) ? -0.05 : 0.95;
    for (int32_t i = 0; i < tensor->n_rows; i++)
        ((float *)out)[i] = (float)(least + 0.1 * random_unit(seed_of(tensor), (uint64_t)i));
    return true;
}

const struct weights_ops DUMMY_WEIGHTS = {.read_tiles = read_tiles, .read_vector = read_vector};
