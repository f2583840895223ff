#include "base/buffer.h"
#include "kv/scales.h"
#include "tests/support/check.h"

static struct error err;

/* `document` has ' for ". */
static bool open_document(struct kv_scales *scales, int32_t n_layers, int32_t n_heads,
                          const char *document)
{
    struct buffer text = {0};
    for (const char *c = document; *c; c++)
        buffer_append(&text, *c == '\'' ? "\"" : c, 1);
    const char *path = scratch_file("scales.json", text.data, text.size);
    buffer_close(&text);
    struct model_config config = {.model_type = "llama",
                                  .n_layers = n_layers,
                                  .n_kv_heads = n_heads,
                                  .kinds[0].n_kv_heads = n_heads};
    return kv_scales_open(scales, path, &config, &err);
}

#define RANKS(ranks) "{'kv_cache': {'scaling_factor': {" ranks "}}}"

static void test_the_three_forms_of_entry_mix_in_any_order(void)
{
    struct kv_scales s;
    REQUIRE_OK(open_document(&s, 4, 1,
                             "{'model_type': 'qwen', 'kv_cache': {'dtype': 'float8_e4m3fn',"
                             " 'scaling_factor': {'0': {'3': 2, '2': [0.5, 6], '0': 0.1,"
                             " '1': {'v_scale': 4e-3, 'k_scale': 3}}}}}"),
               &err);
    static const float want[4][2] = {{0.1F, 0.1F}, {3, 4e-3F}, {0.5F, 6}, {2, 2}};
    for (int32_t layer = 0; layer < 4; layer++)
        CHECK(*kv_scales_of(&s, layer, KV_KEYS) == want[layer][0] &&
              *kv_scales_of(&s, layer, KV_VALUES) == want[layer][1]);
    kv_scales_close(&s);
}

/* Keys have the scales 3, 1, 4, 2, 6, 5 by rank, and values 7 less those. */
static void test_file_ranks_map_onto_heads(void)
{
    static const int32_t by_rank[] = {3, 1, 4, 2, 6, 5};
    static const struct {
        int32_t n_ranks, n_heads;
        float keys[6], values[6];
    } cases[] = {
        {1, 3, {3, 3, 3}, {4, 4, 4}},
        {2, 2, {3, 1}, {4, 6}},
        {2, 6, {3, 3, 3, 1, 1, 1}, {4, 4, 4, 6, 6, 6}},
        {3, 6, {3, 3, 1, 1, 4, 4}, {4, 4, 6, 6, 3, 3}},
        {4, 1, {4}, {6}},
        {6, 2, {4, 6}, {6, 5}},
        {6, 3, {3, 4, 6}, {6, 5, 2}},
        {2, 3, {3, 3, 3}, {6, 6, 6}},
        {6, 4, {6, 6, 6, 6}, {6, 6, 6, 6}},
    };
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0};
        for (int32_t rank = 0; rank < cases[i].n_ranks; rank++)
            buffer_format(&text, "%s'%d': {'0': 9, '1': [%d, %d]}",
                          rank ? ", " : "{'kv_cache': {'scaling_factor': {", rank, by_rank[rank],
                          7 - by_rank[rank]);
        buffer_format(&text, "}}}");
        struct kv_scales s;
        REQUIRE_OK(open_document(&s, 2, cases[i].n_heads, text.data), &err);
        for (int32_t head = 0; head < cases[i].n_heads; head++)
            CHECK_MSG(kv_scales_of(&s, 1, KV_KEYS)[head] == cases[i].keys[head] &&
                          kv_scales_of(&s, 1, KV_VALUES)[head] == cases[i].values[head],
                      "head %d of %d, from %d ranks", head, cases[i].n_heads, cases[i].n_ranks);
        kv_scales_close(&s);
        buffer_close(&text);
    }
}

static void test_no_file_gives_ones_and_the_digest_follows_the_values(void)
{
    struct kv_scales none, ones, other;
    REQUIRE(kv_scales_open(
        &none, NULL,
        &(struct model_config){
            .model_type = "llama", .n_layers = 1, .n_kv_heads = 2, .kinds[0].n_kv_heads = 2},
        &err));
    REQUIRE(open_document(&ones, 1, 2, RANKS("'0': {'0': 1}")));
    REQUIRE(open_document(&other, 1, 2, RANKS("'0': {'0': 1}, '1': {'0': [1, 2]}")));
    CHECK(kv_scales_of(&none, 0, KV_VALUES)[1] == 1);
    CHECK(digest_equal(kv_scales_digest(&none), kv_scales_digest(&ones)));
    CHECK(!digest_equal(kv_scales_digest(&none), kv_scales_digest(&other)));
    kv_scales_close(&none);
    kv_scales_close(&ones);
    kv_scales_close(&other);
}

static void test_every_fault_is_refused_by_name(void)
{
    static const char *const cases[][3] = {
        {"[]", "no ranks", "scaling_factor"},
        {RANKS(""), "no ranks", "scaling_factor"},
        {"{'kv_cache': {'dtype': 'float8_e5m2', 'scaling_factor': {'0': {'0': 1, '1': 1}}}}",
         "float8_e5m2", "float8_e4m3fn"},
        {RANKS("'1': {'0': 1, '1': 1}"), "rank 0", "from 0"},
        {RANKS("'0': {'0': 1, '1': 1}, '2': {'0': 1, '1': 1}"), "rank 1", "from 0"},
        {RANKS("'0': {'0': 1, '1': 1}, '0': {'0': 1, '1': 1}"), "duplicate", "line 1"},
        {RANKS("'0': [1, 1]"), "no layers", "rank 0"},
        {RANKS("'0': {'0': 1, '1': 1}, '1': {'0': 1}"), "rank 1 lacks layer 1", "made for"},
        {RANKS("'0': {'0': 1, '1': 1, '2': 1}"), "3 layers", "has 2"},
        {RANKS("'0': {'0': 1, '1': 1, '1': 2}"), "duplicate", "line 1"},
        {RANKS("'0': {'0': 1, '1': 0}"), "rank 0, layer 1", "is 0,"},
        {RANKS("'0': {'0': 1, '1': [1, -0.5]}"), "v_scale is -0.5", "positive"},
        {RANKS("'0': {'0': 1, '1': 1e-46}"), "1e-46", "f32"},
        {RANKS("'0': {'0': 1, '1': 1e39}"), "1e+39", "f32"},
        {RANKS("'0': {'0': 1, '1': NaN}"), "NaN", "line 1"},
        {RANKS("'0': {'0': 1, '1': Infinity}"), "Infinity", "line 1"},
        {RANKS("'0': {'0': 1, '1': 'NaN'}"), "\"NaN\"", "layer 1"},
        {RANKS("'0': {'0': 1, '1': null}"), "null", "layer 1"},
        {RANKS("'0': {'0': 1, '1': [1]}"), "[1.0]", "layer 1"},
        {RANKS("'0': {'0': 1, '1': {'k_scale': 1}}"), "v_scale is missing", "layer 1"},
    };
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        struct kv_scales s;
        CHECK_REFUSED(open_document(&s, 2, 2, cases[i][0]), &err, cases[i][1], cases[i][2],
                      "scales.json");
        kv_scales_close(&s);
    }
}

TEST_MAIN(TEST(test_the_three_forms_of_entry_mix_in_any_order),
          TEST(test_file_ranks_map_onto_heads),
          TEST(test_no_file_gives_ones_and_the_digest_follows_the_values),
          TEST(test_every_fault_is_refused_by_name))
