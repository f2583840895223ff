/* The files of a Hugging Face checkpoint, and the hub's replies. */
#include <math.h>
#include <stdlib.h>

#include "shard/checkpoint/safetensors.h"
#include "shard/hub/reply.h"
#include "shard/torch/file.h"
#include "shard/torch/pickle.h"
#include "shard/torch/tensor.h"
#include "shard/torch/zip_archive.h"
#include "tests/fuzz/model.h"
#include "tests/fuzz/mutate.h"

#define FILES FIXTURES "files/"

static struct file_view view_of(struct span input)
{
    return (struct file_view){.path = "input", .size = (int64_t)input.size, .bytes = input.data};
}

/* Whatever is listed can be read. */
static void read_listed(const struct stored_list *list, const struct file_view *file)
{
    for (int32_t i = 0; i < list->n_tensors; i++) {
        const struct stored_tensor *t = &list->tensors[i];
        int64_t n = stored_count(t);
        EXPECT(t->n_dims <= MAX_TENSOR_DIMS && n >= 0 && is_utf8(span_of_text(t->name)));
        if (t->item_bytes == 0 || n == 0 || n > MAX_READ_VALUES)
            continue;
        struct error err;
        void *values = memory_zeroed((size_t)n, (size_t)t->item_bytes);
        struct range rows = {0, (int32_t)(n / stored_columns(t))};
        EXPECT_OK(stored_read_rows(values, t, file, rows, &err), &err);
        free(values);
    }
}

static bool run_listing(struct span input, bool is_torch)
{
    struct error err = {0};
    struct arena arena = {0};
    struct stored_list list;
    struct file_view file = view_of(input);
    bool ok = (is_torch ? torch_file_list : safetensors_list)(&list, &arena, &file, &err);
    if (accepted(ok, &err))
        read_listed(&list, &file);
    arena_close(&arena);
    return ok;
}

static bool run_safetensors(struct span input)
{
    return run_listing(input, false);
}

static void seed_safetensors(struct corpus *seeds)
{
    corpus_add_files(seeds, FILES "{plain,half,fp8-block}.safetensors");
}

static bool run_torch(struct span input)
{
    return run_listing(input, true);
}

static void seed_torch(struct corpus *seeds)
{
    corpus_add_files(seeds, FILES "*.bin");
}

/* A bare pickle, with no archive's CRC in the way. */
static bool run_pickle(struct span input)
{
    struct error err = {0};
    struct arena arena = {0};
    struct file_view file = view_of(input);
    const struct pickle_value *root = NULL;
    int64_t at = 0;
    bool ok = accepted(pickle_read(&root, &arena, &file, &at, torch_globals, &err), &err);
    EXPECT(at <= file.size);
    for (int32_t i = 0; ok && i < root->n_items; i++) {
        struct stored_tensor t = {0};
        struct torch_storage storage = {0};
        if (accepted(torch_tensor_parse(&t, &storage, root->items[i], &err), &err))
            EXPECT(t.offset >= 0 && t.offset + (stored_count(&t) > 0) <= storage.size_bytes);
    }
    arena_close(&arena);
    return ok;
}

static void seed_pickle(struct corpus *seeds)
{
    struct corpus archives = {0};
    corpus_add_files(&archives, FILES "{half-1,views,fp8-block,negated,training,module}.bin");
    for (int32_t i = 0; i < archives.n; i++) {
        struct error err;
        struct zip_archive *zip = NULL;
        struct buffer pickle = {0};
        struct file_view file = view_of(span_of(&archives.items[i]));
        EXPECT_OK(zip_archive_open(&zip, &file, &err), &err);
        EXPECT_OK(zip_archive_read(&pickle, zip, zip_archive_first(zip), 1 << 20, &err), &err);
        corpus_add(seeds, span_of(&pickle));
        buffer_close(&pickle);
        zip_archive_close(zip);
    }
    corpus_close(&archives);
}

static bool load_files(const struct memory_file *files, int32_t n, enum dtype quantization)
{
    struct source *source = source_open_memory("model", files, n);
    bool ok = model_load(source, quantization);
    source_close(source);
    return ok;
}

/* A safetensors file, with its config.json as the metadata. */
static bool run_checkpoint(struct span input)
{
    struct span data;
    json_t *header = safetensors_split(&data, input);
    struct buffer config = bundle_file(header, "__metadata__");
    const struct memory_file files[] = {{"config.json", span_of(&config).data, config.size},
                                        {"model.safetensors", input.data, input.size}};
    bool ok = load_files(files, COUNT_OF(files), input.size % 2 ? DTYPE_INT8 : QUANTIZE_NONE);
    buffer_close(&config);
    json_decref(header);
    return ok;
}

