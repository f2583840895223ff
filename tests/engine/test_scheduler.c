/* The scheduler against a mock engine, whose cache remembers each position's whole prefix. */
#include <string.h>

#include "base/random.h"
#include "engine/scheduler.h"
#include "tests/support/check.h"

enum { MAX_JOBS = 12, MAX_STAGES = 4, MAX_LENGTH = 80, MAX_PAGES = MAX_LENGTH / PAGE_TOKENS };
enum { MAX_ROWS = 200, WRONG_TOKEN = 999999 };

struct job {
    struct sequence sequence; /* first, so that the two pointers convert */
    int32_t number, length;
    int32_t n_common; /* its first tokens are those of every job */
    int32_t n_fed;
    bool is_done;
};

struct mock {
    struct limits limits;
    struct scheduler scheduler;
    struct microbatch ring[MAX_STAGES];
    struct job jobs[MAX_JOBS];
    int32_t n_stages, n_jobs, n_finished;
    int32_t chosen[MAX_ROWS], chosen_before[MAX_ROWS]; /* by output, of the last two steps */
    int64_t n_placeholders, n_accepted, n_rejected;

    /* The last token of a prefix names it. A score names the token that it is for. */
    int32_t cache[MAX_JOBS * MAX_PAGES][PAGE_TOKENS], scores[MAX_JOBS * MAX_PAGES][PAGE_TOKENS];
};

/* A step takes 1 s, and a token 1/16 s and more for each position before it. */
static const struct step_costs COSTS = {
    {[COST_STEP] = 1, [COST_TOKEN] = 0.0625, [COST_PAIR] = 0.0625 / 64}};

static int32_t token_of(const struct job *job, int32_t position)
{
    return (position < job->n_common ? 0 : 1000 * (job->number + 1)) + position + 1;
}

static void mock_open(struct mock *m, struct limits limits, int32_t n_stages)
{
    *m = (struct mock){.limits = limits, .n_stages = n_stages};
    scheduler_open(&m->scheduler, &limits, n_stages);
    for (int32_t i = 0; i < n_stages; i++)
        microbatch_open(&m->ring[i], &m->scheduler);
}

static void mock_close(struct mock *m)
{
    for (int32_t i = 0; i < m->n_jobs; i++)
        sequence_close(&m->jobs[i].sequence);
    for (int32_t i = 0; i < m->n_stages; i++)
        microbatch_close(&m->ring[i]);
    scheduler_close(&m->scheduler);
}

static struct job *add_job(struct mock *m, int32_t n_prompt, int32_t length, int32_t n_common)
{
    struct job *job = &m->jobs[m->n_jobs];
    *job = (struct job){
        {.first_output = n_prompt - 1, .max_length = length + 1}, m->n_jobs++, length, n_common};
    for (int32_t i = 0; i < n_prompt; i++)
        id_list_push(&job->sequence.tokens, token_of(job, i));
    scheduler_add(&m->scheduler, &job->sequence);
    return job;
}

static void score_prompt(struct job *job)
{
    job->sequence.n_scored = job->sequence.tokens.n - 1;
    job->sequence.first_output = 0;
}

/* Takes a position's logits, and the scores of any positions that were skipped before it. */
static void take_output(struct mock *m, struct job *job, const int32_t *pages, int32_t position)
{
    struct sequence *seq = &job->sequence;
    if (position < seq->n_scored)
        m->scores[pages[position / PAGE_TOKENS]][position % PAGE_TOKENS] =
            token_of(job, position + 1);
    for (int32_t i = seq->first_output; i < position; i++)
        REQUIRE(i < seq->n_scored &&
                m->scores[pages[i / PAGE_TOKENS]][i % PAGE_TOKENS] == token_of(job, i + 1));
    seq->first_output = position + 1;
    seq->is_stopped |= seq->first_output == job->length;
    if (seq->first_output == seq->tokens.n)
        id_list_push(&seq->tokens, token_of(job, seq->tokens.n));
}

