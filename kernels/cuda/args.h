/* What the host and the kernels share: each kernel's one argument, and the sizes that shape its
 * grid, shared memory and scratch.
 *
 * No kernel has static shared memory, so each may opt in to the same dynamic maximum. */
#ifndef TRELLIS_KERNELS_CUDA_ARGS_H
#define TRELLIS_KERNELS_CUDA_ARGS_H

#include "kernels/cuda/peer_arena.h"
#include "kernels/op.h"
#include "kernels/sample_notes.h"

enum {
    WARP = 32,
    PIECE_BYTES = 16,     /* one thread's copy, and one row of an ldmatrix */
    FRAGMENT_BYTES = 512, /* one mma's share of a tile: 8 words of 16 rows */
    SLAB_ROW_BYTES = 64,  /* a token's slab: a group of int8, or half a group of 16-bit values */
    ROW_PIECES = SLAB_ROW_BYTES / PIECE_BYTES,
    MMA_TOKENS = 8,
    CHUNK_COLUMNS = CHUNK_GROUPS * GROUP_COLUMNS,

    ROW_THREADS = 256,
    GATHER_COLUMNS_A_BLOCK = 2048,
};

/* Where a kernel finds the step, and which of its counts is this op's number of rows. A grid may be
 * larger than the step needs, so that one graph serves many steps. */
struct rows {
    struct dev_ptr step;
    enum op_rows counts;
    int32_t n_fixed;  /* for ROWS_FIXED */
    int32_t n_routed; /* rows for each of those, at least 1 */
};

struct embed_args {
    struct rows rows;
    struct embed op;
    int64_t data_bytes, scale_bytes; /* of a tile */
};

struct select_args {
    struct rows rows;
    struct move op;
};

enum {
    SAMPLE_THREADS = 512,                         /* at most */
    SAMPLE_LOADS = 4,                             /* of four logits, that a thread has in flight */
    SAMPLE_WARP_TOKENS = WARP * SAMPLE_LOADS * 4, /* that those loads cover */
    SAMPLE_SLICES = 16,                           /* of a row, at most */
    SAMPLE_BARS = 5,                              /* the sums of masses that one pass makes */
};

struct sample_args {
    struct rows rows;
    struct sample op;
    struct dev_ptr slice_notes; /* union sample_note [row][slice] */
    struct dev_ptr counters;    /* struct sample_counters for each row */
};

struct sample_counters {
    int32_t n_arrived, n_shortlisted;
};

/* A sampling block's shared memory, which starts as zeros. */
struct sample_block {
    struct sample_state state;
    union sample_note note;         /* the slice's or the member's, in the making */
    int32_t found_ids[MAX_RECORDS]; /* a ring of records, from the last */
    double scores[MAX_RECORDS];
    uint64_t of_warps[SAMPLE_THREADS / WARP];
    int32_t n_listed, first_shortlisted, pending[MAX_PENDING];
    bool is_counted[MAX_PENDING];
};

enum { NORM_HELD = 8 /* columns in a thread's registers */, NORM_MAX_THREADS = 1024 };

struct norm_args {
    struct rows rows;
    struct normalize op;
    int32_t team_threads; /* that share a run: a warp, or the whole block */
};

enum {
    PROJECT_RUN_TOKENS = 8,
    PROJECT_THREADS = PROJECT_RUN_TOKENS * TILE_ROWS,
    PROJECT_STAGES = 4,
    PROJECT_STAGE_LINES = 128,
    PROJECT_MANY_TILES = 4,
    PROJECT_MANY_RUNS = 8,
};

struct project_args {
    struct rows rows;
    struct project op;
};

/* The box is [member][bound on the rows][width]. */
struct gather_args {
    struct rows rows;
    struct tensor x;
    enum gather_by by;
    struct dev_ptr box, cut;
    int32_t self, width;
    struct dev_ptr chosen;
};