static void add_checkpoint(struct corpus *seeds, const char *weights, const char *config_path,
                           const char *scheme)
{
    struct buffer file = project_file(weights), joined = {0};
    struct span data;
    json_t *header = safetensors_split(&data, span_of(&file)), *config = project_json(config_path);
    if (scheme)
        json_object_set_new(config, "quantization_config", json_loads(scheme, 0, NULL));
    json_object_set_new(header, "__metadata__", config);
    json_object_set_new(header, "model.layers.0.self_attn.k_scale",
                        json_pack("{s:s, s:[], s:[I, I]}", "dtype", "F32", "shape", "data_offsets",
                                  (json_int_t)data.size, (json_int_t)data.size + 4));
    safetensors_join(&joined, header, data);
    buffer_append(&joined, &(float){0.5F}, sizeof(float));
    corpus_add(seeds, span_of(&joined));
    json_decref(header);
    buffer_close(&joined);
    buffer_close(&file);
}

static void seed_checkpoint(struct corpus *seeds)
{
    add_checkpoint(seeds, FILES "half.safetensors", FILES "config.json", NULL);
    add_checkpoint(seeds, FIXTURES "saved/mixtral-fused/model.safetensors",
                   FIXTURES "saved/mixtral-fused/config.json", NULL);
    add_checkpoint(seeds, FIXTURES "saved/trained-head/model.safetensors",
                   FIXTURES "saved/trained-head/config.json", NULL);
    add_checkpoint(seeds, FILES "fp8-block.safetensors", FILES "config.json",
                   "{\"quant_method\": \"fp8\", \"weight_block_size\": [12, 16]}");
    add_checkpoint(seeds, FILES "fp8-tensor.safetensors", FILES "config.json",
                   "{\"quant_method\": \"modelopt\", \"quant_algo\": \"FP8\"}");
    add_checkpoint(seeds, FILES "fp8-channel.safetensors", FILES "config.json",
                   "{\"quant_method\": \"compressed-tensors\", \"config_groups\": {\"group_0\": "
                   "{\"weights\": {\"type\": \"float\", \"num_bits\": 8, \"symmetric\": true, "
                   "\"strategy\": \"channel\"}}}}");
    add_checkpoint(seeds, FIXTURES "families/qwen2/model.safetensors",
                   FIXTURES "families/qwen2/config.json", NULL);
}

static void seed_quantized(struct corpus *seeds)
{
    static const char *const names[] = {"awq",           "fp8-block-e8m0",         "fp8-mimo",
                                        "gptq",          "gptq-act-order-experts", "mixed",
                                        "mxfp4-gpt-oss", "nvfp4-modelopt-experts", "w8a16"};
    for (int32_t i = 0; i < COUNT_OF(names); i++) {
        char *weights = string_format(FIXTURES "quantized/%s/model.safetensors", names[i]);
        char *config = string_format(FIXTURES "quantized/%s/config.json", names[i]);
        add_checkpoint(seeds, weights, config, NULL);
        free(config);
        free(weights);
    }
}

static const char *const shard_names[] = {"half-1.bin", "half-2.bin"};

static const struct corpus *index_files(void)
{
    static struct corpus files;
    if (files.n == 0)
        corpus_add_files(&files, FILES "{half-1.bin,half-2.bin,config.json}");
    return &files;
}

static bool run_index(struct span input)
{
    const struct buffer *items = index_files()->items;
    const struct memory_file files[] = {{shard_names[0], items[0].data, items[0].size},
                                        {shard_names[1], items[1].data, items[1].size},
                                        {"config.json", items[2].data, items[2].size},
                                        {"pytorch_model.bin.index.json", input.data, input.size}};
    return load_files(files, COUNT_OF(files), QUANTIZE_NONE);
}

static void seed_index(struct corpus *seeds)
{
    json_t *map = json_object();
    for (int32_t shard = 0; shard < COUNT_OF(shard_names); shard++) {
        struct error err;
        struct arena arena = {0};
        struct stored_list list;
        struct file_view file = view_of(span_of(&index_files()->items[shard]));
        EXPECT_OK(torch_file_list(&list, &arena, &file, &err), &err);
        for (int32_t i = 0; i < list.n_tensors; i++)
            json_object_set_new(map, list.tensors[i].name, json_string(shard_names[shard]));
        arena_close(&arena);
    }
    corpus_add_json(seeds,
                    json_pack("{s:{s:i}, s:o}", "metadata", "total_size", 1, "weight_map", map));
}

