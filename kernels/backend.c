#include "kernels/backend.h"

#include "base/tile.h"

/* Each address is aligned and distinct, as a real one is, and is not 0, which means "none". */
static bool dry_run_alloc(struct backend *b, struct dev_ptr *out, int64_t bytes, struct error *err)
{
    (void)err;
    int64_t *taken = &((struct dry_run_backend *)b)->bytes;
    *out = (struct dev_ptr){(uint64_t)(LINE_BYTES + *taken)};
    *taken += round_up(bytes, LINE_BYTES);
    return true;
}

static bool dry_run_write(struct backend *b, struct dev_ptr to, const void *from, size_t n,
                          struct error *err)
{
    (void)b, (void)to, (void)from, (void)n, (void)err;
    return true;
}

struct dry_run_backend backend_dry_run(void)
{
    return (struct dry_run_backend){
        .backend = {.is_dry_run = true, .alloc = dry_run_alloc, .write = dry_run_write}};
}

bool backend_alloc_weight(struct backend *b, struct weight *w, struct weight_format format,
                          int32_t n_tiles, int32_t n_columns, struct error *err)
{
    const char *fault = weight_format_fault(format);
    if (fault)
        return error_input(err, "cannot hold weights of type %d (%s): %s", format.type,
                           weight_format_name(format).text, fault);
    if (!b->is_dry_run && !b->has_kernels(b, format))
        return error_input(err, "%s has no kernels for %s weights; use another device or format",
                           b->description, weight_format_name(format).text);
    *w = (struct weight){.format = format, .n_tiles = n_tiles, .n_columns = n_columns};
    return b->alloc(b, &w->data, n_tiles * tile_data_bytes(format, n_columns), err) &&
           b->alloc(b, &w->scales, n_tiles * tile_scale_bytes(format, n_columns), err);
}

/* An odd number of cache lines, so that the rows of a column do not share a cache set. */
static int32_t row_stride(int32_t n_columns)
{
    return (int32_t)(ceil_div(n_columns, TILE_ROWS) | 1) * TILE_ROWS;
}

int64_t backend_tensor_bytes(int32_t n_rows, int32_t n_columns)
{
    return (int64_t)n_rows * row_stride(n_columns) * (int64_t)sizeof(float);
}

bool backend_alloc_tensor(struct backend *b, struct tensor *t, int32_t n_rows, int32_t n_columns,
                          struct error *err)
{
    t->stride = row_stride(n_columns);
    return b->alloc(b, &t->data, backend_tensor_bytes(n_rows, n_columns), err);
}

bool backend_reserve(struct backend *b, struct workspace *w, int64_t bytes, struct error *err)
{
    struct workspace grown = *w;
    if (workspace_grow(&grown, bytes) > 0 && !b->alloc(b, &grown.at, bytes, err))
        return false;
    *w = grown;
    return true;
}

bool backend_upload(struct backend *b, struct dev_ptr *out, const void *bytes, size_t n,
                    struct error *err)
{
    return b->alloc(b, out, (int64_t)n, err) && b->write(b, *out, bytes, n, err);
}

bool backend_alloc_routing(struct backend *b, struct routing *routing, int32_t n_experts,
                           int32_t n_chosen, int32_t n_tokens, struct error *err)
{
    int64_t n_rows = (int64_t)n_tokens * n_chosen, word = sizeof(int32_t);
    *routing = (struct routing){n_experts, n_chosen};
    return b->alloc(b, &routing->choices, n_rows * (int64_t)sizeof(struct expert_choice), err) &&
           b->alloc(b, &routing->starts, (n_experts + 1) * word, err) &&
           b->alloc(b, &routing->tokens, n_rows * word, err);
}
