/* The innermost kernels, which exist once for each instruction set. They know nothing of threads,
 * steps or pages. portable/ is the definition, and simd/ gives the same bits, except that the bf16
 * instructions flush values below 2^-126 to zero.
 *
 * A "line" is 64 bytes: a 4-byte word for each of 16 lanes. Weight tiles and cache blocks are both
 * runs of lines, so one dot product serves linears, scores and values. Within a pair of values it
 * adds the odd one first, as the bf16 instruction does.
 *
 * The other side of a floating-point dot is an "operand": rounded to bf16 against bf16 or fp8
 * lines, and left in f32 against f16 or f32 ones. */
#ifndef TRELLIS_KERNELS_CPU_ISA_H
#define TRELLIS_KERNELS_CPU_ISA_H

#include <stdalign.h>
#include <stdint.h>

#include "base/error.h"
#include "base/tile.h"
#include "kernels/op.h"

enum {
    BLOCK_ROWS = 6, /* the tokens, or queries, whose sums stay in registers together */
    QUERY_BYTES = HEAD_DIM_LIMIT * sizeof(float) + LINE_BYTES, /* from one query to the next */
};

/* One group of columns of a block of tokens, quantised. */
struct q8_group {
    alignas(LINE_BYTES) int8_t q[BLOCK_ROWS][GROUP_COLUMNS];
    float scale[BLOCK_ROWS];
    int32_t sum[BLOCK_ROWS]; /* of q */
};

/* A block of prepared tokens starts with this, and its groups follow: struct q8_group, or operands
 * [6 tokens][64]. After q8_groups come int32 [step][6 tokens], from which each step's dot product
 * starts: -sum(q) times the unsigned code of 0, or just -sum(q) if groups have zero points. */
struct block_head {
    alignas(LINE_BYTES) float shrinks[BLOCK_ROWS]; /* each token's factor of a late norm, or 1 */
};

/* Two tiles of a linear, against prepared tokens. */
struct panel {
    struct weight_format format;
    struct scale_layout layout;
    enum then then;
    float limit;
    int32_t n_groups, n_tokens;
    const uint8_t *tiles[2];
    const uint8_t *scales[2];
    const float *bias[2], *gate[2]; /* or NULL */
    const uint8_t *x;               /* blocks of prepared tokens */
    int64_t block_bytes;
    float *out[2]; /* the second is NULL for a lone tile, and under a gated activation */
    int64_t out_stride;
};

/* Attention over some keys, not yet divided by `total`: with p = 2^((score - max) * factor),
 * total = sum(p) and values = sum(p * v). */
struct attention_sum {
    float max, total;
    alignas(LINE_BYTES) float values[]; /* whole lines */
};

static inline int64_t attention_sum_bytes(int32_t n_values)
{
    return LINE_BYTES + ceil_div(n_values, TILE_ROWS) * LINE_BYTES;
}

/* Sum number `index` of an array. */
static inline struct attention_sum *attention_sum_at(void *sums, int64_t index, int32_t n_values)
{
    return (struct attention_sum *)((uint8_t *)sums + index * attention_sum_bytes(n_values));
}

/* A number for each position of a segment, and room for a kernel to write past them. */
struct score_row {
    alignas(LINE_BYTES) float scores[SEGMENT_TOKENS + 4 * PAGE_TOKENS];
};

/* The cache blocks of one unit in one segment.
 *   keys    [word of the key][16 positions][4 bytes]; f32 keys have a struct score_row a word
 *   values  [word of the 16 positions][value_dim][4 bytes]
 * Values past the last position written must be finite, because they are multiplied by zero.
 * A key's exponent scales its score, and a value's its probability. */
struct segment {
    enum dtype key_type, value_type;
    int32_t key_dim, value_dim;
    float factor;
    bool is_cold; /* read just once, from memory, so worth fetching ahead */
    const uint8_t *keys[SEGMENT_PAGES], *values[SEGMENT_PAGES];
    const uint8_t *key_exponents[SEGMENT_PAGES], *value_exponents[SEGMENT_PAGES]; /* or NULLs */
};

