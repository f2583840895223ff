#include "engine/engine.h"

void engine_open(struct engine *e, struct worker *worker)
{
    *e = (struct engine){worker->setup.comm, worker, replica_open(worker)};
}

void engine_close(struct engine *e)
{
    replica_close(e->replica);
    *e = (struct engine){0};
}

/* The last token chosen is never fed back. */
static int64_t count_positions(const struct request *r)
{
    return (int64_t)r->n_prompt + max_i32(r->max_tokens - 1, 0);
}

bool engine_check_ids(const struct model_config *config, const int32_t *ids, int32_t n,
                      struct error *err)
{
    for (int32_t i = 0; i < n; i++)
        if (ids[i] < 0 || ids[i] >= config->vocab_size)
            return error_input(err,
                               "token id %d is outside the model's vocabulary of %d; use ids and a "
                               "tokenizer that belong to this model",
                               ids[i], config->vocab_size);
    return true;
}

static bool check_request(const struct engine *e, const struct request *r, struct error *err)
{
    const struct worker_setup *setup = &e->worker->setup;
    if (r->n_prompt == 0 || count_positions(r) > setup->limits.max_positions)
        return error_input(err,
                           "a prompt of %d tokens and %d more does not fit in 1 to %d positions",
                           r->n_prompt, r->max_tokens, setup->limits.max_positions);
    return engine_check_ids(setup->config, r->prompt, r->n_prompt, err);
}

bool engine_repeat(struct engine *e, struct request *r, int32_t n_cached, struct error *err)
{
    if (!check_request(e, r, err))
        return false;
    replica_add(e->replica, r, n_cached);
    return true;
}

bool engine_add(struct engine *e, struct request *r, struct error *err)
{
    return engine_repeat(e, r, 0, err);
}

void engine_cancel(struct engine *e, struct request *r)
{
    replica_cancel(e->replica, r);
}

bool engine_is_busy(const struct engine *e)
{
    return replica_is_busy(e->replica);
}

struct engine_stats engine_stats(const struct engine *e)
{
    return replica_stats(e->replica);
}

bool engine_step(struct engine *e, struct error *err)
{
    return replica_step(e->replica, err);
}

bool engine_run(struct engine *e, struct error *err)
{
    while (engine_step(e, err))
        if (!engine_is_busy(e))
            return true;
    return false;
}
