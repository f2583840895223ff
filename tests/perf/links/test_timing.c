#include <math.h>

#include "perf/links/timing.h"
#include "tests/support/check.h"

static const struct link_pattern SEND = {1, 0}, GATHER_OF_4 = {4, -1};

static bool is_near(double got, double want)
{
    return fabs(got / want - 1) < 1e-9;
}

/* A link of 1 GB/s and 50 us, over which a rank receives one part, or three. */
static void test_a_link_s_bandwidth_is_found_from_its_times(void)
{
    CHECK(is_near(link_bandwidth(SEND, 1e6, 50e-6 + 1e-3, 50e-6), 1e9));
    CHECK(is_near(link_bandwidth(GATHER_OF_4, 1e6, 50e-6 + 3e-3, 50e-6), 1e9));
}

static void test_a_disturbed_latency_does_not_make_a_slow_link_fast(void)
{
    CHECK(is_near(link_bandwidth(SEND, 250e3, 0.02, 0.015), 12.5e6));
    CHECK(is_near(link_bandwidth(SEND, 1e6, 1e-3, 0.015), 2e9));
}

TEST_MAIN(TEST(test_a_link_s_bandwidth_is_found_from_its_times),
          TEST(test_a_disturbed_latency_does_not_make_a_slow_link_fast))
