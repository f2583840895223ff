/* Ranks that were allowed the very same CPUs form a team. A team of several that has cores on
 * several NUMA nodes divides them; every other rank stays as the launcher left it. */
#include "engine/start/placement.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/range.h"

/* NCCL and the driver run threads beside a GPU rank's own. */
enum { GPU_RANK_CORES = 2 };

struct node {
    int32_t number;
    struct range cores;                  /* indices in team.cores */
    int32_t n_ranks, n_vacant, n_placed; /* a vacant place is one that no member has yet */
};

struct team {
    struct member {
        const struct claim *claim;
        struct placement *out;
        struct node *node;
    } * members;
    struct core *cores;
    struct node *nodes;
    int32_t n_members, n_cores, n_nodes;
};

static void find_cores(struct team *team, const struct topology *t, const cpu_set_t *allowed)
{
    for (const struct core *core = t->cores; core < t->cores + t->n_cores; core++) {
        if (!core_is_in(core, allowed))
            continue;
        if (team->n_nodes == 0 || team->nodes[team->n_nodes - 1].number != core->node)
            team->nodes[team->n_nodes++] = (struct node){core->node, {team->n_cores}};
        team->cores[team->n_cores++] = *core;
        team->nodes[team->n_nodes - 1].cores.end = team->n_cores;
    }
}

static void give(const struct team *team, const struct member *member, struct range cores)
{
    cpu_set_t *cpus = &member->out->cpus;
    CPU_ZERO(cpus);
    for (int32_t i = cores.begin; i < cores.end; i++)
        CPU_OR(cpus, cpus, &team->cores[i].cpus);
    CPU_AND(cpus, cpus, &member->claim->allowed);
}

/* Returns how many ranks went to their GPU's node. */
static int32_t assign_near_gpus(struct team *team)
{
    int32_t n_assigned = 0;
    for (struct member *m = team->members; m < team->members + team->n_members; m++)
        for (struct node *node = team->nodes; node < team->nodes + team->n_nodes; node++)
            if (node->number == m->claim->gpu_node) {
                m->node = node;
                node->n_ranks++;
                n_assigned++;
            }
    return n_assigned;
}

/* The node where one more rank would have the most cores. */
static struct node *roomiest(const struct team *team)
{
    struct node *best = team->nodes;
    for (struct node *node = best + 1; node < team->nodes + team->n_nodes; node++)
        if (range_size(node->cores) * (best->n_ranks + 1) >
            range_size(best->cores) * (node->n_ranks + 1))
            best = node;
    return best;
}

/* Neighbouring ranks exchange the most, so they get neighbouring places. */
static void assign_the_rest(struct team *team, int32_t n_left)
{
    for (int32_t i = 0; i < n_left; i++) {
        struct node *node = roomiest(team);
        node->n_ranks++;
        node->n_vacant++;
    }
    struct node *node = team->nodes;
    for (struct member *m = team->members; m < team->members + team->n_members; m++) {
        if (m->node)
            continue;
        while (node->n_vacant == 0)
            node++;
        node->n_vacant--;
        m->node = node;
    }
}

static void give_parts_of_nodes(struct team *team)
{
    for (const struct member *m = team->members; m < team->members + team->n_members; m++) {
        struct node *node = m->node;
        int32_t n = range_size(node->cores), first = node->cores.begin;
        struct range part = range_share(n, node->n_placed++, node->n_ranks);
        bool suffices = n / node->n_ranks >= (m->claim->gpu_node >= 0 ? GPU_RANK_CORES : 1);
        give(team, m,
             suffices ? (struct range){first + part.begin, first + part.end} : node->cores);
    }
}

static struct range whole_nodes(const struct team *team, int32_t member)
{
    struct range nodes = range_share(team->n_nodes, member, team->n_members);
    return (struct range){team->nodes[nodes.begin].cores.begin,
                          team->nodes[nodes.end - 1].cores.end};
}

/* The rank with the fewest cores sets the pace. */
static bool whole_nodes_are_better(const struct team *team)
{
    if (team->n_members >= team->n_nodes)
        return false;
    int32_t fewest_whole = INT32_MAX, fewest_in_part = INT32_MAX;
    for (int32_t i = 0; i < team->n_members; i++) {
        const struct node *node = team->members[i].node;
        fewest_whole = min_i32(fewest_whole, range_size(whole_nodes(team, i)));
        fewest_in_part = min_i32(fewest_in_part, range_size(node->cores) / node->n_ranks);
    }
    return fewest_whole >= fewest_in_part;
}

static void divide(struct team *team)
{
    int32_t n_near_gpus = assign_near_gpus(team);
    assign_the_rest(team, team->n_members - n_near_gpus);
    if (n_near_gpus == 0 && whole_nodes_are_better(team))
        for (int32_t i = 0; i < team->n_members; i++)
            give(team, &team->members[i], whole_nodes(team, i));
    else
        give_parts_of_nodes(team);
}

/* Divides the cores of `leader`'s team, if it is that team's first rank. */
static void place_team(struct placement *out, const struct topology *t, const struct claim *claims,
                       int32_t n_ranks, int32_t leader)
{
    struct team team = {memory_zeroed((size_t)n_ranks, sizeof *team.members),
                        memory_zeroed((size_t)t->n_cores, sizeof *team.cores),
                        memory_zeroed((size_t)t->n_cores, sizeof *team.nodes)};
    for (int32_t rank = 0; rank < n_ranks; rank++)
        if (CPU_EQUAL(&claims[rank].allowed, &claims[leader].allowed))
            team.members[team.n_members++] = (struct member){&claims[rank], &out[rank]};
    if (team.n_members > 1 && team.members[0].out == &out[leader])
        find_cores(&team, t, &claims[leader].allowed);
    if (team.n_nodes > 1)
        divide(&team);
    free(team.members);
    free(team.cores);
    free(team.nodes);
}

void placement_make(struct placement *out, const struct topology *t, const struct claim *claims,
                    int32_t n_ranks)
{
    for (int32_t rank = 0; rank < n_ranks; rank++)
        out[rank] = (struct placement){claims[rank].allowed};
    for (int32_t rank = 0; rank < n_ranks; rank++)
        place_team(out, t, claims, n_ranks, rank);
    for (const struct core *core = t->cores; core < t->cores + t->n_cores; core++) {
        int32_t n_sharing = 0;
        for (int32_t rank = 0; rank < n_ranks; rank++)
            n_sharing += core_is_in(core, &out[rank].cpus);
        for (int32_t rank = 0; n_sharing > 0 && rank < n_ranks; rank++)
            if (core_is_in(core, &out[rank].cpus))
                out[rank].n_cores += 1.0 / n_sharing;
    }
}
