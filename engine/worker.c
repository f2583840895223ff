#include "engine/worker.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engine/budget.h"
#include "engine/wiring.h"

static int64_t count_bytes(const struct worker_setup *s, int64_t n_full, int64_t n_in_window)
{
    struct kv_totals kv = kv_totals_of(&s->kv, &s->plan);
    return kv.bytes_per_token[STATE_FULL] * n_full + kv.bytes_per_token[STATE_WINDOW] * n_in_window;
}

void worker_set_limits(struct worker_setup *s, struct limits limits)
{
    s->limits = limits;
    s->limits.window = s->kv.window =
        limits.keeps_all_pages ? 0 : kv_useful_window(s->config, limits.max_positions);
    struct worker_setup whole = *s;
    whole.plan = plan_make(s->config, (struct layout){.tp = 1, .pp = 1}, 0);
    s->limits.window_share = (int32_t)ceil_div(
        count_bytes(&whole, 0, WHOLE_SHARE), count_bytes(&whole, 1, 1) + limits.draft_token_bytes);
}

int64_t worker_bytes_per_token(const struct worker_setup *s)
{
    return count_bytes(s, 1, 1);
}

int64_t worker_bytes_per_sequence(const struct worker_setup *s)
{
    return PAGE_TOKENS *
           count_bytes(s, pages_for(s->limits.max_positions), window_span(s->limits.window));
}

int64_t worker_cache_bytes(const struct worker_setup *s)
{
    return PAGE_TOKENS * count_bytes(s, limits_pages(&s->limits), limits_window_pages(&s->limits));
}

struct worker_setup worker_draft_setup(const struct worker_setup *setup)
{
    struct worker_setup draft = *setup->draft;
    draft.comm = setup->comm;
    draft.backend = setup->backend;
    draft.limits = setup->limits;
    draft.limits.prompt_logits = draft.limits.whole_logits = false;
    return draft;
}

/* Local: may fail on one rank alone, so it must not communicate. */
static bool build_share(struct worker *w, struct error *err)
{
    const struct worker_setup *s = &w->setup;
    struct backend *b = s->backend;
    struct decoder_limits limits = limits_of_decoder(&s->limits);
    int32_t n_pages[N_STATE_KINDS] = {(int32_t)limits_pages(&s->limits),
                                      (int32_t)limits_window_pages(&s->limits)};
    return decoder_weights_load(&w->weights, b, s->source, s->config, &s->plan,
                                s->limits.max_positions, err) &&
           kv_cache_open(&w->cache, b, &s->kv, &s->plan, n_pages, s->keeps_all_peaks, err) &&
           decoder_pass_record(&w->decoder_pass, b, s->config, &s->plan, &w->weights, &w->cache,
                               &limits, err);
}

static bool build_draft(struct worker *w, struct error *err)
{
    if (!w->setup.draft)
        return true;
    w->draft = memory_zeroed(1, sizeof *w->draft);
    *w->draft = (struct worker){worker_draft_setup(&w->setup), .is_draft = true};
    return build_share(w->draft, err) || error_prefix(err, "--draft-model");
}

static bool connect_ranks(struct worker *w, struct error *err)
{
    const struct worker_setup *s = &w->setup;
    struct program programs[2][N_DECODER_PROGRAMS] = {0};
    memcpy(programs[0], w->decoder_pass.programs, sizeof programs[0]);
    if (w->draft)
        memcpy(programs[1], w->draft->decoder_pass.programs, sizeof programs[1]);
    return wiring_connect(s->backend, s->comm, s->transport, s->plan.layout,
                          (struct program *)programs, 2 * N_DECODER_PROGRAMS, err);
}

static bool compile_programs(struct worker *w, struct error *err)
{
    struct backend *b = w->setup.backend;
    const struct decoder_pass *pass = &w->decoder_pass;
    w->head_step = memory_zeroed(1, step_bytes(&pass->programs[PROGRAM_HEAD].largest));
    bool ok = true;
    for (int32_t i = 0; ok && i < N_DECODER_PROGRAMS; i++)
        ok = b->compile(b, &w->executables[i], &pass->programs[i], err);
    size_t result_bytes = decoder_result_bytes(pass, pass->largest_sampling.n_outputs);
    size_t peak_bytes =
        w->clipping.peaks.table ? kv_cache_peak_bytes(&w->cache, &w->setup.plan) : 0;
    for (int32_t i = 0; ok && i < MOST_LAUNCHED; i++)
        ok = b->open_download(b, &w->landings[i].results, result_bytes, err) &&
             b->open_download(b, &w->landings[i].peaks, peak_bytes, err);
    return ok;
}

bool worker_open(struct worker *w, const struct worker_setup *setup, struct error *err)
{
    *w = (struct worker){.setup = *setup};
    if (kv_can_clip(&setup->kv))
        kv_scales_fill(&w->clipping.peaks, setup->config, 0);
    return budget_fit_cache(&w->setup, err) &&
           comm_agree(setup->comm, build_share(w, err) && build_draft(w, err), err) &&
           connect_ranks(w, err) &&
           comm_agree(setup->comm,
                      compile_programs(w, err) && (!w->draft || compile_programs(w->draft, err)),
                      err);
}

static void close_share(struct worker *w)
{
    for (int32_t i = 0; i < MOST_LAUNCHED; i++)
        free(w->landings[i].logits);
    buffer_close(&w->message);
    free(w->head_step);
    decoder_pass_close(&w->decoder_pass);
    kv_scales_close(&w->clipping.peaks);
    kv_cache_close(&w->cache);
    decoder_weights_close(&w->weights);
    *w = (struct worker){0};
}

void worker_close(struct worker *w)
{
    if (w->draft)
        close_share(w->draft);
    free(w->draft);
    close_share(w);
}
