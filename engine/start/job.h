/* The start-up and shut-down that every command which runs a model shares.
 *
 * Local phases alternate with agreements, so a failure anywhere reaches every rank. Rank 0 reads
 * the user's input before any weight is loaded, and the engine is sized for just that work. */
#ifndef TRELLIS_ENGINE_START_JOB_H
#define TRELLIS_ENGINE_START_JOB_H

#include "engine/engine.h"
#include "engine/start/draft.h"
#include "engine/start/layout_choice.h"

struct job {
    const struct job_settings *settings;
    struct comm *comm;
    struct model model;
    struct draft draft;
    struct layout layout;
    struct comm *replica_comm; /* the worker's: `comm` itself, or with replicas a part of it */
    struct backend *backend;
    struct worker worker;
    struct engine engine; /* on rank 0 */
    json_t *ranks;        /* on rank 0: what each rank holds, for JSON results */
};

static inline bool job_is_rank_0(const struct job *job)
{
    return comm_self(job->comm)->world_rank == 0;
}

/* A command's own part, which runs on rank 0 alone. */
struct job_work {
    unsigned text_uses; /* a set of enum text_use */
    bool shows_ranks;   /* the command prints the rank map, so the job does not log it */

    /* Reads the input and sets the limits. Only the model, its tokenizer and the layout are ready.
     */
    bool (*prepare)(struct limits *limits, const struct job *job, void *context, struct error *err);
    bool (*run)(struct job *job, void *context, struct error *err);
    void *context;

    /* If set, is called after a successful run, with the peaks of the whole job's cache. */
    bool (*use_peaks)(struct job *job, struct kv_scales *peaks, void *context, struct error *err);

    /* If set, every rank calls this in place of `run`, and drives its own worker: no engine is
     * opened and no step is posted. It must fail on every rank alike. */
    bool (*run_everywhere)(struct job *job, void *context, struct error *err);

    /* If set, is called after `prepare` in a job of several ranks whose flags give no layout. The
     * back end is open by then, and no weight is loaded. */
    struct layout_choice (*choose_layout)(const struct job *job, struct rank_room room,
                                          void *context);
};

/* Collective. Starts a job, does the work and shuts down. A failure of `run` is returned on rank 0
 * alone. */
MUST_CHECK bool job_run(const struct job_settings *settings, struct comm *comm,
                        const struct job_work *work, struct error *err);

/* Collective, and fails on every rank unless all are `ok`. Gives the peaks of the whole job's cache
 * so far. Close them in either case. */
MUST_CHECK bool job_read_peaks(struct kv_scales *peaks, const struct job *job, bool ok,
                               struct error *err);

/* The limits of each replica, for a job of at most n_seqs sequences of n_positions each, within
 * what the settings allow. */
MUST_CHECK bool job_limits(struct limits *limits, const struct job_settings *settings,
                           struct layout layout, int32_t n_seqs, int32_t n_positions,
                           struct error *err);

/* Completes the limits that a `prepare` gave, for the settings and the kind of device. */
struct limits job_limits_on(struct limits limits, const struct job_settings *settings,
                            struct layout layout, bool on_gpus);

/* Whether this rank can open the weight files of its share in a layout. */
MUST_CHECK bool job_has_own_files(const struct job *job, struct layout layout, struct error *err);

/* The size of the largest stage that keeps every stage inside a host. */
int32_t job_default_tp(const struct comm *comm);

/* Collective, and fails on every rank alike. Checks the layout, the model and the files of each
 * rank's share as a job would, without loading the weights. */
MUST_CHECK bool job_check_model(const struct job_settings *settings, struct comm *comm,
                                struct error *err);

#endif
