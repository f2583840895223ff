/* Runs one scenario on every rank: probe_comm SCENARIO [TRANSPORT [NUMBER]].
 *
 * Each rank prints one line, "<world rank> <result>". Payloads are a function of the sender and the
 * round, so every receiver checks every byte by itself. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/range.h"
#include "comm/comm.h"
#include "comm/job.h" /* private to comm/: some scenarios strike inside MPI or a marked wait */
#include "comm/transport/group.h"
#include "comm/transport/link.h"

enum { BOX_BYTES = 100003, POST_BYTES = 3 << 20, N_ROUNDS = 300, MAX_RANKS = 16 };
static const double SHORT_TIMEOUT_S = 4;

static struct comm *comm;
static int32_t n_ranks, rank, ordered_rank;
static enum transport transport;
static long long number;
static struct error err;
static char result[256] = "ok";

static void must(bool ok)
{
    if (!ok)
        comm_abort(comm, &err);
}

/* Empty, tiny, full, or anything between. */
static size_t size_of(int32_t sender, int32_t round, size_t most)
{
    uint64_t bits = random_bits((uint64_t)sender, (uint64_t)round);
    size_t sizes[] = {0, (bits >> 8) % 100, (bits >> 8) % 5000, (bits >> 8) % most, most};
    return sizes[bits % 5];
}

static uint8_t byte_of(int32_t sender, int32_t round, size_t at)
{
    return (uint8_t)(at % 251 + (at >> 12) + (size_t)(37 * sender + round));
}

static void fill(void *box, int32_t sender, int32_t round, size_t n)
{
    for (size_t at = 0; at < n; at++)
        ((uint8_t *)box)[at] = byte_of(sender, round, at);
}

static void check(const void *box, int32_t sender, int32_t round, size_t n)
{
    for (size_t at = 0; at < n; at++)
        must(((const uint8_t *)box)[at] == byte_of(sender, round, at) ||
             error_runtime(&err, "byte %zu from %d in round %d is wrong", at, sender, round));
}

static void check_box(const void *box, int32_t sender, int32_t round)
{
    must((uintptr_t)box % 64 == 0 || error_runtime(&err, "a box is not aligned"));
    check(box, sender, round, size_of(sender, round, BOX_BYTES));
}

/* The outbox is refilled before the inboxes are read, which the contract allows. */
static void gather(struct group *group, int32_t round)
{
    int32_t first_ordered_rank = ordered_rank - group_index(group);
    size_t bytes[MAX_RANKS];
    for (int32_t i = 0; i < group_size(group); i++)
        bytes[i] = size_of(first_ordered_rank + i, round, BOX_BYTES);
    if (round == 0)
        fill(group_outbox(group), ordered_rank, 0, size_of(ordered_rank, 0, BOX_BYTES));
    must(group_exchange(group, bytes, &err));
    fill(group_outbox(group), ordered_rank, round + 1, size_of(ordered_rank, round + 1, BOX_BYTES));
    for (int32_t i = 0; i < group_size(group); i++)
        check_box(group_inbox(group, i), first_ordered_rank + i, round);
}

static void receive(struct link *link, int32_t from_ordered_rank, int32_t round)
{
    const void *box = NULL;
    must(link_receive(link, &box, size_of(from_ordered_rank, round, BOX_BYTES), &err));
    check_box(box, from_ordered_rank, round);
    link_release(link);
}

static void send(struct link *link, int32_t round)
{
    void *box = NULL;
    must(link_reserve(link, &box, &err));
    fill(box, ordered_rank, round, size_of(ordered_rank, round, BOX_BYTES));
    must(link_send(link, size_of(ordered_rank, round, BOX_BYTES), &err));
}

/* Rank 0 reuses its block at once, so the post must have copied it. */
static void post_or_take(char *block, int32_t round)
{
    size_t n = size_of(-1, round, POST_BYTES), n_taken = 0;
    if (rank == 0) {
        fill(block, -1, round, n);
        must(comm_post(comm, block, n, 2, &err));
        memset(block, 0, n);
        return;
    }
    must(comm_take(comm, block, POST_BYTES, &n_taken, &err));
    must(n_taken == n || error_runtime(&err, "took %zu bytes, not %zu", n_taken, n));
    check(block, -1, round, n);
}

/* Stages of NUMBER ranks, as the engine has them: rank 0 posts, and is in the last stage. */
static bool run_steps(void)
{
    int32_t size = (int32_t)number;
    int32_t from_ordered_rank = ordered_rank + size < n_ranks ? ordered_rank + size : -1;
    int32_t to_ordered_rank = max_i32(ordered_rank - size, -1);
    struct group *group = NULL;
    struct link *link = NULL;
    bool ok =
        group_open(&group, comm, size, BOX_BYTES, transport, &err) &&
        link_open(&link, comm, from_ordered_rank, to_ordered_rank, BOX_BYTES, transport, &err);
    char *block = memory_zeroed(POST_BYTES, 1);
    for (int32_t round = 0; ok && round < N_ROUNDS; round++) {
        if (round % 20 == 0)
            post_or_take(block, round / 20);
        if (random_bits((uint64_t)ordered_rank + 99, (uint64_t)round) % 64 == 0)
            clock_sleep(1e-3);
        if (from_ordered_rank >= 0)
            receive(link, from_ordered_rank, round);
        gather(group, round);
        if (to_ordered_rank >= 0)
            send(link, round);
    }
    if (ok)
        snprintf(result, sizeof result, "group=%s link=%s", transport_name(group_transport(group)),
                 to_ordered_rank < 0 ? "none" : transport_name(link_send_transport(link)));
    free(block);
    link_close(link);
    group_close(group);
    return ok;
}

