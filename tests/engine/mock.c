#include "tests/engine/mock.h"

#include <string.h>

#include "base/random.h"
#include "tests/support/check.h"

/* A step takes 1 s, and a token 1/16 s and more for each position before it. */
const struct step_costs COSTS = {
    {[COST_STEP] = 1, [COST_TOKEN] = 0.0625, [COST_PAIR] = 0.0625 / 64}};

int32_t token_of(const struct job *job, int32_t position)
{
    return (position < job->n_common ? 0 : 1000 * (job->number + 1)) + position + 1;
}

void mock_open(struct mock *m, struct limits limits, int32_t n_stages)
{
    *m = (struct mock){.limits = limits, .n_stages = n_stages};
    scheduler_open(&m->scheduler, &limits, n_stages);
    for (int32_t i = 0; i < n_stages; i++)
        microbatch_open(&m->ring[i], &m->scheduler);
}

void mock_close(struct mock *m)
{
    for (int32_t i = 0; i < m->n_jobs; i++)
        sequence_close(&m->jobs[i].sequence);
    for (int32_t i = 0; i < m->n_stages; i++)
        microbatch_close(&m->ring[i]);
    scheduler_close(&m->scheduler);
}

struct job *add_job(struct mock *m, int32_t n_prompt, int32_t length, int32_t n_common)
{
    struct job *job = &m->jobs[m->n_jobs];
    *job = (struct job){
        {.first_output = n_prompt - 1, .max_length = length + 1}, m->n_jobs++, length, n_common};
    for (int32_t i = 0; i < n_prompt; i++)
        id_list_push(&job->sequence.tokens, token_of(job, i));
    scheduler_add(&m->scheduler, &job->sequence);
    return job;
}

void score_prompt(struct job *job)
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
        REQUIRE(token != WRONG_TOKEN || !m->scheduler.paging.full.pages[page].is_listed);
        m->n_placeholders += token < 0;
        m->cache[page][position % PAGE_TOKENS] = token_resolve(token, m->chosen_before);
        m->scores[page][position % PAGE_TOKENS] = 0;
    }
}

static int32_t *window_slot(struct mock *m, const struct step *step, struct step_seq seq,
                            int32_t position)
{
    const int32_t *entry = step_page_table(step, &seq, true) + position / PAGE_TOKENS;
    REQUIRE(entry >= step_window_pages(step) && entry < step_words(step));
    REQUIRE(*entry >= 0 && *entry < limits_window_pages(&m->limits));
    return &m->window_cache[*entry][position % PAGE_TOKENS];
}

bool start_step(struct mock *m, struct microbatch *batch)
{
    const struct step *step = batch->step;
    bool has_step = scheduler_next(&m->scheduler, batch);
    for (int32_t i = 0; m->limits.window && i < step->n_seqs; i++) {
        struct step_seq seq = step_seqs(step)[i];
        for (int32_t t = 0, position = seq.first_position; t < seq.n_tokens; t++, position++) {
            int32_t token = step_tokens(step)[seq.first_token + t];
            *window_slot(m, step, seq, position) =
                token < 0 ? token_of((struct job *)batch->seqs[i], position) : token;
        }
    }
    return has_step;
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
    for (int32_t position = max_i32(seq.first_position + 1 - m->limits.window, 0);
         m->limits.window && position < n_right; position++)
        REQUIRE(*window_slot(m, step, seq, position) == token_of(job, position));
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
    if (!job->holds_pages)
        scheduler_release(&m->scheduler, &job->sequence);
    job->is_done = true;
    m->n_finished++;
}

void finish_step(struct mock *m, const struct microbatch *batch)
{
    const struct step *step = batch->step, largest = m->scheduler.largest;
    REQUIRE(step->n_seqs <= largest.n_seqs && step->n_tokens <= largest.n_tokens &&
            step->n_outputs <= largest.n_outputs && step->n_pages <= largest.n_pages &&
            step->n_window_pages <= largest.n_window_pages);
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
        struct step_seq seq = step_seqs(step)[i];
        output = attend(m, (struct job *)batch->seqs[i], step, seq, output);
        scheduler_land(&m->scheduler, batch->seqs[i], seq.first_position + seq.n_tokens);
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
            add_job(m, n_prompt, length,
                    draw(seed, n, m->limits.window ? 16 : 6) * PAGE_TOKENS - m->n_jobs % 3);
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

/* The pool may be as small as one window, which is less than a job ever gets. */
static void draw_window(struct limits *limits, uint64_t seed, uint64_t *n)
{
    limits->window = draw(seed, n, 4 * PAGE_TOKENS);
    limits->window_share = draw(seed, n, WHOLE_SHARE);
    limits->max_pages += limits->max_pages > 0 ? 20 * (draw(seed, n, 3) - 1) : 0;
    if (seed % 7 > 0)
        limits->max_window_pages = window_span(limits->window) + draw(seed, n, 16) - 1;
}

void run_random_load(struct totals *totals, uint64_t seed, bool has_window)
{
    static struct mock m;
    uint64_t n = 0;
    struct limits limits = {.max_positions = draw(seed, &n, (has_window ? 3 : 1) * MAX_LENGTH)};
    limits.max_seqs = draw(seed, &n, MAX_JOBS);
    limits.max_tokens = draw(seed, &n, seed % 2 ? 4 : 100);
    limits.prompt_logits = seed % 3 > 0;
    limits.caches_prefixes = seed % 5 > 0;
    limits.max_pages = seed % 7 < 2 ? 0 : limits_fewest_pages(&limits) + draw(seed, &n, 8) - 1;
    limits.drafts_ngrams = draw(seed, &n, 2) == 1;
    int32_t n_stages = draw(seed, &n, MAX_STAGES);
    bool overlaps = n_stages == 1 && draw(seed, &n, 3) > 1;
    limits.max_in_flight = n_stages + overlaps;
    if (has_window)
        draw_window(&limits, seed, &n);
    mock_open(&m, limits, n_stages);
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
            if (!start_step(&m, &m.ring[(oldest + n_in_flight) % m.n_stages]))
                break;
        }
    }
    CHECK_MSG(m.n_finished == MAX_JOBS && m.scheduler.paging.full.n_free == limits_pages(&limits) &&
                  m.scheduler.paging.window.pool.n_free == limits_window_pages(&limits),
              "seed %d stalled or lost pages", (int)seed);
    bool is_ample = limits.max_pages == 0 && limits.max_window_pages == 0;
    CHECK_MSG(!is_ample || m.scheduler.n_preempted == 0, "seed %d preempted", (int)seed);
    for (int32_t i = 0; is_ample && !limits.drafts_ngrams && i < MAX_JOBS; i++)
        CHECK(m.jobs[i].n_fed <= m.jobs[i].length);
    totals->n_preempted += m.scheduler.n_preempted;
    totals->n_reused += m.scheduler.paging.n_reused;
    totals->n_placeholders += m.n_placeholders;
    totals->n_accepted += m.n_accepted;
    totals->n_rejected += m.n_rejected;
    mock_close(&m);
}
