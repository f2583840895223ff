/* Reading packs: released formats, damage, each rank's reads, and stamps. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "shard/pack/manifest.h"
#include "shard/pack/verify.h"
#include "tests/shard/toy.h"
#include "tests/support/check.h"

static const struct layout ONE = {1, 1}, TP2 = {2, 1}, PP2 = {1, 2};

/* About 7 MB as bf16. */
static const struct toy LARGE = {
    .type = DTYPE_BF16, .dim = 256, .ffn_dim = 512, .vocab_size = 5000};

static const char *fresh_pack(struct toy toy, int64_t shard_bytes)
{
    folder_remove(scratch_path("p"));
    return toy_pack("p", toy_write("m", toy), DTYPE_INT8, shard_bytes);
}

static struct pack_tensor entry_of(int32_t index)
{
    struct manifest manifest;
    struct error err;
    REQUIRE_OK(manifest_open(&manifest, scratch_path("p/manifest.json"), &err), &err);
    struct pack_tensor tensor = manifest.tensors[index];
    manifest_close(&manifest);
    return tensor;
}

static bool verify(const char *path, struct error *err)
{
    struct pack_summary summary;
    return pack_verify(&summary, path, err);
}

/* Loading and verifying must both refuse the pack "p". */
static void check_refused(const char *file, const char *cause)
{
    struct error err;
    CHECK_REFUSED(toy_load(scratch_path("p"), QUANTIZE_NONE, ONE, 0, &err), &err, file, cause,
                  "; ");
    CHECK_REFUSED(verify(scratch_path("p"), &err), &err, file, cause, "; ");
}

static void test_version_1_packs_decode_to_the_formula(void)
{
    toy_check_weights(fixture_path("fixtures/pack-v1-int8"), QUANTIZE_NONE, DTYPE_INT8);
    toy_check_weights(fixture_path("fixtures/pack-v1-bf16/manifest.json"), QUANTIZE_NONE,
                      DTYPE_BF16);
    toy_check_weights(fixture_path("fixtures/pack-v1-bf16"), DTYPE_INT8, DTYPE_INT8);
    struct error err;
    CHECK(verify(fixture_path("fixtures/pack-v1-int8"), &err));
    CHECK(verify(fixture_path("fixtures/pack-v1-bf16"), &err));
    struct opened model =
        toy_open(fixture_path("fixtures/pack-v1-int8"), (struct weight_options){0});
    CHECK(source_is_pack(model.source) && source_half_type(model.source) == DTYPE_BF16);
    CHECK(model.config.n_stop_ids == 2);
    source_close(model.source);
}

static void test_edited_manifests_are_refused(void)
{
    /* Old text, new text, and the expected words. */
    static const char *const cases[][3] = {
        {"trellis-pack", "trellis-webgpu-pack", "trellis-webgpu-pack"},
        {"\"version\": 3", "\"version\": 4", "upgrade"},
        {"tile16-word4", "row-major", "row-major"},
        {"languageModel", "voxelDecoder", "voxelDecoder"},
        {"languageModel", "litoDit", "\"heads\""},
        {"stage-000.bin", "../p/stage-000.bin", "inside"},
        {"stage-000.bin", "/stage-000.bin", "inside"},
        {"\"config.json", "\"../m/config.json", "inside"},
        {"\"offset\": 0", "\"offset\": 9000000", "outside stage-000.bin"},
        {"\"offset\": 0", "\"offset\": -256", "-256"},
        {"\"shard\": 0", "\"shard\": 1", "\"shard\" is 1"},
        {"\"bytes\": 3072", "\"bytes\": 3000", "3072"},
        {"\"bits\": 8", "\"bits\": 5", "\"bits\" is 5"},
        {"\"group_size\": 64", "\"group_size\": 32", "group_size"},
        {"symmetric-quantized", "palette", "palette"},
        {"\"digests_sha256\": \"", "\"digests_sha256\": \"g", "hexadecimal"},
        {"lm_head.weight", "lm_head.wait", "lm_head.weight is missing"},
        {"llama", "gemma", "\"text\" of config.json"},
    };
    const char *path = fresh_pack((struct toy){0}, 1 << 20);
    struct buffer original = {0};
    struct error err;
    REQUIRE_OK(file_read_all(&original, scratch_path("p/manifest.json"), SIZE_MAX, &err), &err);
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        toy_replace_text("p/manifest.json", cases[i][0], cases[i][1]);
        check_refused("manifest.json", cases[i][2]);
        scratch_text("p/manifest.json", original.data);
    }
    CHECK(verify(path, &err));
    toy_replace_text("p/manifest.json", "\"offset\": 0", "\"offset\": 1024");
    check_refused("stage-000.bin", "tile 0 of model.embed_tokens.weight");
    buffer_close(&original);
}

