/* The scheduler against the mock engine, for models without windows. */
#include "tests/engine/mock.h"
#include "tests/support/check.h"

static void test_random_loads_always_read_their_own_prefix_and_scores(void)
{
    struct totals totals = {0};
    for (uint64_t seed = 0; seed < 4000; seed++)
        run_random_load(&totals, seed, false);
    CHECK(totals.n_preempted > 500 && totals.n_reused > 50000);
    CHECK(totals.n_placeholders > 10000 && totals.n_accepted > 10000 && totals.n_rejected > 10000);
}

static void test_scored_choices_that_arrive_together_compute_their_context_once(void)
{
    static struct mock m;
    mock_open(&m, (struct limits){MAX_LENGTH, 4, 200, true, .caches_prefixes = true}, 1);
    for (int32_t i = 0; i < 4; i++)
        score_prompt(add_job(&m, 70, 70, 66));
    REQUIRE(scheduler_next(&m.scheduler, m.ring));
    finish_step(&m, m.ring);
    CHECK(m.n_finished == 4 && m.ring->step->n_tokens == 70 + 3 * 6);
    mock_close(&m);
}

static void test_a_decoding_sequence_goes_before_an_older_prompt(void)
{
    static struct mock m;
    mock_open(&m, (struct limits){MAX_LENGTH, 2, 8}, 1);
    add_job(&m, 50, 50, 0);
    add_job(&m, 1, 9, 0);
    REQUIRE(scheduler_next(&m.scheduler, m.ring) && m.ring->step->n_seqs == 2);
    CHECK(m.ring->seqs[0] == &m.jobs[1].sequence && step_seqs(m.ring->step)[1].n_tokens == 7);
    mock_close(&m);
}

static void test_one_prompt_or_a_few_decodes_keep_every_stage_busy(void)
{
    static struct mock m;
    for (int32_t n_jobs = 1; n_jobs <= 6; n_jobs += 5) {
        mock_open(&m, (struct limits){MAX_LENGTH, 6, 8}, 3);
        for (int32_t i = 0; i < n_jobs; i++)
            add_job(&m, n_jobs == 1 ? 24 : 1, 30, 0);
        for (int32_t stage = 0; stage < 3; stage++)
            CHECK(scheduler_next(&m.scheduler, &m.ring[stage]) &&
                  m.ring[stage].step->n_tokens == (n_jobs == 1 ? 8 : 2));
        CHECK(!scheduler_next(&m.scheduler, m.ring));
        mock_close(&m);
    }
}

static void test_a_short_sequence_does_not_overtake_one_that_waits_for_pages(void)
{
    static struct mock m;
    mock_open(&m, (struct limits){32, 3, 100}, 1);
    add_job(&m, 70, 80, 0);
    add_job(&m, 32, 32, 0);
    add_job(&m, 1, 16, 0);
    CHECK(scheduler_next(&m.scheduler, m.ring) && m.ring->step->n_seqs == 1);
    mock_close(&m);
}

/* The cache has room for the four common pages, and for one more for each sequence. */
static void test_shared_pages_count_once(void)
{
    static struct mock m;
    struct limits limits = {MAX_LENGTH, MAX_JOBS, 200, .max_pages = 4 + MAX_JOBS,
                            .caches_prefixes = true};
    mock_open(&m, limits, 1);
    for (int32_t i = 0; i < MAX_JOBS; i++)
        add_job(&m, 66, MAX_LENGTH - 1, 64);
    for (int32_t i = 0; i < 2; i++) {
        REQUIRE(scheduler_next(&m.scheduler, m.ring));
        finish_step(&m, m.ring);
    }
    CHECK(m.ring->step->n_seqs == MAX_JOBS);
    while (scheduler_next(&m.scheduler, m.ring))
        finish_step(&m, m.ring);
    CHECK(m.n_finished == MAX_JOBS && m.scheduler.n_preempted == 0);
    mock_close(&m);
}

