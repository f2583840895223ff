/* Scale files that other projects published, as they came. */
#include <stdio.h>

#include "base/json.h"
#include "kv/scales.h"
#include "tests/support/check.h"

static struct kv_scales open_real(const char *name, int32_t n_layers, int32_t n_heads)
{
    struct model_config config = {.model_type = "llama",
                                  .n_layers = n_layers,
                                  .n_kv_heads = n_heads,
                                  .kinds[0].n_kv_heads = n_heads};
    struct kv_scales scales;
    struct error err;
    REQUIRE_OK(kv_scales_open(&scales, test_data_path(name), &config, &err), &err);
    return scales;
}

static void test_every_file_loads_for_any_head_count(void)
{
    static const struct {
        const char *name;
        int32_t n_layers, n_ranks;
        double first_key, first_value;
    } files[] = {
        {"samples/kv-scales-two-rank.json", 48, 2, 0.012625558035714286, 0.00020381382533482144},
        {"samples/kv-scales-llama2-70b.json", 80, 1, 0.0230364128947258, 0.0230364128947258},
        {"kv-scales/ksana-llama2-7b.json", 32, 1, 0.0152239128947258, 0.0152239128947258},
        {"kv-scales/ksana-qwen2-0.5b.json", 24, 1, 0.3445870578289032, 0.3445870578289032},
        {"kv-scales/ksana-qwen2-1.5b.json", 28, 1, 0.9765625596046448, 0.9765625596046448},
        {"kv-scales/sglang-llama3-8b.json", 32, 1, 0.0408, 0.0408},
        {"kv-scales/sglang-llama3.1-8b-ones.json", 32, 1, 1, 1},
        {"kv-scales/sglang-qwen2-1.5b.json", 28, 1, 0.9846, 0.9846},
    };
    for (int32_t i = 0; i < COUNT_OF(files); i++)
        for (int32_t n_heads = 1; n_heads <= 8; n_heads *= 2) {
            struct kv_scales s = open_real(files[i].name, files[i].n_layers, n_heads);
            CHECK_MSG(s.n_file_ranks == files[i].n_ranks &&
                          kv_scales_of(&s, 0, KV_KEYS)[n_heads - 1] == (float)files[i].first_key &&
                          kv_scales_of(&s, 0, KV_VALUES)[0] == (float)files[i].first_value,
                      "%s on %d heads", files[i].name, n_heads);
            kv_scales_close(&s);
        }
}

static void test_the_two_rank_sample_matches_the_maxima_it_was_made_from(void)
{
    const char *path = test_data_path("kv-scales/mimo-v2.6-flash-head-amax-layers-36-47.json");
    struct kv_scales s = open_real("samples/kv-scales-two-rank.json", 48, 8);
    json_t *maxima = NULL;
    struct error err;
    REQUIRE_OK(json_read_file(&maxima, path, 1 << 20, &err), &err);
    for (int32_t layer = 36; layer < 48; layer++) {
        char key[16];
        snprintf(key, sizeof key, "%d", layer);
        const json_t *entry = json_member(json_member(maxima, "kv"), key);
        CHECK(kv_scales_of(&s, layer, KV_KEYS)[0] ==
              (float)(json_number_value(json_member(entry, "k_max")) / 448));
        CHECK(kv_scales_of(&s, layer, KV_VALUES)[7] ==
              (float)(json_number_value(json_member(entry, "v_max")) / 448));
    }
    json_decref(maxima);
    kv_scales_close(&s);

    struct model_config config = {
        .model_type = "llama", .n_layers = 48, .n_kv_heads = 8, .kinds[0].n_kv_heads = 8};
    CHECK_REFUSED(kv_scales_open(&s, path, &config, &err), &err, "scaling_factor");
    kv_scales_close(&s);
}

TEST_MAIN(TEST(test_every_file_loads_for_any_head_count),
          TEST(test_the_two_rank_sample_matches_the_maxima_it_was_made_from))
