/* A DiT's source on the committed packs: slices, shares, stamps, proofs, and edited manifests. */
#include <dirent.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/tile.h"
#include "dit/source/shard_checks.h"
#include "shard/pack/manifest.h"
#include "tests/shard/toy.h"
#include "tests/support/check.h"

#define WEBGPU "fixtures/webgpu-pack-v1"
#define OWN "fixtures/pack-v1-dit"

enum { PER_BLOCK = DIT_BLOCK_END - DIT_BLOCK_BEGIN, MOST_VALUES = 1 << 14 };

static const struct dit_options AS_STORED = {0};
static const struct dit_options STATED = {.n_heads = 2, .byte_layout = "E-S3-signed"};

static struct dit_source *open_dit(const char *path, struct dit_options options)
{
    setenv("XDG_CACHE_HOME", scratch_path("cache"), 1);
    struct dit_source *source = NULL;
    struct error err;
    REQUIRE_OK(dit_source_open(&source, path, options, &err), &err);
    return source;
}

/* Copies a fixture to scratch_path("p"). */
static const char *copy_pack(const char *fixture)
{
    DIR *folder = opendir(fixture_path(fixture));
    REQUIRE(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        char *from = string_format("%s/%s", fixture_path(fixture), entry->d_name);
        char *to = string_format("p/%s", entry->d_name);
        struct buffer content = {0};
        struct error err;
        REQUIRE_OK(file_read_all(&content, from, SIZE_MAX, &err), &err);
        scratch_file(to, content.data, content.size);
        buffer_close(&content);
        free(to);
        free(from);
    }
    closedir(folder);
    return scratch_path("p");
}

static struct dit_share block_share(struct dit_tensor *tensors, const struct dit_source *source,
                                    int32_t block)
{
    for (int32_t i = 0; i < PER_BLOCK; i++)
        tensors[i] = dit_tensor_of(&source->config, DIT_BLOCK_BEGIN + i, block);
    return (struct dit_share){tensors, PER_BLOCK};
}

static bool read_share(struct dit_source *source, struct dit_share share, struct error *err)
{
    static float values[MOST_VALUES];
    bool ok = true;
    for (int32_t i = 0; ok && i < share.n_tensors; i++)
        ok = dit_source_read_f32(values, source, &share.tensors[i], err);
    return ok;
}

static bool load_block(const char *path, struct dit_options options, int32_t block,
                       struct error *err)
{
    struct dit_source *source = open_dit(path, options);
    struct dit_tensor tensors[PER_BLOCK];
    struct dit_share share = block_share(tensors, source, block);
    bool ok = dit_source_begin_share(source, share, err) && read_share(source, share, err);
    dit_source_end_share(source);
    dit_source_close(source);
    return ok;
}

static void test_the_table_numbers_every_tensor_once(void)
{
    struct dit_config config = {.dim = 24, .n_blocks = 28, .ffn_dim = 72};
    CHECK(dit_tensor_count(&config) == 669);
    for (int32_t i = 0; i < dit_tensor_count(&config); i++) {
        struct dit_tensor tensor = dit_tensor_at(&config, i);
        CHECK_MSG(dit_tensor_index(&config, &tensor) == i, "%s", tensor.name);
    }
    struct dit_tensor values = dit_tensor_part(dit_tensor_of(&config, DIT_QKV, 27), 2);
    CHECK(values.first_row == 48 && values.n_rows == 24 && values.n_columns == 24);
}

/* Decodes the slice's tiles here, padding included. `want` is [n_rows][n_columns]. */
static bool tiles_hold(struct dit_source *source, const struct dit_tensor *t, const float *want)
{
    static uint8_t data[2 * MOST_VALUES];
    uint16_t scales[MOST_VALUES / GROUP_COLUMNS];
    memset(data, 0x55, sizeof data);
    struct range tiles = dit_tensor_tiles(t);
    struct error err;
    enum dtype type = dit_source_matrix_type(source, t);
    struct tile_run run = {data, scales, weight_format_of(type), t->n_columns};
    REQUIRE_OK(dit_source_read_tiles(run, source, t, tiles, &err), &err);
    int32_t n_groups = tile_groups(t->n_columns);
    bool same = true;
    for (int32_t r = 0; r < tiles.end * TILE_ROWS; r++)
        for (int32_t c = 0; c < n_groups * GROUP_COLUMNS; c++) {
            int32_t tile = r / TILE_ROWS, i = r % TILE_ROWS;
            const uint8_t *at = data +
                                tile * tile_data_bytes(weight_format_of(type), t->n_columns) +
                                tile_offset(type, i, c);
            int32_t scale = (tile * n_groups + c / GROUP_COLUMNS) * TILE_ROWS + i;
            float got = type == DTYPE_INT8 ? (float)(*at - 128) * f16_to_f32(scales[scale])
                                           : number_load(type, at);
            bool inside = r < t->n_rows && c < t->n_columns;
            same = same && got == (inside ? want[r * t->n_columns + c] : 0);
        }
    return same;
}

