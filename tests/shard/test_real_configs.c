/* Published models' configs, against their published parameter counts. */
#include <stdio.h>

#include "tests/shard/toy.h"
#include "tests/support/check.h"

static const char *checkpoint(const char *name)
{
    char path[128];
    snprintf(path, sizeof path, "checkpoints/%s", name);
    return test_data_path(path);
}

static void test_llama_configs_have_their_known_sizes(void)
{
    static const struct {
        const char *name;
        int64_t n_parameters;
        int32_t max_positions;
        enum rope_kind rope;
    } models[] = {
        {"llama-2-7b", 6738415616, 2048, ROPE_PLAIN},
        {"llama-2-70b", 68976648192, 2048, ROPE_PLAIN},
        {"longchat-7b-v1.5-32k", 6738415616, 32768, ROPE_LINEAR},
        {"llama-3-8b", 8030261248, 8192, ROPE_PLAIN},
        {"llama-3.1-70b-instruct", 70553706496, 131072, ROPE_LLAMA3},
        {"llama-3.1-405b", 405853388800, 131072, ROPE_LLAMA3},
        {"llama-3.2-1b-instruct", 1235814400, 131072, ROPE_LLAMA3},
        {"llama-3.2-3b-instruct", 3212749824, 131072, ROPE_LLAMA3},
        {"smollm2-135m-instruct", 134515008, 8192, ROPE_PLAIN},
        {"tinyllama-1.1b-chat", 1100048384, 2048, ROPE_PLAIN},
    };
    for (int32_t i = 0; i < COUNT_OF(models); i++) {
        struct opened model =
            toy_open(checkpoint(models[i].name), (struct weight_options){.plan_only = true});
        const struct model_config *c = &model.config;
        struct plan whole = plan_make(c, (struct layout){1, 1}, 0);
        int64_t n_in_norms = (2 * c->n_layers + 1) * c->dim;
        int64_t bytes = source_share_bytes(model.source, &whole);
        CHECK_MSG(bytes == 2 * (models[i].n_parameters + n_in_norms), "%s", models[i].name);
        CHECK(c->max_positions == models[i].max_positions &&
              c->kinds[0].rope.kind == models[i].rope);
        struct plan half = plan_make(c, (struct layout){2, 1}, 0);
        CHECK(source_share_bytes(model.source, &half) < bytes * 53 / 100);
        source_close(model.source);
    }
}

static void test_other_families_have_their_known_sizes(void)
{
    static const struct {
        const char *name;
        int64_t n_parameters;
    } models[] = {
        {"mistral-7b-v0.3", 7248023552},     {"mixtral-8x7b", 46702792704},
        {"qwen2.5-7b-instruct", 7615616512}, {"qwen3-8b", 8190735360},
        {"qwen3-30b-a3b", 30532122624},      {"qwen3-235b-a22b", 235093634560},
    };
    for (int32_t i = 0; i < COUNT_OF(models); i++) {
        struct opened model =
            toy_open(checkpoint(models[i].name), (struct weight_options){.plan_only = true});
        int64_t n = 0;
        for (int32_t index = 0; index < tensor_count(&model.config); index++) {
            struct tensor_spec tensor = tensor_at(&model.config, index);
            REQUIRE(
                tensor_of_expert(&model.config, tensor.role, tensor.layer, tensor.expert).index ==
                index);
            n += (int64_t)tensor.n_rows * max_i32(tensor.n_columns, 1);
        }
        CHECK_MSG(n == models[i].n_parameters && model.config.kinds[0].window == 0 &&
                      model.config.n_kinds == 1,
                  "%s", models[i].name);
        source_close(model.source);
    }
}

static void test_a_trained_checkpoint_packs_and_loads(void)
{
    const char *pack = toy_pack("p", checkpoint("stories260K"), DTYPE_INT8, 100000);
    struct error err;
    for (int32_t ordered_rank = 0; ordered_rank < 6; ordered_rank++)
        CHECK_MSG(toy_load(pack, QUANTIZE_NONE, (struct layout){3, 2}, ordered_rank, &err), "%s",
                  err.message);
}

TEST_MAIN(TEST(test_llama_configs_have_their_known_sizes),
          TEST(test_other_families_have_their_known_sizes),
          TEST(test_a_trained_checkpoint_packs_and_loads))
