#include "engine/start/layout_choice.h"

#include "base/log.h"
#include "engine/start/job.h"

static bool is_left_open(const struct job *job)
{
    struct layout given = job->settings->layout;
    return comm_size(job->comm) > 1 && !given.dp && !given.tp && !given.pp;
}

void layout_choice_settle(struct job *job, struct limits *limits, const struct job_work *work,
                          bool is_gpu)
{
    struct comm *comm = job->comm;
    if (!work->choose_layout || !comm_least(comm, is_left_open(job)))
        return;
    struct rank_room room = {is_gpu, comm_least(comm, job->backend->room_bytes(job->backend)),
                             job_default_tp(comm)};
    struct layout_choice choice = {0};
    if (job_is_rank_0(job))
        choice = work->choose_layout(job, room, work->context);
    comm_share_bytes(comm, &choice, sizeof choice);

    /* A host may have been given only the shards of its own stage. */
    struct error lack;
    if (choice.layout.dp > 1 && !comm_least(comm, job_has_own_files(job, choice.layout, &lack))) {
        choice = (struct layout_choice){job->layout, *limits,
                                        "a host lacks weight files that a replica would read"};
    }
    job->layout = choice.layout;
    *limits = choice.limits;
    log_info("chose --dp %d --tp %d --pp %d, because %s; any of those flags overrides this",
             choice.layout.dp, choice.layout.tp, choice.layout.pp, choice.reason);
}
