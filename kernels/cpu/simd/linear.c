/* The tuned twin of portable/linear.c.
 *
 * A panel's two tiles stay in the L2 cache while the tokens pass six at a time, with all sums in
 * registers. With one block of tokens the same code is a matrix-vector product over two streams. */
#include "kernels/activation.h"
#include "kernels/cpu/simd/dot.h"
#include "kernels/cpu/simd/integer_dot.h"

enum {
    PANEL_ROWS = 2 * TILE_ROWS,
    GROUP_VECS = GROUP_COLUMNS / LANES,
    GROUP_WORDS = GROUP_COLUMNS / WORD_BYTES,
};

/* One block of tokens against a panel. */
struct block {
    alignas(LINE_BYTES) float sums[BLOCK_ROWS][PANEL_ROWS];
    const struct panel *panel;
    const uint8_t *x;
    int64_t ahead_bytes; /* from a tile's start to where each group prefetches n_ahead lines */
    int32_t n_ahead;
};

INLINE void project_tokens(float out[][TILE_ROWS], const struct projection_tile *p,
                           int32_t n_tokens)
{
    const uint8_t *weights = (const uint8_t *)(p->lines + TILE_ROWS);
    vec sums[MAX_LINES][BLOCK_ROWS];
    UNROLL
    for (int32_t t = 0; t < n_tokens; t++)
        sums[0][t] = vec_load(p->lines);
    for (int64_t i = 0; i < p->n_in; i++)
        dot_lines(sums, DTYPE_F32, &weights, i * LINE_BYTES, 1, (const uint8_t *)(p->in + i),
                  p->in_stride * WORD_BYTES, n_tokens);
    store_sums(out[0], LINE_BYTES, sums, 1, n_tokens);
}

void FOR_ISA(project)(float out[][TILE_ROWS], const struct projection_tile *p)
{
    WITH_ROWS(p->n_tokens, project_tokens, out, p);
}

void FOR_ISA(apply_gain)(float *out, float *squares, const float *x, const float *gain,
                         int32_t n_groups)
{
    for (int32_t g = 0; g < n_groups; g++) {
        vec sums = vec_set(0);
        UNROLL
        for (int32_t v = 0; v < GROUP_VECS; v++) {
            int32_t at = g * GROUP_COLUMNS + v * LANES;
            vec values = vec_load(x + at);
            sums = vec_fma(values, values, sums);
            vec_store(out + at, vec_mul(values, vec_load(gain + at)));
        }
        squares[g] = vec_fold_sum(sums);
    }
}

void FOR_ISA(quantize)(struct q8_group *out, int32_t token, const float *x, int32_t n_groups)
{
    for (int32_t g = 0; g < n_groups; g++, x += GROUP_COLUMNS) {
        ivec sizes = ivec_set(0), sums = ivec_set(0);
        UNROLL
        for (int32_t v = 0; v < GROUP_VECS; v++)
            sizes =
                ivec_max(sizes, ivec_and(vec_bits(vec_load(x + v * LANES)), ivec_set(INT32_MAX)));
        float largest = f32_from_bits((uint32_t)ivec_fold_max(sizes));
        vec stretch = vec_set(quantize_stretch(largest));
        UNROLL
        for (int32_t v = 0; v < GROUP_VECS; v++) {
            ivec q = vec_round(vec_mul(vec_load(x + v * LANES), stretch));
            ivec_store_int8(&out[g].q[token][v * LANES], q);
            sums = ivec_add(sums, q);
        }
        out[g].scale[token] = largest / 127;
        /* Small integers, so their sum in f32 is exact. */
        out[g].offset[token] = (int32_t)lrintf(-128 * vec_fold_sum(vec_from_integers(sums)));
    }
}

INLINE void prefetch_share(const struct block *b, const uint8_t *tile, int64_t g)
{
    for (int32_t line = 0; line < b->n_ahead; line++)
        __builtin_prefetch(tile + b->ahead_bytes + (g * b->n_ahead + line) * LINE_BYTES, 0, 2);
}

/* A few tokens are bound by memory. On Intel's cores from Skylake to Ice Lake, which have AVX-512
 * but no bf16, fetching ahead gains 5 to 20%. On Zen 5 it only hinders the processor's prefetcher.
 */
