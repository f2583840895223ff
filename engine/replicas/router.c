#include "engine/replicas/router.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/range.h"
#include "kv/pages.h"

/* Work is counted in tokens of prefill. A decoded token costs more than one of those, and a request
 * that may go on for long most often stops early. */
enum { DECODE_COST = 2, MOST_EXPECTED_TOKENS = 256 };

/* A replica hears from rank 0 only between that rank's steps, so it is given more than it can start
 * at once: this many steps of prompts, or this many prompts, and a share more sequences. */
enum { STEPS_AHEAD = 3, PROMPTS_AHEAD = 2, SPARE_SEQS_DIVISOR = 8 };

/* A replica with a prefix may have more work than the idlest: a share of the idlest's, and a
 * multiple of the tokens that the prefix saves. */
enum { SLACK_DIVISOR = 8, SLACK_PER_SAVED_TOKEN = 2 };

enum { SLOTS_PER_PAGE = 4, MOST_SLOTS = 1 << 18 };

/* A hash stands for a page and all the pages before it. A slot keeps the last hash that fell on it,
 * until as many other pages have come as the cache holds. */
struct prefix_slot {
    uint64_t hash;
    int64_t n_pages_seen; /* when it was last used */
};

struct replica_load {
    struct router_capacity capacity;
    int64_t n_seqs, n_prompts, n_to_prefill, work;

    /* Work that went to busier replicas for the sake of a prefix, since this one last got any. Once
     * that outweighs the prefix, this one computes it too. So a prompt that all share spreads. */
    int64_t forgone_work;

    struct prefix_slot *slots;
    int64_t n_slots, n_pages_seen;
};

struct router {
    struct replica_load *replicas;
    int32_t n_replicas;
    uint64_t *hashes; /* [page], of the tokens in hand */
};

struct router *router_open(const struct router_capacity *capacities, int32_t n_replicas)
{
    struct router *router = memory_zeroed(1, sizeof *router);
    router->n_replicas = n_replicas;
    router->replicas = memory_zeroed((size_t)n_replicas, sizeof *router->replicas);
    for (int32_t i = 0; i < n_replicas; i++) {
        struct replica_load *r = &router->replicas[i];
        r->capacity = capacities[i];
        r->n_slots = min_i64(SLOTS_PER_PAGE * r->capacity.n_pages + 1, MOST_SLOTS);
        r->slots = memory_zeroed((size_t)r->n_slots, sizeof *r->slots);
    }
    return router;
}

void router_close(struct router *router)
{
    for (int32_t i = 0; i < router->n_replicas; i++)
        free(router->replicas[i].slots);
    free(router->replicas);
    free(router->hashes);
    free(router);
}

static void hash_pages(struct router *router, struct router_tokens tokens)
{
    int32_t n_pages = tokens.n / PAGE_TOKENS;
    router->hashes = memory_resize(router->hashes, (size_t)n_pages + 1, sizeof *router->hashes);
    uint64_t hash = 0;
    memcpy(&hash, tokens.scope.bytes, sizeof hash);
    for (int32_t i = 0; i < n_pages * PAGE_TOKENS; i++)
        router->hashes[i / PAGE_TOKENS] = hash = random_bits(hash, (uint64_t)tokens.ids[i]);
}

static struct prefix_slot *slot_of(const struct replica_load *r, uint64_t hash)
{
    return &r->slots[hash % (uint64_t)r->n_slots];
}

static bool has_page(const struct replica_load *r, uint64_t hash)
{
    const struct prefix_slot *slot = slot_of(r, hash);
    return slot->hash == hash && r->n_pages_seen - slot->n_pages_seen < r->capacity.n_pages;
}

static void remember_pages(struct replica_load *r, const uint64_t *hashes, int32_t n_pages)
{
    for (int32_t i = 0; i < n_pages; i++) {
        r->n_pages_seen += !has_page(r, hashes[i]);
        *slot_of(r, hashes[i]) = (struct prefix_slot){hashes[i], r->n_pages_seen};
    }
}

/* Searches from the end, since an early page may have lost its slot. A prompt's last token is
 * always computed. */
static int32_t count_cached(const struct replica_load *r, const uint64_t *hashes, int32_t n_prompt)
{
    int32_t n_pages = (n_prompt - 1) / PAGE_TOKENS;
    while (n_pages > 0 && !has_page(r, hashes[n_pages - 1]))
        n_pages--;
    return n_pages * PAGE_TOKENS;
}