/* Three posts must return while their receivers are held in a collective. */
static bool run_posts(void)
{
    char *block = memory_zeroed(POST_BYTES, 1);
    int32_t round = 0;
    for (; rank == 0 && round < 3; round++)
        post_or_take(block, round);
    must(comm_agree(comm, true, &err));
    for (; round < 25; round++)
        post_or_take(block, round);
    free(block);
    return true;
}

static bool run_places(void)
{
    const struct comm_place *me = comm_place_at(comm, ordered_rank);
    const char *pml = getenv("OMPI_MCA_pml");
    snprintf(result, sizeof result, "ordered=%d host=%d local=%d/%d name=%s pml=%s",
             me->ordered_rank, me->host, me->local_rank, me->n_local_ranks, me->host_name,
             pml ? pml : "unset");
    return me == comm_place_of_rank(comm, rank) || error_runtime(&err, "the two orders disagree");
}

static void enter(struct comm *job)
{
    comm = job;
    n_ranks = comm_size(comm);
    rank = comm_self(comm)->world_rank;
    ordered_rank = comm_self(comm)->ordered_rank;
}

/* Every fourth rank, and then every second one, runs the steps as a job of its own. */
static bool run_parts(void)
{
    struct comm *whole = comm, *part = NULL;
    bool ok = true, is_member[MAX_RANKS];
    for (int32_t stride = 4; ok && stride >= 2; stride /= 2) {
        for (int32_t i = 0; i < n_ranks; i++)
            is_member[i] = i % stride == 0;
        comm_open_part(&part, whole, is_member);
        if (part) {
            enter(part);
            number = n_ranks;
            ok = run_steps() && run_places();
            enter(whole);
        }
        comm_close(part);
        ok = comm_agree(whole, ok, &err);
    }
    return ok;
}

static bool run_share(void)
{
    size_t n = (size_t)number, n_before = rank == 0 ? n : 10;
    struct buffer bytes = {memory_zeroed(n_before + 1, 1), n_before, n_before + 1};
    fill(bytes.data, rank, 0, n_before);
    comm_share(comm, &bytes);
    must((bytes.size == n && !bytes.data[n]) || error_runtime(&err, "got %zu bytes", bytes.size));
    check(bytes.data, 0, 0, n);
    buffer_close(&bytes);

    char mine[77], all[MAX_RANKS][sizeof mine];
    fill(mine, rank, 1, sizeof mine);
    comm_collect(comm, all, mine, sizeof mine);
    for (int32_t i = 0; i < n_ranks; i++)
        check(all[i], i, 1, sizeof mine);
    return true;
}

/* Ranks from NUMBER up fail, each in its own words. */
static bool run_fail_from(void)
{
    return comm_agree(comm, rank < number || error_input(&err, "file %d is bad", rank), &err);
}

static bool run_fail_alike(void)
{
    return comm_agree(comm, error_runtime(&err, "the disk is full"), &err);
}

static bool run_differ_from(void)
{
    return comm_agree_on(comm, sha256_of(rank < number ? "a" : "b", 1), "model", &err);
}

/* Opens boxes of NUMBER bytes, and writes all of one. */
static bool run_open(void)
{
    struct group *group = NULL;
    if (!group_open(&group, comm, n_ranks, (size_t)number, transport, &err))
        return false;
    memset(group_outbox(group), 1, (size_t)number);
    group_close(group);
    return true;
}

/* Rank NUMBER takes longer than the timeout to reach an agreement, and again an exchange. */
static bool run_slow(void)
{
    struct group *group = NULL;
    if (rank == number)
        clock_sleep(1.1 * SHORT_TIMEOUT_S);
    must(group_open(&group, comm, n_ranks, BOX_BYTES, transport, &err));
    if (rank == number)
        clock_sleep(1.1 * SHORT_TIMEOUT_S);
    gather(group, 0);
    group_close(group);
    return true;
}

/* Each rank receives from the next, and none sends. */
static bool run_deadlock(void)
{
    struct link *link = NULL;
    int32_t next = (ordered_rank + 1) % n_ranks, previous = (ordered_rank + n_ranks - 1) % n_ranks;
    must(link_open(&link, comm, next, previous, BOX_BYTES, transport, &err));
    receive(link, next, 0);
    return true;
}

