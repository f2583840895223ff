/* Hugging Face checkpoints and dummy weights, through struct source. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/tile.h"
#include "tests/shard/toy.h"
#include "tests/support/check.h"

static const char UP[] = "model.layers.1.mlp.up_proj.weight";
static const struct layout ONE = {1, 1};

#define CHECK_LOAD_REFUSED(path, quantization, ...)                                                \
    do {                                                                                           \
        struct error err_;                                                                         \
        CHECK_REFUSED(toy_load(path, quantization, ONE, 0, &err_), &err_, __VA_ARGS__);            \
    } while (0)

static void test_every_type_decodes_to_the_formula(void)
{
    for (enum dtype type = DTYPE_F32; type <= DTYPE_BF16; type++) {
        const char *path = toy_write(dtype_name(type), (struct toy){.type = type, .n_files = type});
        toy_check_weights(path, QUANTIZE_NONE, type == DTYPE_F32 ? DTYPE_F16 : type);
        toy_check_weights(path, DTYPE_INT8, DTYPE_INT8);
    }
    toy_check_weights(scratch_path("bf16/config.json"), QUANTIZE_NONE, DTYPE_BF16);
}

static void test_a_matrix_may_take_many_reads(void)
{
    const char *path = toy_write("m", (struct toy){.dim = 200, .vocab_size = 3001, .tied = true});
    toy_check_weights(path, QUANTIZE_NONE, DTYPE_F16);
    toy_check_weights(path, DTYPE_INT8, DTYPE_INT8);
}

static void test_files_may_be_links_or_lie_in_memory(void)
{
    toy_write("m", (struct toy){.type = DTYPE_BF16});
    scratch_text("m/manifest.json", "{\"from\": \"another program\"}");
    REQUIRE(rename(scratch_path("m/model.safetensors"), scratch_path("blob")) == 0);
    REQUIRE(symlink("../blob", scratch_path("m/model.safetensors")) == 0);
    toy_check_weights(scratch_path("m/"), QUANTIZE_NONE, DTYPE_BF16);

    struct buffer weights = {0}, absent;
    struct error err;
    REQUIRE_OK(file_read_all(&weights, scratch_path("blob"), SIZE_MAX, &err), &err);
    struct memory_file file = {"model.safetensors", weights.data, weights.size};
    struct opened disk = toy_open(scratch_path("m"), (struct weight_options){0});
    struct opened memory = {source_open_memory("held", &file, 1), disk.config};
    REQUIRE_OK(source_open_weights(memory.source, &memory.config, (struct weight_options){0}, &err),
               &err);
    CHECK(digest_equal(source_identity(disk.source), source_identity(memory.source)));
    CHECK(source_read_file(&absent, memory.source, "tokenizer.json", &err) && !absent.data);
    struct tensor_spec head = tensor_of(&memory.config, ROLE_HEAD, 0);
    float *got = toy_decode(&memory, &head, (struct range){2, 3});
    CHECK(got[5] == toy_weight(20, 32, 5));
    free(got);
    source_close(memory.source);
    source_close(disk.source);
    buffer_close(&weights);
}

static void test_a_tied_matrix_may_be_stored_under_either_name_or_both(void)
{
    struct toy toy = {.type = DTYPE_F16, .tied = true, .extra = "lm_head.weight"};
    toy_check_weights(toy_write("both", toy), QUANTIZE_NONE, DTYPE_F16);
    toy.omit = "model.embed_tokens.weight";
    toy_check_weights(toy_write("head", toy), QUANTIZE_NONE, DTYPE_F16);
    CHECK_LOAD_REFUSED(toy_write("untied", (struct toy){.omit = "lm_head.weight"}), QUANTIZE_NONE,
                       "model.safetensors", "lm_head.weight", "tie_word_embeddings");
}

static void test_only_harmless_extra_tensors_are_passed_over(void)
{
    static const char *const harmless[] = {"model.layers.0.self_attn.rotary_emb.inv_freq",
                                           "model.layers.1.self_attn.k_scale",
                                           "model.layers.1.self_attn.kv_scale"};
    static const char *const harmful[] = {"model.layers.0.self_attn.q_proj.bias",
                                          "model.layers.2.mlp.up_proj.weight",
                                          "model.layers.0.mlp.up_proj.weight_scale"};
    for (int32_t i = 0; i < COUNT_OF(harmless); i++) {
        toy_check_weights(toy_write("m", (struct toy){.extra = harmless[i]}), QUANTIZE_NONE,
                          DTYPE_F16);
        CHECK_LOAD_REFUSED(toy_write("m", (struct toy){.extra = harmful[i]}), QUANTIZE_NONE,
                           harmful[i]);
    }
}

static void test_bf16_beside_another_type_runs_only_as_int8(void)
{
    const char *path =
        toy_write("m", (struct toy){.type = DTYPE_BF16, .odd = UP, .odd_type = DTYPE_F16});
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, UP, "bf16", "int8");
    toy_check_weights(path, DTYPE_INT8, DTYPE_INT8);
    path = toy_write("m", (struct toy){.type = DTYPE_BF16, .odd = "model.norm.weight"});
    toy_check_weights(path, QUANTIZE_NONE, DTYPE_BF16);
}

static void test_values_that_do_not_fit_are_named(void)
{
    for (enum dtype type = DTYPE_F32; type <= DTYPE_BF16; type++)
        for (enum dtype q = QUANTIZE_NONE; q <= DTYPE_INT8; q += DTYPE_INT8) {
            struct toy toy = {.type = type, .odd = UP, .odd_type = type, .odd_value = NAN};
            CHECK_LOAD_REFUSED(toy_write("m", toy), q, "model.safetensors", UP, "row 71", "NaN");
            toy.odd_value = -INFINITY;
            CHECK_LOAD_REFUSED(toy_write("m", toy), q, UP, "infinity");
        }
    struct error err;
    const char *path = toy_write("m", (struct toy){.odd = UP, .odd_value = -65520});
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, UP, "65520", "overflows f16");
    CHECK(toy_load(path, DTYPE_INT8, ONE, 0, &err));
    CHECK(toy_load(toy_write("m", (struct toy){.odd = UP, .odd_value = 65519}), QUANTIZE_NONE, ONE,
                   0, &err));
    CHECK_LOAD_REFUSED(toy_write("m", (struct toy){.odd = UP, .odd_value = 1e7F}), DTYPE_INT8, UP,
                       "1e+07");
    CHECK_LOAD_REFUSED(toy_write("m", (struct toy){.odd = "model.norm.weight", .odd_value = NAN}),
                       QUANTIZE_NONE, "model.norm.weight", "NaN");
}

static void test_damaged_headers_are_refused(void)
{
    /* The header, in which ' stands for ", and the expected words. 16 bytes of data follow. */
    static const char *const cases[][2] = {
        {"[]", "not a JSON object"},
        {"{'a': ", "line 1"},
        {"{'a': 3}", "dtype"},
        {"{'a': {'dtype': 'F32', 'shape': [5], 'data_offsets': [0, 20]}}", "the file has"},
        {"{'a': {'dtype': 'F32', 'shape': [3], 'data_offsets': [0, 16]}}", "need 12"},
        {"{'a': {'dtype': 'F32', 'shape': [1], 'data_offsets': [8, 4]}}", "no range"},
        {"{'a': {'dtype': 'F32', 'shape': [1], 'data_offsets': [-4, 0]}}", "no range"},
        {"{'a': {'dtype': 'F32', 'shape': [1], 'data_offsets': [0, 1e19]}}", "no range"},
        {"{'a': {'dtype': 'F32', 'shape': [4294967296, 4294967296], 'data_offsets': [0, 0]}}",
         "shape"},
        {"{'a': {'dtype': 'F32', 'shape': [2], 'data_offsets': [0, 8]},"
         " 'b': {'dtype': 'F32', 'shape': [2], 'data_offsets': [4, 12]}}",
         "a and b overlap"},
        {"{'model.norm.weight': {'dtype': 'I8', 'shape': [4], 'data_offsets': [0, 4]}}", "type I8"},
        {"{'model.norm.weight': {'dtype': 'F32', 'shape': [4], 'data_offsets': [0, 16]}}",
         "shape [4], but config.json implies [24]"},
    };
    const char *path = toy_write("m", (struct toy){0});
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        char file[256] = {0};
        size_t n = strlen(cases[i][0]);
        file[0] = (char)n;
        for (size_t at = 0; at < n; at++)
            file[8 + at] = cases[i][0][at] == '\'' ? '"' : cases[i][0][at];
        scratch_file("m/model.safetensors", file, 8 + n + 16);
        CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "model.safetensors", cases[i][1]);
    }
    static const char *const others[][2] = {
        {"", "has 0 bytes"},
        {"<html>Not found</html>", "is not safetensors"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS"},
    };
    for (int32_t i = 0; i < COUNT_OF(others); i++) {
        scratch_text("m/model.safetensors", others[i][0]);
        CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "model.safetensors", others[i][1]);
    }
}