struct reorder_args {
    struct dev_ptr data, scales;
    int64_t n_fragments;
    enum dtype type;
    uint32_t flip;           /* what makes a word of integers signed, or 0 */
    int32_t group_fragments; /* that share a tile's 16 scales, or 0 to leave the scales alone */
};

enum {
    PREPARE_THREADS = 128,
    FEW_TOKENS = 32,             /* of a block */
    FEW_WEIGHT_BYTES = 32 << 10, /* of a block, at most */
    RUN_NOTE_BYTES = 16,

    /* The counters of linear_few, of which the first three have a cache line each. */
    COUNTER_CLAIMED = 0,
    COUNTER_PREPARED = 32,
    COUNTER_FINISHED = 64,
    COUNTER_FIRST_BLOCK = 96,
};

/* How a scale of any type becomes f32. From the top of a word, an arithmetic shift and a mask leave
 * its sign in f32's place, and its exponent at the bottom of f32's. The unit then mends the bias,
 * of subnormal numbers too. */
struct scale_code {
    int32_t bits, shift;
    uint32_t mask;
    float unit;
    float least; /* for e8m0, whose exponent of 0 is no zero */
};

/* For weights that run as stored. Sizes are in bytes. */
struct scale_args {
    struct scale_layout layout;
    struct scale_code code;
    int32_t group_shift, row_stride;
    int32_t scale_window, zero_window, room; /* of a tile in shared memory; the last holds both */
};

struct linear_args {
    struct rows rows; /* of the input */
    struct linear op;
    int32_t n_slabs, n_chunks;
    struct scale_args scales;

    /* For OP_EXPERTS, from its routing. There are `tokens` only if it reads them. */
    int32_t n_experts;
    struct dev_ptr starts, tokens;
    int32_t note_at; /* in shared memory: the note of the block's run, and then its shrinks */

    /* The prepared input: normed, then quantised or narrowed. A slab's codes, scales and squares
     * lie together, so a rank's part of a gather is one run of bytes. */
    struct dev_ptr x;         /* [slab][token_stride][SLAB_ROW_BYTES], in token_piece() order */
    struct dev_ptr x_scales;  /* f32 for each group of each token, against integer weights */
    struct dev_ptr x_squares; /* the same under a late norm: the group's sum of squares; or none */
    int32_t token_stride, slab_bytes; /* the second is a multiple of PIECE_BYTES */
    int32_t group_step, token_step;   /* in floats, of the scales and of the squares */
    int32_t chunks_a_claim;           /* that one warp prepares */

    int32_t n_stages;                  /* of a ring */
    int32_t stage_bytes, block_panels; /* of linear_hopper */
    int32_t n_row_blocks;              /* of that and of linear_few */

    /* Only linear_few reads the remaining members. */
    struct dev_ptr partials; /* f32 [chunk][partial_stride][row] */
    struct dev_ptr shrinks;  /* f32 [row block][partial_stride], under a late norm */
    struct dev_ptr counters;
    int32_t partial_stride;
    int32_t token_room; /* in a block's shared memory */
};

SHARED_INLINE int32_t claims_a_token(const struct linear_args *a)
{
    return (a->n_chunks + a->chunks_a_claim - 1) / a->chunks_a_claim;
}

/* One slab of a prepared input. Only the first slab of a group has squares. */
SHARED_INLINE int32_t prepared_slab_bytes(enum dtype input_type, bool has_squares, int32_t n_tokens)
{
    int32_t token_bytes = SLAB_ROW_BYTES + 4 * (input_type == DTYPE_INT8) + 4 * has_squares;
    return (int32_t)round_up(n_tokens * token_bytes, n_tokens > MMA_TOKENS ? 128 : PIECE_BYTES);
}

/* Some whole groups of a gather that prepares its reader's input. */
SHARED_INLINE int64_t prepared_part_bytes(const struct gather *op, int32_t n_columns,
                                          int32_t n_rows)
{
    return (int64_t)n_columns * dtype_bytes(op->input_type) / SLAB_ROW_BYTES *
           prepared_slab_bytes(op->input_type, op->norm.gain.addr != 0, n_rows);
}

