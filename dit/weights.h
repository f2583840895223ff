/* One rank's share of a DiT's weights, loaded into a back end.
 *
 * The parts of a fused matrix lie end to end, each in whole tiles, and so do the parts of its
 * result. */
#ifndef TRELLIS_DIT_WEIGHTS_H
#define TRELLIS_DIT_WEIGHTS_H

#include "base/error.h"
#include "dit/plan.h"
#include "kernels/backend.h"

/* The rows of a block's modulation. The final layer has the first two. */
enum dit_modulation { SHIFT1, SCALE1, GATE1, SHIFT2, SCALE2, GATE2, N_BLOCK_MODULATIONS };
enum { N_FINAL_MODULATIONS = 2 };

struct dit_block_weights {
    struct weight qkv, out;
    struct norm q_norm, k_norm;
    struct weight cross_q, cross_kv, cross_out;
    struct norm cross_x_norm, cross_cond_norm, cross_q_norm, cross_k_norm;
    struct weight gate_up, down;
    float *table; /* on the host: [N_BLOCK_MODULATIONS][dim] */
};

struct dit_weights {
    float *freqs; /* on the host */
    struct weight time1, time2, time_mod, cond1, cond2;
    struct dev_ptr null_cond;

    struct weight latent_in, position_proj; /* on the first stage */
    struct norm latent_norm;

    struct dit_block_weights *blocks; /* by local block */
    int32_t n_blocks;

    struct weight final_mod1, final_mod2, latent_out; /* on the last stage */
};

/* Local, and only after dit_source_begin_share() for the plan's share. The first stage's positions
 * go to the rows of `positions`. Device memory belongs to the back end. */
MUST_CHECK bool dit_weights_load(struct dit_weights *weights, struct tensor positions,
                                 struct backend *backend, struct dit_source *source,
                                 const struct dit_plan *plan, struct error *err);
void dit_weights_close(struct dit_weights *weights);

#endif
