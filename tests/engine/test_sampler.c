#include <math.h>
#include <string.h>

#include "engine/sampler.h"
#include "tests/support/check.h"

enum { N = 6, N_DRAWS = 20000 };

static const double probabilities[N] = {0.1, 0.4, 0.05, 0.25, 0.1, 0.1};

/* Draws at successive positions, and then with successive seeds, must each fall within five
 * standard deviations of `weights`. A weight of 0 must never be drawn. */
static void check_draws(struct sampling sampling, const double weights[N])
{
    float values[N];
    double total = 0;
    for (int32_t i = 0; i < N; i++) {
        values[i] = (float)log(probabilities[i]) + 30;
        total += weights[i];
    }
    struct candidate scratch[N];
    for (int32_t by_seed = 0; by_seed < 2; by_seed++) {
        int32_t counts[N] = {0};
        for (int32_t draw = 0; draw < N_DRAWS; draw++) {
            sampling.seed = by_seed ? (uint64_t)draw : 7;
            counts[logits_sample(&(struct logits){values, N, 1}, &sampling, by_seed ? 3 : draw,
                                 scratch)]++;
        }
        for (int32_t i = 0; i < N; i++) {
            double p = weights[i] / total;
            CHECK_MSG(fabs(counts[i] - p * N_DRAWS) <= 5 * sqrt(N_DRAWS * p * (1 - p)),
                      "id %d came %d times for %.0f, with temperature %g, top-p %g, top-k %d", i,
                      counts[i], p * N_DRAWS, sampling.temperature, sampling.top_p, sampling.top_k);
        }
    }
}

static void test_temperature_raises_probabilities_to_its_inverse(void)
{
    check_draws((struct sampling){1, 1}, probabilities);
    check_draws((struct sampling){0.5, 1}, (double[]){100, 1600, 25, 625, 100, 100});
    check_draws((struct sampling){1e6, 1}, (double[]){1, 1, 1, 1, 1, 1});
    check_draws((struct sampling){1e-300, 1}, (double[]){0, 1, 0, 0, 0, 0});
}

static void test_top_k_keeps_the_likeliest_and_the_lower_ids_of_a_tie(void)
{
    check_draws((struct sampling){1, 1, 1}, (double[]){0, 1, 0, 0, 0, 0});
    check_draws((struct sampling){1, 1, 4}, (double[]){10, 40, 0, 25, 10, 0});
    check_draws((struct sampling){1, 1, 99}, probabilities);
    check_draws((struct sampling){1e-300, 1, 4}, (double[]){0, 1, 0, 0, 0, 0});
}

static void test_top_p_keeps_the_fewest_that_reach_it(void)
{
    check_draws((struct sampling){1, 0}, (double[]){0, 1, 0, 0, 0, 0});
    check_draws((struct sampling){1, 1e-9}, (double[]){0, 1, 0, 0, 0, 0});
    check_draws((struct sampling){1, 0.64}, (double[]){0, 40, 0, 25, 0, 0});
    check_draws((struct sampling){1, 0.66}, (double[]){10, 40, 0, 25, 0, 0});
    check_draws((struct sampling){1, 0.99}, probabilities);
}

/* 0.4 is 62% of the two likeliest, and 63% of the whole at half the temperature. */
static void test_top_p_comes_after_temperature_and_top_k(void)
{
    check_draws((struct sampling){1, 0.6, 2}, (double[]){0, 1, 0, 0, 0, 0});
    check_draws((struct sampling){0.5, 0.6}, (double[]){0, 1, 0, 0, 0, 0});
}

/* At half the temperature, 0.25 has 39% of the largest weight, and 0.1 has 6%. */
static void test_min_p_is_a_share_of_the_likeliest_after_temperature(void)
{
    check_draws((struct sampling){1, 1, .min_p = 0.2}, (double[]){10, 40, 0, 25, 10, 10});
    check_draws((struct sampling){0.5, 1, .min_p = 0.2}, (double[]){0, 1600, 0, 625, 0, 0});
    check_draws((struct sampling){1, 0.7, .min_p = 0.2}, (double[]){10, 40, 0, 25, 0, 0});
    check_draws((struct sampling){1, 1, .min_p = 1}, (double[]){0, 1, 0, 0, 0, 0});
}

