#include "tests/shard/toy.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/tile.h"
#include "shard/pack/from_source.h"
#include "tests/support/check.h"

float toy_weight(int32_t tensor, int32_t row, int32_t column)
{
    int64_t mixed = 89 * tensor + 37 * row + 101 * column + (int64_t)row * column;
    return (float)(mixed % 509 - 254) / (float)(1024 << (row + column / 64) % 3);
}

static void put_file(const char *folder, const char *name, const void *bytes, size_t n)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    scratch_file(path, bytes, n);
}

static void put_json(const char *folder, const char *name, json_t *json)
{
    char *text = json_dumps(json, 0);
    put_file(folder, name, text, strlen(text));
    free(text);
    json_decref(json);
}

static json_t *add_tensor(struct buffer *data, const struct toy *toy,
                          const struct tensor_spec *tensor, int32_t index)
{
    bool odd = toy->odd && strcmp(toy->odd, tensor->name) == 0;
    enum dtype type = odd ? toy->odd_type : toy->type;
    int32_t n_columns = max_i32(tensor->n_columns, 1), n = tensor->n_rows * n_columns;
    int begin = (int)data->size;
    for (int32_t i = 0; i < n; i++) {
        float value = toy_weight(index, i / n_columns, i % n_columns);
        if (odd && i == n - 1 && toy->odd_value != 0)
            value = toy->odd_value;
        uint16_t half = type == DTYPE_BF16 ? bf16_from_f32(value) : f16_from_f32(value);
        buffer_append(data, type == DTYPE_F32 ? (void *)&value : &half, (size_t)dtype_bytes(type));
    }
    static const char *const names[] = {"F32", "F16", "BF16"};
    return json_pack("{s:s, s:o, s:[i, i]}", "dtype", names[type], "shape",
                     json_pack(tensor->n_columns ? "[i, i]" : "[i]", tensor->n_rows, n_columns),
                     "data_offsets", begin, (int)data->size);
}

static void put_weights(const char *folder, const struct toy *toy,
                        const struct model_config *config, int32_t file, json_t *weight_map)
{
    char name[64] = "model.safetensors";
    if (toy->n_files > 0)
        snprintf(name, sizeof name, "part-%d.safetensors", file);
    int32_t n_tensors = tensor_count(config);
    struct range run = range_share(n_tensors + !!toy->extra, file, max_i32(toy->n_files, 1));
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    struct buffer data = {0}, whole = {0};
    for (int32_t i = run.begin; i < run.end; i++) {
        struct tensor_spec tensor = tensor_at(config, i % n_tensors);
        if (i == n_tensors)
            snprintf(tensor.name, sizeof tensor.name, "%s", toy->extra ? toy->extra : "");
        if (toy->omit && strcmp(toy->omit, tensor.name) == 0)
            continue;
        json_object_set_new(header, tensor.name, add_tensor(&data, toy, &tensor, i % n_tensors));
        json_object_set_new(weight_map, tensor.name, json_string(name));
    }
    char *text = json_dumps(header, 0);
    uint64_t length = strlen(text);
    buffer_append(&whole, &length, sizeof length);
    buffer_append(&whole, text, length);
    buffer_append(&whole, data.data, data.size);
    put_file(folder, name, whole.data, whole.size);
    buffer_close(&whole);
    buffer_close(&data);
    free(text);
    json_decref(header);
}

const char *toy_write(const char *name, struct toy toy)
{
    static const char *const names[] = {"float32", "float16", "bfloat16"};
    json_t *json = json_pack(
        "{s:s, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:b, s:s}", "model_type", "llama",
        "num_hidden_layers", 2, "num_attention_heads", 3, "num_key_value_heads", 1, "head_dim", 12,
        "hidden_size", toy.dim ? toy.dim : 24, "intermediate_size", toy.ffn_dim ? toy.ffn_dim : 72,
        "vocab_size", toy.vocab_size ? toy.vocab_size : 40, "tie_word_embeddings", toy.tied,
        "dtype", names[toy.type]);
    struct model_config config;
    struct error err;
    REQUIRE_OK(config_parse(&config, json, &err), &err);
    put_json(name, "config.json", json);
    put_json(name, "generation_config.json", json_pack("{s:[i, i]}", "eos_token_id", 2, 7));
    json_t *weight_map = json_object();
    for (int32_t file = 0; file < max_i32(toy.n_files, 1); file++)
        put_weights(name, &toy, &config, file, weight_map);
    if (toy.n_files > 0)
        put_json(name, "model.safetensors.index.json",
                 json_pack("{s:O}", "weight_map", weight_map));
    json_decref(weight_map);
    return scratch_path(name);
}