static void test_damaged_files_are_refused(void)
{
    const char *path = fresh_pack((struct toy){0}, 1 << 20);
    struct pack_tensor head = entry_of(20), norm = entry_of(19);
    const struct {
        int64_t offset;
        const char *cause;
    } flips[] = {
        {head.data.offset + head.data.bytes - 1, "tile 2 of lm_head.weight"},
        {head.scales.offset + 32, "tile 1 of lm_head.weight"},
        {head.digests.offset, "digest table of lm_head.weight"},
        {norm.data.offset, "model.norm.weight"},
    };
    for (int32_t i = 0; i < COUNT_OF(flips); i++) {
        toy_flip_byte("p/stage-000.bin", flips[i].offset);
        check_refused("stage-000.bin", flips[i].cause);
        toy_flip_byte("p/stage-000.bin", flips[i].offset);
    }
    struct error err;
    toy_flip_byte("p/stage-000.bin", head.data.offset - 1);
    CHECK_REFUSED(verify(path, &err), &err, "stage-000.bin has SHA-256");
    REQUIRE(truncate(scratch_path("p/stage-000.bin"), 1024) == 0);
    check_refused("stage-000.bin", "has 1024 bytes, expected");
    REQUIRE(unlink(scratch_path("p/stage-000.bin")) == 0);
    check_refused("stage-000.bin", "No such file");
    toy_replace_text("p/config.json", "false", "true ");
    check_refused("config.json", "SHA-256");
    CHECK_REFUSED(verify(scratch_path("m"), &err), &err, "not a pack");
}

static void test_a_stage_needs_only_its_own_shards(void)
{
    const char *path = fresh_pack((struct toy){0}, 1);
    REQUIRE(unlink(scratch_path("p/stage-000.bin")) == 0);
    struct error err;
    CHECK(toy_load(path, QUANTIZE_NONE, PP2, 0, &err));
    CHECK_REFUSED(toy_load(path, QUANTIZE_NONE, PP2, 1, &err), &err, "stage-000.bin");

    REQUIRE_OK(folder_make(scratch_path("alone"), &err), &err);
    REQUIRE(rename(scratch_path("p/manifest.json"), scratch_path("alone/manifest.json")) == 0);
    struct opened model =
        toy_open(scratch_path("alone"), (struct weight_options){.plan_only = true});
    struct plan last = plan_make(&model.config, PP2, 0);
    json_t *names = json_array();
    source_share_files(names, model.source, &last);
    REQUIRE(json_array_size(names) == 11);
    CHECK(strcmp(json_string_value(json_array_get(names, 0)), "stage-010.bin") == 0);
    json_decref(names);
    source_close(model.source);
}

struct reads {
    int64_t bytes, calls;
};

static struct reads load(const char *path, struct layout layout, int32_t ordered_rank)
{
    struct reads before = {toy_io_counter("rchar"), toy_io_counter("syscr")};
    struct error err;
    REQUIRE_OK(toy_load(path, QUANTIZE_NONE, layout, ordered_rank, &err), &err);
    return (struct reads){toy_io_counter("rchar") - before.bytes,
                          toy_io_counter("syscr") - before.calls};
}

static void test_a_rank_reads_its_share_in_large_pieces(void)
{
    const char *paths[] = {fresh_pack(LARGE, 1 << 20), scratch_path("m")};
    for (int32_t i = 0; i < COUNT_OF(paths); i++) {
        struct reads whole = load(paths[i], ONE, 0);
        for (int32_t ordered_rank = 0; ordered_rank < 4; ordered_rank++) {
            struct reads part = load(paths[i], ordered_rank < 2 ? TP2 : PP2, ordered_rank % 2);
            CHECK_MSG(part.bytes < whole.bytes * 53 / 100 && part.calls < 80,
                      "%" PRId64 " of %" PRId64 " bytes in %" PRId64 " calls", part.bytes,
                      whole.bytes, part.calls);
        }
    }
}

