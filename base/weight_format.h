/* The formats of weight matrices.
 *
 * A matrix holds a code for each weight, and a quantised one also holds scales. A weight is the
 * value of its code, less its group's zero point, times its group's scale. An enum dtype names the
 * code, and a struct weight_format adds how the matrix is scaled. base/tile.h says where it all
 * lies. */
#ifndef TRELLIS_BASE_WEIGHT_FORMAT_H
#define TRELLIS_BASE_WEIGHT_FORMAT_H

#include <assert.h>

#include "base/number.h"

/* As group_columns, this gives a row of any length one group. */
enum { WHOLE_ROW = 1 << 30 };

/* What a tile's f32 factor does to each of its scales. */
enum weight_factor { FACTOR_NONE, FACTOR_MULTIPLIES, FACTOR_DIVIDES };

/* It has no padding, so it may be hashed as bytes. A 16-bit format has only its `type`. */
struct weight_format {
    enum dtype type;       /* of the codes */
    enum dtype scale_type; /* f16, bf16, f32, e8m0, or in NVFP4 fp8 */
    int32_t group_columns; /* that share a scale: a power of two, of at least 32, or 16 at 4 bits */
    bool rows_share_scales; /* a group has one scale for all the rows of a tile */
    bool has_zero_points;   /* each row's group has its own, as wide as a code; for integers only */
    uint8_t factor;         /* an enum weight_factor */

    /* The tiles hold the columns in another order, into which an op of its own puts the input.
     * Nothing that reads tiles looks at this. */
    bool has_column_order;
};

/* The format that a type's name alone stands for. For int8 and int4, that is our own, with an f16
 * scale for every 64 columns. For fp8 it is blocks of 128, and for fp4 it is MXFP4. */
struct weight_format weight_format_of(enum dtype type);

static inline bool weight_format_equal(struct weight_format a, struct weight_format b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

/* NULL for a format that the tiles and kernels hold. Otherwise a clause that says what is wrong. */
const char *weight_format_fault(struct weight_format format);

/* Such as "int8", "fp8", "mxfp4", "nvfp4" or "int4 g128". Formats that differ only in details, such
 * as the type of their scales, may share a name. */
struct format_name {
    char text[40];
};
struct format_name weight_format_name(struct weight_format format);

/* The formats that tests walk. Together they have every code and every way to scale. The first
 * N_OWN_FORMATS are those that the program can convert to. */
struct format_sample {
    const char *label; /* one word, which no other sample has */
    struct weight_format format;
};
enum { N_OWN_FORMATS = 4, N_FORMAT_SAMPLES = 17 };
extern const struct format_sample format_samples[N_FORMAT_SAMPLES];

struct group_rows;

/* Random bits become valid codes or scales through (bits & keep) | set, on every 16 bits. */
struct bit_pattern {
    uint16_t keep, set;
};

struct weight_code {
    const char *name;
    int32_t bits;       /* 4, 8 or 16 */
    int32_t zero_point; /* the code of a weight of 0, unless groups have their own */

    /* What a linear's activations become first: int8 in groups, bf16 or f16. */
    enum dtype input_type;

    /* The type of the embedding and the head in a model that is converted to this one. It is the
     * type itself if OP_EMBED reads weight_format_of() that on every back end. */
    enum dtype vocabulary_type;

    /* With `bits`, this names weight_format_of() the type in a manifest, if it has an encoder. */
    const char *pack_encoding;
    int32_t pack_version; /* the first that holds it */

    /* Encoding moves a weight by at most its row's largest magnitude over this. */
    float precision;

    /* The reference decoder. It gives the values, less `zero_point` and before scaling, of the
     * GROUP_COLUMNS codes of one row, whose words are side by side here. */
    void (*decode)(float *values, const void *codes);

    /* Converts GROUP_COLUMNS columns of 16 rows to weight_format_of() the type
     * (base/encoders/encoders.h). It is NULL for a code that is only read from checkpoints. */
    int32_t (*encode)(void *codes, void *scales, const struct group_rows *in);

    /* For dummy weights, whose rms should be near 0.02. The scales are f16. */
    struct bit_pattern random_codes, random_scales;
};

/* Types that are no code of weights have a zeroed row. */
extern const struct weight_code weight_codes[N_DTYPES];

/* Gives NULL for any number that is not that of a code. */
static inline const struct weight_code *weight_code_find(enum dtype type)
{
    return (uint32_t)type < N_DTYPES && weight_codes[type].name ? &weight_codes[type] : NULL;
}

/* For a type that is known to be a code. */
static inline const struct weight_code *weight_code(enum dtype type)
{
    assert(weight_code_find(type));
    return &weight_codes[type];
}

/* Whether a type is a code that needs scales. */
static inline bool dtype_is_quantized(enum dtype type)
{
    return weight_codes[type].bits == 4 || weight_codes[type].bits == 8;
}

/* Whether a type is a code whose linears quantise their input. */
static inline bool dtype_takes_int8(enum dtype type)
{
    return weight_codes[type].input_type == DTYPE_INT8;
}

/* Whether --quantization and --bits can ask for a type. */
static inline bool dtype_can_quantize(enum dtype type)
{
    return dtype_is_quantized(type) && weight_codes[type].encode;
}

/* Whether a format is one that the program can convert to: 16 bits, or our own int8 or int4. */
static inline bool weight_format_is_own(struct weight_format format)
{
    return weight_codes[format.type].encode &&
           weight_format_equal(format, weight_format_of(format.type));
}

/* Stands in the place of the format to quantise to, and leaves matrices as they are stored. It is
 * 0, so that zeroed options quantise nothing. */
#define QUANTIZE_NONE DTYPE_F32

static inline enum dtype quantized_type(enum dtype quantization, enum dtype stored)
{
    return quantization == QUANTIZE_NONE ? stored : quantization;
}

#endif