bool toy_try_open(struct opened *model, const char *path, struct weight_options options,
                  struct error *err)
{
    *model = (struct opened){0};
    setenv("XDG_CACHE_HOME", scratch_path("cache"), 1);
    bool ok = source_open(&model->source, path, err) &&
              source_read_config(&model->config, model->source, err) &&
              source_open_weights(model->source, &model->config, options, err);
    if (!ok) {
        source_close(model->source);
        model->source = NULL;
    }
    return ok;
}

struct opened toy_open(const char *path, struct weight_options options)
{
    struct opened model;
    struct error err;
    REQUIRE_OK(toy_try_open(&model, path, options, &err), &err);
    return model;
}

const char *toy_pack(const char *name, const char *path, enum dtype quantization,
                     int64_t shard_bytes)
{
    struct opened model = toy_open(path, (struct weight_options){.quantization = quantization});
    struct pack_summary summary;
    struct error err;
    REQUIRE_OK(pack_write(&summary, scratch_path(name), model.source, &model.config, shard_bytes,
                          false, &err),
               &err);
    source_close(model.source);
    return scratch_path(name);
}

/* Buffers are of the exact size, so that a sanitizer sees any overrun. */
static bool read_tiles(uint8_t **data, uint16_t **scales, struct source *source,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    enum dtype type = source_matrix_type(source);
    size_t n = (size_t)range_size(tiles);
    *data = memory_zeroed(n, (size_t)tile_data_bytes(weight_format_of(type), tensor->n_columns));
    *scales = memory_zeroed(n, (size_t)tile_scale_bytes(weight_format_of(type), tensor->n_columns));
    return source_read_tiles(
        (struct tile_run){*data, *scales, weight_format_of(type), tensor->n_columns}, source,
        tensor, tiles, err);
}

static bool load_tensor(struct source *source, const struct tensor_spec *tensor, struct range tiles,
                        struct error *err)
{
    if (tensor->n_columns == 0) {
        float *values = memory_zeroed((size_t)tensor->n_rows, sizeof *values);
        bool ok = source_read_vector(values, source, tensor, err);
        free(values);
        return ok;
    }
    uint8_t *data;
    uint16_t *scales;
    bool ok = read_tiles(&data, &scales, source, tensor, tiles, err);
    free(data);
    free(scales);
    return ok;
}

bool toy_load(const char *path, enum dtype quantization, struct layout layout, int32_t ordered_rank,
              struct error *err)
{
    struct opened model;
    if (!toy_try_open(&model, path, (struct weight_options){.quantization = quantization}, err))
        return false;
    struct plan plan = plan_make(&model.config, layout, ordered_rank);
    bool ok = source_begin_share(model.source, &plan, err);
    for (int32_t i = 0; ok && i < tensor_count(&model.config); i++) {
        struct tensor_spec tensor = tensor_at(&model.config, i);
        struct range tiles = plan_tiles(&plan, &model.config, &tensor);
        ok = range_size(tiles) == 0 || load_tensor(model.source, &tensor, tiles, err);
    }
    source_end_share(model.source);
    source_close(model.source);
    return ok;
}

float *toy_decode(const struct opened *model, const struct tensor_spec *tensor, struct range tiles)
{
    uint8_t *data;
    uint16_t *scales;
    struct error err;
    REQUIRE_OK(read_tiles(&data, &scales, model->source, tensor, tiles, &err), &err);
    enum dtype type = source_matrix_type(model->source);
    int32_t n_groups = tile_groups(tensor->n_columns), width = n_groups * GROUP_COLUMNS;
    int32_t n = range_size(tiles) * TILE_ROWS * width;
    float *out = memory_zeroed((size_t)n, sizeof *out);
    for (int32_t i = 0; i < n; i++) {
        int32_t tile = i / width / TILE_ROWS, row = i / width % TILE_ROWS, column = i % width;
        const uint8_t *at = data + tile * tile_data_bytes(weight_format_of(type), width) +
                            tile_offset(type, row, column);
        if (type == DTYPE_INT8) {
            int32_t group = tile * n_groups + column / GROUP_COLUMNS;
            out[i] = (float)(*at - 128) * f16_to_f32(scales[group * TILE_ROWS + row]);
        } else {
            uint16_t half = (uint16_t)(at[0] | at[1] << 8);
            out[i] = type == DTYPE_BF16 ? bf16_to_f32(half) : f16_to_f32(half);
        }
    }
    free(data);
    free(scales);
    return out;
}

