/* The tuned twin of portable/attention.c.
 *
 * Keys lie across lanes for the scores, and the head's dimensions for the values, so one query
 * fills a vector as well as many do, and decode and prefill are the same code. */
#include "kernels/cpu/simd/softmax.h"

_Static_assert(MAX_LINES <= 4, "a struct score_row has room for whole runs of pages");

/* Scoring fetches the segment's values, and mixing fetches the next segment's keys. Both guess that
 * pages are consecutive, as they mostly are. */
INLINE void fetch_ahead(const struct segment *s, const uint8_t *bytes, int32_t n_lines)
{
    if (!s->is_cold)
        return;
    UNROLL
    for (int32_t v = 0; v < n_lines; v++)
        __builtin_prefetch(bytes + v * LINE_BYTES, 0, 2);
}

/* Scores start from zero, or from NaN for a marked key that widening would take for a number. */
INLINE void start_scores(vec sums[MAX_LINES][BLOCK_ROWS], enum dtype type,
                         const uint8_t *const *keys, int32_t n_lines, int32_t n_rows)
{
    UNROLL
    for (int32_t v = 0; v < n_lines; v++) {
        vec start = type == DTYPE_FP8 ? fp8_marks(vec_bits(vec_load(keys[v]))) : vec_set(0);
        UNROLL
        for (int32_t r = 0; r < n_rows; r++)
            sums[v][r] = start;
    }
}

INLINE void scale_scores(vec sums[MAX_LINES][BLOCK_ROWS], const uint8_t *const *exponents,
                         int32_t n_left, int32_t n_lines, int32_t n_rows)
{
    UNROLL
    for (int32_t v = 0; v < n_lines; v++) {
        vec powers = fp8_powers(exponents[min_i32(v, n_left - 1)]);
        UNROLL
        for (int32_t r = 0; r < n_rows; r++)
            sums[v][r] = vec_mul(sums[v][r], powers);
    }
}

INLINE void score_pages(struct score_row *rows, const struct segment *s, const uint8_t *queries,
                        int32_t n_pages, enum dtype type, int32_t n_rows)
{
    int32_t n_lines = lines_at_once(n_rows);
    int32_t n_words = (int32_t)ceil_div(s->key_dim * dtype_bytes(type), WORD_BYTES);
    for (int32_t page = 0; page < n_pages; page += n_lines) {
        const uint8_t *keys[MAX_LINES];
        UNROLL
        for (int32_t v = 0; v < n_lines; v++)
            keys[v] = s->keys[min_i32(page + v, n_pages - 1)];
        vec sums[MAX_LINES][BLOCK_ROWS];
        start_scores(sums, type, keys, n_lines, n_rows);
        for (int64_t word = 0; word < n_words; word++) {
            fetch_ahead(s, s->values[page] + word * n_lines * LINE_BYTES, n_lines);
            dot_lines(sums, type, keys, word * key_word_stride(type), n_lines,
                      queries + word * slices_per_line(type) * WORD_BYTES, QUERY_BYTES, n_rows);
        }
        if (!takes_f32_operands(type) && s->key_exponents[page])
            scale_scores(sums, s->key_exponents + page, n_pages - page, n_lines, n_rows);
        store_sums(rows->scores + page * PAGE_TOKENS, sizeof *rows, sums, n_lines, n_rows);
    }
}

/* Dimensions first to first + 16 * n_lines. Lanes past the head hold the next word's bytes, and
 * their sums are never read. */
INLINE void mix_dimensions(struct attention_sum *out, const struct segment *s,
                           const struct score_row *rows, int32_t n_pages, enum dtype type,
                           int32_t n_rows, int32_t first, int32_t n_lines)
{
    int32_t n_words = PAGE_TOKENS * dtype_bytes(type) / WORD_BYTES;
    int64_t word_stride = s->value_dim * WORD_BYTES;
    int64_t segment_key_bytes = SEGMENT_PAGES * kv_block_bytes(s->key_type, s->key_dim);
    const uint8_t *p = (const uint8_t *)rows->scores;
    vec sums[MAX_LINES][BLOCK_ROWS];
    clear_sums(sums, n_lines, n_rows);
    for (int32_t page = 0; page < n_pages; page++) {
        const uint8_t *word = s->values[page] + first * WORD_BYTES;
        int64_t to_next_keys =
            (int64_t)((uintptr_t)s->keys[page] - (uintptr_t)s->values[page]) + segment_key_bytes;
        _Pragma("GCC unroll 2") for (int32_t i = 0; i < n_words; i++)
        {
            const uint8_t *lines[MAX_LINES];
            UNROLL
            for (int32_t v = 0; v < n_lines; v++)
                lines[v] = word + v * LINE_BYTES;
            fetch_ahead(s, word + to_next_keys, n_lines);
            dot_lines(sums, type, lines, 0, n_lines, p, sizeof *rows, n_rows);
            word += word_stride;
            p += slices_per_line(type) * WORD_BYTES;
            /* Keeps the lines as offsets from one pointer. */
            __asm__("" : "+r"(word));
        }
    }
    store_sums(out->values + first, attention_sum_bytes(s->value_dim), sums, n_lines, n_rows);
}

