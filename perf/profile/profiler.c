#include "perf/profile/profiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

struct order {
    enum { ORDER_START, ORDER_STOP, ORDER_COLLECT, ORDER_REPORT, ORDER_LEAVE } kind;
    enum phase phase;
};

/* This process's resident memory, or 0 where there is no /proc. */
static int64_t resident_bytes(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    const char *second = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    fclose(file);
    return second ? strtoll(second, NULL, 10) * sysconf(_SC_PAGESIZE) : 0;
}

/* Collective. */
static struct rank_usage *collect(const struct op_profile *own, const struct backend *b,
                                  struct ceilings ceilings, struct comm *comm, bool leads)
{
    struct rank_usage mine = {.memory_bytes = b->taken_bytes(b),
                              .resident_bytes = resident_bytes(),
                              .ceilings = ceilings,
                              .leads = leads};
    memcpy(mine.phases, own->phases, sizeof mine.phases);
    struct rank_usage *ranks = memory_zeroed((size_t)comm_size(comm), sizeof *ranks);
    comm_collect(comm, ranks, &mine, sizeof mine);
    return ranks;
}

static double longest_s(void *comm, double own_s)
{
    return (double)comm_most(comm, (int64_t)(own_s * 1e9)) * 1e-9;
}

bool profile_report(json_t *result, const struct op_profile *own, struct backend *b,
                    struct comm *comm, bool leads, struct error *err)
{
    struct ceilings ceilings = {0};
    struct barrier barrier = {longest_s, comm};
    if (!comm_agree(comm, b->ceilings(b, &ceilings, &barrier, err), err))
        return error_prefix(err, "measuring the limits for --profile");
    struct rank_usage *ranks = collect(own, b, ceilings, comm, leads);
    if (comm_self(comm)->world_rank == 0) {
        struct buffer text = {0};
        json_object_set_new(result, "profile", profile_describe(&text, ranks, comm_size(comm)));
        fflush(stdout);
        fputs(text.data, stderr);
        buffer_close(&text);
    }
    free(ranks);
    return true;
}

static void post(const struct job *job, const void *block, size_t n)
{
    struct error err;
    if (!comm_post(job->comm, block, n, job->layout.pp, &err))
        comm_abort(job->comm, &err);
}

/* Passes the order on, if this is rank 0. */
static void announce(const struct profiler *p, struct order order)
{
    if (comm_self(p->job->comm)->world_rank != 0)
        return;
    engine_pause(&p->job->engine);
    post(p->job, &order, sizeof order);
}

void profiler_start(struct profiler *p, enum phase phase)
{
    if (!p->is_on)
        return;
    announce(p, (struct order){ORDER_START, phase});
    p->job->backend->profile = &p->own;
    op_profile_start(&p->own, phase);
}

void profiler_stop(struct profiler *p)
{
    if (!p->is_on || !p->job->backend->profile)
        return;
    op_profile_stop(&p->own);
    p->job->backend->profile = NULL;
    announce(p, (struct order){ORDER_STOP});
}

static bool leads_replica(const struct job *job)
{
    return comm_self(job->replica_comm)->world_rank == 0;
}

struct rank_usage *profiler_collect(struct profiler *p)
{
    announce(p, (struct order){ORDER_COLLECT});
    return collect(&p->own, p->job->backend, (struct ceilings){0}, p->job->comm,
                   leads_replica(p->job));
}

bool profiler_report(struct profiler *p, json_t *result, struct error *err)
{
    if (!p->is_on)
        return true;
    announce(p, (struct order){ORDER_REPORT});
    return profile_report(result, &p->own, p->job->backend, p->job->comm, leads_replica(p->job),
                          err);
}

/* A failed report is left to rank 0, which holds the same error. */
static bool obey_order(void *profiler)
{
    struct profiler *p = profiler;
    struct order order;
    struct error err;
    size_t n = 0;
    if (!comm_take(p->job->comm, &order, sizeof order, &n, &err))
        comm_abort(p->job->comm, &err);
    if (order.kind == ORDER_START)
        profiler_start(p, order.phase);
    else if (order.kind == ORDER_STOP)
        profiler_stop(p);
    else if (order.kind == ORDER_COLLECT)
        free(profiler_collect(p));
    else if (order.kind == ORDER_REPORT && !profiler_report(p, NULL, &err))
        return true;
    return order.kind != ORDER_LEAVE;
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    const struct profiler *p = context;
    return p->work->prepare(limits, job, p->work->context, err);
}

static bool run_everywhere(struct job *job, void *context, struct error *err)
{
    struct profiler *p = context;
    p->job = job;
    if (comm_self(job->comm)->world_rank != 0) {
        engine_serve(&job->worker, job->comm, obey_order, p);
        return comm_agree(job->comm, true, err);
    }
    engine_open(&job->engine, &job->worker, job->comm);
    bool ok = p->work->run(job, p->work->context, err);
    engine_close(&job->engine);
    post(job, &(struct order){ORDER_LEAVE}, sizeof(struct order));
    return comm_agree(job->comm, ok, err);
}

bool profiler_run_job(struct profiler *p, const struct job_settings *settings, struct comm *comm,
                      const struct job_work *work, struct error *err)
{
    if (!comm_agree_on(comm, sha256_of(&p->is_on, sizeof p->is_on), "command line", err))
        return false;
    p->work = work;
    struct job_work wrapped = {work->text_uses, work->shows_ranks, prepare, .context = p,
                               .run_everywhere = run_everywhere};
    return job_run(settings, comm, p->is_on ? &wrapped : work, err);
}