static int32_t count_wrong_in_matrix(const struct opened *model, int32_t index, struct range tiles)
{
    struct tensor_spec tensor = tensor_at(&model->config, index);
    /* Half a step of the largest possible scale, with room for that scale's rounding to f16. */
    float step = source_matrix_type(model->source) == DTYPE_INT8 ? 254.0F / 1024 / 127 : 0;
    float *got = toy_decode(model, &tensor, tiles);
    int32_t width = tile_groups(tensor.n_columns) * GROUP_COLUMNS, n_wrong = 0;
    for (int32_t i = 0; i < range_size(tiles) * TILE_ROWS * width; i++) {
        int32_t row = tiles.begin * TILE_ROWS + i / width, column = i % width;
        if (row < tensor.n_rows && column < tensor.n_columns)
            n_wrong += !(fabsf(got[i] - toy_weight(index, row, column)) <= 0.501F * step);
        else
            n_wrong += got[i] != 0;
    }
    free(got);
    return n_wrong;
}

void toy_check_weights(const char *path, enum dtype quantization, enum dtype expected)
{
    struct opened model = toy_open(path, (struct weight_options){.quantization = quantization});
    CHECK(source_matrix_type(model.source) == expected);
    for (int32_t i = 0; i < tensor_count(&model.config); i++) {
        struct tensor_spec tensor = tensor_at(&model.config, i);
        int32_t n_wrong = 0, n_tiles = tensor_tiles(&tensor).end;
        if (tensor.n_columns > 0) {
            n_wrong = count_wrong_in_matrix(&model, i, (struct range){0, 1}) +
                      count_wrong_in_matrix(&model, i, (struct range){1, n_tiles});
        } else {
            float *got = memory_zeroed((size_t)tensor.n_rows, sizeof *got);
            struct error err;
            REQUIRE_OK(source_read_vector(got, model.source, &tensor, &err), &err);
            for (int32_t row = 0; row < tensor.n_rows; row++)
                n_wrong += got[row] != toy_weight(i, row, 0);
            free(got);
        }
        CHECK_MSG(n_wrong == 0, "%s: %d wrong values in %s", path, n_wrong, tensor.name);
    }
    source_close(model.source);
}

void toy_replace_text(const char *name, const char *old, const char *new)
{
    struct buffer before = {0}, after = {0};
    struct error err;
    REQUIRE_OK(file_read_all(&before, scratch_path(name), SIZE_MAX, &err), &err);
    const char *at = memmem(before.data, before.size, old, strlen(old));
    if (!at)
        fail_at(__FILE__, __LINE__, old);
    size_t head = (size_t)(at - before.data), tail = head + strlen(old);
    buffer_append(&after, before.data, head);
    buffer_append(&after, new, strlen(new));
    buffer_append(&after, before.data + tail, before.size - tail);
    scratch_file(name, after.data, after.size);
    buffer_close(&before);
    buffer_close(&after);
}

void toy_flip_byte(const char *name, int64_t offset)
{
    int fd = open(scratch_path(name), O_RDWR);
    uint8_t byte = 0;
    REQUIRE(pread(fd, &byte, 1, offset) == 1);
    byte ^= 1;
    REQUIRE(pwrite(fd, &byte, 1, offset) == 1);
    close(fd);
}

int64_t toy_io_counter(const char *name)
{
    struct buffer text = {0};
    struct error err;
    REQUIRE_OK(file_read_all(&text, "/proc/self/io", 4096, &err), &err);
    const char *at = strstr(text.data, name);
    REQUIRE(at != NULL);
    int64_t value = strtoll(at + strlen(name) + 1, NULL, 10);
    buffer_close(&text);
    return value;
}