static void check_slices(struct dit_source *source, enum dit_role role)
{
    static float whole[MOST_VALUES], part[MOST_VALUES];
    struct dit_tensor tensor = dit_tensor_of(&source->config, role, 1);
    struct error err;
    REQUIRE_OK(dit_source_read_f32(whole, source, &tensor, &err), &err);
    CHECK(isfinite(whole[0]) && (whole[0] != whole[1] || whole[1] != whole[2]));
    size_t width = (size_t)max_i32(tensor.n_columns, 1);
    for (int32_t begin = 0; begin < tensor.n_rows; begin += 8)
        for (int32_t end = tensor.n_rows; end >= begin; end -= 11) {
            struct dit_tensor slice = dit_tensor_slice(tensor, (struct range){begin, end});
            const float *want = whole + (size_t)begin * width;
            REQUIRE_OK(dit_source_read_f32(part, source, &slice, &err), &err);
            CHECK_MSG(memcmp(part, want, (size_t)slice.n_rows * width * sizeof *part) == 0 &&
                          (slice.n_columns == 0 || tiles_hold(source, &slice, want)),
                      "rows %d to %d of %s", begin, end, tensor.name);
        }
}

static void test_any_slice_holds_the_rows_of_its_tensor(void)
{
    struct dit_source *sources[] = {
        open_dit(fixture_path(WEBGPU), STATED), open_dit(fixture_path(OWN), AS_STORED),
        open_dit(fixture_path(OWN), (struct dit_options){.dummy = true})};
    const enum dit_role roles[] = {DIT_QKV, DIT_DOWN, DIT_FINAL_MOD2, DIT_POSITIONS, DIT_MOD_TABLE};
    for (int32_t s = 0; s < COUNT_OF(sources); s++) {
        for (int32_t i = 0; i < COUNT_OF(roles); i++)
            check_slices(sources[s], roles[i]);
        dit_source_close(sources[s]);
    }
}

static bool lists(const json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (strcmp(json_string_value(json_array_get(names, i)), name) == 0)
            return true;
    return false;
}

static void test_a_block_needs_the_files_that_its_share_lists_and_no_others(void)
{
    const char *path = copy_pack(WEBGPU);
    struct dit_source *source = open_dit(path, STATED);
    struct dit_tensor tensors[PER_BLOCK];
    json_t *names = json_array();
    dit_source_share_files(names, source, block_share(tensors, source, 1));
    int32_t n_removed = 0;
    for (int32_t i = 0; i < source->pack.manifest.n_shards; i++) {
        char name[32];
        snprintf(name, sizeof name, "p/stage-%03d.bin", i);
        n_removed += !lists(names, name + 2) && unlink(scratch_path(name)) == 0;
    }
    CHECK(n_removed >= 2 && json_array_size(names) >= 2);
    struct error err;
    CHECK(load_block(path, STATED, 1, &err));
    CHECK_REFUSED(load_block(path, STATED, 0, &err), &err, "stage-000.bin", "No such file");
    dit_source_close(source);

    source = open_dit(path, (struct dit_options){.n_heads = 2});
    CHECK(dit_source_needs_layout(source));
    CHECK_REFUSED(read_share(source, block_share(tensors, source, 1), &err), &err, "--layout");
    CHECK_REFUSED(dit_source_detect_layout(source, (struct range){1, 2}, &err), &err, "undecided");
    dit_source_close(source);
    json_decref(names);
}

static void test_plans_and_dummy_weights_need_only_the_manifest(void)
{
    copy_pack(WEBGPU);
    scratch_text("alone/x", "");
    REQUIRE(rename(scratch_path("p/manifest.json"), scratch_path("alone/manifest.json")) == 0);
    struct dit_source *source =
        open_dit(scratch_path("alone"), (struct dit_options){.n_heads = 2, .plan_only = true});
    const struct dit_config *config = &source->config;
    struct dit_tensor tensors[] = {dit_tensor_of(config, DIT_DOWN, 0),
                                   dit_tensor_of(config, DIT_DOWN_BIAS, 0),
                                   dit_tensor_of(config, DIT_LATENT_OUT, 0)};
    CHECK(dit_source_share_bytes(source, (struct dit_share){tensors, 3}) ==
          32 * (128 + 2 * 2) + 24 * 4 + 16 * 64 * 2);
    CHECK(!dit_source_needs_layout(source));
    dit_source_close(source);
    struct error err;
    CHECK(load_block(scratch_path("alone"), (struct dit_options){.n_heads = 2, .dummy = true}, 0,
                     &err));
}

