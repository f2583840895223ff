/* The scheduler against a mock engine, whose cache remembers who wrote each position. */
#include "base/random.h"
#include "engine/scheduler.h"
#include "tests/support/check.h"

enum { MAX_JOBS = 12, MAX_STAGES = 4, MAX_LENGTH = 80, MAX_PAGES = MAX_LENGTH / PAGE_TOKENS };

struct job {
    struct sequence sequence; /* first, so that the two pointers convert */
    int32_t number, length, n_fed;
    int32_t pages[MAX_PAGES];
};

struct mock {
    struct limits limits;
    struct scheduler scheduler;
    struct batch ring[MAX_STAGES];
    struct job jobs[MAX_JOBS];
    int32_t n_stages, n_jobs, n_started, n_finished;
    int32_t cache[MAX_JOBS * MAX_PAGES][PAGE_TOKENS];
};

static int32_t token_of(const struct job *job, int32_t position)
{
    return 1000 * (job->number + 1) + position;
}

static void mock_open(struct mock *m, struct limits limits, int32_t n_stages)
{
    *m = (struct mock){.limits = limits, .n_stages = n_stages};
    scheduler_open(&m->scheduler, &limits, n_stages);
    for (int32_t i = 0; i < n_stages; i++)
        batch_open(&m->ring[i], &m->scheduler);
}

static void mock_close(struct mock *m)
{
    for (int32_t i = 0; i < m->n_jobs; i++)
        id_list_close(&m->jobs[i].sequence.tokens);
    for (int32_t i = 0; i < m->n_stages; i++)
        batch_close(&m->ring[i]);
    scheduler_close(&m->scheduler);
}

static void add_job(struct mock *m, int32_t n_prompt, int32_t length, bool prompt_logits)
{
    struct job *job = &m->jobs[m->n_jobs];
    *job = (struct job){.number = m->n_jobs++, .length = length};
    job->sequence = (struct sequence){.first_output = prompt_logits ? 0 : n_prompt - 1,
                                      .pages = job->pages,
                                      .n_pages = pages_for(length)};
    for (int32_t i = 0; i < n_prompt; i++)
        id_list_push(&job->sequence.tokens, token_of(job, i));
    scheduler_add(&m->scheduler, &job->sequence);
}

/* Feeds a sequence's share of a step, and returns the outputs that follow its own. */
static const int32_t *feed(struct mock *m, struct job *job, const struct step *step,
                           struct step_seq seq, const int32_t *output)
{
    const int32_t *pages = step_pages(step) + seq.first_page;
    REQUIRE(seq.n_tokens > 0 && seq.first_position == job->n_fed);
    m->n_started += job->n_fed == 0;
    for (int32_t token = seq.first_token; token < seq.first_token + seq.n_tokens; token++) {
        int32_t position = job->n_fed++, page = pages[position / PAGE_TOKENS];
        REQUIRE(page >= 0 && page < limits_pages(&m->limits));
        m->cache[page][position % PAGE_TOKENS] = step_tokens(step)[token];
        if (position >= job->sequence.first_output)
            REQUIRE(output < step_pages(step) && *output++ == token);
    }
    for (int32_t i = 0; i < job->n_fed; i++)
        REQUIRE(m->cache[pages[i / PAGE_TOKENS]][i % PAGE_TOKENS] == token_of(job, i));
    return output;
}

static void finish_step(struct mock *m, const struct batch *batch)
{
    const struct step *step = batch->step, largest = limits_largest_step(&m->limits);
    REQUIRE(step->n_seqs <= largest.n_seqs && step->n_tokens <= largest.n_tokens &&
            step->n_outputs <= largest.n_outputs && step->n_pages <= largest.n_pages);
    const int32_t *output = step_outputs(step);
    int32_t n_tokens = 0, n_pages = 0;
    for (int32_t i = 0; i < step->n_seqs; i++) {
        struct job *job = (struct job *)batch->seqs[i];
        struct step_seq seq = step_seqs(step)[i];
        REQUIRE(seq.first_token == n_tokens && seq.first_page == n_pages);
        output = feed(m, job, step, seq, output);
        n_tokens += seq.n_tokens;
        n_pages += pages_for(job->n_fed);
        REQUIRE(m->n_started - m->n_finished <= m->limits.max_seqs);
        if (job->n_fed == job->length) {
            scheduler_retire(&m->scheduler, &job->sequence);
            scheduler_release(&m->scheduler, &job->sequence);
            m->n_finished++;
        } else if (job->n_fed == job->sequence.tokens.n) {
            id_list_push(&job->sequence.tokens, token_of(job, job->n_fed));
        }
    }
    REQUIRE(n_tokens == step->n_tokens && n_pages == step->n_pages && output == step_pages(step));
}

static int32_t draw(uint64_t seed, uint64_t *n_drawn, int32_t most)
{
    return 1 + (int32_t)(random_bits(seed, (*n_drawn)++) % (uint64_t)most);
}

static void run_random_load(uint64_t seed)
{
    static struct mock m;
    uint64_t n = 0;
    struct limits limits = {.max_positions = draw(seed, &n, MAX_LENGTH)};
    limits.max_seqs = draw(seed, &n, MAX_JOBS);
    limits.max_tokens = draw(seed, &n, seed % 2 ? 4 : 100);
    limits.prompt_logits = seed % 3 == 0;
    mock_open(&m, limits, draw(seed, &n, MAX_STAGES));
    for (int32_t oldest = 0, n_in_flight = 0; m.n_jobs < MAX_JOBS || n_in_flight > 0;) {
        while (m.n_jobs < MAX_JOBS && draw(seed, &n, 3) > 1) {
            int32_t length = draw(seed, &n, limits.max_positions);
            add_job(&m, draw(seed, &n, length), length, limits.prompt_logits && m.n_jobs % 2);
        }
        if (n_in_flight > 0) {
            finish_step(&m, &m.ring[oldest]);
            oldest = (oldest + 1) % m.n_stages;
            n_in_flight--;
        }
        while (n_in_flight < m.n_stages &&
               scheduler_next(&m.scheduler, &m.ring[(oldest + n_in_flight) % m.n_stages]))
            n_in_flight++;
    }
    CHECK_MSG(m.n_finished == MAX_JOBS && m.scheduler.pool.n_free == limits_pages(&limits),
              "seed %d stalled or lost pages", (int)seed);
    mock_close(&m);
}

static void test_random_loads_feed_each_token_once_into_pages_of_its_own(void)
{
    for (uint64_t seed = 0; seed < 400; seed++)
        run_random_load(seed);
}

static void test_a_decoding_sequence_goes_before_an_older_prompt(void)
{
    static struct mock m;
    mock_open(&m, (struct limits){MAX_LENGTH, 2, 8}, 1);
    add_job(&m, 50, 50, false);
    add_job(&m, 1, 9, false);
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
            add_job(&m, n_jobs == 1 ? 24 : 1, 30, false);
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
    add_job(&m, 1, 80, false);
    add_job(&m, 1, 32, false);
    add_job(&m, 1, 16, false);
    CHECK(scheduler_next(&m.scheduler, m.ring) && m.ring->step->n_seqs == 1);
    mock_close(&m);
}

TEST_MAIN(TEST(test_random_loads_feed_each_token_once_into_pages_of_its_own),
          TEST(test_a_decoding_sequence_goes_before_an_older_prompt),
          TEST(test_one_prompt_or_a_few_decodes_keep_every_stage_busy),
          TEST(test_a_short_sequence_does_not_overtake_one_that_waits_for_pages))
