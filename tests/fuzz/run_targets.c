/* What a run leaves for a later one: the DiT's saved state, latency curves and hardware files. */
#include "dit/flow_state.h"
#include "perf/bench/curve.h"
#include "perf/hardware/hardware.h"
#include "tests/fuzz/fuzz.h"

static const struct flow_settings SETTINGS = {.is_heun = true, .n_points = 4, .cfg_scale = 3};
static const struct flow_origin ORIGIN = {.device = "cpu", .arithmetic_version = 1};

enum { N_VALUES = 6 };

static bool read_state(const struct buffer *bytes)
{
    struct error err = {0};
    struct flow flow;
    flow_open(&flow, &SETTINGS, N_VALUES);
    bool ok = accepted(flow_state_read(&flow, bytes, &ORIGIN, &err), &err);
    EXPECT(flow.n_done >= 0 && flow.n_done <= flow_count_evaluations(&SETTINGS));
    if (ok && flow.n_done < flow_count_evaluations(&SETTINGS)) {
        float z[N_VALUES], t = flow_next_point(z, &flow);
        EXPECT(t >= 0 && t <= 1);
    }
    flow_close(&flow);
    return ok;
}

/* As it is, and then with its digest mended. */
static bool run_state(struct span input)
{
    struct buffer bytes = buffer_of(input);
    bool ok = read_state(&bytes);
    if (bytes.size >= sizeof(struct digest)) {
        size_t n = bytes.size - sizeof(struct digest);
        struct digest digest = sha256_of(bytes.data, n);
        EXPECT(!ok || memcmp(bytes.data + n, &digest, sizeof digest) == 0);
        memcpy(bytes.data + n, &digest, sizeof digest);
        ok = read_state(&bytes);
    }
    buffer_close(&bytes);
    return ok;
}

static void seed_state(struct corpus *seeds)
{
    struct flow flow;
    struct buffer bytes = {0};
    flow_open(&flow, &SETTINGS, N_VALUES);
    flow_state_write(&bytes, &flow, &ORIGIN);
    corpus_add(seeds, span_of(&bytes));
    buffer_close(&bytes);
    flow_close(&flow);
    corpus_add_files(seeds, FIXTURES "denoise-state-v1/*.state");
}

/* A bundle of the two files. */
static bool run_curve(struct span input)
{
    struct error err = {0};
    struct curve curve = {0};
    json_t *bundle = bundle_parse(input);
    struct buffer values = bundle_file(bundle, "curve"), setup = bundle_file(bundle, "setup");
    if (setup.data)
        scratch_write("paired.json" CURVE_SETUP_SUFFIX, span_of(&setup));
    const char *path = scratch_write(setup.data ? "paired.json" : "bare.json", span_of(&values));
    bool ok = accepted(curve_read(&curve, path, &err), &err);
    json_t *summary = ok ? curve_summary(&curve, false) : NULL, *step = NULL;
    EXPECT(!ok || json_number_value(json_member(summary, "median_ms")) > 0);
    size_t i = 0;
    json_array_foreach (json_member(summary, "steps"), i, step) {
        json_int_t at = json_integer_value(json_member(step, "position")) - curve.first_position;
        EXPECT(at > 0 && at < curve.n);
    }
    json_decref(summary);
    curve_close(&curve);
    buffer_close(&values);
    buffer_close(&setup);
    json_decref(bundle);
    return ok;
}

static void seed_curve(struct corpus *seeds)
{
    json_t *stairs = json_array();
    for (int32_t i = 0; i < 40; i++)
        json_array_append_new(stairs, json_integer(5 + i / 13));
    corpus_add_json(seeds, json_pack("{s:o}", "curve", stairs));
    corpus_add_json(seeds,
                    json_pack("{s:o, s:o}", "curve", project_json(FIXTURES "curve-v1/curve.json"),
                              "setup", project_json(FIXTURES "curve-v1/curve.json.setup.json")));
}

static bool run_hardware(struct span input)
{
    struct error err = {0};
    struct hardware h;
    bool ok = accepted(hardware_read(&h, scratch_write("hardware.json", input), &err), &err);
    for (int32_t i = 0; ok && i < N_HARDWARE_KERNELS; i++) {
        double seconds = kernel_seconds(&h.kernels[i], 1e12, 1e15);
        EXPECT(isfinite(seconds) && seconds > 0);
    }
    EXPECT(!ok || (h.ranks_per_host > 0 && h.ranks_per_port > 0 && h.rank_memory_bytes > 0));
    return ok;
}

static void seed_hardware(struct corpus *seeds)
{
    corpus_add_files(seeds, FIXTURES "hardware-v1/*.json");
}

const struct target run_targets[] = {
    {"state", run_state, seed_state, "dit/flow_state.c", 1000},
    {"curve", run_curve, seed_curve, "perf/bench/curve.c", 500},
    {"hardware", run_hardware, seed_hardware, "perf/hardware/hardware.c", 500},
    {0},
};
