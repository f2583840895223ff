/* The op list: what model/ records once, and every back end runs for each step.
 *
 * Addresses are fixed when the list is recorded. What varies (row counts, tokens, positions, pages)
 * comes from the step. The order of every sum is part of an op's meaning, and never depends on the
 * step or on how a matrix is cut; docs/internals/architecture.md states it. */
#ifndef TRELLIS_KERNELS_OP_H
#define TRELLIS_KERNELS_OP_H

#include <stdbool.h>
#include <stdint.h>

#include "base/dev_ptr.h"
#include "base/error.h"
#include "base/kv_stream.h"
#include "base/number.h"
#include "base/range.h"
#include "base/tile.h"
#include "kernels/step.h"

enum {
    ARITHMETIC_VERSION = 4, /* raised when a release changes any bit of any result */
    CHUNK_GROUPS = 8,       /* an integer sum is a chain over 8 groups, then a sum of such chunks */
    SEGMENT_TOKENS = 256,   /* attention merges segments of keys that start at multiples of this */
    SEGMENT_PAGES = SEGMENT_TOKENS / PAGE_TOKENS,
    HEAD_DIM_LIMIT = 512,
    LATENT_HEAD_DIM_LIMIT = 256, /* if either stream holds latents */
    EXPERT_LIMIT = 1024,
    CHOSEN_LIMIT = 32,
};

/* f32 activations, a row for each token. */
struct tensor {
    struct dev_ptr data;
    int32_t stride; /* in floats */
};

SHARED_INLINE struct tensor tensor_from_column(struct tensor t, int32_t column)
{
    return (struct tensor){dev_ptr_at(t.data, (int64_t)column * (int64_t)sizeof(float)), t.stride};
}

SHARED_INLINE struct dev_ptr tensor_at_row(struct tensor t, int64_t row)
{
    return dev_ptr_at(t.data, row * t.stride * (int64_t)sizeof(float));
}

/* Whole tiles (base/tile.h) of one matrix, or of several with the same input, end to end. */
struct weight {
    struct weight_format format; /* that of an embedding is weight_format_of() a vocabulary_type */
    int32_t n_tiles, n_columns;
    struct dev_ptr data, scales;
    struct dev_ptr bias; /* f32 for each row of the tiles, added to its finished sum; or none */
    struct dev_ptr column_order; /* for an OP_REORDER of the input, if the format has one */
};

/* A quantised row is summed in steps, each of which has one scale of weights and one of inputs. */
SHARED_INLINE int32_t weight_step_columns(struct weight_format format)
{
    return min_i32(format.group_columns, GROUP_COLUMNS);
}

static inline struct dev_ptr weight_tile(const struct weight *w, int32_t tile)
{
    return dev_ptr_at(w->data, tile * tile_data_bytes(w->format, w->n_columns));
}

static inline struct dev_ptr weight_tile_scales(const struct weight *w, int32_t tile)
{
    return dev_ptr_at(w->scales, tile * tile_scale_bytes(w->format, w->n_columns));
}

static inline struct dev_ptr weight_tile_bias(const struct weight *w, int32_t tile)
{
    return w->bias.addr ? dev_ptr_at(w->bias, (int64_t)tile * TILE_ROWS * (int64_t)sizeof(float))
                        : w->bias;
}

/* out[t] = the weight's row for token t, for tokens in `vocab_rows`. Other rows are left alone. */
struct embed {
    struct tensor out;
    struct weight w;
    struct range vocab_rows; /* starts at the weight's first row */
    struct dev_ptr chosen;   /* the sampler's ids, if the step may hold placeholders */
};

/* What takes a group of activations to [-127, 127]. Its scale is largest / 127. A group too small
 * for that quotient to be safe becomes zeros. */
SHARED_INLINE float quantize_stretch(float largest)
{
    return largest > 1e-30F ? 127 / largest : 0;
}

enum norm_kind {
    NORM_RMS,    /* x * (1 / sqrt(mean(x^2) + eps)) */
    NORM_LAYER,  /* the same, of x - mean(x) */
    NORM_AFFINE, /* x as it is */
};

/* The value that `kind` gives, times the gain, plus the bias. Both vectors may be rewritten between
 * steps. */
struct norm {
    struct dev_ptr gain; /* f32, zero-padded to whole groups; without it there is no norm */
    float eps;
    enum norm_kind kind;
    struct dev_ptr bias; /* like the gain, or none */
};

