/* A mock engine for the scheduler, whose cache remembers each position's whole prefix. */
#ifndef TRELLIS_TESTS_ENGINE_MOCK_H
#define TRELLIS_TESTS_ENGINE_MOCK_H

#include "engine/scheduler.h"

enum { MAX_JOBS = 12, MAX_STAGES = 4, MAX_LENGTH = 80, LONGEST = 960 };
enum { MAX_PAGES = LONGEST / PAGE_TOKENS, MAX_ROWS = 200, WRONG_TOKEN = 999999 };

struct job {
    struct sequence sequence; /* first, so that the two pointers convert */
    int32_t number, length;
    int32_t n_common; /* its first tokens are those of every job */
    int32_t n_fed;
    bool is_done, holds_pages;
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
    int32_t window_cache[MAX_JOBS * MAX_PAGES][PAGE_TOKENS];
};

struct totals {
    int64_t n_preempted, n_reused, n_placeholders, n_accepted, n_rejected;
};

extern const struct step_costs COSTS;

void mock_open(struct mock *m, struct limits limits, int32_t n_stages);
void mock_close(struct mock *m);

int32_t token_of(const struct job *job, int32_t position);
struct job *add_job(struct mock *m, int32_t n_prompt, int32_t length, int32_t n_common);
void score_prompt(struct job *job);

/* Schedules a step, and writes to the windowed layers at once. A page that an earlier step in
 * flight still reads must therefore not be in it. */
bool start_step(struct mock *m, struct microbatch *batch);
void finish_step(struct mock *m, const struct microbatch *batch);

void run_random_load(struct totals *totals, uint64_t seed, bool has_window);

#endif
