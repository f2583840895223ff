/* The members of struct isa, for the files that are compiled once for each instruction set. The
 * build defines ISA as its name, which ends each symbol. */
#ifndef TRELLIS_KERNELS_CPU_EACH_ISA_KERNELS_H
#define TRELLIS_KERNELS_CPU_EACH_ISA_KERNELS_H

#include "kernels/cpu/isa.h"

#define PASTE_NAMES(name, isa) name##_##isa
#define NAME_WITH(name, isa) PASTE_NAMES(name, isa)
#define FOR_ISA(name) NAME_WITH(name, ISA)

#ifdef __AVX512BF16__
enum { BF16_OPERAND_BYTES = 2 };
#else
enum { BF16_OPERAND_BYTES = 4 };
#endif

/* GCC vectorises a short loop only if it has not unrolled it first. */
#define ACROSS_LANES(i) _Pragma("GCC unroll 2") for (int32_t i = 0; (i) < TILE_ROWS; (i)++)

/* Adds the upper half of the lanes onto the lower until one is left. */
static inline float fold_lanes(float lanes[TILE_ROWS])
{
    for (int32_t half = TILE_ROWS / 2; half > 0; half /= 2)
        for (int32_t i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    return lanes[0];
}

float FOR_ISA(sum)(const float *x, int32_t n);
float FOR_ISA(sum_squares)(const float *x, float centre, int32_t n);
void FOR_ISA(rescale)(float *out, const float *x, const struct rescaling *r, int32_t n);
void FOR_ISA(apply_gain)(float *out, float *squares, const float *x, const float *gain,
                         int32_t n_groups);
void FOR_ISA(project)(float out[][TILE_ROWS], const struct projection_tile *p);
void FOR_ISA(quantize)(struct q8_group *out, int32_t token, const float *x, int32_t n_groups);
void FOR_ISA(panel)(const struct panel *p);
void FOR_ISA(attend)(struct attention_sum *out, const struct segment *s, const uint8_t *queries,
                     const struct range *keys, int32_t n_queries);
void FOR_ISA(score)(struct score_row *rows, const struct segment *s, const uint8_t *queries,
                    int32_t n_pages, int32_t n_queries);
void FOR_ISA(place_keys)(struct score_row *keys, const struct score_row *turns, const float *mean,
                         float scale, int32_t head_dim, int32_t n_pages);
void FOR_ISA(unpack_keys)(uint8_t *out, const uint8_t *block, struct mixed_shape shape);
void FOR_ISA(unpack_values)(uint8_t *out, const uint8_t *block, struct mixed_shape shape);
void FOR_ISA(widen)(uint8_t *out, const uint8_t *in, int32_t n_runs, int32_t run_words);
int32_t FOR_ISA(list_passing)(int32_t *out, const float *x, int32_t n, struct bar bar);
int32_t FOR_ISA(list_lucky)(int32_t *out, const struct token_run *run, uint64_t stream,
                            uint32_t most);
float FOR_ISA(bound_kth)(float *maxima, const float *x, int32_t n, int32_t k);
void FOR_ISA(count_keys)(int32_t *counts, const float *x, int32_t n, uint32_t prefix,
                         int32_t shift);
void FOR_ISA(weigh)(uint64_t *sums, const float *x, int32_t n, const struct weighing *w);
void FOR_ISA(mask)(float *x, const uint32_t *words, struct range ids);
void FOR_ISA(read_streams)(const uint8_t *first, int64_t stream_bytes, int32_t n_streams,
                           int32_t ahead_bytes);
int64_t FOR_ISA(multiply_idly)(enum dtype type, int32_t n_rounds);

#endif
