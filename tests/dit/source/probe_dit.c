/* probe_dit MODEL OUT BITS HEADS LAYOUT: writes every tensor of a DiT to OUT as f32, and prints the
 * sizes, the tensors, and a digest of all tiles as JSON. HEADS may be 0, and LAYOUT "auto". */
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/tile.h"
#include "dit/source/source.h"

static bool hash_tiles(struct sha256 *hash, struct dit_source *source, const struct dit_tensor *t,
                       struct error *err)
{
    enum dtype type = dit_source_matrix_type(source, t);
    struct range tiles = dit_tensor_tiles(t);
    size_t n_data = (size_t)(tiles.end * tile_data_bytes(weight_format_of(type), t->n_columns));
    size_t n_bytes =
        n_data + (size_t)(tiles.end * tile_scale_bytes(weight_format_of(type), t->n_columns));
    char *bytes = memory_zeroed(n_bytes, 1);
    bool ok = dit_source_read_tiles(
        (struct tile_run){bytes, bytes + n_data, weight_format_of(type), t->n_columns}, source, t,
        tiles, err);
    sha256_add(hash, bytes, n_bytes);
    free(bytes);
    return ok;
}

static bool dump(struct dit_source *source, const char *path, struct error *err)
{
    const struct dit_config *c = &source->config;
    json_t *tensors = json_object();
    struct buffer all = {0};
    struct sha256 hash = {0};
    bool ok = true;
    for (int32_t i = 0; ok && i < dit_tensor_count(c); i++) {
        struct dit_tensor t = dit_tensor_at(c, i);
        size_t n = (size_t)t.n_rows * (size_t)max_i32(t.n_columns, 1);
        float *values = memory_zeroed(n, sizeof *values);
        ok = dit_source_read_f32(values, source, &t, err) &&
             (t.n_columns == 0 || hash_tiles(&hash, source, &t, err));
        buffer_append(&all, values, n * sizeof *values);
        json_object_set_new(tensors, t.name, json_integer((json_int_t)n));
        free(values);
    }
    json_t *report = json_pack("{s:{s:i, s:i, s:i, s:i, s:i, s:i, s:i}, s:i, s:s, s:s, s:s, s:o}",
                               "sizes", "dim", c->dim, "blocks", c->n_blocks, "ffn_dim", c->ffn_dim,
                               "tokens", c->n_tokens, "latent_dim", c->latent_dim, "cond_dim",
                               c->cond_dim, "freqs", c->n_freqs, "heads", c->n_heads, "layout",
                               source->layout_name.text, "half_type", dtype_name(source->half_type),
                               "tiles", digest_text(sha256_finish(&hash)).text, "tensors", tensors);
    ok = ok && file_replace(path, all.data, all.size, err);
    if (ok)
        json_dumpf(report, stdout, 0);
    json_decref(report);
    buffer_close(&all);
    return ok;
}

int main(int argc, char **argv)
{
    if (argc != 6) {
        log_error("usage: probe_dit MODEL OUT BITS HEADS LAYOUT");
        return ERROR_INPUT;
    }
    struct dit_options options = {.n_heads = (int32_t)strtol(argv[4], NULL, 10),
                                  .byte_layout = argv[5],
                                  .quantization =
                                      strcmp(argv[3], "8") == 0 ? DTYPE_INT8 : QUANTIZE_NONE};
    struct dit_source *source = NULL;
    struct error err;
    bool ok = dit_source_open(&source, argv[1], options, &err) &&
              dit_source_detect_layout(source, (struct range){0, 1}, &err) &&
              dump(source, argv[2], &err);
    dit_source_close(source);
    if (!ok)
        log_error("%s", err.message);
    return ok ? 0 : (int)err.kind;
}
