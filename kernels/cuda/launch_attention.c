/* The launches of OP_APPEND and OP_ATTEND.
 *
 * The sequences with one token in a step take a decode kernel, with a block for each segment of
 * keys, and then a merge. The others take a prefill kernel. The full kernel has an order of its
 * own, so an op takes it for every sequence or for none. */
#include "kernels/cuda/kernel_list.h"

enum {
    MAX_SHARED_BYTES = 99 * 1024, /* what every supported chip lets a block opt in to */
    MERGE_FEW_BLOCKS_AN_SM = 16,  /* at most, so that they all run at once */
};

/* The tables cover dense caches. The kernels for latents take the deepest ring that fits. */
static struct attention_variant variant_of(const struct attention *a, bool decodes,
                                           const struct launch_space *space)
{
    return space->chip.tuning->attention[a->keys.type == DTYPE_FP8][decodes];
}

/* Of a pair of kernels, the one for this cache. fp8 and mixed ones are read as bf16. */
static int32_t kernel_of_cache(int32_t bf16_kernel, const struct attention *a)
{
    return bf16_kernel + (a->keys.type == DTYPE_F16);
}

static bool has_long_keys(const struct attention *a)
{
    return a->keys.head_dim == LONG_KEY_DIM && a->values.head_dim == SLICE_DIMS;
}

/* Whether only the kernels of attend_wide.cuh take this dense cache. */
static bool needs_wide_kernel(const struct attention *a, bool decodes)
{
    if (has_long_keys(a))
        return decodes;
    return a->keys.head_dim != a->values.head_dim || a->keys.head_dim > ANY_HEAD_DIM_LIMIT;
}

static int32_t kernel_of_phase(const struct attention_args *args, bool decodes)
{
    const struct attention *a = &args->op;
    if (!is_dense_cache(a))
        return kernel_of_cache(
            decodes ? KERNEL_attend_latent_decode_bf16 : KERNEL_attend_latent_prefill_bf16, a);
    enum { N_TYPES = KERNEL_attend_decode_128_bf16 - KERNEL_attend_decode_64_bf16 };
    enum { SIZE_64, SIZE_128, SIZE_ANY, SIZE_WIDE, SIZE_LONG_KEYS }; /* as in kernel_list.h */
    int32_t size = args->is_wide             ? SIZE_WIDE
                   : has_long_keys(a)        ? SIZE_LONG_KEYS
                   : a->keys.head_dim == 64  ? SIZE_64
                   : a->keys.head_dim == 128 ? SIZE_128
                                             : SIZE_ANY;
    int32_t type = a->keys.type == DTYPE_FP8 ? 2 : a->keys.type == DTYPE_F16;
    return (decodes ? KERNEL_attend_decode_64_bf16 : KERNEL_attend_prefill_64_bf16) +
           size * N_TYPES + type;
}

static int32_t padded_width(const struct kv_stream *s)
{
    return (int32_t)round_up(kv_is_latent(s) ? s->latents.widest : s->head_dim, MMA_DIMS);
}

static int32_t stored_tile_bytes(const struct kv_stream *s, int32_t n_padded)
{
    return TILE_PAGES * stored_page_bytes(s->type, n_padded,
                                          max_i32(s->latents.top_bits, s->latents.bottom_bits));
}

/* Room for a tile in 16 bits, unless the cache holds it so. */
static int32_t widened_tile_bytes(const struct kv_stream *s, int32_t n_padded)
{
    return dtype_bytes(s->type) == 2 ? 0 : TILE_KEYS * n_padded * 2;
}

