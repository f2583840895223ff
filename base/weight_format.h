/* The formats of weight matrices, each of which is named by an enum dtype.
 *
 * A matrix holds a code for each weight, and a quantised one also holds a scale for each group of
 * a row. A weight is the value of its code times its scale. base/tile.h says where both lie. Only
 * the table in weight_format.c and the kernels tell one format from another. */
#ifndef TRELLIS_BASE_WEIGHT_FORMAT_H
#define TRELLIS_BASE_WEIGHT_FORMAT_H

#include <assert.h>

#include "base/number.h"

struct group_rows;

/* Random bits become valid codes or scales through (bits & keep) | set, on every 16 bits. */
struct bit_pattern {
    uint16_t keep, set;
};

struct weight_format {
    const char *name;
    int32_t bits;          /* of a code: 4, 8 or 16 */
    int32_t zero_point;    /* the code of a weight of 0 */
    int32_t group_columns; /* that share a scale: a divisor of GROUP_COLUMNS, or 0 for no scales */
    enum dtype scale_type;

    /* What a linear's activations become first: int8 in groups, bf16 or f16. */
    enum dtype input_type;

    /* The format of the embedding and the head in a model of this format. It is the format itself
     * if OP_EMBED reads that on every back end. */
    enum dtype vocabulary_type;

    const char *pack_encoding; /* which, with `bits`, names a quantised format in a manifest */
    int32_t pack_version;      /* the first that holds the format */

    /* Encoding moves a weight by at most its row's largest magnitude over this. */
    float precision;

    /* The reference decoder. It gives the values, before scaling, of the GROUP_COLUMNS codes of one
     * row, whose words are side by side here. */
    void (*decode)(float *values, const void *codes);

    /* Converts GROUP_COLUMNS columns of 16 rows (base/encoders/encoders.h). It is NULL for a format
     * that is only read from checkpoints. */
    int32_t (*encode)(void *codes, void *scales, const struct group_rows *in);

    /* For dummy weights, whose rms should be near 0.02. */
    struct bit_pattern random_codes, random_scales;
};

/* Types that are no weight format have a zeroed row. */
extern const struct weight_format weight_formats[N_DTYPES];

/* Gives NULL for any number that is not that of a weight format. */
static inline const struct weight_format *weight_format_find(enum dtype type)
{
    return (uint32_t)type < N_DTYPES && weight_formats[type].name ? &weight_formats[type] : NULL;
}

/* For a type that is known to be a weight format. */
static inline const struct weight_format *weight_format(enum dtype type)
{
    assert(weight_format_find(type));
    return &weight_formats[type];
}

/* Whether a type is a weight format with scales. */
static inline bool dtype_is_quantized(enum dtype type)
{
    return weight_formats[type].group_columns > 0;
}

/* Whether a type is a weight format whose linears quantise their input. */
static inline bool dtype_takes_int8(enum dtype type)
{
    return weight_formats[type].input_type == DTYPE_INT8;
}

/* Whether --quantization and --bits can ask for a type. */
static inline bool dtype_can_quantize(enum dtype type)
{
    return dtype_is_quantized(type) && weight_formats[type].encode;
}

/* Stands in the place of the format to quantise to, and leaves matrices as they are stored. It is
 * 0, so that zeroed options quantise nothing. */
#define QUANTIZE_NONE DTYPE_F32

static inline enum dtype quantized_type(enum dtype quantization, enum dtype stored)
{
    return quantization == QUANTIZE_NONE ? stored : quantization;
}

#endif
