/* The table of weight formats, and their reference decoders. */
#include "base/weight_format.h"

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

const struct weight_format weight_formats[N_DTYPES] = {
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
            .group_columns = 64,
            .scale_type = DTYPE_F16,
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
            .group_columns = 64,
            .scale_type = DTYPE_F16,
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
};

const char *dtype_name(enum dtype type)
{
    if (weight_format_find(type))
        return weight_formats[type].name;
    return type == DTYPE_F32     ? "f32"
           : type == DTYPE_FP8   ? "fp8"
           : type == DTYPE_MIXED ? "mixed"
                                 : "unknown";
}
