/* The launches of the simple ops, and the way to those of the others. */
#include "kernels/cuda/launch.h"

#include "kernels/cuda/kernel_list.h"

const char *kernel_name(int32_t kernel)
{
#define AS_NAME(name) #name,
    static const char *const names[] = {EACH_KERNEL(AS_NAME) EACH_HOPPER_KERNEL(AS_NAME)};
    return kernel < N_KERNELS ? names[kernel] : NULL;
}

int32_t cuda_format_index(enum dtype type)
{
#define AS_PLACE(name, type, ...) [type] = FORMAT_##name,
    static const int32_t places[N_DTYPES] = {EACH_CUDA_FORMAT(AS_PLACE, )};
    return places[type];
}

struct step_class step_class_of(const struct step *step)
{
    struct step_class steps = {*step, step_decodes(step), step_decodes(step)};
    for (int32_t i = 0; !steps.some_decode && i < step->n_seqs; i++)
        steps.some_decode = step_seqs(step)[i].n_tokens == 1;
    return steps;
}

static bool check_embedding(struct weight_format f, struct error *err)
{
    return (weight_format_is_own(f) && f.type != DTYPE_INT4) ||
           error_input(err, "CUDA has no kernel for an embedding of %s",
                       weight_format_name(f).text);
}

/* Routing's scratch holds the keys, and then the masks. */
static int64_t route_key_bytes(const struct route *op, int64_t n_tokens)
{
    return n_tokens * route_key_stride(op) * (int64_t)sizeof(int32_t);
}

static int64_t route_scratch_bytes(const struct route *op, int64_t n_tokens)
{
    return route_key_bytes(op, n_tokens) +
           ceil_div(n_tokens, ROUTE_TOKENS) * op->routing.n_experts * (int64_t)sizeof(uint32_t);
}

bool launch_needs_of(struct launch_needs *needs, const struct program *program, struct error *err)
{
    *needs = (struct launch_needs){0};
    for (int32_t i = 0; i < program->n_ops; i++) {
        const struct op *op = &program->ops[i];
        struct launch_needs one = {0};
        if (op->kind == OP_SAMPLE)
            one = sample_needs(op, &program->largest);
        if (op->kind == OP_ROUTE)
            one.scratch_bytes =
                route_scratch_bytes(&op->route, op_count_rows(op, &program->largest));
        bool multiplies = op->kind == OP_LINEAR || op->kind == OP_EXPERTS;
        if ((multiplies && !linear_needs(&one, op, &program->largest, err)) ||
            (op->kind == OP_EMBED && !check_embedding(op->embed.w.format, err)) ||
            (op->kind == OP_ATTEND && !attend_needs(&one, op, &program->largest, err)))
            return false;
        needs->scratch_bytes = max_i64(needs->scratch_bytes, one.scratch_bytes);
        needs->n_counters = max_i64(needs->n_counters, one.n_counters);
    }
    return true;
}

/* The team depends on the run's length alone, because it sets the order of the sums. */
static struct launch launch_norm(const struct op *op, const struct step *bound,
                                 const struct launch_space *space)
{
    int64_t n_warps = max_i64(ceil_div(op->normalize.n_columns, NORM_HELD * WARP), 1);
    int32_t team = (int32_t)min_i64(n_warps * WARP, NORM_MAX_THREADS);
    int32_t n_threads = team == WARP ? ROW_THREADS : team;
    int64_t n_runs = (int64_t)op_count_rows(op, bound) * op->normalize.n_runs;
    return (struct launch){op->kind == OP_NORM ? KERNEL_norm_runs : KERNEL_square_runs,
                           {(uint32_t)ceil_div(n_runs, n_threads / team), 1, 1},
                           (uint32_t)n_threads,
                           2 * sizeof(float[WARP]),
                           {.norm = {rows_of(op, space), op->normalize, team}}};
}

