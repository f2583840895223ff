/* The scheduler against the mock engine, for models whose windowed layers give their pages back. */
#include <math.h>

#include "engine/cache_size.h"
#include "tests/engine/mock.h"
#include "tests/support/check.h"

enum { WINDOW = 40, SPAN = 4, STEP_TOKENS = 48, STEP_PAGES = 3 };

static struct mock m;

static struct limits windowed(int32_t max_seqs, int32_t max_window_pages)
{
    return (struct limits){LONGEST,
                           max_seqs,
                           STEP_TOKENS,
                           .caches_prefixes = true,
                           .max_in_flight = 1,
                           .window = WINDOW,
                           .window_share = WHOLE_SHARE,
                           .max_window_pages = max_window_pages};
}

static int32_t count_held(void)
{
    const struct page_pool *pool = &m.scheduler.paging.window.pool;
    return pool->n_pages - pool->n_free;
}

/* Gives the number of steps. */
static int32_t run_all(void)
{
    int32_t n = 0;
    for (; start_step(&m, m.ring); n++)
        finish_step(&m, m.ring);
    REQUIRE(m.scheduler.n_running + m.scheduler.n_waiting == 0);
    return n;
}

static int32_t count_reused(int32_t n_prompt, int32_t length, int32_t n_common)
{
    struct job *job = add_job(&m, n_prompt, length, n_common);
    run_all();
    return job->sequence.n_reused;
}

static void test_random_loads_always_read_their_own_window(void)
{
    struct totals totals = {0};
    for (uint64_t seed = 0; seed < 2500; seed++)
        run_random_load(&totals, seed, true);
    CHECK(totals.n_preempted > 500 && totals.n_reused > 50000);
    CHECK(totals.n_placeholders > 10000 && totals.n_accepted > 10000 && totals.n_rejected > 10000);
}

static void test_a_long_sequence_holds_its_window_and_what_is_in_flight(void)
{
    mock_open(&m, windowed(1, 0), 1);
    add_job(&m, 500, LONGEST, 0);
    while (start_step(&m, m.ring)) {
        CHECK(count_held() <= SPAN + (m.ring->step->n_tokens > 1 ? STEP_PAGES : 0));
        CHECK(m.ring->step->n_window_pages <= count_held());
        finish_step(&m, m.ring);
        CHECK(count_held() <= SPAN);
    }
    CHECK(m.n_finished == 1 && count_held() == 0);
    mock_close(&m);
}

/* Three windows would fit, but would leave the chunks no pages. */
static void test_long_prompts_keep_whole_chunks_in_a_small_pool(void)
{
    mock_open(&m, windowed(4, 3 * SPAN), 1);
    for (int32_t i = 0; i < 4; i++)
        add_job(&m, 10 * STEP_TOKENS, 10 * STEP_TOKENS, 0);
    CHECK(run_all() == 4 * 10 && m.scheduler.n_preempted == 0);
    mock_close(&m);
}

/* The prompt in between passes through twice as many pages as the pool has. */
static void test_the_next_turn_of_a_chat_hits_after_another_long_prompt(void)
{
    for (int32_t n_kept = 0; n_kept <= 100; n_kept += 100) {
        mock_open(&m, windowed(2, 28), 1);
        CHECK(count_reused(400, 500, 500) == 0 && count_reused(900, 900, 0) == 0);
        /* A template may drop the reply, and the last tokens of the prompt with it. */
        CHECK(count_reused(600, 600, n_kept ? 500 : 395) == (n_kept ? 496 : 384));
        mock_close(&m);
    }
}

static void test_a_long_system_prompt_hits_while_its_last_window_is_in_the_pool(void)
{
    mock_open(&m, windowed(2, 28), 1);
    CHECK(count_reused(600, 620, 400) == 0);
    for (int32_t i = 0; i < 4; i++)
        CHECK(count_reused(900, 920, 400) == 400);
    mock_close(&m);
}

static void test_a_system_prompt_whose_window_was_evicted_misses_only_once(void)
{
    mock_open(&m, windowed(2, 28), 1);
    CHECK(count_reused(LONGEST, LONGEST, 200) == 0 && count_reused(LONGEST, LONGEST, 200) == 0);
    for (int32_t i = 0; i < 4; i++)
        CHECK(count_reused(LONGEST, LONGEST, 200) == 192);
    mock_close(&m);
}

static void test_prompts_that_arrive_together_compute_their_common_start_once(void)
{
    mock_open(&m, windowed(3, 3 * SPAN + STEP_PAGES), 1);
    for (int32_t i = 0; i < 3; i++)
        add_job(&m, 900, 900, 400);
    run_all();
    CHECK(m.jobs[0].n_fed == 900 && m.jobs[1].n_fed == 500 && m.jobs[2].n_fed == 500);
    mock_close(&m);
}

