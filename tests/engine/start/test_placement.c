#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/random.h"
#include "engine/start/placement.h"
#include "tests/support/check.h"

enum { MOST_RANKS = 24 };

/* CPUs count through the cores, so two nodes of 4 cores with 2 threads have 0-7 and 8-15. */
#define TWO_NODES "pack:2 numa:1 core:4 pu:2"
#define FOUR_NODES "pack:2 group:2 numa:1 core:4 pu:1"

static struct topology host;
static struct claim claims[MOST_RANKS];
static struct placement placed[MOST_RANKS];

static cpu_set_t cpus_from(int32_t first, int32_t last)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int32_t cpu = first; cpu <= last; cpu++)
        CPU_SET((size_t)cpu, &cpus);
    return cpus;
}

/* Every rank may use the CPUs from `first` to `last`. */
static void start(const char *description, int32_t first, int32_t last)
{
    struct error err;
    topology_close(&host);
    setenv("HWLOC_SYNTHETIC", description, 1);
    REQUIRE_OK(topology_open(&host, &err), &err);
    for (int32_t rank = 0; rank < MOST_RANKS; rank++)
        claims[rank] = (struct claim){cpus_from(first, last), -1};
}

/* `want` has each rank's CPUs and, in brackets, its share of cores. */
static void expect(int32_t n_ranks, const char *want)
{
    placement_make(placed, &host, claims, n_ranks);
    struct buffer got = {0};
    for (int32_t rank = 0; rank < n_ranks; rank++) {
        char *cpus = cpu_set_text(&placed[rank].cpus);
        buffer_format(&got, "%s%s(%.2g)", rank ? " " : "", cpus, placed[rank].n_cores);
        free(cpus);
    }
    CHECK_MSG(strcmp(got.data, want) == 0, "got %s, not %s", got.data, want);
    buffer_close(&got);
}

static void test_unbound_ranks_get_whole_cores_of_one_node(void)
{
    start(TWO_NODES, 0, 15);
    CHECK(host.n_cores == 8 && host.n_nodes == 2);
    expect(2, "0-7(4) 8-15(4)");
    expect(3, "0-3(2) 4-7(2) 8-15(4)");
    expect(4, "0-3(2) 4-7(2) 8-11(2) 12-15(2)");
}

static void test_few_ranks_leave_no_node_idle(void)
{
    start(FOUR_NODES, 0, 15);
    expect(1, "0-15(16)");
    expect(2, "0-7(8) 8-15(8)");
    expect(3, "0-7(8) 8-11(4) 12-15(4)");
}

static void test_ranks_on_one_node_are_left_unbound(void)
{
    start("pack:1 numa:1 core:8 pu:1", 0, 7);
    expect(3, "0-7(2.7) 0-7(2.7) 0-7(2.7)");
}

static void test_a_launcher_s_binding_stands(void)
{
    start(TWO_NODES, 0, 7);
    claims[1].allowed = claims[3].allowed = cpus_from(8, 15);
    expect(4, "0-7(2) 8-15(2) 0-7(2) 8-15(2)");
    claims[0].allowed = cpus_from(0, 0);
    claims[1].allowed = cpus_from(1, 1);
    expect(2, "0(0.5) 1(0.5)");
}

static void test_a_lopsided_allocation_is_divided_by_its_cores(void)
{
    start(TWO_NODES, 7, 14);
    expect(2, "8-11(2) 12-14(2)");
    start("pack:4 numa:1 core:8 pu:1", 7, 16);
    expect(2, "8-11(4) 12-15(4)");
}

static void test_ranks_go_to_their_gpus(void)
{
    start(FOUR_NODES, 0, 15);
    claims[0].gpu_node = claims[1].gpu_node = 3;
    claims[2].gpu_node = 1;
    expect(3, "12-13(2) 14-15(2) 4-7(4)");
    claims[2].gpu_node = 3;
    expect(3, "12-15(1.3) 12-15(1.3) 12-15(1.3)");
}

static void test_a_gpu_s_node_may_be_out_of_reach(void)
{
    start(FOUR_NODES, 0, 7);
    claims[0].gpu_node = 3;
    claims[1].gpu_node = 0;
    expect(2, "4-7(4) 0-3(4)");
}

static void test_memory_without_cores_is_no_node_to_run_on(void)
{
    start("[numa] pack:2 [numa] [numa] core:2 pu:1", 0, 3);
    CHECK(host.n_nodes == 2);
    expect(2, "0-1(2) 2-3(2)");
}

static void test_no_rank_ever_gets_more_than_it_was_allowed_or_nothing(void)
{
    start("pack:4 numa:1 core:3 pu:2", 0, 23);
    for (uint64_t trial = 0; trial < 2000; trial++) {
        int32_t n_ranks = 1 + (int32_t)(trial % MOST_RANKS);
        for (int32_t rank = 0; rank < n_ranks; rank++) {
            uint64_t draw = random_mix(trial * 64 + (uint64_t)rank);
            uint64_t mask = random_mix(trial * 2 + (draw % 4 == 0)) | 1U << trial % 23;
            claims[rank] =
                (struct claim){.gpu_node = (int32_t)(draw / 4 % 5 * (trial % 5 < 2)) - 1};
            for (size_t cpu = 0; cpu < 24; cpu++)
                if (mask >> cpu & 1)
                    CPU_SET(cpu, &claims[rank].allowed);
        }
        placement_make(placed, &host, claims, n_ranks);
        double n_given = 0;
        cpu_set_t used = cpus_from(0, -1), inside;
        for (int32_t rank = 0; rank < n_ranks; rank++) {
            CPU_AND(&inside, &placed[rank].cpus, &claims[rank].allowed);
            REQUIRE(CPU_COUNT(&inside) > 0 && CPU_EQUAL(&inside, &placed[rank].cpus));
            CPU_OR(&used, &used, &inside);
            n_given += placed[rank].n_cores;
        }
        REQUIRE(fabs(n_given - topology_count_cores(&host, &used)) < 1e-9);
    }
}

TEST_MAIN(TEST(test_unbound_ranks_get_whole_cores_of_one_node),
          TEST(test_few_ranks_leave_no_node_idle), TEST(test_ranks_on_one_node_are_left_unbound),
          TEST(test_a_launcher_s_binding_stands),
          TEST(test_a_lopsided_allocation_is_divided_by_its_cores),
          TEST(test_ranks_go_to_their_gpus), TEST(test_a_gpu_s_node_may_be_out_of_reach),
          TEST(test_memory_without_cores_is_no_node_to_run_on),
          TEST(test_no_rank_ever_gets_more_than_it_was_allowed_or_nothing))