/* A slab is as many columns as fill SLAB_ROW_BYTES of one token's prepared input. */
SHARED_INLINE int32_t slabs_in_chunk(enum dtype input_type)
{
    return CHUNK_GROUPS * dtype_bytes(input_type);
}

enum {
    ROUTE_TOKENS = 32, /* of a block */
    ROUTE_THREADS = ROUTE_TOKENS * WARP,
    MIX_THREADS = 128,
    MIX_HELD = 4, /* columns in a thread's registers */
};

struct route_args {
    struct rows rows;
    struct route op;
    struct dev_ptr masks; /* uint32 [block][expert] */
    struct dev_ptr keys;  /* int32 [token][route_key_stride()]: the experts', then the groups' */
};

SHARED_INLINE int32_t route_key_stride(const struct route *op)
{
    return (int32_t)round_up(op->routing.n_experts + op->n_groups, WARP);
}

/* A routing block's shared memory. */
struct route_notes {
    uint32_t masks[ROUTE_THREADS];     /* for each expert, the block's tokens that chose it */
    int32_t first_rows[ROUTE_THREADS]; /* and the routed row of the first of them */
    int32_t warp_rows[WARP];           /* the rows of each 32 experts */
};

struct mix_args {
    struct rows rows;
    struct mix op;
};

/* OP_REORDER and OP_CAP give a block a run of one row's columns. */
enum { RUN_HELD = 4, RUN_COLUMNS = RUN_HELD * ROW_THREADS };

struct reorder_columns_args {
    struct rows rows;
    struct reorder op;
};

struct cap_args {
    struct rows rows;
    struct cap op;
};

enum {
    ATTEND_THREADS = 128,
    TILE_PAGES = ATTEND_THREADS / WARP,
    TILE_KEYS = TILE_PAGES * PAGE_TOKENS,
    SEGMENT_TILES = SEGMENT_TOKENS / TILE_KEYS,
    MMA_QUERIES = 16,
    MMA_DIMS = 16,
    PREFILL_QUERIES = MMA_QUERIES * ATTEND_THREADS / WARP,
    DEEP_RING = 4,
    SHALLOW_RING = 2,
    SEQ_NOTE_BYTES = 128,
    SLICE_DIMS = 128, /* the most channels of values that a query's registers hold */
    STRIP_BYTES = WARP * PIECE_BYTES, /* of a page: 16 channels in 16 bits, or 32 in fp8 */
    MERGE_MANY_CHANNELS = 4,          /* of a lane */

    /* Sizes for a dense cache. */
    ANY_HEAD_DIM = 0,
    ANY_HEAD_DIM_LIMIT = 256,       /* larger heads take the kernels of attend_wide.cuh */
    WIDE_PAD_DIMS = SLICE_DIMS / 2, /* which pad a key to a multiple of this */
    LONG_KEY_DIM = 192,             /* beside values of 128, it has a prefill kernel of its own */
    DECODE_QUERIES = MMA_QUERIES / 2,
    TILE_EXPONENT_BYTES = 2 * TILE_KEYS,
    TILE_POWER_BYTES = TILE_EXPONENT_BYTES * 4,

    /* Sizes for attention over latents. */
    MIXED_STEP_ROWS = 4,
    LATENT_BLOCKS_AN_SM = 2,
    SEGMENT_WEIGHT_BYTES = MMA_QUERIES * (SEGMENT_TOKENS * 2 + 8 * 4),

    /* For attend_full, whose stages hold a tile's keys and its values. */
    FULL_HEAD_DIM = 72,
    FULL_QUERIES = 2 * PREFILL_QUERIES,
    FULL_STAGES = 3,
    FULL_STAGE_BYTES = 2 * TILE_KEYS * FULL_HEAD_DIM * 2,
};