/* As bench does. */
static void test_sequences_that_hold_their_pages_go_back_to_their_depth(void)
{
    enum { DEPTH = 203, N_SEQS = 3 };
    struct limits limits = windowed(N_SEQS, 0);
    limits.caches_prefixes = false;
    limits.seqs_hold_pages = true;
    mock_open(&m, limits, 1);
    for (int32_t i = 0; i < N_SEQS; i++)
        add_job(&m, DEPTH, DEPTH, 0)->holds_pages = true;
    run_all();
    for (int32_t n_fed = 301; n_fed > 0; n_fed -= 150) {
        for (struct job *job = m.jobs; job < m.jobs + N_SEQS; job++) {
            struct sequence *seq = &job->sequence;
            for (seq->tokens.n = DEPTH; seq->tokens.n < DEPTH + n_fed;)
                id_list_push(&seq->tokens, token_of(job, seq->tokens.n));
            job->length = 600;
            job->n_fed = job->is_done = seq->is_stopped = false;
            seq->n_scheduled = DEPTH;
            seq->first_output = seq->tokens.n - 1;
            scheduler_add(&m.scheduler, seq);
        }
        run_all();
        CHECK(m.scheduler.n_preempted == 0 && m.jobs[N_SEQS - 1].n_fed == 600 - DEPTH);
    }
    for (int32_t i = 0; i < N_SEQS; i++)
        scheduler_release(&m.scheduler, &m.jobs[i].sequence);
    CHECK(count_held() == 0);
    mock_close(&m);
}

/* The memory of a cache, in pages of all layers. */
static double memory_of(const struct limits *l)
{
    double share = (double)l->window_share / WHOLE_SHARE;
    return (1 - share) * (double)limits_pages(l) + share * (double)limits_window_pages(l);
}

static bool fits(const struct limits *trial, const void *memory)
{
    return memory_of(trial) <= *(const double *)memory;
}

/* The cache is set beside one common pool in the same memory, from the least that a context takes
 * when no layer gives pages back. */
static void check_division(struct limits l)
{
    double share = (double)l.window_share / WHOLE_SHARE, n_context = pages_for(l.max_positions);
    double longest = (1 - share) * n_context + share * window_span(l.window);
    struct limits least = cache_size_at(&l, cache_size_least(&l));
    struct limits whole = cache_size_at(&l, cache_size_whole(&l));
    CHECK(memory_of(&least) <= n_context && limits_window_pages(&least) > window_span(l.window));
    CHECK(memory_of(&whole) == memory_of(&l));
    for (int32_t i = 0; i < 18; i++) {
        double memory = n_context * pow(1.3, i);
        struct limits has =
            cache_size_at(&l, cache_size_search(&l, cache_size_least(&l), cache_size_whole(&l) + 1,
                                                fits, &memory));
        CHECK(limits_pages(&has) >= n_context && fits(&has, &memory));
        for (int32_t n = PAGE_TOKENS; n <= l.max_positions; n *= 2) {
            double each =
                (1 - share) * pages_for(n) + share * min_i32(pages_for(n), window_span(l.window));
            double n_ideal = fmin(memory / each, l.max_seqs);
            double n_held = (double)cache_size_tokens(&has, n) / n;
            CHECK_MSG(n_held >= 0.49 * n_ideal || memory < 2 * longest,
                      "%.1f of %.1f sequences of %d", n_held, n_ideal, n);
        }
    }
}

static void test_sequences_of_any_length_get_half_of_a_common_pool_or_more(void)
{
    for (int32_t share = 64; share <= WHOLE_SHARE; share += 192)
        for (int32_t window = 128; window <= 4096; window *= 2)
            for (int32_t context = 8192; context <= 131072; context *= 4)
                check_division((struct limits){context, 64, 2048, .caches_prefixes = true,
                                               .max_in_flight = 2, .window = window,
                                               .window_share = share});
}

static void test_filling_memory_takes_nothing_from_the_full_layers(void)
{
    struct limits plain = {
        8192, 64, 512, .caches_prefixes = true, .window = 512, .window_share = 864};
    struct limits fills = plain;
    fills.fills_memory = true;
    for (int32_t n = 600; n < memory_of(&fills); n += n / 5) {
        double memory = n;
        struct limits a = cache_size_at(
            &plain, cache_size_search(&plain, 1, cache_size_whole(&plain) + 1, fits, &memory));
        struct limits b = cache_size_at(
            &fills, cache_size_search(&fills, 1, cache_size_whole(&fills) + 1, fits, &memory));
        CHECK(limits_pages(&b) == limits_pages(&a));
        CHECK(fits(&b, &memory) && memory_of(&b) > memory - 2);
    }
}

TEST_MAIN(TEST(test_random_loads_always_read_their_own_window),
          TEST(test_a_long_sequence_holds_its_window_and_what_is_in_flight),
          TEST(test_long_prompts_keep_whole_chunks_in_a_small_pool),
          TEST(test_the_next_turn_of_a_chat_hits_after_another_long_prompt),
          TEST(test_a_long_system_prompt_hits_while_its_last_window_is_in_the_pool),
          TEST(test_a_system_prompt_whose_window_was_evicted_misses_only_once),
          TEST(test_prompts_that_arrive_together_compute_their_common_start_once),
          TEST(test_sequences_that_hold_their_pages_go_back_to_their_depth),
          TEST(test_sequences_of_any_length_get_half_of_a_common_pool_or_more),
          TEST(test_filling_memory_takes_nothing_from_the_full_layers))