/* Sets the offsets, for the args' count of queries. */
static void lay_out_latent(struct attention_args *a, int32_t score_bytes, bool holds_lift)
{
    const struct kv_stream *keys = &a->op.keys, *values = &a->op.values;
    bool rebuilds = kv_is_latent(keys);
    int32_t n_key = padded_width(keys), n_value = min_i32(padded_width(values), SLICE_DIMS);
    int32_t key_bytes = rebuilds ? TILE_KEYS * a->padded_dim * 2 : widened_tile_bytes(keys, n_key);
    a->queries_at = SEQ_NOTE_BYTES;
    a->scores_at = a->queries_at + a->n_queries * query_row_bytes(a->padded_dim);
    a->wide_at = a->scores_at + score_bytes;
    a->latents_at = a->wide_at + max_i32(key_bytes, widened_tile_bytes(values, n_value));
    a->ring_at = a->latents_at + (rebuilds ? widened_tile_bytes(keys, n_key) : 0);
    a->lift_at = a->pairs_at = 0;
    if (rebuilds && holds_lift) {
        a->lift_at = a->ring_at;
        a->pairs_at = a->lift_at + keys->head_dim * query_row_bytes(n_key);
        a->ring_at = a->pairs_at + a->padded_dim / 2 * PIECE_BYTES;
    }
    a->slot_bytes = max_i32(stored_tile_bytes(keys, n_key) + (rebuilds ? a->padded_dim * 4 : 0),
                            stored_tile_bytes(values, n_value));
}

static uint32_t count_shared_bytes(const struct attention_args *a)
{
    return (uint32_t)(a->ring_at + a->n_slots * a->slot_bytes);
}

/* Takes the first layout that fits. The depth of the ring is given up first, then the lift's place,
 * and then queries. Only heads over 128 with latents come to the last two. */
static bool fit_latent(struct attention_args *a, bool decodes)
{
    for (a->n_queries = decodes ? MMA_QUERIES : PREFILL_QUERIES;; a->n_queries /= 2) {
        for (int32_t holds_lift = 1; holds_lift >= 0; holds_lift--) {
            lay_out_latent(a, decodes ? SEGMENT_WEIGHT_BYTES : 0, holds_lift);
            for (a->n_slots = DEEP_RING; a->n_slots >= 1; a->n_slots /= 2)
                if (count_shared_bytes(a) <= MAX_SHARED_BYTES)
                    return true;
        }
        if (a->n_queries == MMA_QUERIES)
            return false;
    }
}

/* The shallow ring fits at every head size. */
static void fit_dense(struct attention_args *a, bool decodes, int32_t most_slots)
{
    const struct kv_stream *keys = &a->op.keys;
    bool is_fp8 = keys->type == DTYPE_FP8;
    int32_t n_warps = decodes ? 1 : ATTEND_THREADS / WARP, size = dtype_bytes(keys->type);
    a->padded_dim = (int32_t)round_up(
        keys->head_dim, a->is_wide ? WIDE_PAD_DIMS : STRIP_BYTES / PAGE_TOKENS / size);
    a->n_queries = !decodes ? PREFILL_QUERIES : a->is_wide ? MMA_QUERIES : DECODE_QUERIES;
    a->queries_at = decodes ? 0 : SEQ_NOTE_BYTES;
    a->powers_at = a->queries_at + n_warps * MMA_QUERIES * a->padded_dim * 2;
    a->ring_at = a->powers_at + (is_fp8 ? n_warps * TILE_POWER_BYTES : 0);
    a->slot_bytes = TILE_KEYS * (a->is_wide ? SLICE_DIMS : a->padded_dim) * size +
                    (is_fp8 ? TILE_EXPONENT_BYTES : 0);
    a->n_slots = most_slots;
    if (count_shared_bytes(a) > MAX_SHARED_BYTES)
        a->n_slots = SHALLOW_RING;
    a->second_tile_at = (a->n_slots - SHALLOW_RING) * a->slot_bytes;
}

static void divide_readers(struct attention_args *a)
{
    int32_t n_readers = min_i32(a->op.heads_per_kv, range_size(a->op.q_heads));
    a->readers_a_block = min_i32(n_readers, a->n_queries);
    a->n_reader_blocks = (int32_t)ceil_div(n_readers, a->n_queries);
}

static int32_t count_head_blocks(const struct attention_args *a)
{
    return a->op.keys.n_heads * a->n_reader_blocks;
}

/* False if no layout fits, which attend_needs() has ruled out before any launch. */
static bool make_args(struct attention_args *a, const struct op *op, bool decodes,
                      int32_t most_slots, const struct launch_space *space)
{
    const struct attention *attention = &op->attention;
    *a =
        (struct attention_args){.rows = rows_of(op, space),
                                .op = *attention,
                                .padded_dim = (int32_t)round_up(attention->keys.head_dim, MMA_DIMS),
                                .out_width = attention_out_width(attention),
                                .padded_out = padded_width(&attention->values),
                                .second_position = space->max_positions != 1};
    a->is_wide = is_dense_cache(attention) && needs_wide_kernel(attention, decodes);
    if (is_dense_cache(attention))
        fit_dense(a, decodes, most_slots);
    else if (!fit_latent(a, decodes))
        return false;
    divide_readers(a);
    return true;
}