INLINE void fetch_ahead(const uint8_t *line, int32_t n_tokens)
{
#if defined(__AVX512F__) && !defined(__AVX512BF16__)
    if (n_tokens < BLOCK_ROWS)
        __builtin_prefetch(line + 32 * LINE_BYTES, 0, 3);
#endif
    (void)line;
    (void)n_tokens;
}

/* Some of a block's tokens against one or both tiles of its panel. */
struct patch {
    int32_t first_tile, n_tiles, first_token, n_tokens;
};

/* dots[v][t] = the group at groups[v], against token first_token + t. */
INLINE void int8_dots(ivec dots[2][BLOCK_ROWS], const uint8_t *const *groups,
                      const struct q8_group *x, struct patch p)
{
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            dots[v][t] = q8_start(x->offset[p.first_token + t]);
    }
    UNROLL
    for (int32_t word = 0; word < GROUP_WORDS; word++) {
        q8_line w[2];
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            fetch_ahead(groups[v] + word * LINE_BYTES, p.n_tokens);
            w[v] = q8_load(groups[v] + word * LINE_BYTES);
        }
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++) {
            ivec q = ivec_set(load_word(&x->q[p.first_token + t][word * WORD_BYTES]));
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++)
                dots[v][t] = q8_dot(dots[v][t], w[v], q);
        }
    }
}

/* The low nibbles of a group's lines, or the high ones. */
INLINE void int4_half(q4_sum sums[2][BLOCK_ROWS], const uint8_t *const *groups, int32_t half,
                      const struct q8_group *x, struct patch p)
{
    UNROLL
    for (int32_t line = 0; line < GROUP_WORDS / 2; line++) {
        int32_t column = half * GROUP_COLUMNS / 2 + line * WORD_BYTES;
        ivec w[2];
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            const uint8_t *at = groups[v] + line * LINE_BYTES;
            if (half == 0)
                fetch_ahead(at, p.n_tokens);
            ivec both = vec_bits(vec_load(at));
            w[v] = ivec_and(half ? ivec_shift_right(both, 4) : both, ivec_set(0x0F0F0F0F));
        }
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++) {
            ivec q = ivec_set(load_word(&x->q[p.first_token + t][column]));
            UNROLL
            for (int32_t v = 0; v < p.n_tiles; v++)
                sums[v][t] = q4_dot(sums[v][t], w[v], q);
        }
    }
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            sums[v][t] = q4_carry(sums[v][t]);
    }
}

INLINE void int4_dots(ivec dots[2][BLOCK_ROWS], const uint8_t *const *groups,
                      const struct q8_group *x, struct patch p)
{
    q4_sum sums[2][BLOCK_ROWS];
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            sums[v][t] = q4_start(x->offset[p.first_token + t]);
    }
    int4_half(sums, groups, 0, x, p);
    /* Has the lines loaded again, or the compiler spills them to keep them for the other half. */
    __asm__ volatile("" : : : "memory");
    int4_half(sums, groups, 1, x, p);
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            dots[v][t] = q4_total(sums[v][t], x->offset[p.first_token + t]);
    }
}

/* chunk[v][t] += group g of tile first_tile + v, against token first_token + t. */
INLINE void integer_group(vec chunk[MAX_LINES][BLOCK_ROWS], const struct block *b, enum dtype type,
                          int32_t g, struct patch p)
{
    const struct q8_group *x = (const struct q8_group *)b->x + g;
    int64_t group_bytes = TILE_ROWS * GROUP_COLUMNS / (type == DTYPE_INT8 ? 1 : 2);
    const uint8_t *groups[2];
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        groups[v] = b->panel->tiles[p.first_tile + v] + g * group_bytes;
        prefetch_share(b, b->panel->tiles[p.first_tile + v], g);
    }
    ivec dots[2][BLOCK_ROWS];
    if (type == DTYPE_INT8)
        int8_dots(dots, groups, x, p);
    else
        int4_dots(dots, groups, x, p);
    UNROLL
    for (int32_t v = 0; v < p.n_tiles; v++) {
        vec scales =
            vec_load_f16((const uint16_t *)b->panel->scales[p.first_tile + v] + g * TILE_ROWS);
        UNROLL
        for (int32_t t = 0; t < p.n_tokens; t++)
            chunk[v][t] =
                vec_fma(vec_from_integers(dots[v][t]),
                        vec_mul(scales, vec_set(x->scale[p.first_token + t])), chunk[v][t]);
    }
}