/* What a linear does with its finished sums. kernels/activation.h has the activations. */
enum then {
    THEN_STORE,
    THEN_ADD,
    THEN_GELU, /* in its tanh form */
    THEN_SILU,
    THEN_SWIGLU, /* silu(gate) * up */
    THEN_GEGLU,  /* gelu(gate) * up */

    /* g * sigmoid(1.702 g) * (u + 1), where g = min(gate, limit), and u is up within +-limit. */
    THEN_CLAMPED_SWIGLU,
};

/* A gated activation takes the first half of the tiles as `gate` and the second half as `up`, and
 * so writes half as many columns. Gated activations come last in enum then. */
SHARED_INLINE bool then_is_gated(enum then then)
{
    return then >= THEN_SWIGLU;
}

/* What the model uses a linear for. Profiles group linears by it, and it changes no result. */
enum linear_label {
    LABEL_NONE,
    LABEL_QKV,
    LABEL_OUT,
    LABEL_GATE_UP,
    LABEL_DOWN,
    LABEL_ROUTER,
    LABEL_HEAD,
    N_LABELS
};

/* out = then(w * norm(in)). Whole tiles of columns are written. */
struct linear {
    struct tensor out, in;
    struct norm norm;
    struct weight w;
    enum then then;
    enum linear_label label;

    /* f32 for each row of the tiles, or none. With it, THEN_ADD is fmaf(gate, sum, out). */
    struct dev_ptr gate;

    bool follows_gather; /* the op before is a gather of `in` that may prepare whole groups */
    float limit;         /* of THEN_CLAMPED_SWIGLU; it may be infinite */
};

/* Whether a linear applies only the norm's gain to its input, and the norm's factor to its finished
 * sums, before their bias. The mean square then adds up a sum for each group of columns, so any
 * rank can prepare its own groups. f16 is normed first, because a residual may be out of its range.
 */
static inline bool linear_norms_late(const struct linear *op)
{
    return op->norm.gain.addr && op->norm.kind == NORM_RMS && !op->norm.bias.addr &&
           weight_code(op->w.format.type)->input_type != DTYPE_F16;
}

/* One of a token's experts. */
struct expert_choice {
    int32_t row;
    float weight;
};

/* Where a step's tokens go. Each makes n_chosen "routed rows", which are sorted by expert and then
 * by token, so that an expert's rows are one run, and the same on every rank. */
struct routing {
    int32_t n_experts, n_chosen; /* at most EXPERT_LIMIT and CHOSEN_LIMIT */
    struct dev_ptr choices;      /* struct expert_choice [token][n_chosen], by ascending expert */
    struct dev_ptr starts;       /* int32 [n_experts + 1]: each expert's first row */
    struct dev_ptr tokens;       /* int32 for each routed row */
};

enum route_scoring { ROUTE_SOFTMAX, ROUTE_SIGMOID };

/* Fills the routing. A token takes the experts with the largest scores by argmax_key(), ties going
 * to the lower index. If any score is not finite, the token's weights are NaN.
 *
 *   ROUTE_SOFTMAX  A score is a logit, and the weights are a softmax over all experts.
 *   ROUTE_SIGMOID  A weight is the sigmoid of a logit, and a score is that plus the bias.
 *
 * Totals add in the order of the experts. A normalised weight is multiplied by `factor`, and then
 * by its expert's factor. */
struct route {
    struct routing routing;
    struct tensor logits;
    bool among_chosen; /* the weights of those chosen are divided by their sum */
    enum route_scoring scoring;
    struct dev_ptr bias; /* f32 for each expert, or none; only with ROUTE_SIGMOID */

    /* With ROUTE_SIGMOID and more than one group, the experts are cut into n_groups equal runs of
     * two or more. Each scores the sum of its two largest scores, and a token chooses among the
     * best n_kept_groups, ties going to the lower index. */
    int32_t n_groups, n_kept_groups;

    float factor;                  /* 0 stands for 1 */
    struct dev_ptr expert_factors; /* f32 for each expert, or none */

    /* 0 or 1, or 3 for an f32 router that is held as three bf16 matrices. A logit is then
     * (part 0 + part 1) + part 2, where each part starts a tile of columns. */
    int32_t n_parts;
};

/* The linear, on routed rows, each with its own expert's weight. linear.w is the first expert's,
 * and the tiles of the others follow, as do their biases. `then` is THEN_STORE or gated. A
 * row has the bits that OP_LINEAR gives with that expert's weight. */
