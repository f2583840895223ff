/* Chooses among the three linear kernels, which give the same bits.
 *
 *   linear_few     a few tokens, or too few rows to fill the chip: K is split among blocks
 *   linear_narrow  128 rows x 32 tokens a block
 *   linear_wide    128 rows x 128 tokens a block */
#include "kernels/cuda/kernel_list.h"

enum { SCRATCH_ALIGNMENT = 256, SPLIT_TOKENS_LIMIT = 128 };

static int32_t count_panel_blocks(const struct weight *w)
{
    return (int32_t)ceil_div((w->n_tiles + 1) / 2, MANY_PANELS);
}

static bool fills_chip(const struct weight *w, int32_t n_tokens, int32_t block_tokens,
                       int32_t n_sms)
{
    return count_panel_blocks(w) * ceil_div(n_tokens, block_tokens) >= n_sms;
}

/* True up to some number of tokens, and false from there on. */
static bool splits_columns(const struct weight *w, int32_t n_tokens, int32_t n_sms)
{
    return n_tokens <= MMA_TOKENS ||
           (n_tokens <= SPLIT_TOKENS_LIMIT && !fills_chip(w, n_tokens, NARROW_TOKENS, n_sms));
}

/* Lays the scratch out from space->scratch, and gives its size. */
static int64_t make_args(struct linear_args *a, const struct op *op, int32_t token_stride,
                         bool has_partials, const struct launch_space *space)
{
    const struct weight *w = &op->linear.w;
    *a = (struct linear_args){.rows = rows_of(op, space),
                              .op = op->linear,
                              .n_slabs = tile_groups(w->n_columns) * dtype_bytes(w->type),
                              .n_chunks = (int32_t)ceil_div(w->n_columns, CHUNK_COLUMNS),
                              .x = space->scratch,
                              .token_stride = token_stride,
                              .counters = space->counters};
    int64_t n_entries = (int64_t)a->n_slabs * token_stride;
    int64_t scales_at = round_up(n_entries * SLAB_ROW_BYTES, SCRATCH_ALIGNMENT);
    int64_t partials_at = scales_at + round_up(n_entries * 4, SCRATCH_ALIGNMENT);
    a->x_scales = dev_ptr_at(space->scratch, scales_at);
    a->partials = dev_ptr_at(space->scratch, partials_at);
    return partials_at +
           (has_partials ? (int64_t)a->n_chunks * token_stride * w->n_tiles * TILE_ROWS * 4 : 0);
}

bool linear_needs(struct launch_needs *needs, const struct op *op, const struct step *largest,
                  int32_t n_sms, struct error *err)
{
    const struct linear *l = &op->linear;
    if (l->in.data.addr % PIECE_BYTES != 0 || l->in.stride % (PIECE_BYTES / 4) != 0)
        return error_runtime(err, "a linear's input rows must be aligned to %d bytes", PIECE_BYTES);
    int32_t n_tokens = op_count_rows(op, largest), n_split = min_i32(n_tokens, SPLIT_TOKENS_LIMIT);
    while (!splits_columns(&l->w, n_split, n_sms))
        n_split--;
    struct linear_args a;
    const struct launch_space nowhere = {0};
    needs->scratch_bytes =
        max_i64(make_args(&a, op, n_split, true, &nowhere),
                make_args(&a, op, (int32_t)round_up(n_tokens, WIDE_TOKENS), false, &nowhere));
    needs->n_counters = COUNTER_FIRST_BLOCK + l->w.n_tiles * ceil_div(n_split, FEW_TOKENS);
    return true;
}

/* A block has as many warps, a tile each, as still leave a block for every SM. */
static struct launch launch_few(const struct op *op, int32_t n_tokens,
                                const struct launch_space *space)
{
    const struct weight *w = &op->linear.w;
    struct launch launch = {.kernel = kernel_of_type(KERNEL_linear_few_bf16, w->type)};
    struct linear_args *a = &launch.args.linear;
    make_args(a, op, n_tokens, true, space);
    int32_t n_halves = op->linear.then == THEN_SWIGLU ? 2 : 1, n_tiles = w->n_tiles / n_halves;
    int32_t n_warps = FEW_MAX_THREADS / WARP / dtype_bytes(w->type);
    while (n_warps > 1 && ceil_div(n_tiles, n_warps) * n_halves * a->n_chunks < space->n_sms)
        n_warps /= 2;
    a->n_row_blocks = (int32_t)ceil_div(n_tiles, n_warps);
    /* Under a norm each claim reads the whole row, so there should be fewer. */
    a->chunks_a_claim = op->linear.norm.gain.addr ? 2 : 1;

    int32_t block_tokens = (int32_t)round_up(min_i32(n_tokens, FEW_TOKENS), MMA_TOKENS);
    launch.grid[0] = (uint32_t)(a->n_row_blocks * a->n_chunks);
    launch.grid[1] = (uint32_t)n_halves;
    launch.grid[2] = (uint32_t)ceil_div(n_tokens, FEW_TOKENS);
    launch.n_threads = (uint32_t)(n_warps * WARP);
    launch.shared_bytes =
        (uint32_t)(slabs_in_chunk(dtype_bytes(w->type)) * slab_shared_bytes(n_warps, block_tokens));
    return launch;
}

int32_t launch_linear(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                      const struct step *bound, const struct launch_space *space)
{
    const struct weight *w = &op->linear.w;
    int32_t n_tokens = op_count_rows(op, bound);
    if (splits_columns(w, n_tokens, space->n_sms)) {
        out[0] = launch_few(op, n_tokens, space);
        return 1;
    }
    out[0] = (struct launch){.kernel = kernel_of_type(KERNEL_linear_prepare_bf16, w->type),
                             .grid = {(uint32_t)ceil_div(n_tokens, PREPARE_THREADS / WARP), 1, 1},
                             .n_threads = PREPARE_THREADS};
    make_args(&out[0].args.linear, op, (int32_t)round_up(n_tokens, WIDE_TOKENS), false, space);

    /* The wide kernel is worth its speed a block even when it leaves some SMs without one. */
    bool wide =
        n_tokens > 2 * NARROW_TOKENS && fills_chip(w, n_tokens, WIDE_TOKENS, space->n_sms * 2 / 3);
    int32_t block_tokens = wide ? WIDE_TOKENS : NARROW_TOKENS;
    out[1] = (struct launch){
        .kernel =
            kernel_of_type(wide ? KERNEL_linear_wide_bf16 : KERNEL_linear_narrow_bf16, w->type),
        .grid = {(uint32_t)ceil_div(n_tokens, block_tokens), (uint32_t)count_panel_blocks(w), 1},
        .n_threads = MANY_THREADS,
        .shared_bytes = (uint32_t)((wide ? WIDE_STAGES : NARROW_STAGES) *
                                   slab_shared_bytes(2 * MANY_PANELS, block_tokens)),
        .args = out[0].args,
    };
    return 2;
}
