#include "kernels/cuda/tuning.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const int32_t bucket_tokens[N_TOKEN_BUCKETS] = {1, 8, 16, 32, 64, 128, 256, 512, 2048};

int32_t token_bucket(int32_t n_tokens)
{
    int32_t bucket = 0;
    while (bucket < N_TOKEN_BUCKETS - 1 && bucket_tokens[bucket] < n_tokens)
        bucket++;
    return bucket;
}

/* The words of a table. */
#define V(kernel, size)                                                                            \
    {                                                                                              \
        LINEAR_##kernel, size                                                                      \
    }
#define LINEARS(...)                                                                               \
    .linears = (const struct linear_tuning[]){__VA_ARGS__},                                        \
    .n_linears = COUNT_OF(((const struct linear_tuning[]){__VA_ARGS__}))

static const struct tuning tables[] = {
#include "tuning_tables.inc" /* which the build makes, to include each file of tuning/ */
};

/* The name counts most, then the generation, then the size. */
static int64_t chip_distance(const struct tuning *t, const char *gpu, int32_t capability,
                             int32_t n_sms)
{
    return (int64_t)(strcmp(t->gpu, gpu) != 0) << 32 | abs(t->capability - capability) << 16 |
           abs(t->n_sms - n_sms);
}

const struct tuning *tuning_find(const char *gpu, int32_t capability, int32_t n_sms)
{
    const struct tuning *best = tables;
    for (const struct tuning *t = tables; t < tables + COUNT_OF(tables); t++)
        if (chip_distance(t, gpu, capability, n_sms) < chip_distance(best, gpu, capability, n_sms))
            best = t;
    return best;
}

uint32_t tuning_passed_features(const struct tuning *t, const char *gpu, int32_t capability,
                                int32_t n_sms)
{
    return chip_distance(t, gpu, capability, n_sms) == 0 ? t->features : 0;
}

static bool is_stored(enum dtype tuned)
{
    return tuned == DTYPE_FP8 || tuned == DTYPE_FP4;
}

static float times_apart(float x, float y)
{
    return x > y ? x / y : y / x;
}

/* What a tile takes for each group of columns, in an H100's cycles. Nothing here is measured. */
struct tile_cycles {
    float loading, multiplying;
};

enum { L2_BYTES_A_CYCLE = 48, DRAM_BYTES_A_CYCLE = 13 }; /* for each SM */

static float group_bytes(enum dtype type, int64_t n_rows)
{
    return (float)n_rows * (float)tile_bytes(weight_format_of(type), GROUP_COLUMNS) / TILE_ROWS;
}

/* 16-bit products take 2 cycles a token, unless their latency is more. Integers take 1.5 to scale,
 * and a warpgroup that is alone also waits for its products. */
static struct tile_cycles estimate_tile(struct linear_variant v, enum dtype type, int32_t n_tokens)
{
    int32_t tile_tokens = wgmma_kernel_tokens(v.kernel, type), n_warpgroups = (v.size + 1) / 2;
    int32_t input_bytes =
        min_i32(tile_tokens, n_tokens) * GROUP_COLUMNS * dtype_bytes(weight_code(type)->input_type);
    int32_t multiplying = dtype_takes_int8(type)
                              ? n_warpgroups * (3 * tile_tokens / 2 + 40) + (n_warpgroups == 1) * 80
                              : max_i32(n_warpgroups * 2 * tile_tokens, 160);
    return (struct tile_cycles){
        (group_bytes(type, (int64_t)v.size * 2 * TILE_ROWS) + (float)input_bytes) /
            L2_BYTES_A_CYCLE,
        (float)multiplying};
}

static int64_t count_tiles(struct linear_variant v, enum dtype type, int64_t n_rows,
                           int32_t n_tokens)
{
    int32_t tile_tokens = wgmma_kernel_tokens(v.kernel, type);
    assert(tile_tokens > 0);
    return ceil_div(n_rows, (int64_t)v.size * 2 * TILE_ROWS) * ceil_div(n_tokens, tile_tokens);
}

/* A tie goes to more tokens, which read the weights less often, and then to more rows. */
struct linear_variant tuning_estimate_wgmma(const struct chip *chip, enum dtype type,
                                            int64_t n_rows, int32_t n_tokens)
{
    struct linear_variant best = {LINEAR_wgmma16, 1};
    float least = INFINITY;
    for (enum linear_kernel k = LINEAR_wgmma16;
         k < N_LINEAR_KERNELS && wgmma_kernel_tokens(k, type) > 0; k++) {
        for (struct linear_variant v = {k, 1}; v.size <= HOPPER_PANELS; v.size++) {
            struct tile_cycles tile = estimate_tile(v, type, n_tokens);
            int64_t n_waves = ceil_div(count_tiles(v, type, n_rows, n_tokens), chip->n_sms);
            float cycles = (float)n_waves * fmaxf(tile.loading, tile.multiplying);
            if (cycles <= least) {
                least = cycles;
                best = v;
            }
        }
        if (wgmma_kernel_tokens(k, type) >= n_tokens)
            break;
    }
    return best;
}

