#include "dit/space.h"

#include <stdlib.h>

#include "base/memory.h"
#include "model/allocator.h"
#include "shard/share.h"

static struct dit_streams take_streams(struct allocator *a, const struct dit_shape *s,
                                       int32_t n_tokens, struct dev_ptr ones)
{
    struct kv_stream keys = {.type = s->kv_type,
                             .n_heads = range_size(s->plan.heads),
                             .head_dim = s->config.head_dim,
                             .n_pages = (int32_t)ceil_div(n_tokens, PAGE_TOKENS),
                             .scales = ones};
    int64_t bytes = dit_kv_bytes_per_token(s) * PAGE_TOKENS * keys.n_pages + KV_SLACK_BYTES;
    keys.blocks = allocator_bytes(a, bytes);
    struct kv_stream values = keys;
    values.blocks = kv_block(&keys, keys.n_heads, 0);
    return (struct dit_streams){keys, values};
}

static int32_t count_cond_rows(const struct dit_shape *s)
{
    return range_has(s->plan.passes, PASS_CONDITIONAL) ? s->n_cond : 0;
}

static int32_t count_work_rows(const struct dit_shape *s)
{
    return max_i32(max_i32(dit_count_rows(s), count_cond_rows(s)), 1);
}

static int32_t count_wide_columns(const struct dit_shape *s)
{
    int64_t own = round_up(range_size(s->plan.heads) * s->config.head_dim, TILE_ROWS);
    return max_i32(3 * (int32_t)own, s->config.ffn_dim);
}

static void take_all(struct dit_space *d, struct allocator *a, const struct dit_shape *s)
{
    const struct dit_config *c = &s->config;
    int32_t n = dit_count_rows(s), n_work = count_work_rows(s);
    int32_t n_blocks = range_size(s->plan.blocks), n_first = s->plan.stage == 0 ? n : 0;
    d->x = allocator_tensor(a, n_work, c->dim);
    d->heads = allocator_tensor(a, n_work, c->dim);
    d->wide = allocator_tensor(a, n_work, count_wide_columns(s));
    d->squares = allocator_tensor(a, n_work, c->n_heads);
    d->z = allocator_tensor(a, n_first, c->latent_dim);
    d->positions = allocator_tensor(a, n_first, c->dim);
    d->velocity = allocator_tensor(a, dit_plan_is_last(&s->plan) ? n : 0, c->latent_dim);
    d->cond = allocator_tensor(a, count_cond_rows(s), c->cond_dim);
    d->null_cross = allocator_tensor(a, n_blocks, c->dim);

    d->waves = allocator_tensor(a, 1, 2 * c->n_freqs);
    d->time_hidden = allocator_tensor(a, 1, c->dim);
    d->time_embedding = allocator_tensor(a, 1, c->dim);
    d->time_mod = allocator_tensor(
        a, 1, (N_BLOCK_MODULATIONS + N_FINAL_MODULATIONS) * (int32_t)round_up(c->dim, TILE_ROWS));
    d->modulation = allocator_tensor(a, n_blocks * N_BLOCK_MODULATIONS + N_FINAL_MODULATIONS,
                                     (int32_t)round_up(c->dim, GROUP_COLUMNS));

    d->self = take_streams(a, s, c->n_tokens, d->ones);
    d->cross = memory_zeroed((size_t)n_blocks, sizeof *d->cross);
    for (int32_t i = 0; i < n_blocks && count_cond_rows(s) > 0; i++)
        d->cross[i] = take_streams(a, s, s->n_cond, d->ones);
}

static bool upload_ones(struct dev_ptr *out, struct backend *backend, int32_t n, struct error *err)
{
    size_t n_padded = (size_t)round_up(n, GROUP_COLUMNS);
    float *ones = memory_zeroed(n_padded, sizeof *ones);
    for (int32_t i = 0; i < n; i++)
        ones[i] = 1;
    bool ok = backend_upload(backend, out, ones, n_padded * sizeof *ones, err);
    free(ones);
    return ok;
}

bool dit_space_open(struct dit_space *space, struct backend *backend, const struct dit_shape *shape,
                    struct error *err)
{
    *space = (struct dit_space){0};
    struct allocator allocator = {backend, err};
    allocator.failed = !upload_ones(&space->ones, backend, shape->config.dim, err);
    take_all(space, &allocator, shape);
    return !allocator.failed;
}

void dit_space_close(struct dit_space *space)
{
    free(space->cross);
    *space = (struct dit_space){0};
}

int64_t dit_kv_bytes_per_token(const struct dit_shape *s)
{
    return 2 * kv_block_bytes(s->kv_type, s->config.head_dim) / PAGE_TOKENS *
           range_size(s->plan.heads);
}

/* The length in floats of one head's blocks for this many tokens. */
static int32_t page_floats(const struct dit_shape *shape, int32_t n_tokens)
{
    return (int32_t)(ceil_div(n_tokens, PAGE_TOKENS) *
                     kv_block_bytes(shape->kv_type, shape->config.head_dim) / sizeof(float));
}

struct range *dit_cuts_make(struct dit_cuts *cuts, const struct dit_shape *shape)
{
    struct dit_layout layout = shape->plan.layout;
    int32_t n = dit_group_size(layout), tp = layout.tp, self = shape->plan.tp_rank;
    struct range *squares = memory_zeroed(5 * (size_t)n, sizeof *squares);
    struct range *heads = squares + n, *dim = heads + n, *ffn = dim + n, *pages = ffn + n;
    for (int32_t i = 0; i < n; i++) {
        struct dit_plan peer = dit_plan_make(&shape->config, layout, i);
        squares[i] = peer.heads;
        heads[i] = rows_of_heads(peer.heads, shape->config.head_dim);
        dim[i] = peer.dim_rows;
        ffn[i] = peer.ffn_rows;
        pages[i] = (struct range){page_floats(shape, peer.tokens.begin),
                                  page_floats(shape, peer.tokens.end)};
    }
    *cuts = (struct dit_cuts){
        .squares = {squares, tp, self},
        .heads = {heads, tp, self},
        .dim = {dim, tp, self},
        .ffn = {ffn, tp, self},
        .pages = {pages, layout.token_split, shape->plan.ordered_rank % layout.token_split},
    };
    return squares;
}
