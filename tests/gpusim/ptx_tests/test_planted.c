/* Every planted bug is reported as what it is, and the same kernel without it runs clean. */
#include <string.h>

#include "tests/gpusim/ptx_tests/rig.h"

enum { N_THREADS = 64, MAX_BUGS = 5 };

#define GLOBAL_READ "out of bounds: a 4-byte read of global memory"
#define MISALIGNED(space) "misaligned 4-byte access to " space " memory"
#define READ_RACE "shared-memory race: a read at"
#define EARLY_READ "before the wait for the cp.async"
#define NOT_ALL "not all threads reach this barrier"

/* bugs[i] is part of the report for bug i + 1. */
static const struct planted {
    const char *kernel;
    int32_t flip;
    const char *bugs[MAX_BUGS];
} cases[] = {
    {"global_access",
     0,
     {GLOBAL_READ, MISALIGNED("global"), "out of bounds: a 4-byte write", MISALIGNED("global"),
      GLOBAL_READ}},
    {"vector_access", 0, {"misaligned 16-byte access to global"}},
    {"shared_access",
     32,
     {"out of bounds: 4 bytes at offset 256 of shared", MISALIGNED("shared"),
      "out of bounds: 4 bytes at offset -4 of shared"}},
    {"dynamic_shared", 1, {"out of bounds: 4 bytes at offset 512 of shared"}},
    {"local_access",
     0,
     {"offset 32 of local memory", MISALIGNED("local"), "never-written local memory"}},
    {"param_access", 0, {"offset 40 of param memory", MISALIGNED("param")}},
    {"unwritten_global", 32, {"never-written global memory, at offset 160"}},
    {"unwritten_shared", 32, {"never-written shared memory", "never-written shared memory"}},
    {"unwritten_register",
     0,
     {"from a never-written register", "used as a branch's", "used as an address"}},
    {"block_race", 33, {"shared-memory race", "after a read by another", "after a write by"}},
    {"race_with_early_reader", 0, {"shared-memory race"}},
    {"warp_race", 8, {READ_RACE, READ_RACE, READ_RACE}},
    {"byte_race", 32, {"shared-memory race: a write", READ_RACE}},
    {"async_order",
     1,
     {EARLY_READ, EARLY_READ, "a write of shared memory", READ_RACE, "after a read by another"}},
    {"async_access",
     0,
     {"offset 256 of shared", MISALIGNED("shared"), GLOBAL_READ, MISALIGNED("global"),
      "never-written global"}},
    {"matrix_access",
     0,
     {"16 bytes at offset 256 of shared", "misaligned 16-byte access to shared", READ_RACE,
      "needs a whole warp", "never-written shared"}},
    {"divergent_barrier", 0, {NOT_ALL, NOT_ALL, "2 of 3 warps have arrived"}},
    {"named_barrier", 0, {READ_RACE}},
    {"missing_lanes",
     1,
     {"0xffff0000, which went on and ended", "0xffff0000, which wait elsewhere",
      "missing from a shuffle", "lane 16 is not in its own mask", "missing lanes"}},
    {"endless_loop", 0, {"spins for ever: it has run over"}},
    {"wait_for_flag", 32, {"spins for ever on memory", "global-memory race"}},
    {"non_coherent", 0, {"ld.global.nc reads memory", "ld.global.nc reads memory"}},
    {"last_block",
     0,
     {"did not follow with a fence", "did not follow with a fence", "stale L1",
      "global-memory race: a write"}},
    {"traps", 0, {"the kernel trapped (kernel traps, block 0,0,0, thread 37,0,0, PTX line"}},
};

static bool run_case(struct rig *rig, const struct planted *c, int32_t bug)
{
    int32_t items[N_THREADS], zeros[4] = {0};
    for (int32_t t = 0; t < N_THREADS; t++)
        items[t] = 1000 + 7 * t;
    rig_free_all(rig);
    const struct ptx_region *out = rig_output(rig, sizeof items);
    const struct ptx_region *in = rig_input(rig, items, sizeof items);
    const struct ptx_region *scratch = rig_output(rig, sizeof items);
    const struct ptx_region *flags = rig_input(rig, zeros, sizeof zeros);
    rig->launch.block[0] = N_THREADS;
    rig->launch.grid[0] = strcmp(c->kernel, "last_block") == 0 ? 2 : 1;
    rig->launch.dynamic_shared_bytes = strcmp(c->kernel, "dynamic_shared") == 0 ? sizeof items : 0;
    rig->launch.block_budget = strcmp(c->kernel, "endless_loop") == 0 ? 100000 : 0;
    if (!RIG_RUN(rig, c->kernel, out->address, in->address, scratch->address, flags->address, bug))
        return false;
    const int32_t *got = (const int32_t *)out->data;
    for (int32_t t = 0; t < N_THREADS && !bug; t++)
        if (!CHECK_MSG(got[t] == items[t ^ c->flip], "%s: out[%d] is %d", c->kernel, t, got[t]))
            break;
    return true;
}

static void test_correct_twins_pass_in_any_order(void)
{
    for (int32_t arch = 80; arch <= 90; arch += 10) {
        struct rig rig;
        rig_open(&rig, "planted", arch);
        for (const struct planted *c = cases; c < cases + COUNT_OF(cases); c++)
            for (rig.launch.order_seed = 0; rig.launch.order_seed < 6; rig.launch.order_seed++)
                CHECK_MSG(run_case(&rig, c, 0), "%s", rig.err.message);
        rig_close(&rig);
    }
}

/* The twin runs after each fault, to show that a fault leaves nothing behind. */
static void test_each_bug_is_reported(void)
{
    for (int32_t arch = 80; arch <= 90; arch += 10) {
        struct rig rig;
        rig_open(&rig, "planted", arch);
        for (const struct planted *c = cases; c < cases + COUNT_OF(cases); c++) {
            for (int32_t i = 0; i < MAX_BUGS && c->bugs[i]; i++) {
                bool passed = run_case(&rig, c, i + 1);
                CHECK_MSG(!passed && strstr(rig.err.message, c->bugs[i]), "%s, bug %d: %s",
                          c->kernel, i + 1, passed ? "not reported" : rig.err.message);
                CHECK_MSG(run_case(&rig, c, 0), "%s", rig.err.message);
            }
        }
        rig_close(&rig);
    }
}

TEST_MAIN(TEST(test_correct_twins_pass_in_any_order), TEST(test_each_bug_is_reported))