struct experts {
    struct linear linear;
    struct routing routing;
    bool reads_tokens; /* `in` has a row for each token, and not the routed rows */
};

/* out[token] += the sum of its routed rows of `in`, each times its weight: an fmaf chain from zero,
 * in the order of `choices`. It writes no other column. */
struct mix {
    struct tensor out, in;
    int32_t n_columns;
    struct routing routing;
    bool stores; /* `out` is not read, and counts as zero */
};

/* out[row][j] = in[row][order[j]], and zero from n_columns to the end of that group of columns.
 * `out` and `in` are apart. If the routing has experts, the op runs on routed rows, each with its
 * own expert's order. */
struct reorder {
    struct tensor out, in;
    int32_t n_columns;
    struct dev_ptr order; /* int32 [n_columns], or [expert][n_columns] */
    struct routing routing;
    bool reads_tokens; /* as in struct experts */
};

/* x = limit * tanh(x / limit), by soft_cap(), for a limit above zero. A value that is not finite
 * stays as it is. It writes no other column. */
struct cap {
    struct tensor x;
    int32_t n_columns;
    float limit;
};

/* OP_NORM: out = norm(in + offset), for each of n_runs runs of n_columns that lie side by side, all
 * with the same vectors. It writes no other column, and `out` may be `in`. With `adds`, the norm
 * is rounded to f32 and then added to `out`, which must be apart from `in`.
 *
 * With n_squares > 0, the one run is only a part of a row of n_whole columns, whose RMS comes from
 * adding that row of `squares` from left to right. OP_SQUARES makes those: out[run] = the sum of
 * the squares of that run of `in`. It reads only the first four fields. */
struct normalize {
    struct tensor out, in;
    int32_t n_columns, n_runs;
    struct norm norm;
    struct dev_ptr offset; /* f32 [n_columns], or none */
    struct tensor squares;
    int32_t n_squares, n_whole;
    bool adds;
};

/* One small f32 matrix with a bias. Its lines hold 16 outputs each, padded with zeros, and lie as
 * [tile of outputs][the bias, then each input]. */
struct projection {
    int32_t in_column, n_in, out_column, n_out;
    int64_t first_line; /* projections may share lines */
};

SHARED_INLINE int64_t projection_lines(int32_t n_in, int32_t n_out)
{
    return ceil_div(n_out, TILE_ROWS) * (1 + n_in);
}

/* A block-diagonal product, which takes heads to latents and back. Each output is one fmaf chain
 * that starts at its bias. It writes no other column, and `out` and `in` are apart. */
struct project {
    struct tensor out, in;
    struct dev_ptr projections, lines;
    int32_t n_projections, most_in, most_out;
};

/* OP_APPEND rotates q and k, and stores k and v in the cache. OP_ATTEND then reads only q and the
 * cache, so that prefill sees the same rounding as decode. The tensors start at this rank's first
 * head, and the streams hold the KV heads that q_heads read. If one stream is f16, so is the other.
 * Dense keys and values may differ in head_dim. `q` has that of the keys, and `out` that of the
 * values. No page that lies wholly before the windows of a sequence's queries is read.
 *
 * A key or value that overflows its stream, or is NaN, gives NaN to exactly the queries that see
 * its position (kernels/overflow.h). A query that is not finite gives NaN for itself alone.
 *
 * For a latent stream, k or v holds latents, each at its unit's column.
 *   keys    are stored as they come. Attention rebuilds each as scale * (lift * latent) + mean, and
 *           then rotates it for its position, a few positions at a time.
 *   values  are summed as latents, so `out` has attention_out_width() columns for each query head,
 *           of which only its unit's width is written. */
struct attention {
    struct tensor out, q, k, v;
    struct range q_heads;
    int32_t heads_per_kv;
    struct kv_stream keys, values;

    /* f32 [position][cos, sin][rope_dim / 2], filled before compile(), or none for no rotation.
     * Latent keys need one whose angles are proportional to the position, because a back end may
     * turn a key by part of its angle and the query back by the rest. */
    struct dev_ptr rope;

    /* 0 is causal. Otherwise every query sees the first n_keys positions of its sequence's pages,
     * whatever its own position, and the streams are dense. */
    int32_t n_keys;

    /* If not 0, a causal query sees only this many positions, its own being the last. */
    int32_t window;

