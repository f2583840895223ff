/* The forward pass of a language model, recorded once for one rank and for any back end.
 *
 * It is two programs. `body` takes a step's tokens through this stage's layers. On the last stage,
 * `head` then makes logits for a few of the step's outputs at a time, because a row of logits is
 * far larger than a row of anything else. A step for `head` lists, as its outputs, indices into the
 * outputs of the step that `body` ran. */
#ifndef TRELLIS_MODEL_DECODER_H
#define TRELLIS_MODEL_DECODER_H

#include "base/arena.h"
#include "base/error.h"
#include "kernels/backend.h"
#include "kv/cache.h"
#include "model/cut.h"
#include "model/weights.h"
#include "shard/plan.h"

enum { HEAD_ROWS = 48 };

/* Where `body` may be cut. A rank with no heads records no op that would show it. */
struct layer_mark {
    int32_t first_op, append_op;
    struct tensor x; /* all that the ops from first_op on take from those before */
};

struct decoder_pass {
    struct program body, head;
    struct layer_mark *marks; /* for each of the stage's layers, and for what follows the last */
    struct tensor logits;     /* [HEAD_ROWS at most][vocab_size], after `head` */
    struct dev_ptr best_ids;  /* int32 for each of those rows, as OP_ARGMAX gives them */
    struct cut heads;         /* how the ranks divide attention's result */
    struct arena arena;       /* holds the marks, and the cuts that gathers borrow */
};

MUST_CHECK bool decoder_pass_record(struct decoder_pass *out, struct backend *backend,
                                    const struct model_config *config, const struct plan *plan,
                                    const struct decoder_weights *weights,
                                    const struct kv_cache *cache, const struct step *largest,
                                    int32_t max_positions, struct error *err);
void decoder_pass_close(struct decoder_pass *pass);

#endif
