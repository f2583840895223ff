/* Decides which replica runs a request, and when. A pure state machine: it neither computes nor
 * communicates, and no choice that it makes can change a result.
 *
 * A request waits until some replica has room, so replicas take work at the pace at which they do
 * it. It then goes to the idlest with room, or to one that has more of its prompt in the cache and
 * is not much busier. What the caches hold is a guess, from the tokens that each was sent. */
#ifndef TRELLIS_ENGINE_REPLICAS_ROUTER_H
#define TRELLIS_ENGINE_REPLICAS_ROUTER_H

#include <stdint.h>

#include "base/sha256.h"

struct router_tokens {
    struct digest scope;
    const int32_t *ids;
    int32_t n;
};

/* Where a request runs, and the work that it has left there. */
struct assignment {
    int32_t replica;
    int32_t n_to_prefill, n_to_decode; /* tokens */
};

struct router_capacity {
    int64_t n_seqs;      /* that run at once */
    int64_t n_pages;     /* of the prefix cache, or 0 without one */
    int64_t step_tokens; /* in one step of every stage */
};

struct router;

/* Copies `capacities` [replica]. */
struct router *router_open(const struct router_capacity *capacities, int32_t n_replicas);
void router_close(struct router *router);

/* Places a request, unless no replica has room. */
bool router_place(struct router *router, struct assignment *route, struct router_tokens prompt,
                  int32_t max_tokens);

/* Counts a request that must run on a given replica. */
struct assignment router_pin(struct router *router, int32_t replica, int32_t n_to_prefill,
                             int32_t max_tokens);

/* The request has chosen a token, so its prompt is done. */
void router_note_token(struct router *router, struct assignment *route);

/* The request has ended, and has left `cached` in its replica's cache. */
void router_finish(struct router *router, struct assignment route, struct router_tokens cached);

#endif