/* Large blocks, once there are tokens to fill them and they fill a quarter of the chip. */
static struct launch launch_project(const struct op *op, const struct step *bound,
                                    const struct launch_space *space)
{
    const struct project *p = &op->project;
    int32_t n_rows = op_count_rows(op, bound), n_tiles = (int32_t)ceil_div(p->most_out, TILE_ROWS);
    int32_t many_tokens = PROJECT_MANY_RUNS * PROJECT_RUN_TOKENS;
    int64_t n_large_blocks =
        ceil_div(n_rows, many_tokens) * ceil_div(n_tiles, PROJECT_MANY_TILES) * p->n_projections;
    bool many = n_rows > 2 * PROJECT_RUN_TOKENS && 4 * n_large_blocks >= space->chip.n_sms;
    int32_t block_tiles = many ? PROJECT_MANY_TILES : 1;
    int32_t n_tokens = many ? many_tokens : PROJECT_RUN_TOKENS;
    int32_t stage_floats = PROJECT_STAGE_LINES * (TILE_ROWS + n_tokens / block_tiles);
    return (struct launch){many ? KERNEL_project_many : KERNEL_project_few,
                           {(uint32_t)ceil_div(n_rows, n_tokens),
                            (uint32_t)max_i64(ceil_div(n_tiles, block_tiles), 1),
                            (uint32_t)p->n_projections},
                           PROJECT_THREADS,
                           (uint32_t)(PROJECT_STAGES * stage_floats * 4),
                           {.project = {rows_of(op, space), *p}}};
}

/* A block has a warp for each of its tokens, and a thread for each expert. */
static int32_t launch_route(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                            const struct step *bound, const struct launch_space *space)
{
    int32_t n_tokens = op_count_rows(op, bound);
    int64_t n_warps =
        max_i64(min_i32(n_tokens, ROUTE_TOKENS), ceil_div(op->route.routing.n_experts, WARP));
    struct dev_ptr masks = dev_ptr_at(space->scratch, route_key_bytes(&op->route, n_tokens));
    out[0] = out[1] =
        (struct launch){KERNEL_route_choose,
                        {(uint32_t)ceil_div(n_tokens, ROUTE_TOKENS), 1, 1},
                        (uint32_t)(n_warps * WARP),
                        sizeof(struct route_notes),
                        {.route = {rows_of(op, space), op->route, masks, space->scratch}}};
    out[1].kernel = KERNEL_route_deal;
    return n_tokens > ROUTE_TOKENS ? 2 : 1;
}

int32_t launch_op(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                  const struct step_class *steps, const struct launch_space *space)
{
    struct rows rows = rows_of(op, space);
    out[0] = (struct launch){.grid = {(uint32_t)op_count_rows(op, &steps->bound), 1, 1},
                             .n_threads = ROW_THREADS};
    switch (op->kind) {
    case OP_EMBED:
        out[0].kernel = KERNEL_embed_rows;
        out[0].args.embed = (struct embed_args){
            rows, op->embed, tile_data_bytes(op->embed.w.format, op->embed.w.n_columns),
            tile_scale_bytes(op->embed.w.format, op->embed.w.n_columns)};
        return 1;
    case OP_SELECT:
        out[0].kernel = KERNEL_select_rows;
        out[0].args.select = (struct select_args){rows, op->move};
        return 1;
    case OP_LINEAR:
    case OP_EXPERTS:
        return launch_linear(out, op, &steps->bound, space);
    case OP_ROUTE:
        return launch_route(out, op, &steps->bound, space);
    case OP_MIX:
        out[0].kernel = KERNEL_mix_rows;
        out[0].grid[1] = (uint32_t)ceil_div(op->mix.n_columns, MIX_THREADS * MIX_HELD);
        out[0].n_threads = MIX_THREADS;
        out[0].args.mix = (struct mix_args){rows, op->mix};
        return 1;
    case OP_REORDER:
        out[0].kernel = KERNEL_reorder_columns;
        out[0].grid[1] = (uint32_t)ceil_div(op->reorder.n_columns, RUN_COLUMNS);
        out[0].args.reorder_columns = (struct reorder_columns_args){rows, op->reorder};
        return 1;
    case OP_CAP:
        out[0].kernel = KERNEL_cap_columns;
        out[0].grid[1] = (uint32_t)ceil_div(op->cap.n_columns, RUN_COLUMNS);
        out[0].args.cap = (struct cap_args){rows, op->cap};
        return 1;
    case OP_NORM:
    case OP_SQUARES:
        out[0] = launch_norm(op, &steps->bound, space);
        return 1;
    case OP_PROJECT:
        out[0] = launch_project(op, &steps->bound, space);
        return 1;
    case OP_APPEND:
        out[0] = launch_append(op, &steps->bound, space);
        return 1;
    case OP_ATTEND:
        return launch_attend(out, op, steps, space);
    case OP_SAMPLE:
        return launch_sample(out, op, &steps->bound, space);
    case OP_GATHER:
    case OP_SEND:
    case OP_RECV:
        break;
    }
    return 0;
}

