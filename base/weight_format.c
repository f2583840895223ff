/* The table of codes with their reference decoders, and the rules and names of formats. */
#include "base/weight_format.h"

#include <stdio.h>

#include "base/encoders/encoders.h"

static void decode_f16(float *values, const void *codes)
{
    numbers_widen(values, codes, DTYPE_F16, GROUP_COLUMNS);
}

static void decode_bf16(float *values, const void *codes)
{
    numbers_widen(values, codes, DTYPE_BF16, GROUP_COLUMNS);
}

/* A byte is q + 128, for q in [-128, 127]. */
static void decode_int8(float *values, const void *codes)
{
    const uint8_t *bytes = codes;
    for (int32_t i = 0; i < GROUP_COLUMNS; i++)
        values[i] = (float)(bytes[i] - 128);
}

/* A nibble is q + 8, for q in [-8, 7]. The scales may be negative. */
static void decode_int4(float *values, const void *codes)
{
    const uint8_t *bytes = codes;
    for (int32_t i = 0; i < GROUP_COLUMNS / 2; i++) {
        values[i] = (float)((bytes[i] & 15) - 8);
        values[GROUP_COLUMNS / 2 + i] = (float)((bytes[i] >> 4) - 8);
    }
}

static void decode_fp8(float *values, const void *codes)
{
    const uint8_t *bytes = codes;
    for (int32_t i = 0; i < GROUP_COLUMNS; i++)
        values[i] = fp8_to_f32(bytes[i]);
}

static void decode_fp4(float *values, const void *codes)
{
    const uint8_t *bytes = codes;
    for (int32_t i = 0; i < GROUP_COLUMNS / 2; i++) {
        values[i] = (float)fp4_doubled(bytes[i] & 15U) / 2;
        values[GROUP_COLUMNS / 2 + i] = (float)fp4_doubled(bytes[i] >> 4U) / 2;
    }
}

const struct weight_code weight_codes[N_DTYPES] = {
    [DTYPE_F16] =
        {
            .name = "f16",
            .bits = 16,
            .input_type = DTYPE_F16,
            .vocabulary_type = DTYPE_F16,
            .pack_encoding = "tiled",
            .pack_version = 1,
            .decode = decode_f16,
            .encode = encode_f16,
            .precision = 250,
            .random_codes = {0x87FF, 0x2000}, /* either sign, and sizes from 2^-7 to 2^-5 */
        },
    [DTYPE_BF16] =
        {
            .name = "bf16",
            .bits = 16,
            .input_type = DTYPE_BF16,
            .vocabulary_type = DTYPE_BF16,
            .pack_encoding = "tiled",
            .pack_version = 1,
            .decode = decode_bf16,
            .encode = encode_bf16,
            .precision = 250,
            .random_codes = {0x80FF, 0x3C00}, /* either sign, and sizes from 2^-7 to 2^-5 */
        },
    [DTYPE_INT8] =
        {
            .name = "int8",
            .bits = 8,
            .zero_point = 128,
            .input_type = DTYPE_INT8,
            .vocabulary_type = DTYPE_INT8,
            .pack_encoding = "symmetric-quantized",
            .pack_version = 1,
            .decode = decode_int8,
            .encode = encode_int8,
            .precision = 250,
            .random_codes = {0xFFFF, 0x0101},  /* the odd q, whose rms is 74 */
            .random_scales = {0x00FF, 0x0C00}, /* from 2^-12 to 1.25 times that */
        },
    [DTYPE_INT4] =
        {
            .name = "int4",
            .bits = 4,
            .zero_point = 8,
            .input_type = DTYPE_INT8,
            .vocabulary_type = DTYPE_INT8,
            .pack_encoding = "symmetric-quantized",
            .pack_version = 2,
            .decode = decode_int4,
            .encode = encode_int4,
            .precision = 2,                    /* the encoder may clip */
            .random_codes = {0xFFFF, 0x1111},  /* the odd q, whose rms is 4.6 */
            .random_scales = {0x00FF, 0x1C00}, /* from 2^-8 to 1.25 times that */
        },
    [DTYPE_FP8] =
        {
            .name = "fp8",
            .bits = 8,
            .input_type = DTYPE_BF16,
            .vocabulary_type = DTYPE_BF16,
            .decode = decode_fp8,
            .precision = 8,
            .random_codes = {0x9F9F, 0x4040},  /* either sign, and sizes from 2 to 30 */
            .random_scales = {0x00FF, 0x1500}, /* from 1.25 to 1.5 times 2^-10 */
        },
    [DTYPE_FP4] =
        {
            .name = "fp4",
            .bits = 4,
            .input_type = DTYPE_INT8,
            .vocabulary_type = DTYPE_BF16,
            .decode = decode_fp4,
            .precision = 2,
            .random_codes = {0xFFFF, 0},       /* whose rms is 2.9 */
            .random_scales = {0x00FF, 0x2000}, /* from 2^-7 to 1.25 times that */
        },
};

