/* perplexity: scores every token of each window but its first. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/output.h"
#include "base/progress.h"
#include "engine/start/windows.h"
#include "launcher/commands.h"
#include "perf/profile/profiler.h"

struct window {
    struct scoring *scoring;
    struct request request;
    double loss; /* a sum of its own, so that the total does not depend on the schedule */
};

struct scoring {
    const struct options *options;
    struct windows text;
    int32_t n_scored;
    struct window *windows;
    struct progress progress;
    struct profiler profiler;
};

static bool score_token(struct request *r, int32_t position, const struct logits *logits,
                        struct error *err)
{
    (void)err;
    struct window *w = r->context;
    w->loss -= logits_logprob(logits, r->prompt[position + 1]);
    progress_update(&w->scoring->progress, w->scoring->progress.done + 1);
    return true;
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct scoring *s = context;
    bool ok = windows_read(&s->text, limits, job, &s->options->windows, INT32_MAX, err);
    s->n_scored = s->text.ids.n - s->text.n;
    limits->prompt_logits = true;
    return ok;
}

static bool score_windows(struct scoring *s, struct engine *engine, struct error *err)
{
    s->windows = memory_zeroed((size_t)s->text.n, sizeof *s->windows);
    for (int32_t i = 0; i < s->text.n; i++) {
        struct window *w = &s->windows[i];
        *w = (struct window){s, windows_request(&s->text, i)};
        w->request.n_prompt--; /* the last token is only predicted */
        w->request.on_logits = score_token;
        w->request.context = w;
        if (!engine_add(engine, &w->request, err))
            return false;
    }
    s->progress = progress_start("scoring", PROGRESS_ITEMS, 0, s->n_scored);
    profiler_start(&s->profiler, PHASE_PREFILL);
    bool ok = engine_run(engine, err);
    profiler_stop(&s->profiler);
    progress_finish(&s->progress);
    return ok;
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct scoring *s = context;
    if (!score_windows(s, &job->engine, err))
        return false;
    double loss = 0;
    for (int32_t i = 0; i < s->text.n; i++)
        loss += s->windows[i].loss;
    loss /= s->n_scored;
    json_t *result =
        json_pack("{s:f, s:f, s:i, s:i, s:i}", "perplexity", exp(loss), "loss", loss, "tokens",
                  s->n_scored, "windows", s->text.n, "context", s->text.size);
    if (!s->options->json)
        printf("perplexity %.4f over %d tokens, in %d window%s of up to %d\n", exp(loss),
               s->n_scored, s->text.n, s->text.n == 1 ? "" : "s", s->text.size);
    bool ok = profiler_report(&s->profiler, result, err) &&
              (!s->options->json || output_json(json_incref(result), err));
    json_decref(result);
    return ok;
}

bool command_perplexity(const struct options *o, struct comm *comm, struct error *err)
{
    struct scoring s = {o, .profiler.is_on = o->profile};
    bool ok = profiler_run_job(&s.profiler, &o->job, comm,
                               &(struct job_work){USES_TOKENIZER, false, prepare, run, &s}, err);
    for (int32_t i = 0; s.windows && i < s.text.n; i++)
        request_close(&s.windows[i].request);
    free(s.windows);
    id_list_close(&s.text.ids);
    return ok;
}
