/* Lets a command choose the layout, where no flag gives one. */
#ifndef TRELLIS_ENGINE_START_LAYOUT_CHOICE_H
#define TRELLIS_ENGINE_START_LAYOUT_CHOICE_H

#include "engine/limits.h"
#include "shard/plan.h"

struct job;
struct job_work;

/* What a job's ranks have to offer. The bytes are those of the rank with the least. */
struct rank_room {
    bool is_gpu;
    int64_t bytes;
    int32_t per_host; /* as job_default_tp() gives it */
};

struct layout_choice {
    struct layout layout;
    struct limits limits; /* of each replica */
    char reason[96];      /* a clause that follows "because" */
};

/* Collective, once the back end is open. Replaces job->layout and *limits with rank 0's choice, if
 * the work makes one and every rank has the files for its share. */
void layout_choice_settle(struct job *job, struct limits *limits, const struct job_work *work,
                          bool is_gpu);

#endif
