/* A LiTo diffusion transformer (DiT): its sizes, its tensors in running order, and slices. */
#ifndef TRELLIS_DIT_TENSORS_H
#define TRELLIS_DIT_TENSORS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/range.h"

/* The published model, whose pack does not state its heads. */
enum { LITO_DIM = 1152, LITO_HEADS = 16 };

/* All sizes but the heads show in the tensors' shapes. The struct has no padding, so it can be
 * hashed and compared as bytes. */
struct dit_config {
    int32_t dim, n_heads, head_dim; /* dim = n_heads * head_dim */
    int32_t n_blocks, ffn_dim;
    int32_t n_tokens, latent_dim; /* the latent is [n_tokens][latent_dim] */
    int32_t cond_dim;             /* the width of a condition token */
    int32_t n_freqs;              /* of the time embedding, which has a sine and a cosine of each */
};

/* A bias follows its weight. D is dim, and "3 x D" is three parts of D rows. */
enum dit_role {
    DIT_FREQS, /* [n_freqs] */
    DIT_TIME1, /* [D][2 * n_freqs] */
    DIT_TIME1_BIAS,
    DIT_TIME2,
    DIT_TIME2_BIAS,
    DIT_TIME_MOD, /* [6 x D][D] */
    DIT_TIME_MOD_BIAS,
    DIT_NULL_COND, /* [cond_dim] */
    DIT_COND1,     /* [D][cond_dim] */
    DIT_COND1_BIAS,
    DIT_COND2,
    DIT_COND2_BIAS,
    DIT_LATENT_IN, /* [D][latent_dim] */
    DIT_LATENT_IN_BIAS,
    DIT_LATENT_NORM,
    DIT_LATENT_NORM_BIAS,
    DIT_POSITIONS, /* [n_tokens][D] */
    DIT_POSITION_PROJ,
    DIT_POSITION_PROJ_BIAS,

    /* The tensors that each block has. */
    DIT_MOD_TABLE, /* a vector of 6 x D: shift, scale and gate for attention, then for the MLP */
    DIT_QKV,       /* [3 x D][D] */
    DIT_QKV_BIAS,
    DIT_Q_NORM,
    DIT_K_NORM,
    DIT_OUT,
    DIT_OUT_BIAS,
    DIT_CROSS_X_NORM, /* the layer norm before the queries */
    DIT_CROSS_X_NORM_BIAS,
    DIT_CROSS_Q,
    DIT_CROSS_Q_BIAS,
    DIT_CROSS_COND_NORM, /* the layer norm before the keys and values */
    DIT_CROSS_COND_NORM_BIAS,
    DIT_CROSS_KV, /* [2 x D][D] */
    DIT_CROSS_KV_BIAS,
    DIT_CROSS_Q_NORM,
    DIT_CROSS_K_NORM,
    DIT_CROSS_OUT,
    DIT_CROSS_OUT_BIAS,
    DIT_GATE, /* [ffn_dim][D] */
    DIT_UP,
    DIT_DOWN,
    DIT_DOWN_BIAS,

    DIT_FINAL_MOD1,
    DIT_FINAL_MOD1_BIAS,
    DIT_FINAL_MOD2, /* [2 x D][D]: shift, scale */
    DIT_FINAL_MOD2_BIAS,
    DIT_LATENT_OUT, /* [latent_dim][D] */
    DIT_LATENT_OUT_BIAS,
    N_DIT_ROLES,

    DIT_BLOCK_BEGIN = DIT_MOD_TABLE,
    DIT_BLOCK_END = DIT_FINAL_MOD1,
};

/* A whole tensor, or a run of its rows. Rows and tiles are counted from the start of the run. */
struct dit_tensor {
    char name[64]; /* as stored */
    enum dit_role role;
    int32_t block; /* -1 outside the blocks */
    int32_t first_row, n_rows;
    int32_t n_columns; /* 0 for a vector of n_rows */
    int32_t n_parts;   /* equal runs of rows; 1 unless it is fused and whole */
};

/* `block` is ignored outside the blocks. */
struct dit_tensor dit_tensor_of(const struct dit_config *config, enum dit_role role, int32_t block);

/* A slice may have any rows, or none, and need not start on a stored tile. */
struct dit_tensor dit_tensor_slice(struct dit_tensor tensor, struct range rows);
struct dit_tensor dit_tensor_part(struct dit_tensor tensor, int32_t part);

int32_t dit_tensor_count(const struct dit_config *config);
struct dit_tensor dit_tensor_at(const struct dit_config *config, int32_t index);
int32_t dit_tensor_index(const struct dit_config *config, const struct dit_tensor *tensor);

/* All of a matrix's tiles. */
struct range dit_tensor_tiles(const struct dit_tensor *tensor);

#endif
