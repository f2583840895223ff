/* The manifests of both kinds of pack, and a DiT's safetensors file. */
#include <stdlib.h>

#include "base/file.h"
#include "dit/source/source.h"
#include "shard/pack/manifest.h"
#include "tests/fuzz/model.h"
#include "tests/fuzz/mutate.h"

static const char *const packs[] = {"pack-v1-bf16",  "pack-v1-int8",           "pack-v1-dit",
                                    "pack-v3-mixed", "pack-v3-gptq-act-order", "webgpu-pack-v1"};

static void check_blob(const struct manifest *m, struct blob blob)
{
    EXPECT(blob.bytes == 0 ||
           (blob.shard >= 0 && blob.shard < m->n_shards && blob.offset >= 0 && blob.bytes > 0 &&
            blob.bytes <= m->shards[blob.shard].bytes - blob.offset));
}

static bool check_manifest(struct span input, bool *is_dit)
{
    struct error err = {0};
    struct manifest m = {0};
    bool ok = accepted(manifest_parse(&m, input.data, input.size, "input", &err), &err);
    for (int32_t i = 0; ok && i < m.n_shards + m.n_files; i++)
        EXPECT(path_stays_inside(i < m.n_shards ? m.shards[i].name : m.files[i - m.n_shards].name));
    for (int32_t i = 0; ok && i < m.n_tensors; i++) {
        check_blob(&m, m.tensors[i].data);
        check_blob(&m, m.tensors[i].scales);
        check_blob(&m, m.tensors[i].digests);
        check_blob(&m, m.tensors[i].order);
    }
    *is_dit = m.is_dit;
    manifest_close(&m);
    return ok;
}

static bool load_dit(const char *path)
{
    struct error err = {0};
    struct dit_source *source = NULL;
    bool ok = dit_source_open(&source, path, (struct dit_options){.n_heads = 2}, &err);

    /* The fixture is too small for its layout to be decided. */
    if (ok && dit_source_needs_layout(source) &&
        !accepted(dit_source_detect_layout(source, (struct range){0, 1}, &err), &err))
        ok = dit_source_set_layout(source, "E-S3-signed", &err);
    for (int32_t i = 0; ok && i < dit_tensor_count(&source->config); i++) {
        struct dit_tensor t = dit_tensor_at(&source->config, i);
        t = dit_tensor_slice(t, (struct range){t.n_rows - 1, t.n_rows});
        float *row = memory_zeroed((size_t)max_i32(t.n_columns, 1), sizeof *row);
        ok = dit_source_read_f32(row, source, &t, &err);
        free(row);
    }
    dit_source_close(source);
    return accepted(ok, &err);
}

static void copy_pack(const char *pack)
{
    char *path = string_format(FIXTURES "%s/" MANIFEST_NAME, pack);
    json_t *manifest = project_json(path), *files = json_member(manifest, "shards"), *file = NULL;
    free(path);
    json_array_extend(files, json_member(manifest, "files"));
    size_t i = 0;
    json_array_foreach (files, i, file) {
        path = string_format(FIXTURES "%s/%s", pack, json_string_value(json_member(file, "file")));
        struct buffer bytes = project_file(path);
        scratch_write(path + strlen(FIXTURES), span_of(&bytes));
        buffer_close(&bytes);
        free(path);
    }
    json_decref(manifest);
}

/* The manifest goes beside the shards of the fixture whose name it holds, or else of the last. */
static const char *place_manifest(struct span input)
{
    static bool is_copied[COUNT_OF(packs)];
    int32_t i = 0;
    while (i < COUNT_OF(packs) - 1 && !memmem(input.data, input.size, packs[i], strlen(packs[i])))
        i++;
    if (!is_copied[i])
        copy_pack(packs[i]);
    is_copied[i] = true;
    char *name = string_format("%s/" MANIFEST_NAME, packs[i]);
    const char *path = scratch_write(name, input);
    free(name);
    return path;
}

static bool run_manifest(struct span input)
{
    bool is_dit = false;
    if (!check_manifest(input, &is_dit))
        return false;
    const char *path = place_manifest(input);
    if (is_dit)
        return load_dit(path);
    struct error err = {0};
    struct source *source = NULL;
    bool ok = accepted(source_open(&source, path, &err), &err) && model_load(source, QUANTIZE_NONE);
    source_close(source);
    return ok;
}

static void add_manifest(struct corpus *seeds, const char *pack)
{
    char *path = string_format(FIXTURES "%s/" MANIFEST_NAME, pack);
    json_t *manifest = project_json(path);
    json_object_set_new(manifest, "fixture", json_string(pack));
    corpus_add_json(seeds, manifest);
    free(path);
}

static void seed_pack(struct corpus *seeds)
{
    for (int32_t i = 0; i < COUNT_OF(packs) - 1; i++)
        add_manifest(seeds, packs[i]);
}

static void seed_webgpu_pack(struct corpus *seeds)
{
    add_manifest(seeds, packs[COUNT_OF(packs) - 1]);
}

static bool run_dit_file(struct span input)
{
    return load_dit(scratch_write("dit.safetensors", input));
}

/* The tensors of the smallest DiT, all zeros. */
static void seed_dit_file(struct corpus *seeds)
{
    const struct dit_config config = {.dim = 4,
                                      .n_blocks = 1,
                                      .ffn_dim = 2,
                                      .n_tokens = 3,
                                      .latent_dim = 2,
                                      .cond_dim = 2,
                                      .n_freqs = 1};
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "heads", "2");
    int32_t end = 0;
    for (int32_t i = 0; i < dit_tensor_count(&config); i++) {
        struct dit_tensor t = dit_tensor_at(&config, i);
        int32_t begin = end;
        end += 2 * t.n_rows * max_i32(t.n_columns, 1);
        json_t *shape = json_pack(t.n_columns ? "[i, i]" : "[i]", t.n_rows, t.n_columns);
        json_object_set_new(header, t.name,
                            json_pack("{s:s, s:o, s:[i, i]}", "dtype", "F16", "shape", shape,
                                      "data_offsets", begin, end));
    }
    struct buffer file = {0};
    char *zeros = memory_zeroed((size_t)end, 1);
    safetensors_join(&file, header, (struct span){zeros, (size_t)end});
    corpus_add(seeds, span_of(&file));
    buffer_close(&file);
    free(zeros);
    json_decref(header);
}

const struct target pack_targets[] = {
    {"pack", run_manifest, seed_pack, "shard/pack/manifest_read.c", 100},
    {"webgpu_pack", run_manifest, seed_webgpu_pack, "{shard/pack/manifest_read,dit/source/*}.c",
     60},
    {"dit_file", run_dit_file, seed_dit_file, "{shard/checkpoint/safetensors,dit/source/*}.c", 150},
    {0},
};
