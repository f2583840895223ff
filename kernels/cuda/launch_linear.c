/* Chooses among the three linear kernels, which give the same bits, for OP_LINEAR and OP_EXPERTS.
 *
 *   linear_few     a few tokens, or too few rows to fill the chip: K is split among blocks
 *   linear_narrow  128 rows x 32 tokens a block
 *   linear_wide    128 rows x 128 tokens a block */
#include "kernels/cuda/kernel_list.h"

enum { SCRATCH_ALIGNMENT = 256, SPLIT_TOKENS_LIMIT = 128 };

/* Either op, at a number of tokens. A plain linear is one expert, which every token chooses. */
struct product {
    const struct op *op;
    const struct linear *linear;
    int32_t n_tokens, n_experts, n_chosen;
};

static struct product product_of(const struct op *op, const struct step *bound)
{
    int32_t n_rows = op_count_rows(op, bound);
    if (op->kind == OP_LINEAR)
        return (struct product){op, &op->linear, n_rows, 1, 1};
    const struct routing *r = &op->experts.routing;
    return (struct product){op, &op->experts.linear, n_rows / r->n_chosen, r->n_experts,
                            r->n_chosen};
}

/* The most runs of `size` rows that any routing makes. An expert's first row opens one. */
static int32_t count_runs(const struct product *p, int32_t size)
{
    int32_t n_rows = p->n_tokens * p->n_chosen, n_opened = min_i32(p->n_experts, n_rows);
    return (int32_t)min_i64(n_opened + (n_rows - n_opened) / size,
                            p->n_experts * ceil_div(p->n_tokens, size));
}

static int32_t count_panel_blocks(const struct weight *w)
{
    return (int32_t)ceil_div((w->n_tiles + 1) / 2, MANY_PANELS);
}

static bool fills_chip(const struct product *p, int32_t block_tokens, int32_t n_sms)
{
    return (int64_t)count_panel_blocks(&p->linear->w) * count_runs(p, block_tokens) >= n_sms;
}

/* True up to some number of tokens, and false from there on. */
static bool splits_columns(const struct product *p, int32_t n_sms)
{
    return p->n_tokens <= MMA_TOKENS ||
           (p->n_tokens <= SPLIT_TOKENS_LIMIT && !fills_chip(p, NARROW_TOKENS, n_sms));
}

/* A token is prepared once, however many experts read it. Their runs then pick scattered rows, so
 * a row's scales lie together. */
static void add_routing(struct linear_args *a, const struct product *p)
{
    const struct experts *e = &p->op->experts;
    a->n_experts = p->n_experts;
    a->starts = e->routing.starts;
    if (!e->reads_tokens)
        return;
    a->tokens = e->routing.tokens;
    a->rows.n_routed = 1;
    a->token_stride = p->n_tokens;
    a->scale_slab_step = 1;
    a->scale_token_step = a->n_slabs;
}

/* Lays the scratch out from space->scratch, and gives its size. */
static int64_t make_args(struct linear_args *a, const struct product *p, bool has_partials,
                         const struct launch_space *space)
{
    const struct weight *w = &p->linear->w;
    int32_t n_rows = p->n_tokens * p->n_chosen;
    int32_t stride = has_partials ? n_rows : (int32_t)round_up(n_rows, WARP);
    *a = (struct linear_args){.rows = rows_of(p->op, space),
                              .op = *p->linear,
                              .n_slabs = tile_groups(w->n_columns) * dtype_bytes(w->type),
                              .n_chunks = (int32_t)ceil_div(w->n_columns, CHUNK_COLUMNS),
                              .x = space->scratch,
                              .token_stride = stride,
                              .scale_slab_step = stride,
                              .scale_token_step = 1,
                              .counters = space->counters,
                              .partial_stride = n_rows};
    if (p->op->kind == OP_EXPERTS)
        add_routing(a, p);
    int64_t n_entries = (int64_t)a->n_slabs * a->token_stride;
    int64_t scales_at = round_up(n_entries * SLAB_ROW_BYTES, SCRATCH_ALIGNMENT);
    int64_t partials_at = scales_at + round_up(n_entries * 4, SCRATCH_ALIGNMENT);
    a->x_scales = dev_ptr_at(space->scratch, scales_at);
    a->partials = dev_ptr_at(space->scratch, partials_at);
    return partials_at +
           (has_partials ? (int64_t)a->n_chunks * n_rows * w->n_tiles * TILE_ROWS * 4 : 0);
}