/* The promises of arch/config.h, on which the planner and the kernels rely. */
static void check_config(const struct model_config *c)
{
    EXPECT(c->n_layers > 0 && c->dim > 0 && c->vocab_size > 0);
    EXPECT(c->n_kv_heads > 0 && c->n_heads % c->n_kv_heads == 0 && c->max_positions > 0);
    EXPECT(c->head_dim > 0 && c->head_dim % 2 == 0 && c->head_dim <= MAX_HEAD_DIM);
    EXPECT(isfinite(c->norm_eps) && c->norm_eps >= 0 && c->bos_id < c->vocab_size);
    for (const struct layer_spec *l = c->kinds; l < c->kinds + c->n_kinds; l++) {
        EXPECT(l->ffn_dim > 0 && l->window >= 0 && l->experts.n_chosen <= l->experts.n);
        EXPECT(isfinite(l->rope.base) && l->rope.base > 0 && isfinite(l->rope.factor));
        EXPECT(l->rope.factor > 0 && isfinite(l->rope.attention_factor));
    }
    for (int32_t i = 0; i < c->n_stop_ids; i++)
        EXPECT(c->stop_ids[i] >= 0 && c->stop_ids[i] < c->vocab_size);
    int32_t n = tensor_count(c), n_heads = 0;
    for (int32_t i = n - 1; i > 0; i = i * 2 / 3) {
        struct tensor_spec tensor = tensor_at(c, i);
        EXPECT(tensor.n_rows > 0 &&
               tensor_of_expert(c, tensor.role, tensor.layer, tensor.expert).index == i);
    }
    for (int32_t ordered_rank = 0; ordered_rank < 3; ordered_rank++)
        n_heads +=
            range_size(plan_make(c, (struct layout){.tp = 3, .pp = 2}, ordered_rank).q_heads);
    EXPECT(n_heads == c->n_heads);
}

/* The input serves as generation_config.json too. */
static bool run_config(struct span input)
{
    struct error err = {0};
    struct model_config config;
    const struct memory_file files[] = {{"config.json", input.data, input.size},
                                        {"generation_config.json", input.data, input.size}};
    struct source *source = source_open_memory("model", files, COUNT_OF(files));
    bool ok = accepted(source_read_config(&config, source, &err), &err);
    if (ok)
        check_config(&config);
    source_close(source);
    return ok;
}

static void seed_config(struct corpus *seeds)
{
    corpus_add_files(seeds, "{model/builtin," FIXTURES "families/*}/config.json");
}

/* A hash or a commit becomes part of a path. */
static bool is_hex(const char *text)
{
    return strlen(text) >= HUB_SHA1_DIGITS && text[strspn(text, "0123456789abcdefABCDEF")] == '\0';
}

static bool run_hub_reply(struct span input)
{
    struct hub_reply reply = {0};
    for (size_t at = 0, n = 0; at < input.size; at += n) {
        const char *end = memchr(input.data + at, '\n', input.size - at);
        n = end ? (size_t)(end + 1 - input.data) - at : input.size - at;
        hub_reply_add_line(&reply, input.data + at, n);
    }
    struct error err = {0};
    struct hub_file file;
    struct hub_address address = {"owner/model", "main", "config.json"};
    bool done = hub_reply_judge(&reply, address, (struct hub_server){"the hub"},
                                &(struct hub_settings){0}, &err) == HUB_DONE;
    bool described = hub_reply_file(&file, &reply);
    EXPECT(!file.commit.text[0] || is_hex(file.commit.text));
    EXPECT(!described || (is_hex(file.hash) && file.size_bytes >= 0));
    return accepted(done, &err) && described;
}

static void seed_hub_reply(struct corpus *seeds)
{
#define HEX "0123456789abcdef0123456789abcdef"
    static const char *const replies[] = {
        "HTTP/1.1 200 OK\r\nX-Repo-Commit: " HEX "01234567\r\nETag: W/\"" HEX "01234567\"\r\n"
        "Content-Length: 12\r\n\r\n",
        "HTTP/2 302\r\nx-repo-commit: " HEX "01234567\r\nx-linked-etag: \"" HEX HEX "\"\r\n"
        "x-linked-size: 99\r\n\r\nHTTP/1.1 206 Partial\r\nContent-Range: bytes 5-98/99\r\n\r\n",
        "HTTP/1.1 403 Forbidden\r\nX-Error-Code: GatedRepo\r\n\r\n"};
    for (int32_t i = 0; i < COUNT_OF(replies); i++)
        corpus_add(seeds, span_of_text(replies[i]));
}

const struct target checkpoint_targets[] = {
    {"pickle", run_pickle, seed_pickle, "shard/torch/tensor.c", 2000},
    {"torch", run_torch, seed_torch, "shard/torch/*.c", 600},
    {"safetensors", run_safetensors, seed_safetensors, "shard/checkpoint/safetensors.c", 500},
    {"checkpoint", run_checkpoint, seed_checkpoint, "shard/checkpoint/*.c", 300},
    {"quantized", run_checkpoint, seed_quantized, "shard/checkpoint/{layouts,quantized}.c", 150},
    {"index", run_index, seed_index, "shard/checkpoint/files.c", 200},
    {"config", run_config, seed_config, "arch/{*,families/*}.c", 1000},
    {"hub_reply", run_hub_reply, seed_hub_reply, "shard/hub/reply.c", 3000},
    {0},
};