static inline int64_t key_word_stride(enum dtype type)
{
    return type == DTYPE_F32 ? (int64_t)sizeof(struct score_row) : LINE_BYTES;
}

/* A block of mixed-precision latents is a line of steps, as bf16 [top, bottom][16 positions], and
 * then [byte of the codes][16 positions]. Codes fill the bytes from the lowest bit. */
struct mixed_shape {
    int32_t width, n_top, top_bits, bottom_bits;
};

/* out = (x - centre) * shrink * gain + bias, where there may be no bias. */
struct rescaling {
    float centre, shrink;
    const float *gain, *bias;
};

/* One tile of a projection, against up to BLOCK_ROWS tokens. */
struct projection_tile {
    const float *lines, *in;
    int64_t in_stride;
    int32_t n_in, n_tokens;
};

/* Some of a row's tokens, by ascending id. Without `ids`, those count up from first_id. */
struct token_run {
    const float *logits;
    const int32_t *ids;
    int32_t first_id, n;
};

static inline int32_t token_run_id(const struct token_run *run, int32_t i)
{
    return run->ids ? run->ids[i] : run->first_id + i;
}

/* A logit passes a bar if it is greater, or if it is equal and among the first n_early. */
struct bar {
    float logit;
    int32_t n_early;
};

/* Whatever passes one of the bars passes those after it. */
struct weighing {
    float max, sharpness;
    const struct bar *bars;
    int32_t n_bars;
};

struct isa {
    const char *name;
    int32_t bf16_operand_bytes; /* 2, or 4 where operands are kept as rounded f32 */

    /* sum() and sum_squares() add in 16 chains, which then fold. */
    float (*sum)(const float *x, int32_t n);
    float (*sum_squares)(const float *x, float centre, int32_t n);
    void (*rescale)(float *out, const float *x, const struct rescaling *r, int32_t n);

    /* For a late norm: out = x * gain, and for each group its sum_squares() of x. */
    void (*apply_gain)(float *out, float *squares, const float *x, const float *gain,
                       int32_t n_groups);

    void (*project)(float out[][TILE_ROWS], const struct projection_tile *p);
    void (*quantize)(struct q8_group *out, int32_t token, const float *x, int32_t n_groups);
    void (*panel)(const struct panel *p);

    /* Up to BLOCK_ROWS queries, each an operand at queries + r * QUERY_BYTES that is zero-padded to
     * whole words, dotted with the keys of the segment's first pages. */
    void (*score)(struct score_row *rows, const struct segment *s, const uint8_t *queries,
                  int32_t n_pages, int32_t n_queries);

    /* Query r attends to keys[r] of the segment. No range is empty, and their ends ascend. */
    void (*attend)(struct attention_sum *out, const struct segment *s, const uint8_t *queries,
                   const struct range *keys, int32_t n_queries);

    /* Scales rebuilt keys, a row a dimension, adds their mean, and rotates them by `turns`. */
    void (*place_keys)(struct score_row *keys, const struct score_row *turns, const float *mean,
                       float scale, int32_t head_dim, int32_t n_pages);

    /* The unpackers rewrite a mixed block as a bf16 one. They may read a line past the end. */
    void (*unpack_keys)(uint8_t *out, const uint8_t *block, struct mixed_shape shape);
    void (*unpack_values)(uint8_t *out, const uint8_t *block, struct mixed_shape shape);

    /* Rewrites runs of fp8 words as twice as many runs of bf16 words. It may read and write a line
     * past the end. */
    void (*widen)(uint8_t *out, const uint8_t *in, int32_t n_runs, int32_t run_words);

    /* The argmax_key() of each expert's score, for one token. `bias` may be NULL. */
    void (*score_experts)(int32_t *keys, const struct route *op, const float *logits,
                          const float *bias);

    void (*cap)(float *x, float limit, int32_t n); /* soft_cap() of each */

    /* out += the rows, each times its weight. */
    void (*add_weighted)(float *out, const float *const *rows, const float *weights, int32_t n_rows,
                         int32_t n);

    /* The lowest index of the largest value, or -1 if any is NaN or infinite. */
    int32_t (*argmax)(const float *x, int32_t n);

