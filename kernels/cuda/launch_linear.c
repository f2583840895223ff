/* The launches of OP_LINEAR and OP_EXPERTS. The chip's table chooses between linear_few, which
 * splits the columns among blocks, and linear_many's blocks and linear_hopper's
 * tiles, which do not. */
#include "kernels/cuda/kernel_list.h"

enum { SCRATCH_ALIGNMENT = 256, PREPARE_WARPS_AN_SM = 32 };

/* A linear or experts, at a number of tokens. A linear is one expert, which all tokens choose. */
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

static enum dtype input_of(enum dtype type)
{
    return weight_code(type)->input_type;
}

/* The codes of one tile's slab. */
static int32_t slab_weight_bytes(enum dtype type)
{
    return (int32_t)tile_data_bytes(weight_format_of(type), GROUP_COLUMNS) /
           dtype_bytes(input_of(type));
}

/* The tokens' part of a slab, with their scales. */
static int32_t slab_input_bytes(enum dtype type, int32_t n_tokens)
{
    return n_tokens * (SLAB_ROW_BYTES + (dtype_takes_int8(type) ? 4 : 0));
}

/* Shared memory for one tile's codes and scales, in a chunk or else in a slab. */
static int32_t tile_shared_bytes(struct weight_format f, bool by_chunks)
{
    int32_t n_slabs = by_chunks ? slabs_in_chunk(input_of(f.type)) : 1;
    return n_slabs * slab_weight_bytes(f.type) +
           (weight_format_is_own(f) ? n_slabs * (int32_t)tile_scale_bytes(f, GROUP_COLUMNS)
                                    : scale_args_of(f, GROUP_COLUMNS, by_chunks).room);
}

int32_t slab_shared_bytes(struct weight_format f, int32_t n_tiles, int32_t n_tokens)
{
    return n_tiles * tile_shared_bytes(f, false) + slab_input_bytes(f.type, n_tokens);
}

static int32_t kernel_of_weight(enum linear_kernel kernel, const struct weight *w)
{
    if (!weight_format_is_own(w->format))
        return kernel_of_stored(kernel, w->format.type);
    return KERNEL_linear_few_bf16 + (int32_t)kernel * N_CUDA_FORMATS +
           cuda_format_index(w->format.type);
}

static int32_t ring_bytes(struct linear_block b, struct weight_format f, int32_t n_stages)
{
    int32_t n_slabs = weight_format_is_own(f) ? b.n_slabs : 1;
    return b.n_teams * n_stages * n_slabs * slab_shared_bytes(f, 2 * b.n_panels, block_tokens(b));
}

/* Shared memory holds the rings, the sums that teams hand over, the run's note and its shrinks. */
static int32_t note_offset(struct linear_block b, struct weight_format f, int32_t n_stages)
{
    return ring_bytes(b, f, n_stages) + (b.n_teams > 1 ? block_warps(b) * HANDED_BYTES : 0);
}

static int32_t many_shared_bytes(struct linear_block b, struct weight_format f, int32_t n_stages)
{
    return note_offset(b, f, n_stages) + RUN_NOTE_BYTES + block_tokens(b) * 4;
}

bool linear_variant_fits(struct linear_variant v, struct weight_format f, const struct chip *chip)
{
    if (is_wgmma_kernel(v.kernel))
        return v.size <= HOPPER_PANELS && wgmma_kernel_tokens(v.kernel, tuned_type(f)) > 0;
    if (v.kernel == LINEAR_few)
        return v.size * slabs_in_chunk(input_of(f.type)) * slab_weight_bytes(f.type) <=
               FEW_WEIGHT_BYTES;
    return (weight_format_is_own(f) || stored_stand_in(v.kernel) == v.kernel) &&
           many_shared_bytes(linear_kernel_block(v.kernel), f, v.size) <= chip->shared_bytes;
}

/* Experts count as one matrix of all that are likely to be used, with twice their mean of tokens,
 * since a busy one should not need a second run. A table may come from a chip with more shared
 * memory, so a variant shrinks until it fits. The first block fits on every chip. */
static struct linear_variant choose_variant(const struct product *p, const struct chip *chip)
{
    const struct weight *w = &p->linear->w;
    enum dtype type = tuned_type(w->format);
    bool is_own = weight_format_is_own(w->format);
    int32_t n_rows = max_i32(p->n_tokens * p->n_chosen, 1), n_used = min_i32(p->n_experts, n_rows);
    int32_t n_tokens = (int32_t)min_i64(p->n_tokens, 2 * ceil_div(n_rows, n_used));
    int64_t n_used_rows = (int64_t)n_used * w->n_tiles * TILE_ROWS;
    struct linear_variant v = tuning_linear(chip, type, n_used_rows, w->n_columns, n_tokens);
    if (v.kernel == LINEAR_few && p->n_tokens > FEW_TOKENS)
        v = chip->features & FEATURE_WGMMA && is_own
                ? tuning_estimate_wgmma(chip, type, n_used_rows, n_tokens)
                : (struct linear_variant){is_own ? LINEAR_128x32 : LINEAR_128x16, 6};
    while (!linear_variant_fits(v, w->format, chip)) {
        if (is_wgmma_kernel(v.kernel))
            v = (struct linear_variant){LINEAR_wgmma128, min_i32(v.size, HOPPER_PANELS)};
        else if (v.kernel == LINEAR_few)
            v.size /= 2;
        else if (!is_own && stored_stand_in(v.kernel) != v.kernel)
            v.kernel = stored_stand_in(v.kernel);
        else if (v.size > 2)
            v.size = min_i32(v.size - 1, 4);
        else
            v = (struct linear_variant){v.kernel - 1, 4};
    }
    return v;
}