const char *dtype_name(enum dtype type)
{
    if (weight_code_find(type))
        return weight_codes[type].name;
    return type == DTYPE_F32     ? "f32"
           : type == DTYPE_E8M0  ? "e8m0"
           : type == DTYPE_MIXED ? "mixed"
                                 : "unknown";
}

static_assert(sizeof(struct weight_format) == 16, "a format has no padding");

struct weight_format weight_format_of(enum dtype type)
{
    switch (type) {
    case DTYPE_INT8:
    case DTYPE_INT4:
        return (struct weight_format){type, DTYPE_F16, GROUP_COLUMNS};
    case DTYPE_FP8:
        return (struct weight_format){type, DTYPE_F32, 128, .rows_share_scales = true};
    case DTYPE_FP4:
        return (struct weight_format){type, DTYPE_E8M0, 32};
    default:
        return (struct weight_format){type};
    }
}

/* NULL for any other way to scale fp4. */
static const char *fp4_name(struct weight_format f)
{
    return f.rows_share_scales                                   ? NULL
           : f.scale_type == DTYPE_FP8 && f.group_columns == 16  ? "nvfp4"
           : f.scale_type == DTYPE_E8M0 && f.group_columns == 32 ? "mxfp4"
                                                                 : NULL;
}

const char *weight_format_fault(struct weight_format f)
{
    if (!weight_code_find(f.type))
        return "its type is not a format of weights";
    if (!dtype_is_quantized(f.type))
        return weight_format_is_own(f) ? NULL : "16-bit weights take no scales";
    bool is_narrow = weight_code(f.type)->bits == 4;
    if (f.group_columns < (is_narrow ? 16 : 32) || (f.group_columns & (f.group_columns - 1)))
        return is_narrow ? "a group must be a whole row, or a power of two from 16 columns up"
                         : "a group must be a whole row, or a power of two from 32 columns up";
    if (f.scale_type != DTYPE_F32 && f.scale_type != DTYPE_F16 && f.scale_type != DTYPE_BF16 &&
        f.scale_type != DTYPE_E8M0 && f.type != DTYPE_FP4)
        return "scales must be f32, f16, bf16 or e8m0";
    if (f.type == DTYPE_FP4 && !fp4_name(f))
        return "fp4 needs an e8m0 scale for every 32 columns of a row, or an fp8 one for every 16";
    if (f.has_zero_points && f.type != DTYPE_INT4 && f.type != DTYPE_INT8)
        return "only integer codes take zero points";
    return f.factor > FACTOR_DIVIDES ? "a factor must multiply or divide" : NULL;
}

struct format_name weight_format_name(struct weight_format f)
{
    const char *code = dtype_name(f.type);
    char groups[16] = "";
    if (f.type == DTYPE_FP4 && fp4_name(f))
        code = fp4_name(f);
    else if (f.type == DTYPE_FP8 || !weight_code_find(f.type) || weight_format_is_own(f))
        groups[0] = 0;
    else if (f.group_columns == WHOLE_ROW)
        snprintf(groups, sizeof groups, f.rows_share_scales ? " tensor" : " channel");
    else
        snprintf(groups, sizeof groups, " g%d", f.group_columns);
    struct format_name name;
    snprintf(name.text, sizeof name.text, "%s%s", code, groups);
    return name;
}

const struct format_sample format_samples[N_FORMAT_SAMPLES] = {
    {"f16", {DTYPE_F16}},
    {"bf16", {DTYPE_BF16}},
    {"int8", {DTYPE_INT8, DTYPE_F16, 64}},
    {"int4", {DTYPE_INT4, DTYPE_F16, 64}},
    {"fp8-block", {DTYPE_FP8, DTYPE_F32, 128, .rows_share_scales = true}},
    {"fp8-tensor", {DTYPE_FP8, DTYPE_F32, WHOLE_ROW, .rows_share_scales = true}},
    {"fp8-channel", {DTYPE_FP8, DTYPE_BF16, WHOLE_ROW}},
    {"mxfp8", {DTYPE_FP8, DTYPE_E8M0, 32}},
    {"int8-channel", {DTYPE_INT8, DTYPE_BF16, WHOLE_ROW}},
    {"int8-g32-zeros", {DTYPE_INT8, DTYPE_F32, 32, .has_zero_points = true}},
    {"mxfp4", {DTYPE_FP4, DTYPE_E8M0, 32}},
    {"nvfp4", {DTYPE_FP4, DTYPE_FP8, 16, .factor = FACTOR_MULTIPLIES}},
    {"nvfp4-divided", {DTYPE_FP4, DTYPE_FP8, 16, .factor = FACTOR_DIVIDES}},
    {"int4-g32", {DTYPE_INT4, DTYPE_BF16, 32}},
    {"int4-g128", {DTYPE_INT4, DTYPE_BF16, 128}},
    {"int4-g16-zeros", {DTYPE_INT4, DTYPE_F32, 16, .has_zero_points = true}},
    {"int4-g128-zeros", {DTYPE_INT4, DTYPE_F16, 128, .has_zero_points = true}},
};