static void test_incomplete_folders_say_what_is_wrong(void)
{
    const char *path = toy_write("m", (struct toy){.n_files = 2, .omit = UP});
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "model.safetensors.index.json", UP);
    REQUIRE(truncate(scratch_path("m/part-1.safetensors"), 9000) == 0);
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "part-1.safetensors", "9000 bytes", "again");
    REQUIRE(unlink(scratch_path("m/part-1.safetensors")) == 0);
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "part-1.safetensors", "No such file");
    REQUIRE(mkfifo(scratch_path("m/part-1.safetensors"), 0600) == 0);
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "part-1.safetensors", "not a regular file");
    toy_replace_text("m/model.safetensors.index.json", "part-0", "../m/part-0");
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "../m/part-0.safetensors", "inside");

    path = toy_write("bare", (struct toy){0});
    REQUIRE(unlink(scratch_path("bare/model.safetensors")) == 0);
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "has no weights");
    CHECK_LOAD_REFUSED(scratch_text("bare/q4.gguf", "GGUF"), QUANTIZE_NONE, "GGUF is not");
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "q4.gguf", "GGUF is not");
    scratch_text("bare/pytorch_model.bin", "PK");
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "pytorch_model.bin", "not a PyTorch file");
    toy_replace_text("bare/config.json", "llama", "gemma");
    CHECK_LOAD_REFUSED(path, QUANTIZE_NONE, "bare/config.json", "gemma");
    CHECK_LOAD_REFUSED(scratch_path(""), QUANTIZE_NONE, "has no config.json");
    CHECK_LOAD_REFUSED(scratch_path("nowhere"), QUANTIZE_NONE, "nowhere", "No such file");
}

