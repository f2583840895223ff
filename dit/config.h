/* The sizes of a LiTo diffusion transformer (DiT). All but the heads show in tensors' shapes. */
#ifndef TRELLIS_DIT_CONFIG_H
#define TRELLIS_DIT_CONFIG_H

#include <stdint.h>

/* The published model, whose pack does not state its heads. */
enum { LITO_DIM = 1152, LITO_HEADS = 16 };

/* This struct has no padding, so it can be hashed and compared as bytes. */
struct dit_config {
    int32_t dim, n_heads, head_dim; /* dim = n_heads * head_dim */
    int32_t n_blocks, ffn_dim;
    int32_t n_tokens, latent_dim; /* the latent is [n_tokens][latent_dim] */
    int32_t cond_dim;             /* the width of a condition token */
    int32_t n_freqs;              /* of the time embedding, which has a sine and a cosine of each */
};

#endif
