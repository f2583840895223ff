#include "engine/speculation.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

/* Drafts are used only for this gain or more, which also pays for the overlap that they cost. */
static const double LEAST_GAIN = 1.03;

/* An acceptance rate starts from a wider one, which counts for as much as PRIOR_TRIALS drafts. */
static const double FIRST_ACCEPTANCE = 0.7, PRIOR_TRIALS = 8;
static const float FADING = 0.98F;

/* A draft model that has seemed no gain for this many steps is tried again, on one sequence. */
enum { RETRY_PLANS = 64, RETRY_DRAFTS = 2, N_PASSES = 3 };

/* What the decoding of the sequences in hand is expected to give and to take. */
struct outlook {
    double n_tokens, seconds;
};

static double rate_of(struct outlook o)
{
    return o.n_tokens / o.seconds;
}

void speculation_open(struct speculation *sp, struct worker *worker, struct scheduler *scheduler,
                      const struct step_costs *costs)
{
    *sp = (struct speculation){&worker->setup.limits, scheduler, costs,
                               .n_plans_unused = RETRY_PLANS};
    sp->runs = memory_zeroed((size_t)scheduler->max_running, sizeof *sp->runs);
    if (worker->draft)
        draft_model_open(&sp->model, worker, scheduler);
}

void speculation_close(struct speculation *sp)
{
    draft_model_close(&sp->model);
    free(sp->runs);
    *sp = (struct speculation){0};
}

static double acceptance_rate(struct acceptance a, double prior)
{
    return (a.n_held + PRIOR_TRIALS * prior) / (a.n_tried + PRIOR_TRIALS);
}

static double model_chance(const struct speculation *sp, const struct request *r)
{
    return acceptance_rate(r->drafting.acceptance,
                           acceptance_rate(sp->acceptance, FIRST_ACCEPTANCE));
}

/* A step's rows for one sequence share their bans. */
static int32_t count_room(const struct speculation *sp, const struct request *r)
{
    int32_t room = min_i32(sequence_draft_room(&r->sequence),
                           r->sampler.bans_hold_until - r->sequence.tokens.n);
    return max_i32(min_i32(room, sp->limits->draft_length ? sp->limits->draft_length : MAX_DRAFTS),
                   0);
}

static bool takes_ngrams(const struct speculation *sp, const struct request *r)
{
    return ngrams_chance(&r->drafting.ngrams, 0) > (sp->model.worker ? model_chance(sp, r) : 0);
}

/* The sequences that could take drafts now, and what else the scheduler holds. */
struct survey {
    int32_t n_runs, n_steps; /* a pipeline divides the sequences among steps */
    bool has_drafts, has_prompts;
    struct outlook plain;
};

/* While prompts are being fed, a step's fixed time is spent on them in any case. */
static struct survey take_survey(struct speculation *sp)
{
    const struct scheduler *s = sp->scheduler;
    struct survey v = {0};
    for (struct sequence *seq = TAILQ_FIRST(&s->running); seq; seq = TAILQ_NEXT(seq, queue)) {
        struct request *r = request_of(seq);
        v.has_prompts |= seq->tokens.n - seq->n_scheduled > 1;
        v.has_drafts |= seq->n_drafts > 0 && (seq->n_in_flight == 0 || sp->limits->overlaps_steps);
        if (seq->n_drafts > 0 || (seq->n_in_flight > 0 && !sp->limits->overlaps_steps) ||
            count_room(sp, r) == 0)
            continue;
        if (sp->limits->drafts_ngrams)
            ngrams_update(&r->drafting.ngrams, &seq->tokens);
        sp->runs[v.n_runs++] = (struct draft_run){r};
        v.plain.seconds += step_costs_of_run(sp->costs, seq->tokens.n, 1, 1);
    }
    v.n_steps = (int32_t)ceil_div(v.n_runs, ceil_div(max_i32(s->n_running, 1), s->n_stages));
    v.plain.n_tokens = v.n_runs;
    v.plain.seconds += v.has_prompts ? 0 : v.n_steps * sp->costs->seconds[COST_STEP];
    return v;
}

/* Wants each n-gram draft whose chance for its time beats `least_rate`. */
static struct outlook want_ngrams(const struct speculation *sp, const struct survey *v,
                                  double least_rate)
{
    struct outlook o = v->plain;
    for (struct draft_run *run = sp->runs; run < sp->runs + v->n_runs; run++) {
        const struct request *r = run->request;
        int32_t room = takes_ngrams(sp, r) ? count_room(sp, r) : 0;
        double chance = 1, seconds = step_costs_of_token(sp->costs, r->sequence.tokens.n, true);
        for (run->n_wanted = 0; run->n_wanted < room; run->n_wanted++) {
            chance *= ngrams_chance(&r->drafting.ngrams, run->n_wanted);
            if (chance / seconds <= least_rate)
                break;
            o = (struct outlook){o.n_tokens + chance, o.seconds + seconds};
        }
    }
    return o;
}

/* Each pass raises the rate that a draft has to beat, towards the best that the step can reach. */
static struct outlook plan_ngrams(const struct speculation *sp, const struct survey *v)
{
    if (sp->limits->draft_length)
        return want_ngrams(sp, v, 0);
    struct outlook o = v->plain;
    for (int32_t pass = 0; pass < N_PASSES; pass++)
        o = want_ngrams(sp, v, rate_of(o));
    return rate_of(o) < LEAST_GAIN * rate_of(v->plain) ? want_ngrams(sp, v, INFINITY) : o;
}

