/* Which kernels a step's attention takes, and whether their grids fill an H100. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cuda/launch.h"
#include "tests/support/check.h"

enum {
    H100_SMS = 132,
    H100_SHARED_BYTES = 227 * 1024,
    SMALLEST_SHARED_BYTES = 99 * 1024,
    RESERVED_SHARED_BYTES = 1024, /* for each block */
    DECODE_BLOCKS_AN_SM = 8,      /* that the registers always have room for */

    /* 2.9 TB/s for 0.7 us, which is about the latency of device memory under load. */
    PIPE_BYTES = 2000000,
};

struct launches {
    struct launch all[MAX_OP_LAUNCHES];
    int32_t n;
};

static struct op attend(enum dtype type, int32_t head_dim, int32_t n_heads, int32_t n_kv_heads)
{
    struct kv_stream stream = {type, n_kv_heads, head_dim};
    return (struct op){OP_ATTEND, .attention = {.q_heads = {0, n_heads},
                                                .heads_per_kv = n_heads / n_kv_heads,
                                                .keys = stream,
                                                .values = stream}};
}

/* Sequences that decode with n_keys each, and then any prompt. */
static struct launches launch(struct op op, int32_t n_decoding, int32_t n_keys, int32_t n_prompt)
{
    int32_t n_seqs = n_decoding + (n_prompt > 0);
    struct step *step = memory_zeroed(1, sizeof *step + (size_t)n_seqs * sizeof(struct step_seq));
    for (; step->n_seqs < n_seqs; step->n_seqs++) {
        struct range fed = step->n_seqs < n_decoding ? (struct range){n_keys - 1, n_keys}
                                                     : (struct range){0, n_prompt};
        step_seqs(step)[step->n_seqs] =
            (struct step_seq){step->n_tokens, range_size(fed), fed.begin, step->n_pages};
        step->n_tokens += range_size(fed);
        step->n_pages += (int32_t)ceil_div(fed.end, PAGE_TOKENS);
    }
    struct launch_space space = {.chip = {.n_sms = H100_SMS,
                                          .shared_bytes = H100_SHARED_BYTES,
                                          .tuning = tuning_find("H100", 90, H100_SMS)}};
    struct step_class steps = step_class_of(step);
    struct launches out;
    out.n = launch_op(out.all, &op, &steps, &space);
    free(step);
    return out;
}

static bool runs(const struct launches *l, int32_t index, const char *kernel)
{
    return strcmp(kernel_name(l->all[index].kernel), kernel) == 0;
}

static void test_a_step_launches_only_the_kernels_that_have_work(void)
{
    struct op op = attend(DTYPE_FP8, 128, 32, 8);
    struct launches prompt = launch(op, 0, 0, 512), decode = launch(op, 256, 1024, 0);
    struct launches mixed = launch(op, 1, 1024, 512);
    CHECK(prompt.n == 1 && runs(&prompt, 0, "attend_prefill_128_fp8"));
    CHECK(decode.n == 2 && runs(&decode, 0, "attend_decode_128_fp8") &&
          runs(&decode, 1, "attend_merge_many"));
    CHECK(mixed.n == 3 && runs(&mixed, 0, "attend_decode_128_fp8") &&
          runs(&mixed, 1, "attend_merge_few") && runs(&mixed, 2, "attend_prefill_128_fp8"));
}

/* The rings of the blocks that run at once. A warp reads one slot while the others are in flight,
 * and before its first tile they all are. */
static int64_t ring_bytes(const struct launch *l, int64_t n_busy_blocks)
{
    int64_t an_sm =
        min_i64(H100_SHARED_BYTES / (l->shared_bytes + RESERVED_SHARED_BYTES), DECODE_BLOCKS_AN_SM);
    int64_t n_blocks = min_i64(n_busy_blocks, (int64_t)l->grid[0] * l->grid[1]);
    return min_i64(n_blocks, an_sm * H100_SMS) * l->args.attention.n_slots *
           l->args.attention.slot_bytes;
}

static void test_a_full_batch_keeps_enough_bytes_in_flight(void)
{
    for (int32_t is_fp8 = 0; is_fp8 < 2; is_fp8++) {
        struct op op = attend(is_fp8 ? DTYPE_FP8 : DTYPE_BF16, 128, 32, 8);
        struct launches many = launch(op, 256, 1024, 0);
        CHECK(ring_bytes(many.all, 256L * 8 * 4) / 2 >= 4L * PIPE_BYTES);
    }
}

static void test_every_dense_cache_fits_the_smallest_shared_memory(void)
{
    static const enum dtype types[] = {DTYPE_BF16, DTYPE_F16, DTYPE_FP8};
    for (int32_t i = 0; i < COUNT_OF(types); i++) {
        for (int32_t head_dim = 2; head_dim <= HEAD_DIM_LIMIT; head_dim += 2) {
            const int32_t value_dims[] = {head_dim, 128, HEAD_DIM_LIMIT};
            for (int32_t j = 0; j < COUNT_OF(value_dims); j++) {
                struct op op = attend(types[i], head_dim, 32, 2);
                op.attention.values.head_dim = value_dims[j];
                struct launches l = launch(op, 1, 100, 100);
                CHECK(l.all[0].shared_bytes <= SMALLEST_SHARED_BYTES &&
                      l.all[2].shared_bytes <= SMALLEST_SHARED_BYTES);
            }
        }
    }
}

static void test_large_and_unequal_heads_divide_neither_readers_nor_values(void)
{
    struct op mimo = attend(DTYPE_BF16, 192, 64, 4);
    mimo.attention.values.head_dim = 128;
    struct launches unequal = launch(mimo, 1, 1024, 512);
    struct launches large = launch(attend(DTYPE_FP8, 512, 32, 4), 1, 1024, 512);
    CHECK(runs(&unequal, 0, "attend_decode_wide_bf16") &&
          runs(&unequal, 2, "attend_prefill_192_bf16"));
    CHECK(runs(&large, 0, "attend_decode_wide_fp8") && runs(&large, 2, "attend_prefill_wide_fp8"));
    CHECK(unequal.all[0].grid[0] == 4 && large.all[0].grid[0] == 4 && large.all[2].grid[2] == 1);
}

static void test_twelve_readers_share_a_warp_once_the_chip_is_full(void)
{
    struct op op = attend(DTYPE_BF16, 128, 96, 8);
    struct launches one = launch(op, 1, 4096, 0), many = launch(op, 16, 4096, 0);
    CHECK(runs(&one, 0, "attend_decode_128_bf16") && one.all[0].grid[0] == 16);
    CHECK(runs(&many, 0, "attend_decode_wide_bf16") && many.all[0].grid[0] == 8);
}

static void test_a_window_bounds_the_decode_grid(void)
{
    struct op op = attend(DTYPE_BF16, 64, 64, 8);
    op.attention.window = 128;
    CHECK(launch(op, 16, 32768, 0).all[0].grid[1] == 16 * 2);
}

TEST_MAIN(TEST(test_a_step_launches_only_the_kernels_that_have_work),
          TEST(test_a_full_batch_keeps_enough_bytes_in_flight),
          TEST(test_every_dense_cache_fits_the_smallest_shared_memory),
          TEST(test_large_and_unequal_heads_divide_neither_readers_nor_values),
          TEST(test_twelve_readers_share_a_warp_once_the_chip_is_full),
          TEST(test_a_window_bounds_the_decode_grid))