static int64_t work_of(struct assignment route)
{
    return route.n_to_prefill +
           (int64_t)DECODE_COST * min_i32(route.n_to_decode, MOST_EXPECTED_TOKENS);
}

/* Adds a request to its replica's load, or with a sign of -1 takes it away. */
static void count_route(struct router *router, struct assignment route, int64_t sign)
{
    struct replica_load *r = &router->replicas[route.replica];
    r->n_seqs += sign;
    r->n_prompts += sign * (route.n_to_prefill > 0);
    r->n_to_prefill += sign * route.n_to_prefill;
    r->work += sign * work_of(route);
}

static bool is_full(const struct replica_load *r)
{
    return r->n_seqs >= r->capacity.n_seqs;
}

static bool has_room(const struct replica_load *r, bool all_are_full)
{
    struct router_capacity c = r->capacity;
    return r->n_seqs < c.n_seqs + (all_are_full ? ceil_div(c.n_seqs, SPARE_SEQS_DIVISOR) : 0) &&
           (r->n_prompts < PROMPTS_AHEAD || r->n_to_prefill < STEPS_AHEAD * c.step_tokens);
}

/* A sequence that queues behind a full replica may come to run alone at the end of a batch. So
 * none does while another replica has a place for it. */
static struct replica_load *find_idlest(const struct router *router)
{
    struct replica_load *idlest = NULL, *end = router->replicas + router->n_replicas;
    bool all_are_full = true;
    for (struct replica_load *r = router->replicas; r < end; r++)
        all_are_full &= is_full(r);
    for (struct replica_load *r = router->replicas; r < end; r++)
        if (has_room(r, all_are_full) && (!idlest || r->work < idlest->work))
            idlest = r;
    return idlest;
}

static bool is_worth_prefix(const struct replica_load *r, const struct replica_load *idlest,
                            int64_t n_saved, int32_t max_tokens)
{
    bool loses_place = is_full(r) && !is_full(idlest);
    return n_saved > (loses_place ? work_of((struct assignment){.n_to_decode = max_tokens}) : 0) &&
           r->work - idlest->work + idlest->forgone_work <=
               idlest->work / SLACK_DIVISOR + SLACK_PER_SAVED_TOKEN * n_saved;
}

bool router_place(struct router *router, struct assignment *route, struct router_tokens prompt,
                  int32_t max_tokens)
{
    struct replica_load *idlest = find_idlest(router), *best = idlest;
    if (!idlest)
        return false;
    hash_pages(router, prompt);
    int32_t n_at_idlest = count_cached(idlest, router->hashes, prompt.n), n_at_best = n_at_idlest;
    for (struct replica_load *r = router->replicas; r < router->replicas + router->n_replicas;
         r++) {
        int32_t n_cached = count_cached(r, router->hashes, prompt.n);
        if (is_worth_prefix(r, idlest, n_cached - n_at_idlest, max_tokens) &&
            (n_cached > n_at_best || (n_cached == n_at_best && r->work < best->work))) {
            best = r;
            n_at_best = n_cached;
        }
    }
    int64_t excess = max_i64(best->work - idlest->work, 0);
    *route =
        router_pin(router, (int32_t)(best - router->replicas), prompt.n - n_at_best, max_tokens);
    idlest->forgone_work += min_i64(excess, work_of(*route));
    best->forgone_work = 0;
    remember_pages(best, router->hashes, prompt.n / PAGE_TOKENS);
    return true;
}

struct assignment router_pin(struct router *router, int32_t replica, int32_t n_to_prefill,
                             int32_t max_tokens)
{
    struct assignment route = {replica, n_to_prefill, max_tokens};
    count_route(router, route, 1);
    return route;
}

void router_note_token(struct router *router, struct assignment *route)
{
    count_route(router, *route, -1);
    route->n_to_prefill = 0;
    route->n_to_decode--;
    count_route(router, *route, 1);
}

void router_finish(struct router *router, struct assignment route, struct router_tokens cached)
{
    count_route(router, route, -1);
    hash_pages(router, cached);
    remember_pages(&router->replicas[route.replica], router->hashes, cached.n / PAGE_TOKENS);
}