/* The weights fall by 2^4 every 277 ids, so the cuts lie several bars down. */
static void test_cuts_deep_in_a_large_vocabulary_are_exact(void)
{
    enum { VOCAB = 2000, STRIDE = 7 };
    static float values[VOCAB];
    static struct candidate scratch[VOCAB];
    for (int32_t place = 0; place < VOCAB; place++)
        values[place * STRIDE % VOCAB] = -0.01F * (float)place;
    struct sampling cuts[] = {{1, 1, 400}, {1, 1 - exp(-3.995)}};
    for (int32_t i = 0; i < COUNT_OF(cuts); i++) {
        float lowest = 0;
        for (int32_t draw = 0; draw < 2000; draw++) {
            int32_t id = logits_sample(&(struct logits){values, VOCAB, 0}, &cuts[i], draw, scratch);
            lowest = fminf(lowest, values[id]);
        }
        CHECK_MSG(lowest > -3.995F && lowest < -3.8F, "the least likely draw was %g", lowest);
    }
}

static void test_a_greedy_choice_reads_no_values(void)
{
    CHECK(logits_sample(&(struct logits){NULL, N, 4}, &(struct sampling){0, 0.5, 2}, 0, NULL) == 4);
}

static void test_logprobs_survive_large_logits(void)
{
    struct logits logits = {(float[]){1000, 1001, -1e30F}, 3, 1};
    CHECK(fabs(logits_logprob(&logits, 0) + log(1 + M_E)) < 1e-7);
    CHECK(logits_logprob(&logits, 2) == -1e30F);
}

static void test_scores_list_the_likeliest_with_ties_to_the_lower_id(void)
{
    struct logits logits = {(float[]){1, 3, -2, 3, 2}, 5, 1};
    double log_total = log(exp(1) + 2 * exp(3) + exp(-2) + exp(2));
    struct scores s;
    logits_score(&s, &logits, 3, MAX_TOP_SCORES);
    CHECK(s.n_top == 5 && memcmp(s.top_ids, (int32_t[]){1, 3, 4, 0, 2}, 5 * sizeof(int32_t)) == 0);
    CHECK(s.logprob == s.top_logprobs[0] && s.logprob == logits_logprob(&logits, 3));
    CHECK(fabs(s.top_logprobs[4] - (-2 - log_total)) < 1e-6);
    logits_score(&s, &logits, 0, 1);
    CHECK(s.n_top == 1 && s.top_ids[0] == 1 && fabs(s.logprob - (1 - log_total)) < 1e-6);
}

static void test_only_the_repetition_penalty_counts_the_prompt(void)
{
    struct logits logits = {(float[]){8, -1, 6, 4, 1}, 5, 0};
    struct sampling sampling = {.biases = (struct logit_bias[]){{4, 2.5F}, {3, 4}},
                                .n_biases = 2,
                                .repetition_penalty = 2,
                                .presence_penalty = 1,
                                .frequency_penalty = 0.25F};
    struct id_list tokens = {.ids = (int32_t[]){0, 1, 0, 2, 0, 3, 3}, .n = 7};
    float room[5];
    int32_t counts[5] = {0};
    struct logits adjusted = logits_adjust(room, counts, &logits, &sampling, &tokens, 4);
    const float expected[] = {2.75F, -2, 3, 2.5F, 3.5F};
    for (int32_t id = 0; id < 5; id++)
        CHECK(adjusted.values[id] == expected[id] && counts[id] == 0);
    CHECK(adjusted.best == 4);
}

TEST_MAIN(TEST(test_scores_list_the_likeliest_with_ties_to_the_lower_id),
          TEST(test_only_the_repetition_penalty_counts_the_prompt),
          TEST(test_temperature_raises_probabilities_to_its_inverse),
          TEST(test_top_k_keeps_the_likeliest_and_the_lower_ids_of_a_tie),
          TEST(test_top_p_keeps_the_fewest_that_reach_it),
          TEST(test_top_p_comes_after_temperature_and_top_k),
          TEST(test_min_p_is_a_share_of_the_likeliest_after_temperature),
          TEST(test_cuts_deep_in_a_large_vocabulary_are_exact),
          TEST(test_a_greedy_choice_reads_no_values), TEST(test_logprobs_survive_large_logits))
