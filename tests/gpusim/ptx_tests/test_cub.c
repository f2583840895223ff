/* CUB's block reduce and scan give the right sums, and raise no alarm. */
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "tests/gpusim/ptx_tests/rig.h"

enum { N_BLOCKS = 3, MAX_ITEMS = N_BLOCKS * 1024 };

static const struct shape {
    const char *type;
    int32_t n_threads;
} shapes[] = {{"i32", 32},  {"i32", 100}, {"i32", 1024}, {"f32", 24},
              {"f32", 256}, {"i64", 96},  {"f64", 160}};

/* Whole numbers, small enough that every order of summation is exact. */
static int64_t item(const struct shape *shape, int32_t i)
{
    int64_t small = (int64_t)(random_bits(1, (uint64_t)i) % 201) - 90;
    return shape->type[1] == '6' ? small * 3000000019 : small;
}

static size_t encode(uint8_t *out, const struct shape *shape, const int64_t *values, int32_t n)
{
    size_t size = shape->type[1] == '6' ? 8 : 4;
    for (int32_t i = 0; i < n; i++) {
        float single = (float)values[i];
        double full = (double)values[i];
        const void *as_float = size == 4 ? (const void *)&single : &full;
        memcpy(out + i * size, shape->type[0] == 'f' ? as_float : &values[i], size);
    }
    return n * size;
}

static void check_kernel(struct rig *rig, const char *job, const struct shape *shape,
                         const char *algorithm, int32_t n_valid, const int64_t *want, int32_t n)
{
    static int64_t items[MAX_ITEMS];
    static uint8_t bytes[MAX_ITEMS * 8];
    char name[80];
    snprintf(name, sizeof name, "%s_%s_%d_%s", job, shape->type, shape->n_threads, algorithm);
    for (int32_t i = 0; i < MAX_ITEMS; i++)
        items[i] = item(shape, i);
    rig->launch.grid[0] = N_BLOCKS;
    rig->launch.block[0] = (uint32_t)shape->n_threads;
    for (uint64_t seed = 0; seed < 3; seed++) {
        rig->launch.order_seed = seed;
        const struct ptx_region *in =
            rig_input(rig, bytes, encode(bytes, shape, items, N_BLOCKS * shape->n_threads));
        const struct ptx_region *out = rig_output(rig, encode(bytes, shape, want, n));
        if (CHECK_MSG(RIG_RUN(rig, name, out->address, in->address, n_valid), "%s",
                      rig->err.message))
            CHECK_MSG(memcmp(out->data, bytes, out->bytes) == 0, "%s of %d", name, n_valid);
        rig_free_all(rig);
    }
}

static void check_reductions(struct rig *rig, const struct shape *shape)
{
    static const char *const algorithms[] = {"RAKING", "RAKING_COMMUTATIVE_ONLY",
                                             "WARP_REDUCTIONS"};
    const int32_t counts[] = {shape->n_threads, shape->n_threads - 1, shape->n_threads / 3, 1};
    for (int32_t c = 0; c < COUNT_OF(counts); c++) {
        int64_t want[N_BLOCKS] = {0};
        for (int32_t block = 0; block < N_BLOCKS; block++)
            for (int32_t i = 0; i < counts[c]; i++)
                want[block] += item(shape, block * shape->n_threads + i);
        for (int32_t a = 0; a < COUNT_OF(algorithms); a++)
            check_kernel(rig, "reduce", shape, algorithms[a], counts[c], want, N_BLOCKS);
    }
}

static void check_scans(struct rig *rig, const struct shape *shape)
{
    static const char *const algorithms[] = {"RAKING", "RAKING_MEMOIZE", "WARP_SCANS"};
    static int64_t want[MAX_ITEMS];
    int32_t n = N_BLOCKS * shape->n_threads;
    int64_t before = 0, total = 0;
    for (int32_t i = 0; i < n; i++) {
        if (i % shape->n_threads == 0)
            before = total = 0;
        want[i] = total += before;
        before += item(shape, i);
    }
    for (int32_t a = 0; a < COUNT_OF(algorithms); a++)
        check_kernel(rig, "scan", shape, algorithms[a], shape->n_threads, want, n);
}

static void check_all_shapes(void (*check)(struct rig *rig, const struct shape *shape))
{
    for (int32_t arch = 80; arch <= 90; arch += 10) {
        struct rig rig;
        rig_open(&rig, "cub", arch);
        for (int32_t i = 0; i < COUNT_OF(shapes); i++)
            check(&rig, &shapes[i]);
        rig_close(&rig);
    }
}

static void test_block_reduce_sums_whole_and_partial_blocks(void)
{
    check_all_shapes(check_reductions);
}

static void test_block_scan_gives_every_prefix(void)
{
    check_all_shapes(check_scans);
}

TEST_MAIN(TEST(test_block_reduce_sums_whole_and_partial_blocks),
          TEST(test_block_scan_gives_every_prefix))