/* As in a call to the driver that stands behind a stuck collective. */
static bool run_block(void)
{
    watchdog_mark_wait(comm->watchdog, AWAITS_NCCL);
    clock_sleep(1000);
    return true;
}

static int outlive_nothing(void *unused)
{
    (void)unused;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    clock_sleep(60);
    return 0;
}

/* A parent waits for such a child as it would for a dead file server. */
static bool run_block_in_kernel(void)
{
    static _Alignas(16) char stack[1 << 16];
    if (rank == number)
        clone(outlive_nothing, stack + sizeof stack, CLONE_VFORK, NULL);
    return comm_agree(comm, true, &err);
}

/* The last rank stops. Rank 0 waits for rank 1, which waits for that one. */
static bool run_stop_in_chain(void)
{
    struct link *link = NULL;
    int32_t next = ordered_rank + 1 < n_ranks ? ordered_rank + 1 : -1;
    must(link_open(&link, comm, next, ordered_rank - 1, BOX_BYTES, transport, &err));
    if (next < 0)
        raise(SIGSTOP);
    else
        receive(link, next, 0);
    return true;
}

static bool run_stop_at_start_up(void)
{
    if (rank == number)
        raise(SIGSTOP);
    return comm_agree(comm, true, &err);
}

/* No main thread looks at the other ranks again. */
static bool run_stop_while_busy(void)
{
    if (rank == number)
        raise(SIGSTOP);
    clock_sleep(1000);
    return true;
}

static int stop_or_sleep(MPI_Comm self, int key, void *value, void *context)
{
    (void)self, (void)key, (void)value, (void)context;
    return run_stop_while_busy() ? MPI_SUCCESS : MPI_ERR_OTHER;
}

/* MPI_Finalize() begins by deleting the attributes of MPI_COMM_SELF. There rank NUMBER stops and
 * the others sleep, so that none reaches the launcher's barrier. */
static bool run_stop_in_finalize(void)
{
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop_or_sleep, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    return true;
}

/* Rank NUMBER stops in MPI_Finalize(), and the others wait for it in the launcher's barrier. */
static bool run_stop_before_last_barrier(void)
{
    return rank != number || run_stop_in_finalize();
}

/* Rank NUMBER is outside a part, and stops while the others work in it. */
static bool run_stop_outside_part(void)
{
    bool is_member[MAX_RANKS];
    for (int32_t i = 0; i < n_ranks; i++)
        is_member[i] = i != number;
    struct comm *part = NULL;
    comm_open_part(&part, comm, is_member);
    return run_stop_while_busy();
}

/* Every rank meets the same fault by itself. */
static bool run_abort(void)
{
    must(error_input(&err, "the device is gone"));
    return true;
}

static bool run_kill(void)
{
    struct group *group = NULL;
    must(group_open(&group, comm, n_ranks, BOX_BYTES, transport, &err));
    if (rank == number)
        raise(SIGKILL);
    gather(group, 0);
    return true;
}

static const struct scenario {
    const char *name;
    bool (*run)(void);
    bool has_short_timeout;
} SCENARIOS[] = {
    {"steps", run_steps},
    {"posts", run_posts},
    {"places", run_places},
    {"parts", run_parts},
    {"share", run_share},
    {"fail-from", run_fail_from},
    {"fail-alike", run_fail_alike},
    {"differ-from", run_differ_from},
    {"open", run_open},
    {"slow", run_slow, true},
    {"deadlock", run_deadlock, true},
    {"block", run_block, true},
    {"block-in-kernel", run_block_in_kernel, true},
    {"stop-in-chain", run_stop_in_chain, true},
    {"stop-at-start-up", run_stop_at_start_up, true},
    {"stop-while-busy", run_stop_while_busy, true},
    {"stop-in-finalize", run_stop_in_finalize, true},
    {"stop-before-last-barrier", run_stop_before_last_barrier, true},
    {"stop-outside-part", run_stop_outside_part, true},
    {"abort", run_abort},
    {"kill", run_kill},
};

int main(int argc, char **argv)
{
    const struct scenario *scenario = NULL;
    for (int32_t i = 0; argc > 1 && i < COUNT_OF(SCENARIOS); i++)
        if (strcmp(argv[1], SCENARIOS[i].name) == 0)
            scenario = &SCENARIOS[i];
    if (!scenario)
        return 64;
    for (enum transport t = TRANSPORT_AUTO; argc > 2 && t <= TRANSPORT_MPI; t++)
        if (strcmp(argv[2], transport_name(t)) == 0)
            transport = t;
    number = argc > 3 ? strtoll(argv[3], NULL, 10) : 0;

    bool ok = comm_open(&comm, scenario->has_short_timeout ? SHORT_TIMEOUT_S : 300, &err);
    if (ok) {
        enter(comm);
        ok = scenario->run();
    }
    if (ok)
        dprintf(STDOUT_FILENO, "%d %s\n", rank, result);
    else
        dprintf(STDOUT_FILENO, "%d exit %d: %s\n", rank, (int)err.kind, err.message);
    comm_close(comm);
    return ok ? 0 : (int)err.kind;
}
