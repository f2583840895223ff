/* perplexity: the text is tokenised once and cut into consecutive windows, each led by the BOS if
 * the tokenizer adds one. Every token of a window but its first is scored. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/progress.h"
#include "launcher/commands.h"
#include "launcher/job.h"
#include "launcher/output.h"
#include "launcher/prompt.h"

enum { DEFAULT_WINDOW = 1024 };

struct window {
    struct scoring *scoring;
    struct request request;
    double loss; /* a sum of its own, so that the total does not depend on the schedule */
};

struct scoring {
    int32_t window_size, n_windows, n_scored;
    struct id_list ids; /* the windows, end to end */
    struct window *windows;
    struct progress progress;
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

static void cut_windows(struct scoring *s, const struct id_list *text, int32_t bos_id,
                        int32_t max_windows)
{
    for (int32_t i = 0; i < text->n; i++) {
        bool starts_window = s->ids.n % s->window_size == 0;
        if (starts_window && max_windows > 0 && s->ids.n / s->window_size == max_windows)
            break;
        if (starts_window && bos_id >= 0)
            id_list_push(&s->ids, bos_id);
        id_list_push(&s->ids, text->ids[i]);
    }
    s->ids.n -= s->ids.n % s->window_size == 1;
    s->n_windows = (int32_t)ceil_div(s->ids.n, s->window_size);
    s->n_scored = s->ids.n - s->n_windows;
}

static bool read_windows(struct scoring *s, const struct job *job, struct error *err)
{
    const struct options *o = job->options;
    struct tokenizer *tokenizer = NULL;
    struct id_list text = {0}, special = {0};
    bool ok = model_open_tokenizer(&tokenizer, job->model.source, true, err) &&
              tokenizer_encode(&special, tokenizer, "", 0, true, err) &&
              prompt_encode_file(&text, tokenizer, o->text, false, err);
    if (ok) {
        /* All that a tokenizer adds to an empty text is its BOS, its EOS, or both. */
        bool adds_bos =
            special.n > 1 || (special.n == 1 && (special.ids[0] == job->model.config.bos_id ||
                                                 special.ids[0] != tokenizer_eos_id(tokenizer)));
        cut_windows(s, &text, adds_bos ? special.ids[0] : -1, o->max_windows);
    }
    id_list_close(&text);
    id_list_close(&special);
    tokenizer_close(tokenizer);
    return ok;
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct scoring *s = context;
    const struct options *o = job->options;
    s->window_size =
        o->context ? o->context : max_i32(min_i32(DEFAULT_WINDOW, job->model.context), 2);
    if (s->window_size > job->model.context)
        return error_input(err,
                           "--context is %d, and the model's context holds %d; lower it, or raise "
                           "--max-model-len",
                           s->window_size, job->model.context);
    if (!read_windows(s, job, err) ||
        !engine_check_ids(&job->model.config, s->ids.ids, s->ids.n, err))
        return false;
    if (s->n_scored == 0)
        return error_input(err, "%s is too short to score; give a longer text", o->text);

    /* Enough windows at once to fill the steps of every stage. */
    int32_t n_positions = min_i32(s->window_size, s->ids.n) - 1;
    int64_t n_at_once = 1 + job->layout.pp * ceil_div(DEFAULT_WINDOW / 2, n_positions);
    bool ok = model_limits(limits, o, job->layout, (int32_t)min_i64(n_at_once, s->n_windows),
                           n_positions, err);
    limits->prompt_logits = true;
    return ok;
}

static bool score_windows(struct scoring *s, struct engine *engine, struct error *err)
{
    s->windows = memory_zeroed((size_t)s->n_windows, sizeof *s->windows);
    for (int32_t i = 0; i < s->n_windows; i++) {
        struct window *w = &s->windows[i];
        int32_t first = i * s->window_size;
        *w = (struct window){s,
                             {.prompt = s->ids.ids + first,
                              .n_prompt = min_i32(s->window_size, s->ids.n - first) - 1,
                              .on_logits = score_token,
                              .context = w},
                             0};
        if (!engine_add(engine, &w->request, err))
            return false;
    }
    s->progress = progress_start("scoring", PROGRESS_ITEMS, 0, s->n_scored);
    bool ok = engine_run(engine, err);
    progress_finish(&s->progress);
    return ok;
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct scoring *s = context;
    if (!score_windows(s, &job->engine, err))
        return false;
    double loss = 0;
    for (int32_t i = 0; i < s->n_windows; i++)
        loss += s->windows[i].loss;
    loss /= s->n_scored;
    if (job->options->json)
        return output_json(json_pack("{s:f, s:f, s:i, s:i, s:i}", "perplexity", exp(loss), "loss",
                                     loss, "tokens", s->n_scored, "windows", s->n_windows,
                                     "context", s->window_size),
                           err);
    printf("perplexity %.4f over %d tokens, in %d window%s of up to %d\n", exp(loss), s->n_scored,
           s->n_windows, s->n_windows == 1 ? "" : "s", s->window_size);
    return true;
}

bool command_perplexity(const struct options *o, struct comm *comm, struct error *err)
{
    if (!o->text)
        return error_input(err, "there is no text to score; give --text FILE");
    struct scoring s = {0};
    bool ok = job_run(o, comm, &(struct job_work){true, false, prepare, run, &s}, err);
    for (int32_t i = 0; s.windows && i < s.n_windows; i++)
        request_close(&s.windows[i].request);
    free(s.windows);
    id_list_close(&s.ids);
    return ok;
}
