/* config.json in the forms that transformers writes, and what we refuse. */
#include "arch/family.h"
#include "tests/support/configs.h"

static const char MINIMAL[] = "'model_type': 'llama', 'hidden_size': 512, 'vocab_size': 1000,"
                              "'intermediate_size': 172, 'num_hidden_layers': 5,"
                              "'num_attention_heads': 8";

static struct model_config parsed(const char *members)
{
    return config_changed(MINIMAL, members);
}

static void test_absent_and_null_members_take_their_defaults(void)
{
    struct model_config c =
        parsed("'rope_scaling': null, 'head_dim': null, 'sliding_window': null");
    CHECK(c.n_kv_heads == 8 && c.head_dim == 64 && c.max_positions == 2048);
    CHECK(c.kinds[0].rope.kind == ROPE_PLAIN && c.kinds[0].rope.base == 10000 &&
          c.kinds[0].rope.factor == 1);
    CHECK(c.norm_eps == 1e-6F && !c.tied_head && c.dtype == DTYPE_F16);
    CHECK(c.bos_id == -1 && c.n_stop_ids == 0);
    CHECK(parsed("'model_type': 'qwen2'").max_positions == 32768);
    CHECK(parsed("'model_type': 'mistral'").max_positions == 131072);
    CHECK(parsed("'rope_scaling': {}").kinds[0].rope.kind == ROPE_PLAIN);
}

static void test_stated_members_win(void)
{
    CHECK(parsed("'head_dim': 72").head_dim == 72);
    CHECK(parsed("'torch_dtype': 'bfloat16'").dtype == DTYPE_BF16);
    CHECK(parsed("'dtype': 'float32'").dtype == DTYPE_F32);
    CHECK(parsed("'max_position_embeddings': 4096, 'max_sequence_length': 32768").max_positions ==
          32768);
    CHECK(parsed("'sliding_window': 16, 'use_sliding_window': false").max_positions == 2048);
    CHECK(
        parsed(
            "'original_max_position_embeddings': 99, 'rope_scaling': {'type': 'yarn', 'factor': 2}")
            .kinds[0]
            .rope.original_max_positions == 99);
    struct model_config c = parsed("'model_type': 'mistral', 'num_hidden_layers': 2,"
                                   "'layer_types': ['full_attention', 'sliding_attention']");
    CHECK(config_layer(&c, 0)->window == 0 && config_layer(&c, 1)->window == 4096);
}

#define LLAMA3                                                                                     \
    "'rope_type': 'llama3', 'factor': 32.0, 'low_freq_factor': 1, 'high_freq_factor': 4,"          \
    "'original_max_position_embeddings': 8192"

static void test_both_rope_forms_give_the_same_config(void)
{
    struct model_config old = parsed("'rope_theta': 5e5, 'rope_scaling': {" LLAMA3 "}");
    struct model_config new = parsed("'rope_parameters': {'rope_theta': 500000, " LLAMA3 "}");
    struct model_config plain =
        parsed("'rope_parameters': {'rope_type': 'default', 'rope_theta': 5e5}");
    CHECK(new.kinds[0].rope.kind == ROPE_LLAMA3 &&new.kinds[0].rope.base == 5e5 &&
          new.kinds[0].rope.factor == 32);
    CHECK(new.kinds[0].rope.low_freq_factor == 1 && new.kinds[0].rope.high_freq_factor == 4);
    CHECK(new.kinds[0].rope.original_max_positions == 8192);
    CHECK(plain.kinds[0].rope.kind == ROPE_PLAIN && plain.kinds[0].rope.base == 5e5);
    CHECK(digest_equal(config_digest(&old), config_digest(&new)));
    CHECK(!digest_equal(config_digest(&old), config_digest(&plain)));
    struct model_config biased = parsed("'rope_theta': 5e5, 'attention_bias': true");
    CHECK(!digest_equal(config_digest(&biased), config_digest(&plain)));

    struct rope_config linear =
        parsed("'rope_scaling': {'type': 'linear', 'factor': 8}").kinds[0].rope;
    CHECK(linear.kind == ROPE_LINEAR && linear.factor == 8);
}

