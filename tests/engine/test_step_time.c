/* The step timer against a made-up machine, whose times are noisy and sometimes far out. */
#include <math.h>

#include "base/random.h"
#include "engine/step_time.h"
#include "tests/support/check.h"

static struct step_counts counts_of(int32_t n_seqs, int32_t n_each, int32_t n_outputs,
                                    int32_t depth)
{
    return (struct step_counts){
        {1, n_seqs * n_each, n_outputs, n_seqs * depth, n_seqs * n_each * depth}};
}

static double seconds_of(const struct step_costs *costs, struct step_counts counts)
{
    double seconds = 0;
    for (int32_t i = 0; i < N_STEP_COSTS; i++)
        seconds += costs->seconds[i] * counts.of[i];
    return seconds;
}

static void run_steps(struct step_timer *t, const struct step_costs *truth, int32_t n,
                      uint64_t seed)
{
    for (int32_t i = 0; i < n; i++) {
        int32_t depth = 100 + (int32_t)(random_bits(seed, (uint64_t)i) % 4000);
        struct step_counts counts =
            i % 10 == 0 ? counts_of(1, 256, 0, depth) : counts_of(1 + i % 16, 1, 1 + i % 16, depth);
        double noise = exp(0.1 * random_normal(seed + 1, (uint64_t)i)) * (i % 37 == 0 ? 30 : 1);
        step_timer_learn(t, &counts, noise * seconds_of(truth, counts));
    }
}

static void check_predictions(const struct step_timer *t, const struct step_costs *truth)
{
    const struct step_counts kinds[] = {counts_of(1, 1, 1, 200), counts_of(16, 1, 16, 2000),
                                        counts_of(1, 64, 0, 200), counts_of(1, 64, 0, 4000)};
    for (int32_t i = 0; i < COUNT_OF(kinds); i++) {
        double ratio = seconds_of(&t->costs, kinds[i]) / seconds_of(truth, kinds[i]);
        CHECK_MSG(ratio > 0.75 && ratio < 1.33, "step %d is predicted at %g of its time", i, ratio);
    }
}

static void test_a_wrong_guess_is_put_right_and_a_slow_spell_is_followed(void)
{
    struct model_config config = {.dim = 576,
                                  .n_heads = 9,
                                  .n_kv_heads = 3,
                                  .head_dim = 64,
                                  .n_layers = 30,
                                  .vocab_size = 49152,
                                  .n_kinds = 1,
                                  .kinds = {{.ffn_dim = 1536}}};
    struct step_timer t = step_timer_start(&config, false);
    struct step_costs truth = t.costs;
    const double errors[N_STEP_COSTS] = {20, 50, 10, 8, 40};
    for (int32_t i = 0; i < N_STEP_COSTS; i++)
        truth.seconds[i] *= errors[i];
    run_steps(&t, &truth, 200, 1);
    check_predictions(&t, &truth);
    for (int32_t i = 0; i < N_STEP_COSTS; i++)
        truth.seconds[i] *= 3;
    run_steps(&t, &truth, 30, 5);
    check_predictions(&t, &truth);
}

TEST_MAIN(TEST(test_a_wrong_guess_is_put_right_and_a_slow_spell_is_followed))
