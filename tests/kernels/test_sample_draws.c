/* Draws against the exact distribution under each cut, by Pearson's statistic. Keys are plain
 * counts of seeds or of positions, which is the hardest input for the hash. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/task.h"
#include "kernels/sample_math.h"
#include "kernels/sample_program.h"
#include "tests/conformance/sample.h"
#include "tests/conformance/suite.h"
#include "tests/support/check.h"

enum { N_TOKENS = 500, N_ROWS = 250, N_DRAWS = 40000, LEAST_EXPECTED = 20 };

/* In standard deviations. Chance goes past it less than once in 30,000 tries. */
static const double REJECTED = 4;

enum counter { OVER_SEEDS, OVER_POSITIONS, N_COUNTERS };

static const struct sample_row PLAIN = {.sharpness = LOG2_E,
                                        .top_p = 1,
                                        .repetition = 1,
                                        .first_edit = N_ROWS * SAMPLE_ROW_WORDS,
                                        .first_mask = -1,
                                        .n_top = NO_SCORES,
                                        .scored_id = -1};

static float logits[N_TOKENS];
static int32_t drawn[N_DRAWS];

/* Rounding makes ties, some of which the cuts divide. */
static void make_logits(float spread)
{
    for (int32_t id = 0; id < N_TOKENS; id++)
        logits[id] = spread * roundf(8 * random_bell(1, 0, id)) / 8;
}

/* Fills `drawn`. The edit applies if the row has one. */
static void draw(struct sample_row row, enum counter counter, struct token_edit edit)
{
    struct backend *b = NULL;
    struct error err;
    REQUIRE_OK(cpu_open(&b, &(struct cpu_options){"auto", 1, INT64_MAX}, &err), &err);
    struct sample op = {.columns = {0, N_TOKENS}, .n_members = 1};
    REQUIRE_OK(backend_alloc_tensor(b, &op.logits, N_ROWS, N_TOKENS, &err) &&
                   b->alloc(b, &op.ids, N_ROWS * sizeof(int32_t), &err) &&
                   b->alloc(b, &op.scores, N_ROWS * sizeof(struct sample_scores), &err) &&
                   sample_allocate(&op, b, N_ROWS, &err),
               &err);
    struct program p = {
        .largest = {.n_outputs = N_ROWS, .n_words = row.first_edit + TOKEN_EDIT_WORDS}};
    struct arena arena = {0};
    struct executable *executable = NULL;
    sample_record(&p, op, SAMPLER_SELECTS, &arena);
    REQUIRE_OK(b->compile(b, &executable, &p, &err), &err);

    struct step *step = arena_take(&arena, step_bytes(&p.largest), 1);
    *step = p.largest;
    memcpy(&step_words(step)[row.first_edit], &edit, sizeof edit);
    for (int32_t first = 0; first < N_DRAWS; first += N_ROWS) {
        for (int32_t i = 0; i < N_ROWS; i++) {
            row.noise_key[counter] = (uint32_t)(first + i);
            step_sample_rows(step)[i] = row;
            memcpy(tensor_row(op.logits, i), logits, sizeof logits);
        }
        REQUIRE_OK(b->submit(b, executable, step, &err) &&
                       b->read(b, &drawn[first], op.ids, N_ROWS * sizeof *drawn, &err),
                   &err);
    }
    b->close(b);
    program_close(&p);
    arena_close(&arena);
}

/* Wilson and Hilferty's cube root makes the statistic nearly normal. */
static double deviations(double chi_square, int32_t n_free)
{
    double variance = 2.0 / (9 * n_free);
    return (cbrt(chi_square / n_free) - (1 - variance)) / sqrt(variance);
}

/* How far `drawn` is from the row's exact distribution. Rare tokens share a cell. */
static double misfit(const struct sample_row *row)
{
    struct sample_row unedited = *row;
    unedited.first_edit = 0;
    struct ranked_token left[N_TOKENS];
    int32_t n_left = sample_formula_cut(
        left, &(struct sample_problem){&unedited, &(int32_t){0}, NULL, logits, N_TOKENS});
    int32_t counts[N_TOKENS] = {0}, n_inside = 0, n_cells = 0;
    for (int32_t i = 0; i < N_DRAWS; i++)
        counts[drawn[i]]++;
    double total = 0, chi_square = 0, expected = 0, seen = 0;
    for (int32_t i = 0; i < n_left; i++)
        total += exp2(left[i].logit * row->sharpness);
    for (int32_t i = n_left - 1; i >= 0; i--) {
        expected += N_DRAWS * exp2(left[i].logit * row->sharpness) / total;
        seen += counts[left[i].id];
        n_inside += counts[left[i].id];
        if (expected >= LEAST_EXPECTED) {
            chi_square += (seen - expected) * (seen - expected) / expected;
            expected = seen = 0;
            n_cells++;
        }
    }
    REQUIRE(n_cells > 2);
    return n_inside == N_DRAWS ? deviations(chi_square, n_cells - 1) : INFINITY;
}

