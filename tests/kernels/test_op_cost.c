/* Each expected count is worked out by hand from the op's shape. */
#include <math.h>

#include "kernels/op_cost.h"
#include "tests/support/check.h"

struct two_seqs {
    struct step step;
    struct step_seq seqs[2];
};

/* Three tokens from position 4, and one at position 9. */
static const struct two_seqs mixed = {{2, 4, 1, 0}, {{0, 3, 4, 0}, {3, 1, 9, 0}}};

static struct op_cost on_cpu(struct op op)
{
    return op_cost(&op, &mixed.step, COST_ON_CPU);
}

static struct op linear_of(enum dtype type)
{
    return (struct op){OP_LINEAR, .linear.w = {weight_format_of(type), 2, 100}};
}

/* 32 rows of 100 columns are stored as 128, in two groups with an f16 scale each. */
static void test_a_linear_reads_its_padded_tiles_once_for_all_tokens(void)
{
    struct op_cost cost = on_cpu(linear_of(DTYPE_INT8));
    CHECK(cost.weight_bytes == 32 * (128 + 4) && cost.cache_bytes == 0);
    CHECK(cost.multiply_adds == 4 * 32 * 128 && cost.arithmetic == ARITHMETIC_INT8);
    CHECK(cost.n_values == 4 * (100 + 32));
    CHECK(on_cpu(linear_of(DTYPE_INT4)).weight_bytes == 32 * (64 + 4));
    CHECK(on_cpu(linear_of(DTYPE_BF16)).weight_bytes == 32 * 256);
}

static void test_only_the_cpu_multiplies_f16_in_f32(void)
{
    struct op op = linear_of(DTYPE_F16);
    CHECK(on_cpu(op).arithmetic == ARITHMETIC_F32);
    CHECK(op_cost(&op, &mixed.step, COST_ON_GPU).arithmetic == ARITHMETIC_16_BIT);
    CHECK(on_cpu(linear_of(DTYPE_BF16)).arithmetic == ARITHMETIC_16_BIT);
}

static void test_an_op_on_outputs_counts_those_and_costs_nothing_without(void)
{
    struct op op = linear_of(DTYPE_INT8);
    op.rows = ROWS_OUTPUTS;
    CHECK(on_cpu(op).multiply_adds == 32 * 128);
    CHECK(op_cost(&op, &(struct step){.n_tokens = 5}, COST_ON_CPU).weight_bytes == 0);
}

static void test_tokens_read_the_experts_that_they_are_likely_to_choose(void)
{
    struct op op = {OP_EXPERTS, .n_routed = 2,
                    .experts = {{.w = {weight_format_of(DTYPE_BF16), 1, 64}}, {8, 2}}};
    const double one_expert = 16 * 64 * 2;
    CHECK(fabs(op_cost(&op, &(struct step){.n_tokens = 1}, COST_ON_CPU).weight_bytes -
               2 * one_expert) < 1e-6);
    CHECK(fabs(op_cost(&op, &(struct step){.n_tokens = 2}, COST_ON_CPU).weight_bytes -
               3.5 * one_expert) < 1e-6);
    CHECK(fabs(op_cost(&op, &(struct step){.n_tokens = 500}, COST_ON_CPU).weight_bytes -
               8 * one_expert) < 1e-6);
    CHECK(on_cpu(op).multiply_adds == 4 * 2 * 16 * 64);
}

static void test_small_ops_count_their_parts_and_their_routed_rows(void)
{
    struct routing routing = {8, 2};
    CHECK(on_cpu((struct op){OP_ROUTE, .route = {routing, .n_parts = 3}}).n_values == 4 * 26);
    CHECK(on_cpu((struct op){OP_CAP, .cap.n_columns = 10}).n_values == 4 * 2 * 10);
    struct program p = {0};
    op_reorder(&p, (struct reorder){.n_columns = 10, .routing = routing});
    CHECK(on_cpu(p.ops[0]).n_values == 4 * 2 * 3 * 10);
    program_close(&p);
}

/* Six query heads on two KV heads of 64. */
static struct op attention_of(enum dtype type)
{
    struct kv_stream stream = {type, 2, 64};
    return (struct op){
        OP_ATTEND,
        .attention = {.q_heads = {0, 6}, .heads_per_kv = 3, .keys = stream, .values = stream}};
}