static void append(struct mock *m, struct job *job, const struct step *step, struct step_seq seq)
{
    REQUIRE(seq.n_tokens > 0);
    job->n_fed += seq.n_tokens;
    for (int32_t i = 0, position = seq.first_position; i < seq.n_tokens; i++, position++) {
        int32_t page = step_pages(step)[seq.first_page + position / PAGE_TOKENS];
        REQUIRE(page >= 0 && page < limits_pages(&m->limits));
        int32_t token = step_tokens(step)[seq.first_token + i];
        REQUIRE(position < job->length);
        REQUIRE(token != WRONG_TOKEN || !m->scheduler.pool.pages[page].is_listed);
        m->n_placeholders += token < 0;
        m->cache[page][position % PAGE_TOKENS] = token_resolve(token, m->chosen_before);
        m->scores[page][position % PAGE_TOKENS] = 0;
    }
}

/* Returns the outputs that follow the sequence's own. */
static const int32_t *attend(struct mock *m, struct job *job, const struct step *step,
                             struct step_seq seq, const int32_t *output)
{
    const int32_t *pages = step_pages(step) + seq.first_page;
    int32_t end = seq.first_position + seq.n_tokens, n_right = 0;
    while (n_right < end &&
           m->cache[pages[n_right / PAGE_TOKENS]][n_right % PAGE_TOKENS] == token_of(job, n_right))
        n_right++;
    REQUIRE(n_right == end || (n_right > seq.first_position && job->sequence.n_drafts > 0));
    m->n_rejected += end - n_right;
    m->n_accepted += job->sequence.n_drafts - (end - n_right);
    for (int32_t i = 0, position = seq.first_position; position < end; i++, position++) {
        if (position < job->sequence.first_output)
            continue;
        REQUIRE(output < step_pages(step) && *output == seq.first_token + i);
        m->chosen[output++ - step_outputs(step)] = token_of(job, position + 1);
        if (position < n_right)
            take_output(m, job, pages, position);
    }
    return output;
}

static void settle(struct mock *m, struct job *job)
{
    if (job->is_done || !job->sequence.is_stopped || job->sequence.n_in_flight > 0)
        return;
    scheduler_retire(&m->scheduler, &job->sequence);
    scheduler_release(&m->scheduler, &job->sequence);
    job->is_done = true;
    m->n_finished++;
}

static void finish_step(struct mock *m, const struct microbatch *batch)
{
    const struct step *step = batch->step, largest = m->scheduler.largest;
    REQUIRE(step->n_seqs <= largest.n_seqs && step->n_tokens <= largest.n_tokens &&
            step->n_outputs <= largest.n_outputs && step->n_pages <= largest.n_pages);
    REQUIRE(m->scheduler.n_running <= m->limits.max_seqs);
    const int32_t *output = step_outputs(step);
    int32_t n_tokens = 0, n_pages = 0;
    memcpy(m->chosen_before, m->chosen, sizeof m->chosen);
    for (int32_t i = 0; i < step->n_seqs; i++) {
        struct step_seq seq = step_seqs(step)[i];
        REQUIRE(seq.first_token == n_tokens && seq.first_page == n_pages);
        append(m, (struct job *)batch->seqs[i], step, seq);
        n_tokens += seq.n_tokens;
        n_pages += pages_for(seq.first_position + seq.n_tokens);
    }
    for (int32_t i = 0; i < step->n_seqs; i++) {
        output = attend(m, (struct job *)batch->seqs[i], step, step_seqs(step)[i], output);
        scheduler_land(&m->scheduler, batch->seqs[i]);
        settle(m, (struct job *)batch->seqs[i]);
    }
    REQUIRE(n_tokens == step->n_tokens && n_pages == step->n_pages && output == step_pages(step));
}

static int32_t draw(uint64_t seed, uint64_t *n_drawn, int32_t most)
{
    return 1 + (int32_t)(random_bits(seed, (*n_drawn)++) % (uint64_t)most);
}

static void disturb(struct mock *m, uint64_t seed, uint64_t *n)
{
    while (m->n_jobs < MAX_JOBS && draw(seed, n, 3) > 1) {
        int32_t length = draw(seed, n, m->limits.max_positions), n_prompt = draw(seed, n, length);
        struct job *job =
            add_job(m, n_prompt, length, draw(seed, n, 6) * PAGE_TOKENS - m->n_jobs % 3);
        if (m->limits.prompt_logits && draw(seed, n, 3) > 1)
            score_prompt(job);
        job->sequence.n_words = draw(seed, n, 2) - 1;
    }
    int32_t victim = draw(seed, n, 40 * MAX_JOBS) - 1;
    if (victim < m->n_jobs) {
        m->jobs[victim].sequence.is_stopped = true;
        settle(m, &m->jobs[victim]);
    }
}

