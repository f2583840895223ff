#include "engine/start/windows.h"

#include <stdlib.h>

#include "base/memory.h"
#include "text/text_file.h"

enum { DEFAULT_WINDOW = 1024, HELD_OUT_DIVISOR = 8, LEAST_HELD_OUT = 256, MOST_HELD_OUT = 4096 };

/* Fills the windows from the start of the text, and gives the number of its tokens that they took.
 */
static int32_t cut(struct windows *w, const int32_t *text, int32_t n, int32_t bos_id,
                   int64_t max_tokens)
{
    int32_t i = 0;
    for (; i < n && w->ids.n < max_tokens; i++) {
        if (w->ids.n % w->size == 0 && bos_id >= 0)
            id_list_push(&w->ids, bos_id);
        id_list_push(&w->ids, text[i]);
    }
    w->ids.n = (int32_t)min_i64(w->ids.n, max_tokens);
    w->ids.n -= w->ids.n % w->size == 1;
    return i;
}

static void cut_both(struct windows *w, struct windows *held_out, const struct id_list *text,
                     int32_t bos_id, int64_t max_tokens)
{
    int32_t n_spared =
        held_out ? min_i32(max_i32(text->n / (HELD_OUT_DIVISOR + 1), 2), MOST_HELD_OUT) : 0;
    int32_t n_taken = cut(w, text->ids, text->n - n_spared, bos_id, max_tokens);
    if (!held_out)
        return;
    held_out->size = w->size;
    cut(held_out, text->ids + n_taken, text->n - n_taken, bos_id,
        min_i32(max_i32(w->ids.n / HELD_OUT_DIVISOR, LEAST_HELD_OUT), MOST_HELD_OUT));
}

static bool read_text(struct windows *w, struct windows *held_out, const struct job *job,
                      const struct window_settings *settings, int64_t max_tokens, struct error *err)
{
    struct tokenizer *tokenizer = job->model.tokenizer;
    struct id_list text = {0}, special = {0};
    bool ok = tokenizer_encode(&special, tokenizer, "", 0, true, err) &&
              text_file_encode(&text, tokenizer, settings->text, false, err);
    if (ok) {
        /* All that a tokenizer adds to an empty text is its BOS, its EOS, or both. */
        bool adds_bos =
            special.n > 1 || (special.n == 1 && (special.ids[0] == job->model.config.bos_id ||
                                                 special.ids[0] != tokenizer_eos_id(tokenizer)));
        cut_both(w, held_out, &text, adds_bos ? special.ids[0] : -1, max_tokens);
    }
    id_list_close(&text);
    id_list_close(&special);
    return ok;
}

bool windows_read(struct windows *w, struct windows *held_out, struct limits *limits,
                  const struct job *job, const struct window_settings *settings, int32_t max_tokens,
                  struct error *err)
{
    if (!settings->text)
        return error_input(err, "there is no text to read; give --text FILE");
    w->size = settings->context ? settings->context
                                : max_i32(min_i32(DEFAULT_WINDOW, job->model.context), 2);
    if (w->size > job->model.context)
        return error_input(err,
                           "--context is %d, and the model's context holds %d; lower it, or raise "
                           "--max-model-len",
                           w->size, job->model.context);
    int64_t in_windows =
        settings->max_windows ? (int64_t)settings->max_windows * w->size : INT32_MAX;
    if (!read_text(w, held_out, job, settings, min_i64(max_tokens, in_windows), err) ||
        !engine_check_ids(&job->model.config, w->ids.ids, w->ids.n, err))
        return false;
    if (w->ids.n == 0)
        return error_input(err, "%s is too short; give a longer text", settings->text);
    if (held_out)
        return engine_check_ids(&job->model.config, held_out->ids.ids, held_out->ids.n, err) &&
               job_limits(limits, job->settings, job->layout, 1,
                          min_i32(w->size, max_i32(w->ids.n, held_out->ids.n)), err);

    /* Enough windows run at once to fill the steps of every stage of every replica. */
    int32_t n_positions = min_i32(w->size, w->ids.n);
    int64_t n_at_once = 1 + job->layout.pp * ceil_div(DEFAULT_WINDOW / 2, n_positions);
    return job_limits(limits, job->settings, job->layout,
                      (int32_t)min_i64(n_at_once * job->layout.dp, windows_count(w)), n_positions,
                      err);
}

void windows_close(struct windows *w)
{
    for (int32_t i = 0; w->requests && i < windows_count(w); i++)
        request_close(&w->requests[i]);
    free(w->requests);
    id_list_close(&w->ids);
}

struct request windows_request(const struct windows *w, int32_t index)
{
    int32_t first = index * w->size;
    return (struct request){.prompt = w->ids.ids + first,
                            .n_prompt = min_i32(w->size, w->ids.n - first)};
}

bool windows_run(struct windows *w, struct engine *engine, struct request pattern,
                 struct error *err)
{
    w->requests = memory_zeroed((size_t)windows_count(w), sizeof *w->requests);
    for (int32_t i = 0; i < windows_count(w); i++) {
        struct request window = windows_request(w, i);
        pattern.prompt = window.prompt;
        pattern.n_prompt = window.n_prompt;
        w->requests[i] = pattern;
        if (!engine_add(engine, &w->requests[i], err))
            return false;
    }
    return engine_run(engine, err);
}
