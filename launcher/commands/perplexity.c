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

struct scoring {
    const struct options *options;
    struct windows text;
    double *losses; /* a sum for each window, so that the total does not depend on the schedule */
    struct progress progress;
    struct profiler profiler;
};

static void score_token(struct request *r, int32_t index, const struct scores *scores)
{
    (void)index;
    struct scoring *s = r->context;
    s->losses[r - s->text.requests] -= scores->logprob;
    progress_update(&s->progress, s->progress.done + 1);
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct scoring *s = context;
    bool ok = windows_read(&s->text, NULL, limits, job, &s->options->windows, INT32_MAX, err);
    limits->prompt_logits = true;
    return ok;
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct scoring *s = context;
    int32_t n_windows = windows_count(&s->text), n_scored = s->text.ids.n - n_windows;
    s->losses = memory_zeroed((size_t)n_windows, sizeof *s->losses);
    s->progress = progress_start("scoring", PROGRESS_ITEMS, 0, n_scored);
    profiler_start(&s->profiler, PHASE_PREFILL);
    bool ok = windows_run(&s->text, &job->engine,
                          (struct request){.on_prompt_token = score_token, .context = s}, err);
    profiler_stop(&s->profiler);
    progress_finish(&s->progress);
    if (!ok)
        return false;
    double loss = 0;
    for (int32_t i = 0; i < n_windows; i++)
        loss += s->losses[i];
    loss /= n_scored;
    json_t *result = json_pack("{s:f, s:f, s:i, s:i, s:i}", "perplexity", exp(loss), "loss", loss,
                               "tokens", n_scored, "windows", n_windows, "context", s->text.size);
    if (!s->options->json)
        printf("perplexity %.4f over %d tokens, in %d window%s of up to %d\n", exp(loss), n_scored,
               n_windows, n_windows == 1 ? "" : "s", s->text.size);
    ok = profiler_report(&s->profiler, result, err) &&
         (!s->options->json || output_json(json_incref(result), err));
    json_decref(result);
    return ok;
}

bool command_perplexity(const struct options *o, struct comm *comm, struct error *err)
{
    struct scoring s = {o, .profiler.is_on = o->profile};
    bool ok = profiler_run_job(&s.profiler, &o->job, comm,
                               &(struct job_work){USES_TOKENIZER, false, prepare, run, &s}, err);
    free(s.losses);
    windows_close(&s.text);
    return ok;
}