INLINE void mix_values(struct attention_sum *out, const struct segment *s,
                       const struct score_row *rows, int32_t n_pages, enum dtype type,
                       int32_t n_rows)
{
    /* Even passes: a head of 72 is 3 + 2 vectors, since a pass of one cannot hide its latency. */
    int32_t widest = lines_at_once(n_rows), n_vecs = (int32_t)ceil_div(s->value_dim, LANES);
    int32_t n_passes = (int32_t)ceil_div(n_vecs, widest);
    for (int32_t pass = 0; pass < n_passes; pass++) {
        struct range vecs = range_share(n_vecs, pass, n_passes);
        UNROLL
        for (int32_t n_lines = 1; n_lines <= widest; n_lines++)
            if (n_lines == range_size(vecs))
                mix_dimensions(out, s, rows, n_pages, type, n_rows, vecs.begin * LANES, n_lines);
    }
}

void FOR_ISA(score)(struct score_row *rows, const struct segment *s, const uint8_t *queries,
                    int32_t n_pages, int32_t n_queries)
{
    if (s->key_type == DTYPE_BF16)
        WITH_ROWS(n_queries, score_pages, rows, s, queries, n_pages, DTYPE_BF16);
    else if (s->key_type == DTYPE_FP8)
        WITH_ROWS(n_queries, score_pages, rows, s, queries, n_pages, DTYPE_FP8);
    else if (s->key_type == DTYPE_F16)
        WITH_ROWS(n_queries, score_pages, rows, s, queries, n_pages, DTYPE_F16);
    else
        WITH_ROWS(n_queries, score_pages, rows, s, queries, n_pages, DTYPE_F32);
}

static void mix(struct attention_sum *out, const struct segment *s, const struct score_row *rows,
                int32_t n_pages, int32_t n_rows)
{
    if (s->value_type == DTYPE_BF16)
        WITH_ROWS(n_rows, mix_values, out, s, rows, n_pages, DTYPE_BF16);
    else if (s->value_type == DTYPE_FP8)
        WITH_ROWS(n_rows, mix_values, out, s, rows, n_pages, DTYPE_FP8);
    else
        WITH_ROWS(n_rows, mix_values, out, s, rows, n_pages, DTYPE_F16);
}

void FOR_ISA(attend)(struct attention_sum *out, const struct segment *s, const uint8_t *queries,
                     const struct range *keys, int32_t n_queries)
{
    struct score_row rows[BLOCK_ROWS];
    int32_t n_pages = (int32_t)ceil_div(keys[n_queries - 1].end, PAGE_TOKENS);
    FOR_ISA(score)(rows, s, queries, n_pages, n_queries);
    WITH_ROWS(n_queries, soften, out, rows, s, keys, n_pages);
    mix(out, s, rows, n_pages, n_queries);
}

void FOR_ISA(widen)(uint8_t *out, const uint8_t *in, int32_t n_runs, int32_t run_words)
{
    int64_t run_bytes = run_words * WORD_BYTES;
    for (int32_t run = 0; run < n_runs; run++, in += run_bytes, out += 2 * run_bytes)
        /* Backwards, so that a last vector that spills out of one run is then overwritten. */
        for (int64_t at = (run_bytes - 1) / LINE_BYTES * LINE_BYTES; at >= 0; at -= LINE_BYTES) {
            ivec words = vec_bits(vec_load(in + at));
            vec_store(out + at, vec_from_bits(fp8_pairs(words, 0)));
            vec_store(out + run_bytes + at, vec_from_bits(fp8_pairs(words, 1)));
        }
}