static void test_equal_prompts_of_two_scopes_share_nothing(void)
{
    static struct mock m;
    mock_open(&m, (struct limits){MAX_LENGTH, 3, 300, .caches_prefixes = true}, 1);
    for (int32_t i = 0; i < 3; i++)
        add_job(&m, 70, 70, 70)->sequence.scope.bytes[0] = i % 2;
    REQUIRE(scheduler_next(&m.scheduler, m.ring));
    CHECK(m.jobs[1].sequence.n_reused == 0 && m.jobs[2].sequence.n_reused == 64);
    mock_close(&m);
}

/* Beside one decoding sequence, a step has 4 - 1 - 1/16 s to spare, less that sequence's attention.
 */
static void test_chunks_beside_a_stream_shrink_as_their_tokens_cost_more(void)
{
    static struct mock m;
    mock_open(&m, (struct limits){MAX_LENGTH, 2, 200}, 1);
    m.scheduler.steady = &COSTS;
    add_job(&m, 1, 9, 0);
    add_job(&m, MAX_LENGTH, MAX_LENGTH, 0);
    for (int32_t i = 0; i < 2; i++) {
        REQUIRE(scheduler_next(&m.scheduler, m.ring) && m.ring->step->n_seqs == 2);
        CHECK(step_seqs(m.ring->step)[1].n_tokens == (i == 0 ? 46 : 27));
        finish_step(&m, m.ring);
    }
    mock_close(&m);
}

/* One sequence's drafts would fill the step, or else the outputs that a scored prompt needs. */
static void test_drafts_leave_room_for_a_prompt(void)
{
    static struct mock m;
    for (int32_t scores = 0; scores < 2; scores++) {
        mock_open(&m, (struct limits){MAX_LENGTH, 2, scores ? 100 : 16, .drafts_ngrams = true}, 1);
        m.scheduler.largest.n_outputs = 16;
        struct job *decoding = add_job(&m, 1, MAX_LENGTH, 0);
        REQUIRE(scheduler_next(&m.scheduler, m.ring));
        finish_step(&m, m.ring);
        struct job *prompt = add_job(&m, 8, 8, 0);
        if (scores)
            score_prompt(prompt);
        for (int32_t i = 0; i < 2; i++) {
            struct sequence *seq = &decoding->sequence;
            for (seq->n_drafts = 0; seq->n_drafts < MAX_DRAFTS; seq->n_drafts++)
                seq->drafts[seq->n_drafts] = token_of(decoding, seq->tokens.n + seq->n_drafts);
            REQUIRE(scheduler_next(&m.scheduler, m.ring));
            finish_step(&m, m.ring);
            CHECK(prompt->is_done && m.n_accepted == 7 + i * MAX_DRAFTS);
        }
        mock_close(&m);
    }
}

static void test_larger_steps_than_a_gpus_usual_hold_no_more_logits(void)
{
    struct limits usual = {4096, 64, 2048, true, .drafts_ngrams = true}, large = usual;
    large.max_tokens = 32768;
    CHECK(limits_largest_step(&large).n_outputs == limits_largest_step(&usual).n_outputs);
}

TEST_MAIN(TEST(test_drafts_leave_room_for_a_prompt),
          TEST(test_larger_steps_than_a_gpus_usual_hold_no_more_logits),
          TEST(test_chunks_beside_a_stream_shrink_as_their_tokens_cost_more),
          TEST(test_random_loads_always_read_their_own_prefix_and_scores),
          TEST(test_scored_choices_that_arrive_together_compute_their_context_once),
          TEST(test_a_decoding_sequence_goes_before_an_older_prompt),
          TEST(test_one_prompt_or_a_few_decodes_keep_every_stage_busy),
          TEST(test_a_short_sequence_does_not_overtake_one_that_waits_for_pages),
          TEST(test_shared_pages_count_once), TEST(test_equal_prompts_of_two_scopes_share_nothing))