static void test_gemma_rounds_its_embedding_scale_as_its_stored_type_does(void)
{
    CHECK(parsed("'model_type': 'gemma3_text', 'hidden_size': 1152, 'dtype': 'bfloat16'")
              .embedding_scale == 34);
    CHECK(parsed("'model_type': 'gemma3_text', 'hidden_size': 1152, 'dtype': 'float32'")
              .embedding_scale == 33.941125F);
}

static void test_text_config_takes_the_family_s_defaults_and_the_outer_stop_ids(void)
{
    struct model_config c = parsed("'model_type': 'gemma3', 'eos_token_id': 106,"
                                   "'text_config': {'hidden_size': 64, 'eos_token_id': 1}");
    CHECK(c.dim == 64 && c.n_layers == 26 && c.vocab_size == 262208 && c.tied_head);
    CHECK(c.bos_id == 2 && c.n_stop_ids == 2 && c.stop_ids[0] == 106 && c.stop_ids[1] == 1);
    for (int32_t i = 0; i < c.n_layers; i++) {
        const struct layer_spec *layer = config_layer(&c, i);
        CHECK(layer->window == (i % 6 == 5 ? 0 : 4096) &&
              layer->rope.base == (i % 6 == 5 ? 1e6 : 1e4));
    }
}

static void test_stop_ids_are_the_union_of_both_files(void)
{
    struct model_config config = parsed("'eos_token_id': 2");
    json_t *json = from_quotes("'eos_token_id': [432, 2, 5000]");
    struct error err;
    CHECK(config_add_generation(&config, json, &err));
    CHECK(config.n_stop_ids == 2 && config.stop_ids[0] == 2 && config.stop_ids[1] == 432);
    for (int id = 0; id <= MAX_STOP_IDS; id++)
        json_array_append_new(json_object_get(json, "eos_token_id"), json_integer(id));
    CHECK_REFUSED(config_add_generation(&config, json, &err), &err, "eos_token_id", "64");
    json_decref(json);
}

