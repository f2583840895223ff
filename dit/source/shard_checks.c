#include "dit/source/shard_checks.h"

#include <stdlib.h>

#include "base/memory.h"

bool shard_wants_check(const struct dit_source *s, int32_t shard)
{
    return s->shards[shard].in_share &&
           !pack_whole_has_passed(&s->pack, shard, s->shards[shard].state);
}

void shard_accept_proof(struct dit_source *s, int32_t shard, struct digest proof)
{
    const struct dit_shard *own = &s->shards[shard];
    if (own->in_share && digest_equal(proof, pack_whole_key(&s->pack, shard, own->state)))
        s->pack.passed[shard] = proof;
}

/* The least busy rank of this host that wants the shard, or -1. `wants` is [world rank][shard]. */
static int32_t deal(int32_t *n_dealt, const struct comm *comm, const bool *wants, size_t n_shards,
                    size_t shard)
{
    int32_t best = -1;
    for (int32_t rank = 0; rank < comm_size(comm); rank++)
        if (comm_place_of_rank(comm, rank)->host == comm_self(comm)->host &&
            wants[(size_t)rank * n_shards + shard] && (best < 0 || n_dealt[rank] < n_dealt[best]))
            best = rank;
    if (best >= 0)
        n_dealt[best]++;
    return best;
}

bool shard_checks_share(struct dit_source *source, struct comm *comm, struct error *err)
{
    size_t n = (size_t)source->pack.manifest.n_shards, n_ranks = (size_t)comm_size(comm);
    if (n == 0 || n_ranks == 1)
        return true;
    int32_t self = comm_self(comm)->world_rank;
    bool *wants = memory_zeroed(n_ranks * n, sizeof *wants), *own_wants = wants + (size_t)self * n;
    struct digest *proofs = memory_zeroed(n_ranks * n, sizeof *proofs);
    int32_t *checkers = memory_zeroed(n, sizeof *checkers);
    int32_t *n_dealt = memory_zeroed(n_ranks, sizeof *n_dealt);

    for (size_t i = 0; i < n; i++)
        own_wants[i] = shard_wants_check(source, (int32_t)i);
    comm_collect(comm, wants, own_wants, n * sizeof *wants);
    bool ok = true;
    for (size_t i = 0; i < n; i++) {
        checkers[i] = deal(n_dealt, comm, wants, n, i);
        ok = ok && (checkers[i] != self || pack_whole_check(&source->pack, (int32_t)i, err));
    }
    ok = comm_agree(comm, ok, err);
    comm_collect(comm, proofs, source->pack.passed, n * sizeof *proofs);
    for (size_t i = 0; ok && i < n; i++)
        if (own_wants[i])
            shard_accept_proof(source, (int32_t)i, proofs[(size_t)checkers[i] * n + i]);

    free(n_dealt);
    free(checkers);
    free(proofs);
    free(wants);
    return ok;
}
