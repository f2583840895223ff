#include "kv/lowrank/factors.h"
#include "tests/support/check.h"

static struct error err;

static void test_the_longchat_sample_opens_and_names_the_command_that_it_lacks(void)
{
    struct source *source = NULL;
    struct model_config config;
    struct kv_profile profile;
    REQUIRE_OK(source_open(&source, test_data_path("checkpoints/longchat-7b-v1.5-32k"), &err) &&
                   source_read_config(&config, source, &err) &&
                   kv_profile_open(&profile, test_data_path("samples/lowrank-longchat-7b.json"),
                                   NULL, &config, &err),
               &err);
    const struct latent_spec *keys = &profile.layers[0][KV_KEYS];
    CHECK(profile.value_group == 32 && keys->n_units == 32 && keys->widths[2] == 47);
    CHECK(keys->type == DTYPE_MIXED && keys->top_bits == 4 && keys->bottom_bits == 3);
    CHECK(latent_top_channels(keys, 2) == 11);
    CHECK(kv_profile_share_kept(&profile, KV_VALUES, &config) == 64.0 / 4096);

    struct kv_factors *factors = NULL;
    CHECK_REFUSED(kv_factors_open(&factors, &profile, source, &config, false, &err), &err,
                  "no factors", "trellis-dist calibrate", "--ranks-from", "--kv-profile balanced");
    struct factor factor;
    REQUIRE_OK(kv_factors_open(&factors, &profile, source, &config, true, &err) &&
                   kv_factors_read(&factor, factors, 31, KV_VALUES, 0, &err),
               &err);
    CHECK(factor.n == 4096 && factor.width == 64 && kv_factors_peak(factors, 31, KV_VALUES, 0) > 0);
    factor_close(&factor);
    kv_factors_close(factors);
    kv_profile_close(&profile);
    source_close(source);
}

TEST_MAIN(TEST(test_the_longchat_sample_opens_and_names_the_command_that_it_lacks))
