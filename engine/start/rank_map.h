/* The rank map says what each rank holds. A running job and a plan have the same records, which
 * JSON results show as they are. */
#ifndef TRELLIS_ENGINE_START_RANK_MAP_H
#define TRELLIS_ENGINE_START_RANK_MAP_H

#include "base/json.h"
#include "engine/worker.h"

/* The record of the rank that has setup->plan. Needs no comm and no back end. */
json_t *rank_map_entry(const struct worker_setup *setup, int32_t world_rank);

/* Collective. Adds each rank's host, device and transports to its record, where `ranks` has any. */
void rank_map_add_places(json_t *ranks, struct comm *comm, const struct backend *backend);

/* Collective over the job. Rank 0 gets every rank's record, with its host, device and transports,
 * and its replica if there are several. */
json_t *rank_map_collect(const struct worker_setup *setup, struct comm *job_comm);

/* Prints a record as one line of text, without the newline. */
void rank_map_print(const json_t *entry);

void rank_map_log(const json_t *ranks);

#endif
