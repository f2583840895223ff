/* How a checkpoint says that its matrices are quantised: the "quantization_config" of config.json,
 * or ModelOpt's hf_quant_config.json. The tensors beside a matrix say which of the scheme's formats
 * it has, and the scheme adds what they cannot tell. */
#ifndef TRELLIS_ARCH_SCHEME_H
#define TRELLIS_ARCH_SCHEME_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

#define SCHEME_KEY "quantization_config"
#define MODELOPT_FILE "hf_quant_config.json"

enum { MAX_SCHEME_FORMATS = 8 };

/* The library that wrote the checkpoint, which settles the names and layouts of its tensors. */
enum scheme_method {
    METHOD_NONE,
    METHOD_FP8,
    METHOD_FBGEMM,
    METHOD_MODELOPT,
    METHOD_COMPRESSED_TENSORS,
    METHOD_GPTQ,
    METHOD_AWQ,
    METHOD_MXFP4,
};

enum scheme_code { CODE_FP8, CODE_INT8, CODE_INT4, CODE_MXFP4, CODE_NVFP4 };

/* These are part of a model's description, which is compared and hashed as bytes. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

struct scheme_format {
    enum scheme_code code;
    /* What one scale covers, where 0 means all: a group is 1 by its size, and a channel 1 by 0. */
    int32_t block_rows, block_columns;
    bool is_asymmetric;   /* zero points vary. GPTQ stores them even if they do not. */
    bool has_act_order;   /* a tensor gives each column's group */
    bool has_e8m0_scales; /* one byte each, a power of two */
    char unused[1];
};

struct checkpoint_scheme {
    enum scheme_method method;
    int32_t n_formats;                                /* 0 if only the KV cache is quantised */
    struct scheme_format formats[MAX_SCHEME_FORMATS]; /* distinct */
    /* The block of the fp8 formats that have one, or else both are 0. */
    int32_t block_rows, block_columns;
    bool stores_zeros_less_one; /* GPTQ's first layout, as opposed to gptq_v2 */
    char unused[3];
};

#pragma GCC diagnostic pop

/* The modules to which a scheme applies. A pattern is "Linear", which means any matrix of a linear
 * layer, a regular expression after "re:", or a name, in which '*' stands for any text. */
struct scheme_modules {
    json_t *ignored; /* an object whose keys are patterns */
    json_t *targets; /* likewise, with the index of a format for each */
};

void scheme_modules_close(struct scheme_modules *modules);

/* Reads the "quantization_config" of a whole config, and refuses by name what we cannot run.
 * `modules` may be NULL. Otherwise it starts zeroed, and must be closed even after a failure. */
MUST_CHECK bool checkpoint_scheme_parse(struct checkpoint_scheme *scheme,
                                        struct scheme_modules *modules, const json_t *config,
                                        struct error *err);

/* Takes the scheme out of a whole config. */
void scheme_remove(json_t *config);

/* Whether config.json leaves the settings to MODELOPT_FILE, should there be one. */
static inline bool checkpoint_scheme_is_open(const struct checkpoint_scheme *scheme)
{
    return scheme->method == METHOD_NONE ||
           (scheme->method == METHOD_MODELOPT && scheme->n_formats == 0);
}

/* Like checkpoint_scheme_parse(), for MODELOPT_FILE. */
MUST_CHECK bool checkpoint_scheme_parse_modelopt(struct checkpoint_scheme *scheme,
                                                 struct scheme_modules *modules, const json_t *file,
                                                 struct error *err);

#endif