/* The plain kernels can divide a row's chunks among warps or blocks. That should win where tiles
 * leave half of the chip idle, or where the smallest would not keep up with memory. */
static bool wgmma_should_win(struct linear_variant v, const struct chip *chip, enum dtype type,
                             int64_t n_rows, int32_t n_columns, int32_t n_tokens)
{
    if (n_tokens <= MMA_TOKENS || n_columns <= CHUNK_COLUMNS)
        return n_tokens > MMA_TOKENS;
    struct tile_cycles tile = estimate_tile(v, type, n_tokens);
    float streaming = group_bytes(type, n_rows) / (float)(DRAM_BYTES_A_CYCLE * chip->n_sms);
    bool is_smallest = v.kernel == LINEAR_wgmma16 && v.size <= 2;
    return 2 * count_tiles(v, type, n_rows, n_tokens) >= chip->n_sms &&
           !(is_smallest && tile.multiplying > fmaxf(tile.loading, streaming));
}

struct linear_variant tuning_linear(const struct chip *chip, enum dtype type, int64_t n_rows,
                                    int32_t n_columns, int32_t n_tokens)
{
    const struct tuning *t = chip->tuning;
    const struct linear_tuning *best = t->linears;
    float least = INFINITY, like_rows = (float)n_rows * (float)t->n_sms / (float)chip->n_sms;
    for (const struct linear_tuning *l = t->linears; l < t->linears + t->n_linears; l++) {
        if (weight_code(l->type)->bits != weight_code(type)->bits ||
            is_stored(l->type) > is_stored(type))
            continue;
        float distance = times_apart((float)l->n_rows, like_rows) *
                         times_apart((float)l->n_columns, (float)n_columns) *
                         (is_stored(l->type) == is_stored(type) ? 1.0F : 2.0F);
        if (distance < least) {
            least = distance;
            best = l;
        }
    }
    int32_t bucket = token_bucket(n_tokens);
    if (!(chip->features & FEATURE_WGMMA) || is_stored(type))
        return best->variants[bucket];
    if (best->with_wgmma[bucket].size > 0)
        return best->with_wgmma[bucket];
    struct linear_variant v = tuning_estimate_wgmma(chip, type, n_rows, n_tokens);
    return wgmma_should_win(v, chip, type, n_rows, n_columns, n_tokens) ? v
                                                                        : best->variants[bucket];
}

void tuning_force_linear(struct forced_tuning *forced, struct chip *chip,
                         struct linear_variant variant)
{
    forced->tuning = *chip->tuning;
    forced->tuning.linears = &forced->linear;
    forced->tuning.n_linears = 1;
    forced->linear = (struct linear_tuning){DTYPE_BF16, TILE_ROWS, GROUP_COLUMNS};
    for (int32_t i = 0; i < N_TOKEN_BUCKETS; i++) {
        forced->linear.variants[i] =
            is_wgmma_kernel(variant.kernel) ? (struct linear_variant){LINEAR_64x32, 2} : variant;
        forced->linear.with_wgmma[i] = variant;
    }
    chip->tuning = &forced->tuning;
    chip->features &= ~(uint32_t)FEATURE_WGMMA;
    chip->features |= is_wgmma_kernel(variant.kernel) ? FEATURE_WGMMA : 0;
}

const char *linear_kernel_name(enum linear_kernel kernel)
{
#define AS_NAME(unused, name, ...) #name,
#define AS_WGMMA_NAME(unused, n_tokens) "wgmma" #n_tokens,
    static const char *const names[] = {"few", EACH_LINEAR_BLOCK(AS_NAME, )
                                                   EACH_HOPPER_TILE(AS_WGMMA_NAME, )
                                                       EACH_WIDE_HOPPER_TILE(AS_WGMMA_NAME, )};
    return names[kernel];
}

struct linear_block linear_kernel_block(enum linear_kernel kernel)
{
#define AS_BLOCK(unused, name, ...) {__VA_ARGS__},
    static const struct linear_block blocks[] = {EACH_LINEAR_BLOCK(AS_BLOCK, )};
    return blocks[kernel - 1];
}

int32_t wgmma_kernel_tokens(enum linear_kernel kernel, enum dtype type)
{
#define AS_TOKENS(unused, n_tokens) n_tokens,
    static const int32_t tokens[] = {EACH_HOPPER_TILE(AS_TOKENS, )
                                         EACH_WIDE_HOPPER_TILE(AS_TOKENS, )};
    int32_t n_tokens = tokens[kernel - LINEAR_wgmma16];
    bool is_too_wide = dtype_takes_int8(type) && n_tokens > HOPPER_INTEGER_TOKENS;
    return is_too_wide || is_stored(type) ? 0 : n_tokens;
}