/* Lays the prepared input out from `at`, and gives its size. With `by_rows`, a row's scales lie
 * together after the slabs, and so do its squares. */
static int64_t place_input(struct linear_args *a, struct dev_ptr at, bool by_rows)
{
    enum dtype input = input_of(a->op.w.format.type);
    bool has_squares = linear_norms_late(&a->op);
    int32_t n_groups = tile_groups(a->op.w.n_columns), n_tokens = a->token_stride;
    a->slab_bytes =
        by_rows ? n_tokens * SLAB_ROW_BYTES : prepared_slab_bytes(input, has_squares, n_tokens);
    a->group_step = by_rows ? 1 : a->slab_bytes / 4 * dtype_bytes(input);
    a->token_step = by_rows ? n_groups : 1;
    int64_t slabs_bytes = (int64_t)a->n_slabs * a->slab_bytes;
    int64_t array_bytes = (int64_t)n_tokens * a->token_step * 4;
    a->x = at;
    a->x_scales = dev_ptr_at(at, by_rows ? slabs_bytes : n_tokens * SLAB_ROW_BYTES);
    if (has_squares)
        a->x_squares = dev_ptr_at(a->x_scales, input == DTYPE_INT8 ? array_bytes : 0);
    return slabs_bytes + (by_rows ? 2 * array_bytes : 0);
}

/* Lays the scratch out from space->scratch, and gives its size. */
static int64_t make_args(struct linear_args *a, const struct product *p, bool has_partials,
                         const struct launch_space *space)
{
    const struct weight *w = &p->linear->w;
    int32_t n_rows = p->n_tokens * p->n_chosen;
    *a = (struct linear_args){.rows = rows_of(p->op, space),
                              .op = *p->linear,
                              .n_slabs =
                                  tile_groups(w->n_columns) * dtype_bytes(input_of(w->format.type)),
                              .n_chunks = (int32_t)ceil_div(w->n_columns, CHUNK_COLUMNS),
                              .token_stride = n_rows,
                              .counters = space->counters,
                              .partial_stride = n_rows};
    if (!weight_format_is_own(w->format))
        a->scales = scale_args_of(w->format, w->n_columns, has_partials);
    if (p->op->kind == OP_EXPERTS) {
        a->n_experts = p->n_experts;
        a->starts = p->op->experts.routing.starts;
    }
    if (p->op->kind == OP_EXPERTS && p->op->experts.reads_tokens) {
        a->tokens = p->op->experts.routing.tokens;
        a->rows.n_routed = 1;
        a->token_stride = p->n_tokens;
    }
    bool is_in_box = p->linear->follows_gather;
    /* Experts pick scattered rows of tokens that are prepared once, and linear_few reads a lone
     * token's scales a chunk at a time. */
    bool by_rows = a->tokens.addr || (has_partials && n_rows == 1 && !is_in_box);
    int64_t input_bytes = place_input(a, is_in_box ? space->box : space->scratch, by_rows);
    int64_t partials_at = is_in_box ? 0 : round_up(input_bytes, SCRATCH_ALIGNMENT);
    int64_t tile_floats = has_partials ? (int64_t)n_rows * w->n_tiles : 0;
    int64_t shrinks_at = partials_at + a->n_chunks * tile_floats * TILE_ROWS * 4;
    a->partials = dev_ptr_at(space->scratch, partials_at);
    a->shrinks = dev_ptr_at(space->scratch, shrinks_at);
    return shrinks_at + tile_floats * 4;
}

static bool is_aligned(struct tensor t)
{
    return t.data.addr % PIECE_BYTES == 0 && t.stride % (PIECE_BYTES / 4) == 0;
}

bool linear_needs(struct launch_needs *needs, const struct op *op, const struct step *largest,
                  struct error *err)
{
    struct product whole = product_of(op, largest), few = whole;
    const struct linear *l = whole.linear;
    if (weight_format_fault(l->w.format))
        return error_input(err, "CUDA has no kernels for %s weights: %s",
                           weight_format_name(l->w.format).text, weight_format_fault(l->w.format));
    if (!is_aligned(l->in) || !is_aligned(l->out))
        return error_runtime(err, "a linear's rows must be aligned to %d bytes", PIECE_BYTES);
    few.n_tokens = min_i32(whole.n_tokens, FEW_TOKENS);
    struct linear_args a;
    const struct launch_space nowhere = {0};
    needs->scratch_bytes =
        max_i64(make_args(&a, &few, true, &nowhere), make_args(&a, &whole, false, &nowhere));
    needs->n_counters = COUNTER_FIRST_BLOCK + (int64_t)l->w.n_tiles * count_runs(&few, FEW_TOKENS);
    return true;
}

