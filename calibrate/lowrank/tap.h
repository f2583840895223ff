/* A worker's forward pass, taken one layer at a time over a whole sequence, so that the host can
 * see q, k and v before RoPE, replace k or v, and start again from any layer.
 *
 * The activations x, as [position][dim], live on the host between calls. Every call is collective
 * over the rank's stage, and a failure after opening ends the job. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_TAP_H
#define TRELLIS_CALIBRATE_LOWRANK_TAP_H

#include "engine/worker.h"

/* Sequences of `size` ids, end to end. The last may be shorter. */
struct sequences {
    const int32_t *ids;
    int32_t n_ids, size;
};

static inline int32_t sequences_count(const struct sequences *s)
{
    return (int32_t)ceil_div(s->n_ids, s->size);
}

struct slice {
    struct program program;
    struct executable *executable;
};

struct tap {
    struct worker *worker;
    struct slice entry, exit, spread;
    struct slice (*layers)[2]; /* before and from the append */
    struct step *step;
    struct tensor spread_tensor;
    struct range *cuts; /* what the spread's gather borrows */
    float *staging;
    size_t staging_floats;

    const int32_t *ids;
    int32_t n_positions;

    /* [position][head][head_dim], with every head of the layer that was last observed. */
    float *q, *kv[2];
};

/* Collective over the job. The worker's limits must allow logits for a prompt. Only a dense cache
 * can be observed or edited. The struct must not move afterwards. */
MUST_CHECK bool tap_open(struct tap *t, struct worker *worker, struct error *err);
void tap_close(struct tap *t);

/* Room for x. Release with free(). */
float *tap_activations(const struct tap *t);

/* Sets the sequence of the calls that follow. */
void tap_select(struct tap *t, const struct sequences *sequences, int32_t index);

/* Embeds the sequence, or takes what tap_leave() passes on from the stage before. */
void tap_enter(struct tap *t, float *x);
void tap_leave(struct tap *t, const float *x);

struct tap_edit {
    bool observe;
    const float *kv[2]; /* shaped as tap.kv: if set, this rank's heads of it are cached instead */
};

/* `out` may be `in`. */
void tap_layer(struct tap *t, float *out, const float *in, int32_t layer, struct tap_edit edit);

/* Runs the stage's layers from this one on, and then tap_leave(). */
void tap_finish(struct tap *t, float *x, int32_t layer);

/* On the last stage: the logits of n_rows of its final x that lie `stride` rows apart. n_rows is
 * at most tap_logit_rows(), and `out` may be NULL. */
int32_t tap_logit_rows(const struct tap *t);
void tap_logits(struct tap *t, float *out, const float *x, int32_t n_rows, int32_t stride);

#endif