INLINE void integer_sums(struct block *b, enum dtype type, struct patch p)
{
    vec chunk[MAX_LINES][BLOCK_ROWS];
    float *totals = &b->sums[p.first_token][p.first_tile * TILE_ROWS];
    clear_sums(chunk, p.n_tiles, p.n_tokens);
    store_sums(totals, sizeof b->sums[0], chunk, p.n_tiles, p.n_tokens);
    int32_t n_groups = b->panel->n_groups;
    for (int32_t begin = 0; begin < n_groups; begin += CHUNK_GROUPS) {
        /* Keeps the totals in memory, or the compiler spills the chunk to make room for them. */
        __asm__ volatile("" : : "r"(totals) : "memory");
        clear_sums(chunk, p.n_tiles, p.n_tokens);
        for (int32_t g = begin; g < min_i32(begin + CHUNK_GROUPS, n_groups); g++)
            integer_group(chunk, b, type, g, p);
        UNROLL
        for (int32_t v = 0; v < p.n_tiles; v++) {
            UNROLL
            for (int32_t t = 0; t < p.n_tokens; t++) {
                float *total = totals + t * PANEL_ROWS + v * TILE_ROWS;
                vec_store(total, vec_add(vec_load(total), chunk[v][t]));
            }
        }
    }
}

INLINE void integer_block(struct block *b, enum dtype type, int32_t n_tokens)
{
    /* Each sum is held twice: as an integer within a group, and as a float across groups. */
    int32_t n_tiles = 4 * n_tokens <= MAX_SUMS ? 2 : 1;
    bool at_once = n_tokens <= (type == DTYPE_INT8 ? Q8_ROWS : Q4_ROWS);
    int32_t n_first = at_once ? n_tokens : BLOCK_ROWS / 2;
    for (int32_t tile = 0; tile < 2; tile += n_tiles) {
        integer_sums(b, type, (struct patch){tile, n_tiles, 0, n_first});
        if (n_tokens > n_first)
            integer_sums(b, type, (struct patch){tile, n_tiles, n_first, n_tokens - n_first});
    }
}

INLINE void float_block(struct block *b, enum dtype type, int32_t n_tokens)
{
    enum { GROUP_LINES = GROUP_COLUMNS / 2 };
    int32_t n_tiles = min_i32(2, lines_at_once(n_tokens));
    int64_t row_bytes = GROUP_COLUMNS * operand_bytes(type);
    for (int32_t tile = 0; tile < 2; tile += n_tiles) {
        const uint8_t *const *tiles = b->panel->tiles + tile;
        vec sums[MAX_LINES][BLOCK_ROWS];
        clear_sums(sums, n_tiles, n_tokens);
        for (int64_t g = 0; g < b->panel->n_groups; g++) {
            const uint8_t *x = b->x + g * BLOCK_ROWS * row_bytes;
            UNROLL
            for (int32_t v = 0; v < n_tiles; v++)
                prefetch_share(b, tiles[v], g);
            _Pragma("GCC unroll 4") for (int32_t line = 0; line < GROUP_LINES; line++)
            {
                int64_t offset = (g * GROUP_LINES + line) * LINE_BYTES;
                UNROLL
                for (int32_t v = 0; v < n_tiles; v++)
                    fetch_ahead(tiles[v] + offset, n_tokens);
                dot_lines(sums, type, tiles, offset, n_tiles,
                          x + line * slices_per_line(type) * WORD_BYTES, row_bytes, n_tokens);
            }
        }
        store_sums(&b->sums[0][tile * TILE_ROWS], sizeof b->sums[0], sums, n_tiles, n_tokens);
    }
}

static void multiply_f16(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, float_block, b, DTYPE_F16);
}

static void multiply_bf16(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, float_block, b, DTYPE_BF16);
}

static void multiply_int8(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, integer_block, b, DTYPE_INT8);
}

static void multiply_int4(struct block *b, int32_t n_tokens)
{
    WITH_ROWS(n_tokens, integer_block, b, DTYPE_INT4);
}