bool linear_needs(struct launch_needs *needs, const struct op *op, const struct step *largest,
                  int32_t n_sms, struct error *err)
{
    struct product whole = product_of(op, largest), split = whole;
    const struct linear *l = whole.linear;
    if (l->in.data.addr % PIECE_BYTES != 0 || l->in.stride % (PIECE_BYTES / 4) != 0)
        return error_runtime(err, "a linear's input rows must be aligned to %d bytes", PIECE_BYTES);
    split.n_tokens = min_i32(whole.n_tokens, SPLIT_TOKENS_LIMIT);
    while (!splits_columns(&split, n_sms))
        split.n_tokens--;
    struct linear_args a;
    const struct launch_space nowhere = {0};
    needs->scratch_bytes =
        max_i64(make_args(&a, &split, true, &nowhere), make_args(&a, &whole, false, &nowhere));
    needs->n_counters =
        COUNTER_FIRST_BLOCK + (int64_t)l->w.n_tiles * count_runs(&split, FEW_TOKENS);
    return true;
}

/* A block has as many warps, a tile each, as still leave a block for every SM. A token alone
 * already makes n_chosen runs. */
static struct launch launch_few(const struct product *p, const struct launch_space *space)
{
    const struct weight *w = &p->linear->w;
    struct launch launch = {.kernel = kernel_of_type(KERNEL_linear_few_bf16, w->type)};
    struct linear_args *a = &launch.args.linear;
    make_args(a, p, true, space);
    int32_t n_halves = p->linear->then == THEN_SWIGLU ? 2 : 1, n_tiles = w->n_tiles / n_halves;
    int32_t n_slabs = slabs_in_chunk(dtype_bytes(w->type));
    int32_t n_warps = FEW_WEIGHT_BYTES / (n_slabs * slab_weight_bytes(w->type));
    while (n_warps > 1 &&
           ceil_div(n_tiles, n_warps) * n_halves * a->n_chunks * p->n_chosen < space->n_sms)
        n_warps /= 2;
    a->n_row_blocks = (int32_t)ceil_div(n_tiles, n_warps);
    /* Under a norm each claim reads the whole row, so there should be fewer. */
    a->chunks_a_claim = p->linear->norm.gain.addr ? 2 : 1;
    a->token_room = (int32_t)round_up(min_i32(p->n_tokens, FEW_TOKENS), MMA_TOKENS);

    launch.grid[0] = (uint32_t)(a->n_row_blocks * a->n_chunks);
    launch.grid[1] = (uint32_t)n_halves;
    launch.grid[2] = (uint32_t)count_runs(p, FEW_TOKENS);
    launch.n_threads = (uint32_t)(n_warps * WARP);
    a->note_at = n_slabs * slab_shared_bytes(w->type, n_warps, a->token_room);
    launch.shared_bytes = (uint32_t)(a->note_at + RUN_NOTE_BYTES);
    return launch;
}

int32_t launch_linear(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                      const struct step *bound, const struct launch_space *space)
{
    struct product p = product_of(op, bound);
    const struct weight *w = &p.linear->w;
    if (splits_columns(&p, space->n_sms)) {
        out[0] = launch_few(&p, space);
        return 1;
    }
    out[0] = (struct launch){.kernel = kernel_of_type(KERNEL_linear_prepare_bf16,
                                                      w->type == DTYPE_INT4 ? DTYPE_INT8 : w->type),
                             .grid = {1, 1, 1},
                             .n_threads = PREPARE_THREADS};
    make_args(&out[0].args.linear, &p, false, space);
    int32_t n_inputs = p.n_tokens * out[0].args.linear.rows.n_routed;
    out[0].grid[0] = (uint32_t)ceil_div(n_inputs, PREPARE_THREADS / WARP);

    /* The wide kernel is worth its speed a block even when it leaves some SMs without one. */
    bool wide = p.n_tokens * p.n_chosen > 2 * NARROW_TOKENS * p.n_experts &&
                fills_chip(&p, WIDE_TOKENS, space->n_sms * 2 / 3);
    int32_t block_tokens = wide ? WIDE_TOKENS : NARROW_TOKENS;
    out[0].args.linear.note_at = (wide ? WIDE_STAGES : NARROW_STAGES) *
                                 slab_shared_bytes(w->type, 2 * MANY_PANELS, block_tokens);
    out[1] = (struct launch){
        .kernel =
            kernel_of_type(wide ? KERNEL_linear_wide_bf16 : KERNEL_linear_narrow_bf16, w->type),
        .grid = {(uint32_t)count_runs(&p, block_tokens), (uint32_t)count_panel_blocks(w), 1},
        .n_threads = MANY_THREADS,
        .shared_bytes = (uint32_t)(out[0].args.linear.note_at + RUN_NOTE_BYTES),
        .args = out[0].args,
    };
    return 2;
}