    /* For latent keys. A unit's lift starts at value column * head_dim, and is [head_dim][its width
     * rounded up to LATENT_ALIGN], padded with zeros: f16 for an f16 stream, and otherwise bf16. */
    struct dev_ptr key_lifts;
    struct dev_ptr key_means; /* f32 [n_heads][head_dim] */

    /* The rest are for dense streams. RoPE turns the first rope_dim numbers of a head, pairing the
     * halves of those. 0 stands for the keys' head_dim. */
    int32_t rope_dim;

    struct dev_ptr query_factors; /* f32 for each position, to multiply a turned query; or none */

    /* f32 for each of q_heads, or none: a logit that joins the softmax unscaled, and has no value.
     * It is added once, after the segments have merged. */
    struct dev_ptr sinks;
};

/* Fails, with the cause, on an op that no back end runs. */
MUST_CHECK bool attention_check(const struct attention *a, struct error *err);

SHARED_INLINE int32_t attention_rope_dim(const struct attention *a)
{
    return a->rope_dim ? a->rope_dim : a->keys.head_dim;
}

SHARED_INLINE int32_t attention_out_width(const struct attention *a)
{
    return kv_is_latent(&a->values) ? (int32_t)round_up(a->values.latents.widest, LATENT_ALIGN)
                                    : a->values.head_dim;
}

/* The unit of values that one of this rank's KV heads reads. */
SHARED_INLINE int32_t attention_value_unit(const struct attention *a, int32_t local_kv_head)
{
    int32_t first = a->q_heads.begin / a->heads_per_kv;
    int32_t n = max_i32(a->values.latents.heads_per_unit, 1);
    return (first + local_kv_head) / n - first / n;
}

/* The positions that a query at this position sees. */
SHARED_INLINE struct range attention_keys(const struct attention *a, int32_t position)
{
    return (struct range){a->window ? max_i32(position + 1 - a->window, 0) : 0,
                          a->n_keys ? a->n_keys : position + 1};
}

/* The query heads that read one of this rank's KV heads, counted from its first query head. */
SHARED_INLINE struct range attention_readers(const struct attention *a, int32_t local_kv_head)
{
    int32_t first = (a->q_heads.begin / a->heads_per_kv + local_kv_head) * a->heads_per_kv;
    return (struct range){max_i32(first, a->q_heads.begin) - a->q_heads.begin,
                          min_i32(first + a->heads_per_kv, a->q_heads.end) - a->q_heads.begin};
}

/* OP_SELECT: out[i] = in[the step's outputs[i]], where out and in are apart.
 * OP_SEND passes `in` to the next stage, and OP_RECV fills `out` from the stage before. */
struct move {
    struct tensor out, in;
    int32_t n_columns;
};

/* An integer that orders as a finite float does, with -0 equal to 0, and is ARGMAX_NOT_FINITE or
 * more for any other. */
enum { ARGMAX_NOT_FINITE = 0x7F800000 };
SHARED_INLINE int32_t argmax_key(float x)
{
    int32_t size = (int32_t)f32_size_bits(x);
    return (int32_t)pick_bits(f32_bits(x) >> 31 & (size < ARGMAX_NOT_FINITE), (uint32_t)-size,
                              (uint32_t)size);
}

/* Some of the sampler's phases (kernels/sample_notes.h), on one member's share of the vocabulary.
 * The shares ascend with the members, and may be empty. */
struct sample {
    struct dev_ptr ids, scores;  /* int32 and struct sample_scores, for each row */
    struct tensor logits, spare; /* both start at the member's first column */
    struct tensor notes;         /* union sample_note [row][member] */
    struct dev_ptr states;       /* struct sample_state for each row */
    struct range columns, phases;
    int32_t self, n_members;

    /* For the back end to keep a row's likeliest tokens in, from one op to the next: a line, and
     * then two words for each of sample_shortlist_room() tokens. */
    struct tensor shortlists;
};

SHARED_INLINE int32_t sample_shortlist_room(const struct sample *op)
{
    return (int32_t)round_up(range_size(op->columns) / 8, TILE_ROWS);
}

enum gather_by {
    GATHER_COLUMNS, /* member i has the columns cut[i] of every row */
    GATHER_TOKENS,  /* member i has the whole rows of the tokens whose ids are in cut[i] */
};

/* Completes a tensor of which each member of the stage has computed a part. */
struct gather {
    struct tensor x;
    int32_t n_columns; /* for GATHER_TOKENS */
    enum gather_by by;
    const struct range *cut; /* borrowed for the life of the program */
    int32_t n_members;