static void test_what_we_cannot_run_is_refused_by_name(void)
{
    static const char *const cases[][3] = {
        {"'model_type': 'gemma'", "model_type", "gemma"},
        {"'model_type': null", "model_type", "missing"},
        {"'hidden_act': 'gelu'", "hidden_act", "gelu"},
        {"'model_type': 'mistral', 'attention_bias': true", "attention_bias", "true"},
        {"'mlp_bias': true", "mlp_bias", "true"},
        {"'rope_interleaved': true", "rope_interleaved", "true"},
        {"'quantization_config': {'quant_method': 'hqq'}", "quantization_config", "hqq"},
        {"'sliding_window': 1024", "sliding_window", "1024"},
        {"'partial_rotary_factor': 0.5", "partial_rotary_factor", "0.5"},
        {"'rope_parameters': {'partial_rotary_factor': 0.25}", "partial_rotary_factor", "0.25"},
        {"'rope_scaling': {'type': 'dynamic', 'factor': 2}", "rope_scaling", "dynamic"},
        {"'rope_parameters': {'rope_type': 'longrope'}", "rope_parameters", "longrope"},
        {"'rope_scaling': {'factor': 2}", "rope_type", "missing"},
        {"'rope_scaling': {'type': 'linear', 'factor': 0}", "factor", "is 0"},
        {"'rope_scaling': {'rope_type': 'llama3', 'factor': 8}", "low_freq_factor", "missing"},
        {"'rope_scaling': 'linear'", "rope_scaling", "object"},
        {"'rope_theta': 1e4, 'rope_parameters': {'rope_theta': 5e5}", "10000", "500000"},
        {"'rope_scaling': {'type': 'default'}, 'rope_parameters': {" LLAMA3 "}", "disagree",
         "keep"},
        {"'original_max_position_embeddings': 99, 'rope_scaling': {" LLAMA3 "}", "99", "8192"},
        {"'rope_parameters': {'full_attention': {}}", "rope_parameters", "type of layer"},
        {"'is_causal': false", "is_causal", "false"},
        {"'per_layer_config': {'1': {'rms_norm_eps': 1}}", "per_layer_config", "every layer"},
        {"'head_dim': 63", "head_dim", "63"},
        {"'head_dim': 514", "head_dim", "514"},
        {"'hidden_size': 8192", "head size", "1024"},
        {"'num_attention_heads': 7", "hidden_size", "7 heads"},
        {"'num_key_value_heads': 3", "num_key_value_heads", "3"},
        {"'num_attention_heads': 16777216, 'head_dim': 256", "num_attention_heads", "16777216"},
        {"'vocab_size': 1e30", "vocab_size", "1e+30"},
        {"'num_hidden_layers': 0", "num_hidden_layers", "is 0"},
        {"'intermediate_size': 17.5", "intermediate_size", "17.5"},
        {"'rms_norm_eps': -1", "rms_norm_eps", "-1"},
        {"'torch_dtype': 'int8'", "torch_dtype", "int8"},
        {"'bos_token_id': '<s>'", "bos_token_id", "<s>"},
        {"'eos_token_id': ['</s>']", "eos_token_id", "</s>"},
    };
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        struct model_config config;
        struct error err;
        CHECK_REFUSED(parse_changed(&config, MINIMAL, cases[i][0], &err), &err, cases[i][1],
                      cases[i][2]);
    }
}

/* Adds Llama's layer with one row replaced, and gives the error's message. */
static const char *refusal_of_row(struct tensor_rule row, int32_t n_experts)
{
    static struct error err;
    struct model_config config = parsed("");
    struct layer_spec layer = config.kinds[0];
    layer.tensors[row.role] = row;
    layer.experts.n = n_experts;
    return family_add_layer(&(struct family_reader){&config, .err = &err}, &layer) ? ""
                                                                                   : err.message;
}

static void test_a_mistake_in_a_family_s_table_is_named(void)
{
    CHECK(!*refusal_of_row((struct tensor_rule){ROLE_DOWN, "w2", AXIS_DIM, AXIS_FFN}, 0));
    CHECK(strstr(refusal_of_row((struct tensor_rule){ROLE_DOWN, "w2", AXIS_FFN, AXIS_DIM}, 0),
                 "\"w2\": its axes"));
    CHECK(strstr(refusal_of_row((struct tensor_rule){ROLE_DOWN, "w2", AXIS_DIM}, 0), "axes"));
    CHECK(strstr(refusal_of_row((struct tensor_rule){ROLE_DOWN}, 0), "missing"));
    CHECK(strstr(refusal_of_row((struct tensor_rule){ROLE_ROUTER, "r", AXIS_EXPERTS, AXIS_DIM}, 4),
                 "'*'"));
    struct tensor_rule twin = {ROLE_ATTN_POST_NORM, "post_attention_layernorm.weight", AXIS_DIM};
    CHECK(strstr(refusal_of_row(twin, 0), "two roles"));
}

TEST_MAIN(TEST(test_a_mistake_in_a_family_s_table_is_named),
          TEST(test_absent_and_null_members_take_their_defaults), TEST(test_stated_members_win),
          TEST(test_both_rope_forms_give_the_same_config),
          TEST(test_gemma_rounds_its_embedding_scale_as_its_stored_type_does),
          TEST(test_text_config_takes_the_family_s_defaults_and_the_outer_stop_ids),
          TEST(test_stop_ids_are_the_union_of_both_files),
          TEST(test_what_we_cannot_run_is_refused_by_name))