static void test_attention_reads_each_position_once_and_multiplies_each_pair(void)
{
    struct op_cost cost = on_cpu(attention_of(DTYPE_BF16));
    CHECK(cost.cache_bytes == (7 + 10) * 2 * 2 * 64 * 2 && cost.weight_bytes == 0);
    CHECK(cost.multiply_adds == (5 + 6 + 7 + 10) * 6 * 2 * 64);
    CHECK(on_cpu(attention_of(DTYPE_FP8)).cache_bytes == cost.cache_bytes / 2);
}

static void test_a_window_or_a_fixed_key_count_sets_what_is_seen(void)
{
    struct op op = attention_of(DTYPE_FP8);
    op.attention.window = 6;
    CHECK(on_cpu(op).cache_bytes == (7 + 6) * 256);
    CHECK(on_cpu(op).multiply_adds == (5 + 6 + 6 + 6) * 768);
    op.attention.window = 0;
    op.attention.n_keys = 20;
    CHECK(on_cpu(op).cache_bytes == 2 * 20 * 256);
    CHECK(on_cpu(op).multiply_adds == 4 * 20 * 768);
}

static void test_latent_keys_are_smaller_and_have_to_be_rebuilt(void)
{
    const struct kv_unit units[] = {{.width = 8, .block_bytes = 16 * 16},
                                    {.width = 24, .block_bytes = 16 * 48}};
    struct op op = attention_of(DTYPE_BF16);
    op.attention.keys.latents = (struct kv_latents){{(uintptr_t)units}, 2, 24, 1};
    CHECK(on_cpu(op).cache_bytes == 17 * (16 + 48 + 256));
    CHECK(on_cpu(op).multiply_adds == 28 * 768 + 17 * (8 + 24) * 64);
    CHECK(op_cost(&op, &mixed.step, COST_ON_GPU).cache_bytes == 17 * (48 + 48 + 256));
}

/* On the CPU, a group of six quantised tokens is 384 codes, with their scales and offsets, in seven
 * lines. On a GPU, a token's group is 64 codes and a scale. */
static void test_exchanges_count_f32_unless_they_carry_operands(void)
{
    const struct range cut[] = {{0, 128}, {128, 192}};
    struct op op = {OP_GATHER, .gather = {.cut = cut, .n_members = 2}};
    struct step many = {.n_tokens = 96};
    CHECK(op_cost(&op, &many, COST_ON_GPU).exchanged_bytes == 96 * 192 * 4);
    op.gather.may_prepare = op.gather.may_prepare_whole_groups = true;
    op.gather.input_type = DTYPE_INT8;
    CHECK(on_cpu(op).exchanged_bytes == 4 * 192 * 4 && on_cpu(op).part_bytes == 4 * 128 * 4);
    CHECK(op_cost(&op, &many, COST_ON_CPU).exchanged_bytes == 16 * 3 * 7 * 64);
    CHECK(op_cost(&op, &many, COST_ON_GPU).exchanged_bytes == 96 * 3 * 68);
    op.gather.input_type = DTYPE_BF16;
    CHECK(op_cost(&op, &many, COST_ON_CPU).part_bytes == 96 * 128 * 2);
    CHECK(op_cost(&op, &many, COST_ON_GPU).part_bytes == 96 * 128 * 2);
    CHECK(on_cpu((struct op){OP_SEND, .move.n_columns = 10}).exchanged_bytes == 4 * 10 * 4);
}

TEST_MAIN(TEST(test_a_linear_reads_its_padded_tiles_once_for_all_tokens),
          TEST(test_only_the_cpu_multiplies_f16_in_f32),
          TEST(test_an_op_on_outputs_counts_those_and_costs_nothing_without),
          TEST(test_tokens_read_the_experts_that_they_are_likely_to_choose),
          TEST(test_small_ops_count_their_parts_and_their_routed_rows),
          TEST(test_attention_reads_each_position_once_and_multiplies_each_pair),
          TEST(test_a_window_or_a_fixed_key_count_sets_what_is_seen),
          TEST(test_latent_keys_are_smaller_and_have_to_be_rebuilt),
          TEST(test_exchanges_count_f32_unless_they_carry_operands))
