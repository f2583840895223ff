#include "engine/start/draft.h"

#include "base/json.h"
#include "base/log.h"
#include "engine/start/check_same.h"
#include "engine/start/model_text.h"
#include "engine/start/model_together.h"
#include "text/tokenizer/spelling.h"

#define SAME_VOCABULARY "a draft model needs the model's own vocabulary"

/* It is loaded, quantised and cached as the model is, but takes none of the model's files. */
static struct model_settings settings_of(const struct job_settings *job)
{
    const struct model_settings *m = &job->model;
    return (struct model_settings){.name = job->speculation.draft_model,
                                   .quantization = m->quantization,
                                   .dummy_weights = m->dummy_weights,
                                   .ignores_unsupported = m->ignores_unsupported,
                                   .kv_cache = m->kv_cache};
}

static bool check_spellings(const struct tokenizer *own, const struct tokenizer *wanted,
                            const char *own_name, const char *name, struct error *err)
{
    if (tokenizer_size(own) != tokenizer_size(wanted))
        return error_input(err, "%s has %d tokens, and %s has %d; " SAME_VOCABULARY, own_name,
                           tokenizer_size(own), name, tokenizer_size(wanted));
    bool ok = true;
    for (int32_t id = 0; ok && id < tokenizer_size(own); id++) {
        json_t *a = spelling_exact(own, id), *b = spelling_exact(wanted, id);
        ok = json_equal(a, b) ||
             error_input(err, "token %d is %s in %s, and %s in %s; " SAME_VOCABULARY, id,
                         json_brief(a).text, own_name, json_brief(b).text, name);
        json_decref(a);
        json_decref(b);
    }
    return ok;
}

/* Where both models have tokenizers, their embeddings may be padded to different sizes. */
static bool check_vocabulary(const struct model *draft, const struct model *model,
                             struct error *err)
{
    const char *own_name = draft->settings->name, *name = model->settings->name;
    struct tokenizer *own = NULL, *opened = NULL;
    bool ok =
        model_open_tokenizer(&own, draft->source, false, err) &&
        (!own || model->tokenizer || model_open_tokenizer(&opened, model->source, false, err));
    const struct tokenizer *wanted = opened ? opened : model->tokenizer;
    if (ok && own && wanted)
        ok = check_spellings(own, wanted, own_name, name, err);
    else if (ok && draft->config.vocab_size != model->config.vocab_size)
        ok = error_input(err, "%s has %d tokens, and %s has %d; " SAME_VOCABULARY, own_name,
                         draft->config.vocab_size, name, model->config.vocab_size);
    tokenizer_close(own);
    tokenizer_close(opened);
    return ok;
}

bool draft_open(struct draft *d, const struct job_settings *settings, const struct model *model,
                struct comm *comm, struct error *err)
{
    bool has_one = settings->speculation.draft_model != NULL;
    if (!comm_agree_on(comm, sha256_of(&has_one, sizeof has_one), "command line", err))
        return false;
    if (!has_one)
        return true;
    d->settings = settings_of(settings);
    struct model *m = &d->model;
    m->settings = &d->settings;
    if (!model_open_together(m, comm, HUB_VOCABULARY, 0, err) ||
        !comm_agree(comm, comm_self(comm)->world_rank != 0 || check_vocabulary(m, model, err),
                    err) ||
        !check_same_source(comm, m->source, &m->config, err) || !model_tie_equal_head(m, comm, err))
        return error_prefix(err, "--draft-model");
    log_info("drafting with %s: %d layers, %s weights", d->settings.name, m->config.n_layers,
             source_formats_name(m->source).text);
    return true;
}

int64_t draft_token_bytes(const struct draft *d)
{
    if (!d->model.source)
        return 0;
    struct worker_setup whole = model_worker_setup(&d->model, (struct layout){.tp = 1, .pp = 1}, 0);
    return worker_bytes_per_token(&whole);
}

const struct worker_setup *draft_worker_setup(struct draft *d, const struct plan *plan)
{
    if (!d->model.source || plan->stage < plan->layout.pp - 1)
        return NULL;
    d->setup = model_worker_setup(
        &d->model, (struct layout){.tp = plan->layout.tp, .pp = 1, .dp = 1}, plan->tp_rank);
    return &d->setup;
}