/* Begins the share of block 0, whose first shard is 0. */
static struct dit_source *begin_block(const char *path)
{
    struct dit_source *source = open_dit(path, STATED);
    struct dit_tensor tensors[PER_BLOCK];
    struct error err;
    REQUIRE_OK(dit_source_begin_share(source, block_share(tensors, source, 0), &err), &err);
    return source;
}

static void test_a_stamp_spares_a_shard_until_it_changes(void)
{
    const char *path = copy_pack(WEBGPU);
    struct dit_source *source = begin_block(path);
    CHECK(shard_wants_check(source, 0));
    CHECK(!shard_wants_check(source, source->pack.manifest.n_shards - 1));
    struct error err;
    CHECK(load_block(path, STATED, 0, &err));
    CHECK(!shard_wants_check(source, 0));

    toy_flip_byte("p/stage-000.bin", 100);
    struct dit_tensor tensors[PER_BLOCK];
    CHECK_REFUSED(read_share(source, block_share(tensors, source, 0), &err), &err, "stage-000.bin",
                  "SHA-256");
    CHECK_REFUSED(load_block(path, STATED, 0, &err), &err, "stage-000.bin", "SHA-256");
    REQUIRE(truncate(scratch_path("p/stage-000.bin"), 100) == 0);
    CHECK_REFUSED(load_block(path, STATED, 0, &err), &err, "has 100 bytes, expected");
    dit_source_close(source);
}

static void test_a_proof_serves_its_own_shard_without_a_cache(void)
{
    const char *path = copy_pack(WEBGPU);
    scratch_text("cache", "a file, so that no stamp can be left");
    struct dit_source *checker = begin_block(path), *peer = begin_block(path);
    struct error err;
    REQUIRE_OK(pack_whole_check(&checker->pack, 0, &err), &err);
    struct digest proof = checker->pack.passed[0];
    CHECK(!shard_wants_check(checker, 0) && shard_wants_check(peer, 0));
    shard_accept_proof(peer, 0, proof);
    shard_accept_proof(peer, 1, proof);
    CHECK(!shard_wants_check(peer, 0) && shard_wants_check(peer, 1));

    toy_flip_byte("p/stage-000.bin", 100);
    struct dit_source *late = begin_block(path);
    shard_accept_proof(late, 0, proof);
    CHECK(shard_wants_check(late, 0));
    dit_source_close(late);
    dit_source_close(peer);
    dit_source_close(checker);
}

/* Only a check reads the digests of tiles, so a stamped start reads fewer bytes. */
static void test_slices_of_a_trellis_pack_earn_a_stamp_for_just_their_tiles(void)
{
    const char *path = copy_pack(OWN);
    struct manifest manifest;
    struct error err;
    REQUIRE_OK(manifest_open(&manifest, scratch_path("p/manifest.json"), &err), &err);
    toy_flip_byte("p/stage-000.bin", manifest.tensors[DIT_QKV].data.offset + 2 * 1024);
    manifest_close(&manifest);
    int64_t n_read[2];
    for (int32_t start = 0; start < 2; start++) {
        struct dit_source *source = open_dit(path, AS_STORED);
        struct dit_tensor qkv = dit_tensor_of(&source->config, DIT_QKV, 0);
        struct dit_tensor parts[] = {dit_tensor_part(qkv, 0), dit_tensor_part(qkv, 2)};
        struct dit_share share = {parts, COUNT_OF(parts)};
        REQUIRE_OK(dit_source_begin_share(source, share, &err), &err);
        int64_t before = toy_io_counter("rchar");
        CHECK(read_share(source, share, &err));
        n_read[start] = toy_io_counter("rchar") - before;
        if (start == 1)
            CHECK_REFUSED(read_share(source, (struct dit_share){&qkv, 1}, &err), &err, "tile 2 of");
        dit_source_end_share(source);
        dit_source_close(source);
    }
    CHECK(n_read[1] < n_read[0] - 100);
}

static void test_the_identity_follows_the_content_and_the_options(void)
{
    struct dit_source *sources[] = {
        open_dit(fixture_path(WEBGPU), STATED), open_dit(copy_pack(WEBGPU), STATED),
        open_dit(fixture_path(WEBGPU), (struct dit_options){3, STATED.byte_layout}),
        open_dit(fixture_path(WEBGPU), (struct dit_options){2, "E-S3-offset"}),
        open_dit(fixture_path(WEBGPU), (struct dit_options){2, STATED.byte_layout, .dummy = true})};
    struct digest first = dit_source_identity(sources[0]);
    for (int32_t i = 0; i < COUNT_OF(sources); i++) {
        CHECK_MSG(digest_equal(dit_source_identity(sources[i]), first) == (i < 2), "source %d", i);
        dit_source_close(sources[i]);
    }
}

