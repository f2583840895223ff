/* The flow sampler on a field that needs no model. */
#include <math.h>
#include <string.h>

#include "dit/flow_state.h"
#include "tests/support/check.h"

static struct error err;

/* Guidance of 3 makes these dz/dt = 2 t z, so z(1) = e z(0). */
static void take_step(struct flow *flow)
{
    float z = 0, t = flow_next_point(&z, flow);
    float unconditional = 3 - t * z, conditional = 2;
    flow_advance(flow, &conditional, &unconditional);
}

static struct flow start(const char *method, int32_t n_points)
{
    struct flow_settings settings = {.n_points = n_points, .cfg_scale = 3};
    REQUIRE_OK(flow_parse_method(&settings, method, &err), &err);
    struct flow flow;
    flow_open(&flow, &settings, 1);
    flow.z[0] = 1;
    return flow;
}

static float finish(struct flow flow)
{
    while (flow.n_done < flow_count_evaluations(&flow.settings))
        take_step(&flow);
    float z = flow.z[0];
    flow_close(&flow);
    return z;
}

static double gain_from_halving_the_step(const char *method)
{
    return (finish(start(method, 33)) - M_E) / (finish(start(method, 65)) - M_E);
}

static void test_euler_is_of_first_order_and_heun_of_second(void)
{
    CHECK(fabs(gain_from_halving_the_step("euler") - 2) < 0.15);
    CHECK(fabs(gain_from_halving_the_step("heun") - 4) < 0.3);
    CHECK(fabs(gain_from_halving_the_step("heun_1.5") - 4) < 0.3);
}

static void test_a_state_saved_after_any_evaluation_gives_the_same_end(void)
{
    struct flow_origin origin = {.device = "cpu", .arithmetic_version = 1};
    float want = finish(start("heun", 4));
    struct flow flow = start("heun", 4);
    for (int32_t n = 0; n < 6; n++, take_step(&flow)) {
        struct buffer bytes = {0};
        flow_state_write(&bytes, &flow, &origin);
        struct flow resumed = start("heun", 4);
        REQUIRE_OK(flow_state_read(&resumed, &bytes, &origin, &err), &err);
        CHECK(resumed.n_done == n);
        CHECK(finish(resumed) == want);
        buffer_close(&bytes);
    }
    flow_close(&flow);
}

TEST_MAIN(TEST(test_euler_is_of_first_order_and_heun_of_second),
          TEST(test_a_state_saved_after_any_evaluation_gives_the_same_end))
