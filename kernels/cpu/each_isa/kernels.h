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

void FOR_ISA(normalize)(float *out, const float *x, const float *gain, int32_t n, float eps);
void FOR_ISA(quantize)(struct q8_group *out, int32_t token, const float *x, int32_t n_groups);
void FOR_ISA(panel)(const struct panel *p);
void FOR_ISA(attend)(struct attention_sum *out, const struct segment *s, const uint8_t *queries,
                     const int32_t *n_keys, int32_t n_queries);
void FOR_ISA(widen)(uint8_t *out, const uint8_t *in, int32_t n_runs, int32_t run_words);

#endif
