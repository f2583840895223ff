#include "perf/links/survey.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engine/start/job.h"

/* Collective. A link is reported by the first of its ranks in host order. */
static bool run_round(struct link_survey *survey, struct link_pattern pattern,
                      const struct device_settings *device, struct comm *comm, struct error *err)
{
    int32_t self = comm_self(comm)->ordered_rank, n_ranks = comm_size(comm), n = pattern.group_size;
    int32_t last = n == 1 ? pattern.partner : self % n == 0 ? self + n - 1 : -1;
    if (comm_least(comm, last < 0))
        return true;
    struct surveyed_link mine = {.is_gather = n > 1, .first = self, .last = last};
    if (!link_time(&mine.timing, pattern, device, comm, err))
        return false;
    mine.crosses_hosts = last >= 0 && comm_place_at(comm, last)->host != comm_self(comm)->host;
    struct surveyed_link *all = memory_zeroed((size_t)n_ranks, sizeof *all);
    comm_collect(comm, all, &mine, sizeof mine);
    survey->links =
        memory_resize(survey->links, (size_t)survey->n_links + (size_t)n_ranks, sizeof *all);
    for (int32_t rank = 0; rank < n_ranks; rank++)
        if (all[rank].last > all[rank].first)
            survey->links[survey->n_links++] = all[rank];
    free(all);
    return true;
}

/* Neighbours pair up from member 0 in one round and from member 1 in the other, so that the two
 * cover every link of a pipeline. */
static int32_t partner_in_host(const struct comm *comm, int32_t round)
{
    const struct comm_place *self = comm_self(comm);
    int32_t side = self->local_rank % 2 == round ? 1 : -1;
    return range_has((struct range){0, self->n_local_ranks}, self->local_rank + side)
               ? self->ordered_rank + side
               : -1;
}

/* The first ranks of neighbouring hosts pair up, starting from host `round`, which is 0 or 1. */
static int32_t partner_on_next_host(const struct comm *comm, int32_t round)
{
    const struct comm_place *self = comm_self(comm);
    int32_t there = self->ordered_rank + (self->host % 2 == round ? self->n_local_ranks : -1);
    if (self->local_rank > 0 || !range_has((struct range){0, comm_size(comm)}, there))
        return -1;
    return there - comm_place_at(comm, there)->local_rank;
}

/* The smallest stage that no host can hold, or 1 in a job of one host. */
static int32_t group_across_hosts(const struct comm *comm)
{
    int32_t most = 0;
    for (int32_t rank = 0; rank < comm_size(comm); rank++)
        most = max_i32(most, comm_place_of_rank(comm, rank)->n_local_ranks);
    for (int32_t size = most + 1; size <= comm_size(comm); size++)
        if (comm_size(comm) % size == 0)
            return size;
    return 1;
}

bool link_survey_run(struct link_survey *survey, const struct device_settings *device,
                     struct comm *comm, struct error *err)
{
    const struct link_pattern rounds[] = {
        {1, partner_in_host(comm, 0)},      {1, partner_in_host(comm, 1)},
        {job_default_tp(comm), -1},         {1, partner_on_next_host(comm, 0)},
        {1, partner_on_next_host(comm, 1)}, {group_across_hosts(comm), -1}};
    for (int32_t i = 0; i < COUNT_OF(rounds); i++)
        if (!run_round(survey, rounds[i], device, comm, err))
            return false;
    return true;
}

void link_survey_close(struct link_survey *survey)
{
    free(survey->links);
    *survey = (struct link_survey){0};
}
