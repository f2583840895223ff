#include "launcher/windows.h"

#include "launcher/prompt.h"
#include "launcher/tokenizer_arg.h"

enum { DEFAULT_WINDOW = 1024 };

static void cut(struct windows *w, const struct id_list *text, int32_t bos_id, int64_t max_tokens)
{
    for (int32_t i = 0; i < text->n && w->ids.n < max_tokens; i++) {
        if (w->ids.n % w->size == 0 && bos_id >= 0)
            id_list_push(&w->ids, bos_id);
        id_list_push(&w->ids, text->ids[i]);
    }
    w->ids.n = (int32_t)min_i64(w->ids.n, max_tokens);
    w->ids.n -= w->ids.n % w->size == 1;
    w->n = (int32_t)ceil_div(w->ids.n, w->size);
}

static bool read_text(struct windows *w, const struct job *job, int64_t max_tokens,
                      struct error *err)
{
    struct tokenizer *tokenizer = NULL;
    struct id_list text = {0}, special = {0};
    bool ok = model_open_tokenizer(&tokenizer, job->model.source, true, err) &&
              tokenizer_encode(&special, tokenizer, "", 0, true, err) &&
              prompt_encode_file(&text, tokenizer, job->options->text, false, err);
    if (ok) {
        /* All that a tokenizer adds to an empty text is its BOS, its EOS, or both. */
        bool adds_bos =
            special.n > 1 || (special.n == 1 && (special.ids[0] == job->model.config.bos_id ||
                                                 special.ids[0] != tokenizer_eos_id(tokenizer)));
        cut(w, &text, adds_bos ? special.ids[0] : -1, max_tokens);
    }
    id_list_close(&text);
    id_list_close(&special);
    tokenizer_close(tokenizer);
    return ok;
}

bool windows_read(struct windows *w, struct limits *limits, const struct job *job,
                  int32_t max_tokens, struct error *err)
{
    const struct options *o = job->options;
    if (!o->text)
        return error_input(err, "there is no text to read; give --text FILE");
    w->size = o->context ? o->context : max_i32(min_i32(DEFAULT_WINDOW, job->model.context), 2);
    if (w->size > job->model.context)
        return error_input(err,
                           "--context is %d, and the model's context holds %d; lower it, or raise "
                           "--max-model-len",
                           w->size, job->model.context);
    int64_t in_windows = o->max_windows ? (int64_t)o->max_windows * w->size : INT32_MAX;
    if (!read_text(w, job, min_i64(max_tokens, in_windows), err) ||
        !engine_check_ids(&job->model.config, w->ids.ids, w->ids.n, err))
        return false;
    if (w->n == 0)
        return error_input(err, "%s is too short; give a longer text", o->text);

    /* Enough windows at once to fill the steps of every stage. */
    int32_t n_positions = min_i32(w->size, w->ids.n);
    int64_t n_at_once = 1 + job->layout.pp * ceil_div(DEFAULT_WINDOW / 2, n_positions);
    return model_limits(limits, o, job->layout, (int32_t)min_i64(n_at_once, w->n), n_positions,
                        err);
}

struct request windows_request(const struct windows *w, int32_t index)
{
    int32_t first = index * w->size;
    return (struct request){.prompt = w->ids.ids + first,
                            .n_prompt = min_i32(w->size, w->ids.n - first)};
}