static int32_t count_all_segments(const struct step *bound)
{
    return first_unit(bound->n_pages, SEGMENT_PAGES, bound->n_seqs);
}

/* The most segments that a window touches, or 0 if numbering them all makes no more units. */
static int32_t count_window_units(const struct attention *a, const struct step *bound)
{
    int64_t n = a->window && !a->n_keys ? ceil_div(a->window - 1, SEGMENT_TOKENS) + 1 : 0;
    return n * bound->n_seqs < count_all_segments(bound) ? (int32_t)n : 0;
}

static int32_t count_decode_units(const struct attention *a, const struct step *bound)
{
    int32_t n = count_window_units(a, bound);
    return n ? n * bound->n_seqs : count_all_segments(bound);
}

static int64_t count_decode_sums(const struct op *op, const struct step *bound)
{
    return (int64_t)count_decode_units(&op->attention, bound) * range_size(op->attention.q_heads);
}

bool attend_needs(struct launch_needs *needs, const struct op *op, const struct step *largest,
                  struct error *err)
{
    enum dtype key_type = op->attention.keys.type, value_type = op->attention.values.type;
    const struct launch_space nowhere = {0};
    struct attention_args a;
    if (!attention_check(&op->attention, err))
        return false;
    if (!make_args(&a, op, false, DEEP_RING, &nowhere) ||
        !make_args(&a, op, true, DEEP_RING, &nowhere) ||
        (key_type == DTYPE_F16) != (value_type == DTYPE_F16))
        return error_input(err, "no CUDA kernel reads %s keys with %s values at head size %d",
                           dtype_name(key_type), dtype_name(value_type), a.op.keys.head_dim);
    needs->scratch_bytes = count_decode_sums(op, largest) * (a.padded_out + 2) * 4;
    return true;
}

struct launch launch_append(const struct op *op, const struct step *bound,
                            const struct launch_space *space)
{
    return (struct launch){
        .kernel = KERNEL_append_kv,
        .grid = {(uint32_t)bound->n_tokens, (uint32_t)op->attention.keys.n_heads, 1},
        .n_threads = ROW_THREADS,
        .shared_bytes = ROW_THREADS / WARP * sizeof(uint32_t),
        .args.attention = {rows_of(op, space), op->attention},
    };
}

/* A graph's bound allows for the longest sequences, so blocks stride over the true units. */
static uint32_t count_unit_blocks(const struct attention_args *a, const struct step *bound,
                                  int32_t most_blocks)
{
    return (uint32_t)min_i32(count_decode_units(&a->op, bound),
                             max_i32(most_blocks / count_head_blocks(a), 1));
}

/* Bytes in flight are what fills the memory's pipes. Many blocks supply them by their number, and a
 * few by the depth of their rings. With blocks to spare, a KV head of more than 8 readers takes the
 * wide kernel, which halves its reads of L2. */
static struct launch launch_dense_decode(struct attention_args a, const struct step *bound,
                                         const struct launch_space *space)
{
    struct attention_variant v = variant_of(&a.op, true, space);
    int32_t n_sms = space->chip.n_sms;
    int64_t n_at_once = (int64_t)n_sms * (space->chip.shared_bytes / count_shared_bytes(&a));
    if (count_decode_units(&a.op, bound) * (int64_t)count_head_blocks(&a) > n_at_once) {
        a.is_wide |= a.n_reader_blocks > 1 && a.op.keys.head_dim == SLICE_DIMS;
        fit_dense(&a, true, v.n_slots);
        divide_readers(&a);
    }
    return (struct launch){
        kernel_of_phase(&a, true),
        {(uint32_t)count_head_blocks(&a), count_unit_blocks(&a, bound, n_sms * v.blocks_an_sm), 1},
        WARP,
        count_shared_bytes(&a),
        {.attention = a}};
}