/* A load that is trusted skips the digest tables, which take 11 kB or more here. */
static bool is_trusted(struct layout layout, int32_t ordered_rank)
{
    const char *path = scratch_path("p"), *cache = scratch_path("cache");
    int64_t bytes = load(path, layout, ordered_rank).bytes;
    REQUIRE(rename(cache, scratch_path("kept")) == 0);
    int64_t checked_bytes = load(path, layout, ordered_rank).bytes;
    folder_remove(cache);
    REQUIRE(rename(scratch_path("kept"), cache) == 0);
    return bytes < checked_bytes - 8000;
}

static void test_a_stamp_serves_its_own_share_and_verify_serves_all(void)
{
    const char *path = fresh_pack(LARGE, 1 << 20);
    CHECK(!is_trusted(TP2, 0));
    CHECK(is_trusted(TP2, 0));
    CHECK(!is_trusted(TP2, 1));
    struct error err;
    CHECK(verify(path, &err));
    CHECK(is_trusted(PP2, 1) && is_trusted(ONE, 0));
}

static void test_a_change_after_a_stamp_is_caught_though_the_time_is_put_back(void)
{
    const char *path = fresh_pack(LARGE, 1 << 30), *shard = scratch_path("p/stage-000.bin");
    struct error err;
    struct stat info;
    CHECK(toy_load(path, QUANTIZE_NONE, ONE, 0, &err) && verify(path, &err));
    REQUIRE(stat(shard, &info) == 0);
    toy_flip_byte("p/stage-000.bin", 5);
    REQUIRE(utimensat(AT_FDCWD, shard, (struct timespec[]){info.st_atim, info.st_mtim}, 0) == 0);
    check_refused("stage-000.bin", "tile 0");
    check_refused("stage-000.bin", "tile 0");
}

static bool read_first_tile(struct opened *model, struct error *err)
{
    uint32_t data[256], scales[8];
    struct tensor_spec embedding = tensor_at(&model->config, 0);
    struct tile_run run = {data, scales, weight_format_of(DTYPE_INT8), embedding.n_columns};
    return source_read_tiles(run, model->source, &embedding, (struct range){0, 1}, err);
}

static void test_a_stamp_never_covers_unchecked_bytes(void)
{
    const char *path = fresh_pack((struct toy){0}, 1 << 20);
    toy_flip_byte("p/stage-000.bin", 5);
    struct opened model = toy_open(path, (struct weight_options){0});
    struct plan whole = plan_make(&model.config, ONE, 0), second = plan_make(&model.config, TP2, 1);
    struct error err;

    REQUIRE_OK(source_begin_share(model.source, &whole, &err), &err);
    source_end_share(model.source);
    check_refused("stage-000.bin", "tile 0");

    CHECK(toy_load(path, QUANTIZE_NONE, TP2, 1, &err));
    REQUIRE_OK(source_begin_share(model.source, &second, &err), &err);
    CHECK_REFUSED(read_first_tile(&model, &err), &err, "tile 0");
    source_end_share(model.source);

    toy_flip_byte("p/stage-000.bin", 5);
    CHECK(verify(path, &err));
    REQUIRE_OK(source_begin_share(model.source, &whole, &err), &err);
    toy_flip_byte("p/stage-000.bin", 5);
    CHECK_REFUSED(read_first_tile(&model, &err), &err, "tile 0");
    source_close(model.source);
}

static void test_an_unwritable_cache_only_means_checking_again(void)
{
    const char *path = fresh_pack(LARGE, 1 << 20);
    scratch_text("cache", "a file where the folder should be");
    int64_t first = load(path, ONE, 0).bytes;
    CHECK(load(path, ONE, 0).bytes > first - 8000);
}

TEST_MAIN(TEST(test_version_1_packs_decode_to_the_formula), TEST(test_edited_manifests_are_refused),
          TEST(test_damaged_files_are_refused), TEST(test_a_stage_needs_only_its_own_shards),
          TEST(test_a_rank_reads_its_share_in_large_pieces),
          TEST(test_a_stamp_serves_its_own_share_and_verify_serves_all),
          TEST(test_a_change_after_a_stamp_is_caught_though_the_time_is_put_back),
          TEST(test_a_stamp_never_covers_unchecked_bytes),
          TEST(test_an_unwritable_cache_only_means_checking_again))
