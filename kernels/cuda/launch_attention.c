/* The launches of OP_APPEND and OP_ATTEND.
 *
 * A step in which every sequence has one token takes the decode kernel, with a block for each
 * segment of keys. Any other takes the prefill kernel, for its decoding sequences too. The full
 * kernel has an order of its own, so an op takes it in every step or in none. */
#include "kernels/cuda/kernel_list.h"

/* What every supported chip lets a block opt in to. */
enum { MAX_SHARED_BYTES = 99 * 1024 };

static bool has_latents(const struct attention *a)
{
    return kv_is_latent(&a->keys) || kv_is_latent(&a->values);
}

/* The tables cover dense caches. */
static struct attention_variant variant_of(const struct attention *a, bool decodes,
                                           const struct launch_space *space)
{
    struct attention_variant v = space->chip.tuning->attention[a->keys.type == DTYPE_FP8][decodes];
    v.n_slots = has_latents(a) ? DEEP_RING : v.n_slots;
    return v;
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

/* Sets the offsets, for the args' counts of queries and slots. */
static void lay_out_shared(struct attention_args *a, int32_t score_bytes, bool holds_lift)
{
    const struct kv_stream *keys = &a->op.keys, *values = &a->op.values;
    bool rebuilds = kv_is_latent(keys);
    int32_t n_key = padded_width(keys), n_value = padded_width(values);
    if (has_latents(&a->op))
        n_value = min_i32(n_value, SLICE_DIMS);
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
static bool fit_shared(struct attention_args *a, bool decodes, int32_t most_slots)
{
    bool is_latent = has_latents(&a->op);
    int32_t score_bytes = !decodes ? 0 : is_latent ? SEGMENT_WEIGHT_BYTES : SCORE_BYTES;
    for (a->n_queries = decodes ? MMA_QUERIES : PREFILL_QUERIES;; a->n_queries /= 2) {
        for (int32_t holds_lift = 1; holds_lift >= 0; holds_lift--) {
            lay_out_shared(a, score_bytes, holds_lift);
            for (a->n_slots = most_slots; a->n_slots >= (is_latent ? 1 : SHALLOW_RING);
                 a->n_slots /= 2)
                if (count_shared_bytes(a) <= MAX_SHARED_BYTES)
                    return true;
        }
        if (a->n_queries == MMA_QUERIES)
            return false;
    }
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
                                .second_position = space->max_positions != 1,
                                .counters = space->counters};
    bool fits = fit_shared(a, decodes, most_slots);
    int32_t n_readers = min_i32(attention->heads_per_kv, range_size(attention->q_heads));
    a->readers_a_block = min_i32(n_readers, a->n_queries);
    a->n_reader_blocks = (int32_t)ceil_div(n_readers, a->n_queries);
    return fits;
}

static int32_t count_decode_units(const struct step *bound)
{
    return first_unit(bound->n_pages, SEGMENT_PAGES, bound->n_seqs);
}

static int64_t count_decode_sums(const struct op *op, const struct step *bound)
{
    return (int64_t)count_decode_units(bound) * range_size(op->attention.q_heads);
}

bool attend_needs(struct launch_needs *needs, const struct op *op, const struct step *largest,
                  struct error *err)
{
    enum dtype key_type = op->attention.keys.type, value_type = op->attention.values.type;
    const struct launch_space nowhere = {0};
    struct attention_args a;
    if (!make_args(&a, op, false, DEEP_RING, &nowhere) ||
        !make_args(&a, op, true, DEEP_RING, &nowhere) ||
        (key_type == DTYPE_F16) != (value_type == DTYPE_F16))
        return error_input(err, "no CUDA kernel reads %s keys with %s values at head size %d",
                           dtype_name(key_type), dtype_name(value_type), a.op.keys.head_dim);
    needs->scratch_bytes = count_decode_sums(op, largest) * (a.padded_out + 2) * 4;
    needs->n_counters = (int64_t)largest->n_seqs * a.op.keys.n_heads * a.n_reader_blocks;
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

static struct launch launch_decode(const struct op *op, const struct step *bound,
                                   const struct launch_space *space)
{
    struct attention_args a;
    struct attention_variant v = variant_of(&op->attention, true, space);
    make_args(&a, op, true, v.n_slots, space);
    a.values = space->scratch;
    a.norms = dev_ptr_at(space->scratch, count_decode_sums(op, bound) * a.padded_out * 4);
    int32_t n_head_blocks = a.op.keys.n_heads * a.n_reader_blocks;
    /* A graph's bound allows for the longest sequences, so blocks stride over the true units. Each
     * block that holds a lift has to fetch it, so there are only as many as can run at once. */
    int64_t most_blocks = a.lift_at
                              ? max_i32(space->chip.n_sms * LATENT_BLOCKS_AN_SM / n_head_blocks, 1)
                              : ceil_div(space->chip.n_sms * v.blocks_an_sm, n_head_blocks);
    int64_t n_unit_blocks = min_i64(count_decode_units(bound), most_blocks);
    int32_t kernel =
        has_latents(&a.op) ? KERNEL_attend_latent_decode_bf16 : KERNEL_attend_decode_bf16;
    return (struct launch){kernel_of_cache(kernel, a.op.keys.type),
                           {(uint32_t)n_unit_blocks, (uint32_t)n_head_blocks, 1},
                           ATTEND_THREADS,
                           count_shared_bytes(&a),
                           {.attention = a}};
}

static struct launch launch_prefill(const struct op *op, const struct step *bound,
                                    const struct launch_space *space)
{
    struct attention_args a;
    make_args(&a, op, false, variant_of(&op->attention, false, space).n_slots, space);
    int32_t kernel = has_latents(&a.op)   ? KERNEL_attend_latent_prefill_bf16
                     : a.padded_dim <= 32 ? KERNEL_attend_prefill_32_bf16
                     : a.padded_dim <= 64 ? KERNEL_attend_prefill_64_bf16
                     : a.padded_dim <= 80 ? KERNEL_attend_prefill_80_bf16
                                          : KERNEL_attend_prefill_128_bf16;
    int32_t n_units = first_unit(bound->n_tokens, a.n_queries / a.readers_a_block, bound->n_seqs);
    return (struct launch){kernel_of_cache(kernel, a.op.keys.type),
                           {(uint32_t)n_units, (uint32_t)(a.op.keys.n_heads * a.n_reader_blocks),
                            (uint32_t)ceil_div(a.padded_out, SLICE_DIMS)},
                           ATTEND_THREADS,
                           count_shared_bytes(&a),
                           {.attention = a}};
}

static bool is_full(const struct attention *a)
{
    return a->n_keys > 0 && !a->window && a->keys.head_dim == FULL_HEAD_DIM &&
           a->keys.type != DTYPE_FP8 && a->values.type != DTYPE_FP8;
}

static struct launch launch_full(const struct op *op, const struct step *bound,
                                 const struct launch_space *space)
{
    int32_t n_units = first_unit(bound->n_tokens, FULL_QUERIES, bound->n_seqs);
    return (struct launch){kernel_of_cache(KERNEL_attend_full_bf16, op->attention.keys.type),
                           {(uint32_t)n_units, (uint32_t)range_size(op->attention.q_heads), 1},
                           ATTEND_THREADS,
                           FULL_STAGES * FULL_STAGE_BYTES,
                           {.attention = {rows_of(op, space), op->attention}}};
}

struct launch launch_attend(const struct op *op, const struct step_class *steps,
                            const struct launch_space *space)
{
    if (is_full(&op->attention))
        return launch_full(op, &steps->bound, space);
    return steps->decodes ? launch_decode(op, &steps->bound, space)
                          : launch_prefill(op, &steps->bound, space);
}
