#include "dit/source/pack.h"

#include <stdio.h>

#include "base/log.h"
#include "shard/pack/verify.h"

static struct dit_tensor nth_tensor(const struct dit_source *source, int32_t index)
{
    return dit_tensor_at(&source->config, index);
}

static struct pack_item describe(void *source, int32_t index)
{
    struct dit_tensor tensor = nth_tensor(source, index);
    struct pack_item item = {.format = weight_format_of(dit_source_matrix_type(source, &tensor)),
                             .n_rows = tensor.n_rows,
                             .n_columns = tensor.n_columns};
    snprintf(item.name, sizeof item.name, "%s", tensor.name);
    return item;
}

static bool read_tiles(struct tile_run out, void *source, int32_t index, struct range tiles,
                       struct error *err)
{
    struct dit_tensor tensor = nth_tensor(source, index);
    return dit_source_read_tiles(out, source, &tensor, tiles, err);
}

static bool read_vector(void *out, enum dtype *type, void *source, int32_t index, struct error *err)
{
    struct dit_tensor tensor = nth_tensor(source, index);
    return dit_read_stored_vector(out, type, source, &tensor, err);
}

bool dit_pack_write(struct pack_summary *summary, const char *folder, struct dit_source *s,
                    int64_t shard_bytes, bool overwrite, struct error *err)
{
    const char *layout = s->layout_name.text;
    struct pack_content content = {.model = s,
                                   .folder = s->pack.files.name,
                                   .n_tensors = dit_tensor_count(&s->config),
                                   .is_dit = true,
                                   .half_type = s->half_type,
                                   .n_heads = s->config.n_heads,
                                   .source_layout =
                                       *layout ? layout : s->pack.manifest.source_layout,
                                   .describe = describe,
                                   .read_tiles = read_tiles,
                                   .read_vector = read_vector};
    return pack_writer_run(summary, folder, &content, shard_bytes, overwrite, err);
}

bool dit_pack_verify(struct pack_summary *summary, char layout[DIT_LAYOUT_NAME_BYTES],
                     const char *path, struct dit_options options, struct error *err)
{
    struct dit_source *s = NULL;
    options.skips_heads = options.n_heads == 0;
    if (!dit_source_open(&s, path, options, err))
        return false;
    bool ok = pack_verify_contents(summary, dit_is_pack(s) ? &s->pack : NULL, s->name, err);
    struct error doubt;
    if (ok && !dit_source_detect_layout(s, (struct range){0, 1}, &doubt))
        log_warning("%s", doubt.message);
    snprintf(layout, DIT_LAYOUT_NAME_BYTES, "%s", s->layout_name.text);
    dit_source_close(s);
    return ok;
}