static void test_each_kind_of_source_refuses_the_other_kind_of_model(void)
{
    const char *checkpoint = toy_write("m", (struct toy){0});
    const char *language[] = {
        checkpoint, scratch_path("m/config.json"), scratch_path("m/model.safetensors"),
        fixture_path("fixtures/pack-v1-int8"), fixture_path("fixtures/pack-v1-int8/manifest.json")};
    const char *dits[] = {fixture_path(WEBGPU "/"), fixture_path(OWN "/manifest.json")};
    struct dit_source *dit = NULL;
    struct source *source = NULL;
    struct error err;
    for (int32_t i = 0; i < COUNT_OF(language); i++) {
        CHECK(!dit_is_model(language[i]));
        CHECK_REFUSED(dit_source_open(&dit, language[i], AS_STORED, &err), &err, "use `generate`");
    }
    for (int32_t i = 0; i < COUNT_OF(dits); i++) {
        CHECK(dit_is_model(dits[i]));
        CHECK_REFUSED(source_open(&source, dits[i], &err), &err, "use `denoise`");
    }
    CHECK_REFUSED(dit_source_open(&dit, scratch_path("no"), AS_STORED, &err), &err, "No such file");
    CHECK_REFUSED(dit_source_open(&dit, scratch_path(""), AS_STORED, &err), &err, "no manifest");
}

static void test_edited_manifests_are_refused(void)
{
    /* Old text, new text, and the expected words. */
    static const char *const cases[][3] = {
        {"webgpu-pack", "webgl-pack", "\"schema\" is \"trellis-webgl-pack\""},
        {"\"version\": 1", "\"version\": 2", "\"version\" is 2"},
        {"litoDit", "voxelDecoder", "\"stage\" is \"voxelDecoder\""},
        {"\"bits\": 8", "\"bits\": 4", "\"bits\" is 4"},
        {"\"f16\"", "\"bf16\"", "\"dtype\" is \"bf16\""},
        {"symmetric-quantized", "tiled", "\"tiled\" is not known"},
        {"\"output_tile\": 16", "\"output_tile\": 8", "output_tile"},
        {"stage-001.bin", "../p/stage-001.bin", "inside"},
        {"stage-001.bin", "/stage-001.bin", "inside"},
        {"\"shard\": 0", "\"shard\": 99", "\"shard\" is 99"},
        {"\"offset\": 0", "\"offset\": 99999", "outside stage-000.bin"},
        {"\"offset\": 0", "\"offset\": 256", "overlap in stage-000.bin"},
        {"\"bytes\": 2048", "\"bytes\": 2047", "must be 2048"},
        {"blocks.1.mlp.w3", "blocks.2.mlp.w3", "blocks.1.mlp.w3.weight is missing"},
    };
    const char *path = copy_pack(WEBGPU);
    struct dit_source *source = NULL;
    struct error err;
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        toy_replace_text("p/manifest.json", cases[i][0], cases[i][1]);
        CHECK_REFUSED(dit_source_open(&source, path, STATED, &err), &err, "manifest.json",
                      cases[i][2], "; ");
        CHECK(dit_is_model(path) == (i > 0));
        copy_pack(WEBGPU);
    }
}

static void test_a_manifest_parses_from_memory_unless_cut_short(void)
{
    struct buffer text = {0};
    struct manifest manifest;
    struct error err;
    REQUIRE_OK(file_read_all(&text, fixture_path(WEBGPU "/manifest.json"), SIZE_MAX, &err), &err);
    for (size_t n = 0; n < text.size - 2; n += 997)
        CHECK_REFUSED(manifest_parse(&manifest, text.data, n, "label", &err), &err, "label");
    REQUIRE_OK(manifest_parse(&manifest, text.data, text.size, "label", &err), &err);
    CHECK(manifest.is_webgpu && manifest.n_tensors == 71);
    manifest_close(&manifest);
    buffer_close(&text);
}

TEST_MAIN(TEST(test_the_table_numbers_every_tensor_once),
          TEST(test_any_slice_holds_the_rows_of_its_tensor),
          TEST(test_a_block_needs_the_files_that_its_share_lists_and_no_others),
          TEST(test_plans_and_dummy_weights_need_only_the_manifest),
          TEST(test_a_stamp_spares_a_shard_until_it_changes),
          TEST(test_a_proof_serves_its_own_shard_without_a_cache),
          TEST(test_slices_of_a_trellis_pack_earn_a_stamp_for_just_their_tiles),
          TEST(test_the_identity_follows_the_content_and_the_options),
          TEST(test_each_kind_of_source_refuses_the_other_kind_of_model),
          TEST(test_edited_manifests_are_refused),
          TEST(test_a_manifest_parses_from_memory_unless_cut_short))