static const struct cuts {
    float spread, temperature;
    int32_t top_k;
    float top_p, min_p;
} CUTS[] = {
    {0, 1, 0, 1, 0},        {2, 1, 0, 1, 0},    {2, 0.6F, 0, 1, 0},  {2, 1e30F, 0, 1, 0},
    {2, 1, 20, 1, 0},       {0, 1, 333, 1, 0},  {2, 1, 0, 0.9F, 0},  {0.3F, 1, 0, 0.5F, 0},
    {0.3F, 1, 0, 0.05F, 0}, {2, 1, 0, 1, 0.1F}, {2, 2, 50, 0.8F, 0}, {2, 1.5F, 100, 0.95F, 0.2F},
};

static struct sample_row row_with(const struct cuts *c)
{
    struct sample_row row = PLAIN;
    row.sharpness /= c->temperature;
    row.top_k = c->top_k;
    row.top_p = c->top_p;
    row.min_p = c->min_p;
    make_logits(c->spread);
    return row;
}

static void test_draws_follow_the_exact_distribution_under_each_cut(void)
{
    for (int32_t i = 0; i < COUNT_OF(CUTS); i++)
        for (enum counter counter = 0; counter < N_COUNTERS; counter++) {
            struct sample_row row = row_with(&CUTS[i]);
            draw(row, counter, (struct token_edit){0});
            double z = misfit(&row);
            CHECK_MSG(fabs(z) < REJECTED, "cuts %d, counter %d: %.1f deviations", i, counter, z);
        }
}

static int32_t likeliest_token(void)
{
    int32_t best = 0;
    for (int32_t id = 0; id < N_TOKENS; id++)
        best = logits[id] > logits[best] ? id : best;
    return best;
}

static void test_a_planted_bias_is_rejected(void)
{
    enum { N_FAULTS = 5 };
    for (int32_t fault = 0; fault < N_FAULTS; fault++) {
        struct sample_row sound = row_with(&(struct cuts){2, 1, 30, 0.9F, 0}), faulty = sound;
        faulty.n_edits = fault == 0;
        faulty.sharpness *= fault == 1 ? 1.1F : 1;
        faulty.top_k -= fault == 2 ? 10 : 0;
        faulty.top_p += fault == 3 ? 0.02F : fault == 4 ? -0.02F : 0;
        draw(faulty, OVER_SEEDS, (struct token_edit){likeliest_token(), 0, 0.2F});
        double z = misfit(&sound);
        CHECK_MSG(z > REJECTED, "fault %d is only %.1f deviations away", fault, z);
    }
}

static void test_a_draw_says_nothing_of_the_next(void)
{
    enum { N_CLASSES = 20, N_CELLS = N_CLASSES * N_CLASSES };
    make_logits(0);
    for (enum counter counter = 0; counter < N_COUNTERS; counter++) {
        draw(PLAIN, counter, (struct token_edit){0});
        int32_t pairs[N_CELLS] = {0};
        for (int32_t i = 0; i < N_DRAWS; i += 2)
            pairs[drawn[i] % N_CLASSES * N_CLASSES + drawn[i + 1] % N_CLASSES]++;
        double expected = N_DRAWS / 2.0 / N_CELLS, chi_square = 0;
        for (int32_t i = 0; i < N_CELLS; i++)
            chi_square += (pairs[i] - expected) * (pairs[i] - expected) / expected;
        CHECK(fabs(deviations(chi_square, N_CELLS - 1)) < REJECTED);
    }
}

/* At this temperature, even the ban's logit would have a sixteenth of the first token's weight. */
static void test_a_banned_token_is_never_drawn_at_the_highest_temperature(void)
{
    make_logits(2);
    struct sample_row row = PLAIN;
    row.sharpness = FLT_MIN;
    row.n_edits = 1;
    draw(row, OVER_SEEDS, (struct token_edit){7, 0, -INFINITY});
    int32_t counts[N_TOKENS] = {0};
    for (int32_t i = 0; i < N_DRAWS; i++)
        counts[drawn[i]]++;
    for (int32_t id = 0; id < N_TOKENS; id++)
        CHECK_MSG((counts[id] == 0) == (id == 7), "token %d came %d times", id, counts[id]);
}

static void test_the_noise_keeps_its_precision_in_the_lucky_tail(void)
{
    for (int32_t shift = 1; shift <= 64; shift++) {
        uint64_t noise = shift < 64 ? (random_bits(2, (uint64_t)shift) | 1ULL << 63) >> shift : 0;
        double exact = -log2(-log1p(-ldexp((double)noise + 0.5, -64)));
        CHECK_MSG(fabs(gumbel_of_noise(noise) - exact) < 1e-13, "at 2^-%d", shift);
    }
    CHECK(isfinite(gumbel_of_noise(UINT64_MAX)));
}

TEST_MAIN(TEST(test_draws_follow_the_exact_distribution_under_each_cut),
          TEST(test_a_planted_bias_is_rejected), TEST(test_a_draw_says_nothing_of_the_next),
          TEST(test_a_banned_token_is_never_drawn_at_the_highest_temperature),
          TEST(test_the_noise_keeps_its_precision_in_the_lucky_tail))