/* Gives some sequences drafts, of which one may be wrong. */
static void draft(struct mock *m, uint64_t seed, uint64_t *n)
{
    for (struct job *job = m->jobs; job < m->jobs + m->n_jobs; job++) {
        struct sequence *seq = &job->sequence;
        if (!seq->is_running || seq->n_in_flight > 0 || sequence_draft_room(seq) == 0)
            continue;
        seq->n_drafts = draw(seed, n, sequence_draft_room(seq) + 1) - 1;
        int32_t wrong = draw(seed, n, 2 * MAX_DRAFTS) - 1;
        for (int32_t i = 0; i < seq->n_drafts; i++)
            seq->drafts[i] = i == wrong ? WRONG_TOKEN : token_of(job, seq->tokens.n + i);
    }
}

struct totals {
    int64_t n_preempted, n_reused, n_placeholders, n_accepted, n_rejected;
};

static void run_random_load(struct totals *totals, uint64_t seed)
{
    static struct mock m;
    uint64_t n = 0;
    struct limits limits = {.max_positions = draw(seed, &n, MAX_LENGTH)};
    limits.max_seqs = draw(seed, &n, MAX_JOBS);
    limits.max_tokens = draw(seed, &n, seed % 2 ? 4 : 100);
    limits.prompt_logits = seed % 3 > 0;
    limits.caches_prefixes = seed % 5 > 0;
    limits.max_pages = seed % 7 < 2 ? 0 : limits_fewest_pages(&limits) + draw(seed, &n, 8) - 1;
    limits.drafts_ngrams = draw(seed, &n, 2) == 1;
    mock_open(&m, limits, draw(seed, &n, MAX_STAGES));
    bool overlaps = m.n_stages == 1 && draw(seed, &n, 3) > 1;
    if (overlaps)
        microbatch_open(&m.ring[m.n_stages++], &m.scheduler);
    m.scheduler.steady = seed % 13 < 3 ? &COSTS : NULL;
    m.scheduler.max_words = draw(seed, &n, 2 * MAX_JOBS);
    if (seed % 11 == 0) /* a step has too little room to list the pages of all who run */
        m.scheduler.largest.n_pages = limits_fewest_pages(&limits);
    for (int32_t oldest = 0, n_in_flight = 0; m.n_jobs < MAX_JOBS || n_in_flight > 0;) {
        disturb(&m, seed, &n);
        if (n_in_flight > 0) {
            finish_step(&m, &m.ring[oldest]);
            oldest = (oldest + 1) % m.n_stages;
            n_in_flight--;
        }
        for (; n_in_flight < m.n_stages; n_in_flight++) {
            m.scheduler.uses_placeholders = overlaps && n_in_flight > 0;
            if (limits.drafts_ngrams)
                draft(&m, seed, &n);
            if (!scheduler_next(&m.scheduler, &m.ring[(oldest + n_in_flight) % m.n_stages]))
                break;
        }
    }
    CHECK_MSG(m.n_finished == MAX_JOBS && m.scheduler.pool.n_free == limits_pages(&limits),
              "seed %d stalled or lost pages", (int)seed);
    for (int32_t i = 0; limits.max_pages == 0 && !limits.drafts_ngrams && i < MAX_JOBS; i++)
        CHECK(m.jobs[i].n_fed <= m.jobs[i].length);
    totals->n_preempted += m.scheduler.n_preempted;
    totals->n_reused += m.scheduler.n_reused;
    totals->n_placeholders += m.n_placeholders;
    totals->n_accepted += m.n_accepted;
    totals->n_rejected += m.n_rejected;
    mock_close(&m);
}

static void test_random_loads_always_read_their_own_prefix_and_scores(void)
{
    struct totals totals = {0};
    for (uint64_t seed = 0; seed < 4000; seed++)
        run_random_load(&totals, seed);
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
