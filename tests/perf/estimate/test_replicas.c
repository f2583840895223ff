/* The choice of replicas for Llama 70B on H100s that are only described. Its weights take 68 GiB in
 * int8 and 131 GiB in bf16, a token of cache takes 320 KiB, and a GPU has room for 71 GiB. */
#include <string.h>

#include "kernels/cuda/sizer.h"
#include "perf/estimate/replicas.h"
#include "tests/support/check.h"

enum { N_GPUS = 16, PER_HOST = 8 };

static const char config[] =
    "{\"architectures\": [\"LlamaForCausalLM\"], \"model_type\": \"llama\", \"hidden_size\": 8192,"
    "\"num_hidden_layers\": 80, \"intermediate_size\": 28672, \"num_attention_heads\": 64,"
    "\"num_key_value_heads\": 8, \"vocab_size\": 128256, \"max_position_embeddings\": 1048576,"
    "\"torch_dtype\": \"bfloat16\"}";

struct ask {
    bool is_int8, mixes_gpus;
    int32_t context, n_given_tokens;
    int64_t n_requests;
};

static struct layout_choice choose(struct ask a)
{
    struct job_settings settings = {
        .model = {.name = scratch_text("config.json", config),
                  .quantization = a.is_int8 ? DTYPE_INT8 : QUANTIZE_NONE,
                  .max_model_len = a.context},
        .device = {.allow_mixed_gpus = a.mixes_gpus}};
    struct backend gpu = {"cuda:0 (NVIDIA H100 80GB HBM3, sm_90)", .sizer = cuda_sizer};
    struct job job = {&settings, .model = {&settings.model}, .backend = &gpu};
    struct error err;
    REQUIRE_OK(model_find_source(&job.model, HUB_CONFIG, &err) &&
                   model_configure(&job.model, true, &err),
               &err);
    struct layout_choice candidates[5];
    for (int32_t i = 0, dp = 1; dp <= N_GPUS; i++, dp *= 2) {
        int32_t n_tokens = a.n_given_tokens ? a.n_given_tokens / dp : INT32_MAX;
        candidates[i] = (struct layout_choice){
            {.dp = dp}, {a.context, 64, .max_gpu_pages = n_tokens / PAGE_TOKENS}};
        REQUIRE_OK(layout_resolve(&candidates[i].layout, N_GPUS, PER_HOST, &err), &err);
    }
    struct layout_choice choice =
        replicas_choose(candidates, COUNT_OF(candidates), &job,
                        (struct rank_room){true, (int64_t)71 << 30, PER_HOST},
                        (struct demand){a.n_requests, a.n_given_tokens > 0});
    model_close(&job.model);
    return choice;
}

static void test_a_server_takes_the_smallest_replicas_that_hold_a_good_cache(void)
{
    struct layout l = choose((struct ask){.is_int8 = true, .context = 4096}).layout;
    CHECK(l.dp == 8 && l.tp == 2 && l.pp == 1);
    /* Two GPUs would hold the bf16 weights and one context, and little more. */
    CHECK(choose((struct ask){.context = 4096}).layout.dp == 4);
}

static void test_a_long_context_takes_larger_replicas(void)
{
    CHECK(choose((struct ask){.is_int8 = true, .context = 1 << 18}).layout.dp == 4);
    CHECK(choose((struct ask){.is_int8 = true, .context = 1 << 20}).layout.dp == 2);
}

static void test_a_given_cache_must_fit_whole(void)
{
    struct ask a = {.is_int8 = true, .context = 4096, .n_given_tokens = 2000000};
    CHECK(choose(a).layout.dp == 4);
}

static void test_a_batch_takes_more_replicas_the_larger_it_is(void)
{
    struct ask a = {.is_int8 = true, .context = 4096, .n_requests = 2};
    CHECK(choose(a).layout.dp == 1);
    a.n_requests = 16;
    CHECK(choose(a).layout.dp <= 4);
    a.n_requests = 100000;
    CHECK(choose(a).layout.dp == 8);
}

static void test_mixed_gpus_keep_one_replica(void)
{
    struct layout_choice c = choose((struct ask){true, .mixes_gpus = true, .context = 4096});
    CHECK(c.layout.dp == 1 && strstr(c.reason, "mixed"));
}

TEST_MAIN(TEST(test_a_server_takes_the_smallest_replicas_that_hold_a_good_cache),
          TEST(test_a_long_context_takes_larger_replicas), TEST(test_a_given_cache_must_fit_whole),
          TEST(test_a_batch_takes_more_replicas_the_larger_it_is),
          TEST(test_mixed_gpus_keep_one_replica))