/* On this back end a cache block is [channel][16 positions], for keys and values alike, unless it
 * is of mixed precision (mixed_block.cuh) or holds paired_keys(). */
struct attention_args {
    struct rows rows;
    struct attention op;
    int32_t padded_dim;                       /* of a key, rounded up to whole strips */
    int32_t readers_a_block, n_reader_blocks; /* how the query heads of a KV head are divided */
    int32_t n_queries;                        /* of a block */
    int32_t out_width, padded_out;            /* of a query head, and that rounded up to MMA_DIMS */

    /* Offsets in shared memory, which starts with the note of the block's sequence. */
    int32_t queries_at, powers_at, ring_at;
    int32_t n_slots, slot_bytes;
    int32_t second_tile_at; /* in a dense ring, from its start; 0 if it holds only one */

    bool is_wide; /* the kernel is one of attend_wide.cuh */

    /* For latents. A lift that does not fit is at 0, and is read from global memory. */
    int32_t scores_at, wide_at, latents_at, lift_at, pairs_at;
    int32_t second_position; /* 1, unless the rope table has no such row */

    /* For decode. If not 0, each sequence has this many units, from the segment in which its window
     * starts. Otherwise it has one for each of its segments. */
    int32_t n_window_units;

    /* For decode: each segment's sums, until they are merged. */
    struct dev_ptr values; /* f32 [unit][query head][padded_out] */
    struct dev_ptr norms;  /* f32 [unit][query head][top, total] */
};

/* Whether the dense kernels serve an op. Those for latents serve any other. */
SHARED_INLINE bool is_dense_cache(const struct attention *a)
{
    return !kv_is_latent(&a->keys) && !kv_is_latent(&a->values) && a->keys.type == a->values.type;
}

/* The dense kernels' fp8 keys are [pair of channels][16 slots][2], so that ldmatrix gives a lane
 * four channels of one key. */
SHARED_INLINE bool paired_keys(const struct attention *a)
{
    return is_dense_cache(a) && a->keys.type == DTYPE_FP8;
}

/* The slots are so ordered that a lane scores the four neighbouring positions whose values it finds
 * in one word. */
SHARED_INLINE int32_t paired_key_index(int32_t channel, int32_t position_in_page)
{
    int32_t p = position_in_page, slot = p / 2 % 2 * 8 + p / 4 * 2 + p % 2;
    return (channel / 2 * PAGE_TOKENS + slot) * 2 + channel % 2;
}

/* An odd number of pieces, so that an ldmatrix meets every bank once. */
SHARED_INLINE int32_t query_row_bytes(int32_t padded_dim)
{
    return padded_dim * 2 + PIECE_BYTES;
}

/* Room for some channels of a page as the cache holds them. Mixed ones may start inside a byte,
 * and fp8 ones are followed by their exponents. */
SHARED_INLINE int32_t stored_page_bytes(enum dtype type, int32_t n_padded, int32_t most_bits)
{
    return PIECE_BYTES * (type == DTYPE_MIXED ? MIXED_STEP_ROWS + n_padded * most_bits / 8 + 1
                                              : n_padded * dtype_bytes(type) + (type == DTYPE_FP8));
}

/* Work is numbered without a list. If a sequence owns a run of items that starts at `first`, and
 * a unit is `size` items, then its units start at this number, and end before the next sequence's.
 * With the totals as arguments, it is the number of units. */
SHARED_INLINE int32_t first_unit(int32_t first, int32_t size, int32_t seq_index)
{
    return first / size + seq_index;
}

union kernel_args {
    struct embed_args embed;
    struct select_args select;
    struct sample_args sample;
    struct norm_args norm;
    struct project_args project;
    struct gather_args gather;
    struct reorder_args reorder;
    struct push_args push;
    struct linear_args linear;
    struct route_args route;
    struct mix_args mix;
    struct reorder_columns_args reorder_columns;
    struct cap_args cap;
    struct attention_args attention;
};

#endif