/* The tuned kernel of each weight format, which fills a block's sums. */
typedef void block_kernel(struct block *b, int32_t n_tokens);
static block_kernel *const block_kernels[N_DTYPES] = {
    [DTYPE_F16] = multiply_f16,
    [DTYPE_BF16] = multiply_bf16,
    [DTYPE_INT8] = multiply_int8,
    [DTYPE_INT4] = multiply_int4,
};

bool FOR_ISA(has_panel)(enum dtype type)
{
    return block_kernels[type] != NULL;
}

INLINE vec biased_sum(const struct panel *p, const float *sums, vec shrink, int32_t tile)
{
    vec sum = vec_mul(vec_load(sums + tile * TILE_ROWS), shrink);
    return p->bias[tile] ? vec_add(sum, vec_load(p->bias[tile])) : sum;
}

INLINE vec vec_activate(enum then then, vec x, vec up, float limit)
{
    if (then == THEN_CLAMPED_SWIGLU) {
        x = vec_min(vec_set(limit), x);
        up = vec_add(vec_max(vec_set(-limit), vec_min(vec_set(limit), up)), vec_set(1));
    }
    vec slope = then == THEN_GELU || then == THEN_GEGLU
                    ? vec_fma(vec_mul(x, x), vec_set(GELU_CUBIC), vec_set(GELU_LINEAR))
                    : vec_set(then == THEN_CLAMPED_SWIGLU ? CLAMPED_SLOPE : -LOG2_E);
    vec decay = vec_exp2(vec_min(vec_set(EXP2_LIMIT), vec_mul(x, slope)));
    vec y = vec_div(x, vec_add(vec_set(1), decay));
    return then_is_gated(then) ? vec_mul(y, up) : y;
}

INLINE vec finished(const struct panel *p, const float *sums, vec shrink, int32_t tile,
                    const float *out)
{
    vec sum = biased_sum(p, sums, shrink, tile);
    if (p->then == THEN_STORE)
        return sum;
    if (p->then == THEN_ADD)
        return p->gate[tile] ? vec_fma(vec_load(p->gate[tile]), sum, vec_load(out))
                             : vec_add(vec_load(out), sum);
    return vec_activate(p->then, sum, biased_sum(p, sums, shrink, 1), p->limit);
}

INLINE void finish_token(const struct panel *p, const float *sums, vec shrink, int64_t offset)
{
    for (int32_t v = 0; v < 2 && p->out[v]; v++)
        vec_store(p->out[v] + offset, finished(p, sums, shrink, v, p->out[v] + offset));
}

void FOR_ISA(panel)(const struct panel *p)
{
    int64_t block_bytes = prepared_block_bytes(p->format.type, p->n_groups, BF16_OPERAND_BYTES);
    int32_t group_lines = (int32_t)(tile_data_bytes(p->format, GROUP_COLUMNS) / LINE_BYTES);
    int32_t n_blocks = (int32_t)ceil_div(p->n_tokens, BLOCK_ROWS);
    /* The next panel's tiles follow these in memory. Several blocks each fetch one run of them. */
    int32_t lines_a_block = n_blocks > 1 ? (int32_t)ceil_div(group_lines, n_blocks) : 0;

    block_kernel *multiply = block_kernels[p->format.type];
    struct block b;
    b.panel = p;
    for (int32_t i = 0; i < n_blocks; i++) {
        int32_t first = i * BLOCK_ROWS, n_tokens = min_i32(BLOCK_ROWS, p->n_tokens - first);
        const struct block_head *head = (const struct block_head *)(p->x + i * block_bytes);
        b.x = (const uint8_t *)(head + 1);
        b.ahead_bytes = (int64_t)(group_lines + i * lines_a_block) * p->n_groups * LINE_BYTES;
        b.n_ahead = min_i32(lines_a_block, group_lines - i * lines_a_block);
        for (int32_t v = 0; v < 2 && p->out[v]; v++)
            for (int32_t t = 0; t < n_tokens; t++)
                __builtin_prefetch(p->out[v] + (first + t) * p->out_stride, 1);
        multiply(&b, n_tokens);
        for (int32_t t = 0; t < n_tokens; t++)
            finish_token(p, b.sums[t], vec_set(head->shrinks[t]), (first + t) * p->out_stride);
    }
}
