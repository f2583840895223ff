/* The launches of OP_APPEND and OP_ATTEND.
 *
 * A step in which every sequence has one token takes the decode kernel, with a block for each
 * segment of keys. Any other takes the prefill kernel, for its decoding sequences too. */
#include "kernels/cuda/kernel_list.h"

enum { DECODE_BLOCKS_AN_SM = 16, WIDEST_DIM_TILE = 128 };

static struct attention_args make_args(const struct op *op, int32_t most_readers,
                                       const struct launch_space *space)
{
    const struct attention *a = &op->attention;
    int32_t n_readers = min_i32(a->heads_per_kv, range_size(a->q_heads));
    return (struct attention_args){.rows = {space->step, op->rows},
                                   .op = *a,
                                   .padded_dim = (int32_t)round_up(a->keys.head_dim, MMA_DIMS),
                                   .readers_a_block = min_i32(n_readers, most_readers),
                                   .n_reader_blocks = (int32_t)ceil_div(n_readers, most_readers),
                                   .counters = space->counters};
}

/* Sets the offsets, and gives the size. */
static uint32_t lay_out_shared(struct attention_args *a, int32_t n_queries, int32_t score_bytes)
{
    int32_t key_bytes = dtype_bytes(a->op.keys.type), value_bytes = dtype_bytes(a->op.values.type);
    int32_t tile_values = TILE_KEYS * a->padded_dim;
    a->queries_at = SEQ_NOTE_BYTES;
    a->scores_at = a->queries_at + n_queries * query_row_bytes(a->padded_dim);
    a->wide_at = a->scores_at + score_bytes;
    a->ring_at = a->wide_at + (min_i32(key_bytes, value_bytes) == 1 ? 2 * tile_values : 0);
    a->slot_bytes = tile_values * max_i32(key_bytes, value_bytes);
    a->n_slots =
        a->ring_at + DEEP_RING * a->slot_bytes <= MAX_SHARED_BYTES ? DEEP_RING : SHALLOW_RING;
    return (uint32_t)(a->ring_at + a->n_slots * a->slot_bytes);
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
    struct attention_args a = make_args(op, MMA_QUERIES, &(struct launch_space){0});
    if ((key_type == DTYPE_F16) != (value_type == DTYPE_F16) ||
        lay_out_shared(&a, PREFILL_QUERIES, 0) > MAX_SHARED_BYTES)
        return error_input(err, "no CUDA kernel reads %s keys with %s values at head size %d",
                           dtype_name(key_type), dtype_name(value_type), a.op.keys.head_dim);
    needs->scratch_bytes = count_decode_sums(op, largest) * (a.padded_dim + 2) * 4;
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
        .args.attention = {{space->step, op->rows}, op->attention},
    };
}

static struct launch launch_decode(const struct op *op, const struct step *bound,
                                   const struct launch_space *space)
{
    struct attention_args a = make_args(op, MMA_QUERIES, space);
    uint32_t shared_bytes = lay_out_shared(&a, MMA_QUERIES, SCORE_BYTES);
    a.values = space->scratch;
    a.norms = dev_ptr_at(space->scratch, count_decode_sums(op, bound) * a.padded_dim * 4);
    int32_t n_head_blocks = a.op.keys.n_heads * a.n_reader_blocks;
    /* A graph's bound allows for the longest sequences, so blocks stride over the true units. */
    int64_t n_unit_blocks = min_i64(count_decode_units(bound),
                                    ceil_div(space->n_sms * DECODE_BLOCKS_AN_SM, n_head_blocks));
    return (struct launch){kernel_of_type(KERNEL_attend_decode_bf16, a.op.keys.type),
                           {(uint32_t)n_unit_blocks, (uint32_t)n_head_blocks, 1},
                           ATTEND_THREADS,
                           shared_bytes,
                           {.attention = a}};
}

static struct launch launch_prefill(const struct op *op, const struct step *bound,
                                    const struct launch_space *space)
{
    struct attention_args a = make_args(op, PREFILL_QUERIES, space);
    uint32_t shared_bytes = lay_out_shared(&a, PREFILL_QUERIES, 0);
    int32_t kernel = a.padded_dim <= 32   ? KERNEL_attend_prefill_32_bf16
                     : a.padded_dim <= 64 ? KERNEL_attend_prefill_64_bf16
                     : a.padded_dim <= 80 ? KERNEL_attend_prefill_80_bf16
                                          : KERNEL_attend_prefill_128_bf16;
    int32_t n_units =
        first_unit(bound->n_tokens, PREFILL_QUERIES / a.readers_a_block, bound->n_seqs);
    return (struct launch){kernel_of_type(kernel, a.op.keys.type),
                           {(uint32_t)n_units, (uint32_t)(a.op.keys.n_heads * a.n_reader_blocks),
                            (uint32_t)ceil_div(a.padded_dim, WIDEST_DIM_TILE)},
                           ATTEND_THREADS,
                           shared_bytes,
                           {.attention = a}};
}

struct launch launch_attend(const struct op *op, const struct step_class *steps,
                            const struct launch_space *space)
{
    return steps->decodes ? launch_decode(op, &steps->bound, space)
                          : launch_prefill(op, &steps->bound, space);
}