    /* These list indices in order and give their count: of the logits that pass a bar, and of the
     * tokens whose noise_high() is no more than `most`. */
    int32_t (*list_passing)(int32_t *out, const float *x, int32_t n, struct bar bar);
    int32_t (*list_lucky)(int32_t *out, const struct token_run *run, uint64_t stream,
                          uint32_t most);

    /* A close lower bound on the k-th largest logit. `scratch` has room for n. */
    float (*bound_kth)(float *scratch, const float *x, int32_t n, int32_t k);

    /* Adds to 256 counts, by the byte of logit_key() at `shift`, the keys that have `prefix` above.
     */
    void (*count_keys)(int32_t *counts, const float *x, int32_t n, uint32_t prefix, int32_t shift);

    /* For each bar, the mass of the logits that pass it. */
    void (*weigh)(uint64_t *sums, const float *x, int32_t n, const struct weighing *w);

    /* Bans each of these tokens whose bit is 0. x starts at the first of them. */
    void (*mask)(float *x, const uint32_t *words, struct range ids);

    uint32_t (*peak_bits)(const float *x, int32_t n); /* of the largest |x|, or of a NaN */
    void (*operands)(void *out, enum dtype type, const float *x, int32_t n);
    void (*rotate)(float *low, float *high, const float *cos_sin, int32_t n_pairs);
    void (*decode)(float *out, enum dtype type, const uint16_t *codes, int32_t n);
    void (*encode)(void *out, enum dtype type, const float *x, float scale, int32_t n);

    /* For up to BLOCK_ROWS queries, adds the next segment's sum to that of all before it. */
    void (*merge)(struct attention_sum *sums, struct attention_sum *nexts, int32_t n_sums,
                  float factor, int32_t n);
    void (*finish)(float *out, const struct attention_sum *sum, float scale, int32_t n);

    /* For ceilings.h. The streams lie end to end, each a multiple of four lines. multiply_idly()
     * does nothing but multiply-adds of int8, bf16 or f32, and tells how many. */
    void (*read_streams)(const uint8_t *first, int64_t stream_bytes, int32_t n_streams,
                         int32_t ahead_bytes);
    int64_t (*multiply_idly)(enum dtype type, int32_t n_rounds);
};

static inline bool takes_f32_operands(enum dtype type)
{
    return type == DTYPE_F16 || type == DTYPE_F32;
}

static inline int32_t isa_operand_bytes(const struct isa *isa, enum dtype type)
{
    return takes_f32_operands(type) ? (int32_t)sizeof(float) : isa->bf16_operand_bytes;
}

/* One group of a block of tokens, prepared for weights of this code. */
static inline int64_t prepared_group_bytes(enum dtype type, int32_t bf16_operand_bytes)
{
    enum dtype input = weight_code(type)->input_type;
    int64_t value_bytes = takes_f32_operands(input) ? (int64_t)sizeof(float) : bf16_operand_bytes;
    return input == DTYPE_INT8 ? (int64_t)sizeof(struct q8_group)
                               : BLOCK_ROWS * GROUP_COLUMNS * value_bytes;
}

/* Tuned kernels multiply by unsigned codes, so they read fp4 as fp4_doubled() plus this. */
enum { FP4_OFFSET = 12 };

static inline int64_t prepared_block_bytes(struct weight_format format, int32_t n_groups,
                                           int32_t bf16_operand_bytes)
{
    int64_t n_steps = dtype_takes_int8(format.type)
                          ? n_groups * (GROUP_COLUMNS / weight_step_columns(format))
                          : 0;
    return (int64_t)sizeof(struct block_head) +
           n_groups * prepared_group_bytes(format.type, bf16_operand_bytes) +
           round_up(n_steps * BLOCK_ROWS * (int64_t)sizeof(int32_t), LINE_BYTES);
}

MUST_CHECK bool isa_choose(const struct isa **out, const char *name, struct error *err);

extern const struct isa isa_portable, isa_avx2, isa_avx512_bw, isa_avx512, isa_avx512_bf16;

#endif