/* The number of the draft model's steps, for the sequences that have no n-gram drafts. A pipeline
 * has to drain for them, and then to fill again. */
static int32_t plan_model(const struct speculation *sp, const struct survey *v, struct outlook o)
{
    const struct step_costs *own = &sp->model.timer.costs;
    int32_t best = 0, n_stages = sp->scheduler->n_stages;
    double best_rate = LEAST_GAIN * rate_of(o) * (n_stages + v->n_steps - 1) / n_stages;
    for (int32_t length = 1; length <= MAX_DRAFTS &&
                             (length + 1) * v->n_runs <= sp->scheduler->largest.n_seqs * v->n_steps;
         length++) {
        o.seconds += own->seconds[COST_STEP];
        for (const struct draft_run *run = sp->runs; run < sp->runs + v->n_runs; run++) {
            int32_t end = run->request->sequence.tokens.n;
            if (run->n_wanted > 0 || count_room(sp, run->request) < length)
                continue;
            o.n_tokens += pow(model_chance(sp, run->request), length);
            o.seconds +=
                step_costs_of_token(sp->costs, end, true) + step_costs_of_run(own, end, 1, 1);
        }
        if (rate_of(o) < best_rate && best > 0)
            break;
        best = rate_of(o) > best_rate ? length : best;
        best_rate = fmax(best_rate, rate_of(o));
    }
    return best;
}

/* Gives out the n-gram drafts, and leaves in sp->runs the sequences that have none. */
static int32_t give_ngrams(const struct speculation *sp, int32_t n_runs)
{
    int32_t n_left = 0;
    for (const struct draft_run *run = sp->runs; run < sp->runs + n_runs; run++) {
        struct request *r = run->request;
        r->drafting.n_from_model = 0;
        r->sequence.n_drafts = run->n_wanted;
        ngrams_guess(r->sequence.drafts, run->n_wanted, &r->drafting.ngrams, &r->sequence.tokens);
        constraint_trim_drafts(r);
        if (run->n_wanted == 0)
            sp->runs[n_left++] = *run;
    }
    return n_left;
}

/* Streams wait while the draft model catches up with a prompt, as they do for the model's chunks.
 */
static void run_model(struct speculation *sp, int32_t n_runs, int32_t length)
{
    const struct scheduler *s = sp->scheduler;
    double most = s->steady ? STEADY_OVER_FIXED * s->steady->seconds[COST_STEP] /
                                  sp->model.timer.costs.seconds[COST_TOKEN]
                            : INFINITY;
    for (struct draft_run *run = sp->runs; run < sp->runs + n_runs; run++)
        run->n_wanted = min_i32(length, count_room(sp, run->request));
    draft_model_run(&sp->model, sp->runs, n_runs,
                    (int32_t)fmin(most + n_runs * length, s->largest.n_tokens));
    for (const struct draft_run *run = sp->runs; run < sp->runs + n_runs; run++) {
        constraint_trim_drafts(run->request);
        run->request->drafting.n_from_model = run->request->sequence.n_drafts;
    }
    sp->n_plans_unused = 0;
}

/* Where steps overlap, the plan is made without the token that is being chosen, and only tells
 * whether that token is worth waiting for. */
bool speculation_prepare(struct speculation *sp, int32_t n_in_flight)
{
    if (!sp->limits->drafts_ngrams && !sp->model.worker)
        return true;
    struct survey v = take_survey(sp);
    bool lacks_tokens = sp->limits->overlaps_steps && n_in_flight > 0;
    if (v.n_runs == 0)
        return !(lacks_tokens && v.has_drafts);
    struct outlook o = plan_ngrams(sp, &v);
    int32_t length = !sp->model.worker          ? 0
                     : sp->limits->draft_length ? sp->limits->draft_length
                                                : plan_model(sp, &v, o);
    bool retries = sp->model.worker && length == 0 && ++sp->n_plans_unused > RETRY_PLANS;
    if (lacks_tokens)
        return !v.has_drafts && o.n_tokens == v.plain.n_tokens && length == 0 && !retries;

    int32_t n_left = give_ngrams(sp, v.n_runs);
    if (n_left == 0 || (length == 0 && !retries))
        return true;
    if (n_in_flight > 0)
        return v.has_drafts;
    run_model(sp, retries ? 1 : n_left, retries ? RETRY_DRAFTS : length);
    return true;
}

static void count_trials(struct acceptance *a, int32_t n_tried, int32_t n_held)
{
    *a = (struct acceptance){FADING * a->n_tried + (float)n_tried,
                             FADING * a->n_held + (float)n_held};
}

/* The draft model has fed itself all of its drafts but the last. */
void speculation_record(struct speculation *sp, struct request *r, int32_t n_accepted)
{
    struct sequence *seq = &r->sequence;
    sp->n_drafted += seq->n_drafts;
    sp->n_accepted += n_accepted;
    if (r->drafting.n_from_model == 0)
        return;
    int32_t n_tried = min_i32(n_accepted + 1, seq->n_drafts);
    count_trials(&r->drafting.acceptance, n_tried, n_accepted);
    count_trials(&sp->acceptance, n_tried, n_accepted);
    seq->n_drafted += min_i32(n_accepted, r->drafting.n_from_model - 1);
}