    /* If set, only one linear or experts reads the result. A back end may then send each part as
     * that op's operands, and leave x incomplete. They are of input_type, under a late norm if any.
     * The reader is the next op, unless this rank has none of its rows. */
    bool may_prepare;
    bool may_prepare_whole_groups; /* and every cut lies between groups */
    enum dtype input_type;
    struct weight_format reader_format;
    struct norm norm;

    struct dev_ptr chosen; /* for GATHER_TOKENS, as in struct embed */
};

enum op_kind {
    OP_EMBED,
    OP_LINEAR,
    OP_ROUTE,
    OP_EXPERTS,
    OP_MIX,
    OP_REORDER,
    OP_CAP,
    OP_NORM,
    OP_SQUARES,
    OP_PROJECT,
    OP_APPEND,
    OP_ATTEND,
    OP_SELECT,
    OP_SAMPLE,
    OP_GATHER,
    OP_SEND,
    OP_RECV
};

/* Whether an op runs on a row for each of the step's tokens, or for each of its outputs, or on a
 * number of rows of its own, even in a step with no tokens. ROWS_FIXED suits only ops that read
 * nothing else of the step. */
enum op_rows { ROWS_TOKENS, ROWS_OUTPUTS, ROWS_FIXED };

struct op {
    enum op_kind kind;
    enum op_rows rows;
    int32_t n_fixed_rows;
    int32_t n_routed; /* if not 0, the op runs on this many routed rows for each of those */
    union {
        struct embed embed;
        struct linear linear;
        struct route route;
        struct experts experts;
        struct mix mix;
        struct reorder reorder;
        struct cap cap;
        struct normalize normalize;
        struct project project;
        struct attention attention;
        struct move move;
        struct sample sample;
        struct gather gather;
    };
};

SHARED_INLINE int32_t op_count_rows(const struct op *op, const struct step *step)
{
    int32_t n = op->rows == ROWS_FIXED    ? op->n_fixed_rows
                : op->rows == ROWS_TOKENS ? step->n_tokens
                                          : step->n_outputs;
    return n * max_i32(op->n_routed, 1);
}

const char *op_name(enum op_kind kind);

/* A zeroed program is empty and ready. */
struct program {
    struct op *ops;
    int32_t n_ops;
    enum op_rows rows; /* given to the ops that are recorded next, as is n_fixed_rows */
    int32_t n_fixed_rows;
    struct step largest;   /* no step has a larger count */
    int32_t max_positions; /* nor a longer sequence */
    int32_t capacity;      /* of `ops` */
};

/* Ops that would do nothing on this rank, such as a linear with no tiles, are left out. */
void op_embed(struct program *p, struct embed embed);
void op_linear(struct program *p, struct linear linear);
void op_route(struct program *p, struct route route);
void op_experts(struct program *p, struct experts experts);
void op_mix(struct program *p, struct mix mix);
void op_reorder(struct program *p, struct reorder reorder);
void op_cap(struct program *p, struct cap cap);
void op_norm(struct program *p, struct normalize normalize);
void op_squares(struct program *p, struct normalize normalize);
void op_project(struct program *p, struct project project);
void op_append(struct program *p, struct attention attention);
void op_attend(struct program *p, struct attention attention);
void op_select(struct program *p, struct tensor out, struct tensor in, int32_t n_columns);
void op_sample(struct program *p, struct sample sample);
void op_gather(struct program *p, struct gather gather);
void op_gather_routed(struct program *p, struct gather gather, int32_t n_chosen);
void op_send(struct program *p, struct tensor in, int32_t n_columns);
void op_recv(struct program *p, struct tensor out, int32_t n_columns);

/* A gather of an op's input, and then that op, which alone reads the result. The input may
 * stay incomplete. */
void op_gather_linear(struct program *p, struct gather gather, struct linear linear);
void op_gather_experts(struct program *p, struct gather gather, struct experts experts);

/* The linear, with no rows, whose input is some columns of a gather that may prepare it. */
struct linear gather_part_reader(const struct gather *gather, struct range part);

/* The most floats that any member contributes to one row of a gather. */
int32_t gather_widest_part(const struct gather *gather);

/* The most bytes that a rank sends in one op of this kind: OP_GATHER or OP_SEND. */
int64_t program_largest_message(const struct program *p, enum op_kind kind);

void program_close(struct program *p);

#endif