/* A block has as many of n_warps, a tile each, as still leave a block for every SM. A token alone
 * already makes n_chosen runs. */
static struct launch launch_few(const struct product *p, int32_t n_warps,
                                const struct launch_space *space)
{
    const struct weight *w = &p->linear->w;
    struct launch launch = {.kernel = kernel_of_weight(LINEAR_few, w)};
    struct linear_args *a = &launch.args.linear;
    make_args(a, p, true, space);
    int32_t n_halves = then_is_gated(p->linear->then) ? 2 : 1, n_tiles = w->n_tiles / n_halves;
    int32_t n_slabs = slabs_in_chunk(input_of(w->format.type));
    while (n_warps > 1 &&
           ceil_div(n_tiles, n_warps) * n_halves * a->n_chunks * p->n_chosen < space->chip.n_sms)
        n_warps /= 2;
    a->n_row_blocks = (int32_t)ceil_div(n_tiles, n_warps);
    /* Under an early norm each claim reads the whole row, so there should be fewer. */
    a->chunks_a_claim = p->linear->norm.gain.addr && !a->x_squares.addr ? 2 : 1;
    a->token_room = (int32_t)round_up(p->n_tokens, MMA_TOKENS);

    launch.grid[0] = (uint32_t)(a->n_row_blocks * a->n_chunks);
    launch.grid[1] = (uint32_t)n_halves;
    launch.grid[2] = (uint32_t)count_runs(p, FEW_TOKENS);
    launch.n_threads = (uint32_t)(n_warps * WARP);
    a->note_at = n_warps * tile_shared_bytes(w->format, true) +
                 n_slabs * slab_input_bytes(w->format.type, a->token_room);
    launch.shared_bytes = (uint32_t)(a->note_at + RUN_NOTE_BYTES);
    return launch;
}

static struct launch launch_prepare(const struct product *p, const struct launch_space *space)
{
    enum dtype input = input_of(p->linear->w.format.type);
    struct launch launch = {.kernel = input == DTYPE_INT8  ? KERNEL_linear_prepare_int8
                                      : input == DTYPE_F16 ? KERNEL_linear_prepare_f16
                                                           : KERNEL_linear_prepare_bf16,
                            .grid = {1, 1, 1},
                            .n_threads = PREPARE_THREADS};
    struct linear_args *a = &launch.args.linear;
    make_args(a, p, false, space);
    int64_t n_inputs = a->token_stride;
    int64_t n_claims = ceil_div(space->chip.n_sms * PREPARE_WARPS_AN_SM, n_inputs);
    a->chunks_a_claim = (int32_t)ceil_div(a->n_chunks, n_claims);
    launch.grid[0] = (uint32_t)ceil_div(n_inputs * claims_a_token(a), PREPARE_THREADS / WARP);
    return launch;
}

static struct launch launch_many(const struct product *p, struct linear_variant v,
                                 struct linear_args a)
{
    const struct weight *w = &p->linear->w;
    struct linear_block b = linear_kernel_block(v.kernel);
    a.n_stages = v.size;
    a.note_at = note_offset(b, w->format, v.size);
    return (struct launch){kernel_of_weight(v.kernel, w),
                           {(uint32_t)count_runs(p, block_tokens(b)),
                            (uint32_t)ceil_div((w->n_tiles + 1) / 2, b.n_panels), 1},
                           (uint32_t)(block_warps(b) * WARP),
                           (uint32_t)many_shared_bytes(b, w->format, v.size),
                           {.linear = a}};
}

struct launch launch_prepare_part(const struct op *gather, int32_t member, const struct step *bound,
                                  const struct launch_space *space)
{
    struct linear reader = gather_part_reader(&gather->gather, gather->gather.cut[member]);
    reader.follows_gather = true;
    return launch_prepare(&(struct product){gather, &reader, op_count_rows(gather, bound), 1, 1},
                          space);
}

int32_t launch_linear(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                      const struct step *bound, const struct launch_space *space)
{
    struct product p = product_of(op, bound);
    struct linear_variant v = choose_variant(&p, &space->chip);
    if (v.kernel == LINEAR_few) {
        out[0] = launch_few(&p, v.size, space);
        return 1;
    }
    out[0] = launch_prepare(&p, space);
    int32_t n_before = p.linear->follows_gather ? 0 : 1;
    if (is_wgmma_kernel(v.kernel)) {
        int32_t n_runs = count_runs(&p, wgmma_kernel_tokens(v.kernel, p.linear->w.format.type));
        out[n_before] = launch_hopper(out[0].args.linear, v, n_runs, &space->chip);
    } else {
        out[n_before] = launch_many(&p, v, out[0].args.linear);
    }
    return n_before + 1;
}
