/* NVIDIA does not promise that wgmma rounds as mma does. If it did not, a token's logits would
 * depend on the size of its step. So each GPU first compares the two kinds of linear. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernels/cuda/formats.h"
#include "kernels/cuda/state.h"

/* Two chunks and a part of a third. */
enum { N_TILES = 4, N_COLUMNS = 2 * CHUNK_COLUMNS + GROUP_COLUMNS, N_TOKENS = 16 };
enum { RESULT_BYTES = N_TOKENS * N_TILES * TILE_ROWS * sizeof(float) };

static void fill_randomly(void *out, int64_t bytes, struct bit_pattern pattern)
{
    uint16_t *halves = out;
    for (int64_t i = 0; i < bytes / 2; i++)
        halves[i] = (uint16_t)((random_bits(1, (uint64_t)i) & pattern.keep) | pattern.set);
}

static bool read_random_tiles(struct tile_run out, struct range tiles, void *context,
                              struct error *err)
{
    (void)context, (void)err;
    const struct weight_code *f = weight_code(out.format.type);
    fill_randomly(out.data, range_size(tiles) * tile_data_bytes(out.format, out.n_columns),
                  f->random_codes);
    fill_randomly(out.scales, range_size(tiles) * tile_scale_bytes(out.format, out.n_columns),
                  f->random_scales);
    return true;
}

/* Sizes far apart make products lose bits as they are aligned, where rounding may differ. */
static bool make_input(struct tensor *in, struct backend *b, struct error *err)
{
    size_t n = (size_t)N_TOKENS * N_COLUMNS;
    float *values = memory_zeroed(n, sizeof *values);
    for (size_t i = 0; i < n; i++)
        values[i] = (float)(2 * random_unit(2, i) - 1) * (float)(1 << random_bits(3, i) % 12);
    in->stride = N_COLUMNS;
    bool ok = backend_upload(b, &in->data, values, n * sizeof *values, err);
    free(values);
    return ok;
}

static bool multiply(char result[RESULT_BYTES], struct cuda *cuda, struct linear linear,
                     struct linear_variant variant, struct error *err)
{
    struct backend *b = &cuda->backend;
    if (!backend_alloc_tensor(b, &linear.out, N_TOKENS, N_TILES * TILE_ROWS, err))
        return false;
    const struct chip own = cuda->chip;
    struct forced_tuning forced;
    tuning_force_linear(&forced, &cuda->chip, variant);
    struct program program = {.rows = ROWS_FIXED, .n_fixed_rows = N_TOKENS};
    op_linear(&program, linear);
    struct executable *executable = NULL;
    bool ok = b->compile(b, &executable, &program, err) &&
              b->submit(b, executable, &(struct step){0}, err) &&
              b->read(b, result, linear.out.data, RESULT_BYTES, err);
    cuda->chip = own;
    cuda_close_executables(cuda);
    program_close(&program);
    return ok;
}

static bool compare(bool *agrees, struct cuda *cuda, struct tensor in, enum dtype type,
                    struct error *err)
{
    struct backend *b = &cuda->backend;
    struct linear linear = {.in = in};
    char plain[RESULT_BYTES], wgmma[RESULT_BYTES];
    if (!backend_alloc_weight(b, &linear.w, weight_format_of(type), N_TILES, N_COLUMNS, err) ||
        !b->load(b, &linear.w, (struct range){0, N_TILES}, (struct tile_reader){read_random_tiles},
                 err) ||
        !multiply(plain, cuda, linear, (struct linear_variant){LINEAR_64x16, 2}, err) ||
        !multiply(wgmma, cuda, linear, (struct linear_variant){LINEAR_wgmma16, 2}, err))
        return false;
    *agrees = memcmp(plain, wgmma, RESULT_BYTES) == 0;
    return true;
}

bool cuda_check_wgmma(struct cuda *cuda, struct error *err)
{
#define AS_TYPE(name, type, ...) type,
    static const enum dtype types[] = {EACH_CUDA_FORMAT(AS_TYPE, )};
    struct tensor in;
    bool ok = make_input(&in, &cuda->backend, err), agrees = true;
    for (int32_t i = 0; ok && agrees && i < COUNT_OF(types); i++) {
        ok = compare(&agrees, cuda, in, types[i], err);
        if (!agrees)
            log_warning("GPU %d (%s): the wgmma linear gives other bits than the plain one for %s "
                        "weights, so it is turned off",
                        cuda->gpu.ordinal, cuda->gpu.name, dtype_name(types[i]));
    }
    if (!ok)
        return error_prefix(err, "trying the wgmma linear, which --gpu-kernels plain leaves out");
    cuda_clear(&cuda->backend);
    if (!agrees)
        cuda_keep_features(&cuda->backend, ALL_FEATURES & ~FEATURE_WGMMA);
    return true;
}
