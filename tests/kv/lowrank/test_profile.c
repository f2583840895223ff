#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kv/lowrank/factors_format.h"
#include "kv/lowrank/profile.h"
#include "tests/support/check.h"

static struct error err;
static const struct model_config config = {.n_layers = 2, .n_kv_heads = 4, .head_dim = 8};

/* `document` has ' for ". */
static bool open_document(struct kv_profile *profile, const char *name, const char *document)
{
    struct buffer text = {0};
    for (const char *c = document; *c; c++)
        buffer_append(&text, *c == '\'' ? "\"" : c, 1);
    const char *path = scratch_file("profile.json", text.data, text.size);
    buffer_close(&text);
    return kv_profile_open(profile, path, name, &config, &err);
}

#define FILE_OF(members) "{'format_version': 1, " members "}"
#define PROFILE(name, first, second)                                                               \
    "'" name "': {'layers': [{'layer_idx': 1" second "}, {'layer_idx': 0" first "}]}"
#define LAYERS(first, second) FILE_OF("'profiles': {" PROFILE("p", first, second) "}")
#define QUANT(top) ", 'quant': {'top_fraction': 0.25, 'top_bits': " top ", 'bottom_bits': 3}"
#define KEYS ", 'k_head_ranks': [8, 1, 4, 3]"
#define TWO_PROFILES "'profiles': {" PROFILE("a", KEYS, "") ", " PROFILE("b", "", KEYS) "}"

static void test_sides_and_layers_may_stay_dense(void)
{
    struct kv_profile p;
    REQUIRE_OK(open_document(&p, NULL,
                             "A title\r\n" LAYERS(KEYS QUANT("4"), ", 'v_group_ranks': [16, 4], "
                                                                   "'latent_dtype': 'fp8'")),
               &err);
    CHECK(p.value_group == 2 && !p.factors_name);
    CHECK(p.layers[0][KV_KEYS].type == DTYPE_MIXED && p.layers[0][KV_KEYS].widths[3] == 3);
    CHECK(p.layers[1][KV_VALUES].type == DTYPE_FP8 && p.layers[1][KV_VALUES].widths[1] == 4);
    CHECK(p.layers[0][KV_VALUES].n_units == 0 && p.layers[1][KV_KEYS].n_units == 0);
    CHECK(kv_profile_share_kept(&p, KV_KEYS, &config) == 48.0 / 64);

    p.factors_name = "f";
    struct buffer text = {0};
    json_t *record = json_object();
    kv_profile_format(&text, &p, "not \xFF UTF-8", record);
    struct kv_profile again;
    REQUIRE_OK(open_document(&again, NULL, text.data), &err);
    CHECK(digest_equal(kv_profile_digest(&p), kv_profile_digest(&again)));
    again.layers[0][KV_KEYS].top_bits = 5;
    CHECK(!digest_equal(kv_profile_digest(&p), kv_profile_digest(&again)));
    json_decref(record);
    buffer_close(&text);
    kv_profile_close(&again);
    kv_profile_close(&p);
}

static void test_a_name_overrides_the_active_profile(void)
{
    static const char *const names[] = {NULL, "a"};
    for (int32_t i = 0; i < COUNT_OF(names); i++) {
        struct kv_profile p;
        REQUIRE_OK(open_document(&p, names[i], FILE_OF("'active_profile': 'b', " TWO_PROFILES)),
                   &err);
        CHECK(strcmp(p.name, i ? "a" : "b") == 0 && p.layers[1 - i][KV_KEYS].n_units == 4);
        kv_profile_close(&p);
    }
}

static void test_each_mistake_is_named(void)
{
    static const char *const cases[][2] = {
        {"{}", "no \"profiles\""},
        {"{'format_version': 2, " TWO_PROFILES "}", "upgrade"},
        {FILE_OF(TWO_PROFILES), "one of \"a\", \"b\""},
        {FILE_OF("'active_profile': 'c', " TWO_PROFILES), "no profile \"c\""},
        {FILE_OF("'profiles': {'p': {'layers': [{'layer_idx': 0}]}}"), "the model has 2"},
        {FILE_OF("'profiles': {'p': {'layers': [{'layer_idx': 0}, {'layer_idx': 0}]}}"), "twice"},
        {LAYERS(", 'k_head_ranks': [8, 8]", ""), "4 KV heads"},
        {LAYERS("", ", 'k_head_ranks': [8, 9, 8, 8]"), "width 9, above the head size of 8"},
        {LAYERS(", 'k_head_ranks': [8, 0, 8, 8]", ""), "width 0"},
        {LAYERS(", 'k_head_ranks': [8, 1.5, 8, 8]", ""), "width 1.5"},
        {LAYERS(KEYS ", 'k_padded_rank': 4", ""), "below the width 8"},
        {LAYERS(", 'v_joint_rank': 33", ""), "above the 32"},
        {LAYERS(", 'v_group_ranks': [1, 1, 1]", ""), "divide"},
        {LAYERS(", 'v_joint_rank': 4, 'v_group_ranks': [4]", ""), "both"},
        {LAYERS(", 'v_joint_rank': 4", ", 'v_group_ranks': [4, 4]"), "one group size"},
        {LAYERS(KEYS QUANT("9"), ""), "top_bits"},
        {LAYERS(KEYS QUANT("4") ", 'latent_dtype': 'fp8'", ""), "both"},
        {LAYERS(KEYS ", 'latent_dtype': 'int8'", ""), "\"int8\""},
        {LAYERS(KEYS ", 'latent_dtype': 'mixed'", ""), "needs \"quant\""},
        {FILE_OF("'active_profile': 'a', 'factors': {'file': 'f', 'sha256': '0'}, " TWO_PROFILES),
         "no SHA-256"},
    };
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        struct kv_profile p;
        CHECK_REFUSED(open_document(&p, NULL, cases[i][0]), &err, "profile.json", cases[i][1]);
    }
}

/* Rotating the identity gives the matrix itself. The first rows of a latent are its largest, so
 * none of the results may take much more than its share of those. */
static void test_the_rotation_is_orthonormal_and_spreads_at_any_length(void)
{
    for (int32_t n = 1; n <= 70; n++) {
        float *m = memory_zeroed((size_t)n * (size_t)n, sizeof *m);
        for (int32_t i = 0; i < n; i++)
            m[i * n + i] = 1;
        factors_rotate(m, n, n, (uint64_t)n);
        double worst = 0, most_of_first = 0;
        for (int32_t a = 0; a < n; a++) {
            double of_first = 0;
            for (int32_t i = 0; i < n / 4; i++)
                of_first += m[a * n + i] * m[a * n + i];
            most_of_first = fmax(most_of_first, of_first);
            for (int32_t b = 0; b < n; b++) {
                double dot = 0;
                for (int32_t i = 0; i < n; i++)
                    dot += m[a * n + i] * m[b * n + i];
                worst = fmax(worst, fabs(dot - (a == b)));
            }
        }
        CHECK_MSG(worst < 1e-5, "length %d is off by %g", n, worst);
        CHECK_MSG(n < 16 || most_of_first < 0.75, "length %d leaves %g", n, most_of_first);
        free(m);
    }
}

TEST_MAIN(TEST(test_sides_and_layers_may_stay_dense),
          TEST(test_a_name_overrides_the_active_profile), TEST(test_each_mistake_is_named),
          TEST(test_the_rotation_is_orthonormal_and_spreads_at_any_length))