int64_t gather_part_start(const struct op *op, int32_t member, const struct step *bound)
{
    const struct gather *g = &op->gather;
    int32_t n_rows = op_count_rows(op, bound);
    if (g->may_prepare_whole_groups)
        return prepared_part_bytes(g, member > 0 ? g->cut[member - 1].end : 0, n_rows);
    return member * round_up((int64_t)n_rows * gather_widest_part(g) * 4, PIECE_BYTES);
}

static struct launch launch_gather(int32_t kernel, int32_t n_members, const struct op *op,
                                   const struct step *bound, const struct gather_space *gather,
                                   const struct launch_space *space)
{
    int32_t width = gather_widest_part(&op->gather);
    return (struct launch){
        .kernel = kernel,
        .grid = {(uint32_t)op_count_rows(op, bound), (uint32_t)n_members,
                 (uint32_t)max_i64(ceil_div(width, GATHER_COLUMNS_A_BLOCK), 1)},
        .n_threads = ROW_THREADS,
        .args.gather = {rows_of(op, space), op->gather.x, op->gather.by, gather->box, gather->cut,
                        gather->self, width, op->gather.chosen},
    };
}

struct launch launch_pack(const struct op *op, const struct step *bound,
                          const struct gather_space *gather, const struct launch_space *space)
{
    return launch_gather(KERNEL_gather_pack, 1, op, bound, gather, space);
}

struct launch launch_unpack(const struct op *op, const struct step *bound,
                            const struct gather_space *gather, const struct launch_space *space)
{
    return launch_gather(KERNEL_gather_unpack, op->gather.n_members - 1, op, bound, gather, space);
}

struct launch launch_reorder(const struct weight *w, struct range tiles)
{
    int64_t n_fragments =
        range_size(tiles) * tile_data_bytes(w->format, w->n_columns) / FRAGMENT_BYTES;
    const struct weight_code *f = weight_code(w->format.type);
    bool is_own = weight_format_is_own(w->format);
    uint32_t zero_word = (uint32_t)f->zero_point * (UINT32_MAX / ((1U << f->bits) - 1));
    int32_t group_fragments =
        is_own ? TILE_ROWS * w->format.group_columns * f->bits / 8 / FRAGMENT_BYTES : 0;
    return (struct launch){
        .kernel = KERNEL_reorder_tiles,
        .grid = {(uint32_t)ceil_div(n_fragments, ROW_THREADS / WARP), 1, 1},
        .n_threads = ROW_THREADS,
        .args.reorder = {weight_tile(w, tiles.begin), weight_tile_scales(w, tiles.begin),
                         n_fragments, w->format.type, is_own || f->bits == 8 ? zero_word : 0,
                         group_fragments},
    };
}