/* Each block that holds a lift has to fetch it, so there are only as many as can run at once. */
static struct launch launch_latent_decode(struct attention_args a, const struct step *bound,
                                          const struct launch_space *space)
{
    int32_t blocks_an_sm = a.lift_at ? LATENT_BLOCKS_AN_SM : 8 * LATENT_BLOCKS_AN_SM;
    return (struct launch){kernel_of_phase(&a, true),
                           {count_unit_blocks(&a, bound, space->chip.n_sms * blocks_an_sm),
                            (uint32_t)count_head_blocks(&a), 1},
                           ATTEND_THREADS,
                           count_shared_bytes(&a),
                           {.attention = a}};
}

static struct launch launch_merge(struct attention_args a, const struct step *bound,
                                  const struct launch_space *space)
{
    int32_t n_heads = range_size(a.op.q_heads);
    bool many = ceil_div(a.padded_out, WARP) * n_heads * bound->n_seqs >
                (int64_t)space->chip.n_sms * MERGE_FEW_BLOCKS_AN_SM;
    int64_t n_runs = ceil_div(a.padded_out, many ? WARP * MERGE_MANY_CHANNELS : WARP);
    return (struct launch){.kernel = many ? KERNEL_attend_merge_many : KERNEL_attend_merge_few,
                           .grid = {(uint32_t)bound->n_seqs, (uint32_t)n_heads, (uint32_t)n_runs},
                           .n_threads = WARP,
                           .args.attention = a};
}

static void launch_decode(struct launch out[2], const struct op *op, const struct step *bound,
                          const struct launch_space *space)
{
    struct attention_args a;
    make_args(&a, op, true, DEEP_RING, space);
    a.n_window_units = count_window_units(&a.op, bound);
    a.values = space->scratch;
    a.norms = dev_ptr_at(space->scratch, count_decode_sums(op, bound) * a.padded_out * 4);
    out[0] = is_dense_cache(&a.op) ? launch_dense_decode(a, bound, space)
                                   : launch_latent_decode(a, bound, space);
    out[1] = launch_merge(a, bound, space);
}

static struct launch launch_prefill(const struct op *op, const struct step *bound,
                                    const struct launch_space *space)
{
    struct attention_args a;
    make_args(&a, op, false, variant_of(&op->attention, false, space).n_slots, space);
    int32_t n_units = first_unit(bound->n_tokens, a.n_queries / a.readers_a_block, bound->n_seqs);
    int64_t n_slices = a.is_wide ? 1 : ceil_div(a.padded_out, SLICE_DIMS);
    return (struct launch){kernel_of_phase(&a, false),
                           {(uint32_t)n_units, (uint32_t)count_head_blocks(&a), (uint32_t)n_slices},
                           ATTEND_THREADS,
                           count_shared_bytes(&a),
                           {.attention = a}};
}

static bool is_full(const struct attention *a)
{
    return a->n_keys > 0 && !a->window && !a->sinks.addr && a->keys.head_dim == FULL_HEAD_DIM &&
           a->values.head_dim == FULL_HEAD_DIM && a->keys.type != DTYPE_FP8 &&
           a->values.type != DTYPE_FP8;
}

static struct launch launch_full(const struct op *op, const struct step *bound,
                                 const struct launch_space *space)
{
    int32_t n_units = first_unit(bound->n_tokens, FULL_QUERIES, bound->n_seqs);
    return (struct launch){kernel_of_cache(KERNEL_attend_full_bf16, &op->attention),
                           {(uint32_t)n_units, (uint32_t)range_size(op->attention.q_heads), 1},
                           ATTEND_THREADS,
                           FULL_STAGES * FULL_STAGE_BYTES,
                           {.attention = {rows_of(op, space), op->attention}}};
}

int32_t launch_attend(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                      const struct step_class *steps, const struct launch_space *space)
{
    if (is_full(&op->attention)) {
        out[0] = launch_full(op, &steps->bound, space);
        return 1;
    }
    int32_t n = 0;
    if (steps->some_decode) {
        launch_decode(out, op, &steps->bound, space);
        n = 2;
    }
    if (!steps->decodes)
        out[n++] = launch_prefill(op, &steps->bound, space);
    return n;
}