static void test_a_plan_needs_no_weights(void)
{
    const char *path = toy_write("m", (struct toy){.type = DTYPE_BF16, .tied = true, .n_files = 2});
    for (size_t n_files = 2;; n_files = 0) {
        struct opened model = toy_open(path, (struct weight_options){.plan_only = true});
        struct plan plan = plan_make(&model.config, ONE, 0);
        json_t *names = json_array();
        source_share_files(names, model.source, &plan);
        CHECK(json_array_size(names) == n_files);
        CHECK(source_matrix_type(model.source) == DTYPE_BF16);
        /* In blocks of 16 x 64: the embedding, then q, k, v, o, gate, up and down, twice. */
        CHECK(source_share_bytes(model.source, &plan) ==
              (3 + 2 * (3 + 1 + 1 + 2 + 5 + 5 + 4)) * 2048 + 5 * 24 * 4);
        json_decref(names);
        source_close(model.source);
        if (n_files == 0)
            break;
        REQUIRE(unlink(scratch_path("m/part-1.safetensors")) == 0);
    }
}

static void check_dummy(const struct opened *model)
{
    struct tensor_spec up = tensor_of(&model->config, ROLE_UP, 1);
    struct tensor_spec gate = tensor_of(&model->config, ROLE_GATE, 1);
    float *whole = toy_decode(model, &up, (struct range){0, 5});
    float *part = toy_decode(model, &up, (struct range){3, 5});
    float *other = toy_decode(model, &gate, (struct range){3, 5});
    double sum = 0, squares = 0;
    int32_t n_wrong = 0, n_as_in_gate = 0;
    for (int32_t i = 0; i < 80 * 64; i++) {
        sum += whole[i];
        squares += whole[i] * whole[i];
        n_wrong += (whole[i] != 0) != (i / 64 < 72 && i % 64 < 24);
        n_wrong += i >= 48 * 64 && whole[i] != part[i - 48 * 64];
        n_as_in_gate += i >= 48 * 64 && whole[i] != 0 && whole[i] == other[i - 48 * 64];
    }
    CHECK(n_wrong == 0 && n_as_in_gate < 10);
    CHECK(fabs(sqrt(squares / (72 * 24)) - 0.02) < 0.002 && fabs(sum / (72 * 24)) < 0.002);
    free(whole);
    free(part);
    free(other);

    struct tensor_spec norm = tensor_of(&model->config, ROLE_FINAL_NORM, 0);
    float values[24];
    struct error err;
    REQUIRE_OK(source_read_vector(values, model->source, &norm, &err), &err);
    for (int32_t i = 0; i < COUNT_OF(values); i++)
        CHECK(fabsf(values[i] - 1) < 0.1F);
}

static void test_dummy_weights_are_plausible_and_the_same_on_any_cut(void)
{
    static const enum dtype expected[] = {DTYPE_F16, DTYPE_INT8, DTYPE_BF16};
    for (enum dtype type = DTYPE_F32; type <= DTYPE_BF16; type++) {
        const char *path = toy_write("m", (struct toy){.type = type});
        REQUIRE(unlink(scratch_path("m/model.safetensors")) == 0);
        enum dtype q = expected[type] == DTYPE_INT8 ? DTYPE_INT8 : QUANTIZE_NONE;
        struct opened model =
            toy_open(path, (struct weight_options){.quantization = q, .dummy = true});
        CHECK(source_matrix_type(model.source) == expected[type]);
        check_dummy(&model);
        source_close(model.source);
    }
}

TEST_MAIN(TEST(test_every_type_decodes_to_the_formula), TEST(test_a_matrix_may_take_many_reads),
          TEST(test_files_may_be_links_or_lie_in_memory),
          TEST(test_a_tied_matrix_may_be_stored_under_either_name_or_both),
          TEST(test_only_harmless_extra_tensors_are_passed_over),
          TEST(test_bf16_beside_another_type_runs_only_as_int8),
          TEST(test_values_that_do_not_fit_are_named), TEST(test_damaged_headers_are_refused),
          TEST(test_incomplete_folders_say_what_is_wrong), TEST(test_a_plan_needs_no_weights),
          TEST(test_dummy_weights_are_plausible_and_the_same_on_any_cut))
