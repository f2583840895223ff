#include "engine/engine.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engine/replicas/dispatcher.h"
#include "engine/replicas/leader.h"

static int32_t count_replicas(const struct engine *e)
{
    return comm_size(e->comm) / comm_size(e->worker->setup.comm);
}

void engine_open(struct engine *e, struct worker *worker, struct comm *job_comm)
{
    *e = (struct engine){job_comm, worker};
    if (count_replicas(e) > 1)
        e->dispatcher = dispatcher_open(worker, job_comm);
    else
        e->replica = replica_open(worker);
}

void engine_close(struct engine *e)
{
    if (e->dispatcher)
        dispatcher_close(e->dispatcher);
    else
        replica_close(e->replica);
    *e = (struct engine){0};
}

void engine_pause(struct engine *e)
{
    if (e->dispatcher)
        dispatcher_pause(e->dispatcher);
    else
        worker_dismiss(e->worker);
}

static void mail_to_rank_0(void *mail, const struct buffer *events)
{
    mail_send(mail, 0, events);
}

void engine_serve(struct worker *worker, struct comm *job_comm, bool (*resumes)(void *context),
                  void *context)
{
    if (comm_self(worker->setup.comm)->world_rank != 0) {
        do
            worker_serve(worker);
        while (resumes && resumes(context));
        return;
    }
    struct mail *mail = mail_open(job_comm);
    struct leader *leader = leader_open(worker, mail_to_rank_0, mail);
    do
        leader_serve(leader, mail);
    while (resumes && resumes(context));
    leader_close(leader);
    mail_close(mail);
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

static void add(struct engine *e, struct request *r, int32_t n_cached, int32_t replica)
{
    if (e->dispatcher)
        dispatcher_add(e->dispatcher, r, n_cached, replica);
    else
        replica_add(e->replica, r, n_cached);
}

bool engine_repeat(struct engine *e, struct request *r, int32_t n_cached, struct error *err)
{
    if (!check_request(e, r, err))
        return false;
    add(e, r, n_cached, ANY_REPLICA);
    return true;
}

bool engine_add(struct engine *e, struct request *r, struct error *err)
{
    return engine_repeat(e, r, 0, err);
}

void engine_cancel(struct engine *e, struct request *r)
{
    if (e->dispatcher)
        dispatcher_cancel(e->dispatcher, r);
    else
        replica_cancel(e->replica, r);
}

bool engine_is_busy(const struct engine *e)
{
    return e->dispatcher ? dispatcher_is_busy(e->dispatcher) : replica_is_busy(e->replica);
}

struct engine_stats engine_stats(const struct engine *e)
{
    return e->dispatcher ? dispatcher_stats(e->dispatcher) : replica_stats(e->replica);
}

bool engine_step(struct engine *e, struct error *err)
{
    return e->dispatcher ? dispatcher_step(e->dispatcher, err) : replica_step(e->replica, err);
}

bool engine_run(struct engine *e, struct error *err)
{
    while (engine_step(e, err))
        if (!engine_is_busy(e))
            return true;
    return false;
}

static void ignore_finish(struct request *r)
{
    (void)r;
}

bool engine_probe(struct engine *e, struct error *err)
{
    static const int32_t PROMPT[] = {0};
    int32_t n = count_replicas(e);
    struct request *requests = memory_zeroed((size_t)n, sizeof *requests);
    for (int32_t i = 0; i < n; i++) {
        requests[i] = (struct request){.prompt = PROMPT, .n_prompt = 1, .on_finish = ignore_finish};
        add(e, &requests[i], 0, i);
    }
    bool ok = engine_run(e, err);
    for (int32_t i = 0; i < n; i++)
        request_close(&requests[i]);
    free(requests);
    return ok;
}
