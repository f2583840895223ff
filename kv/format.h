/* What a run's KV cache holds, and how that lies on one rank. Nothing here needs a back end. */
#ifndef TRELLIS_KV_FORMAT_H
#define TRELLIS_KV_FORMAT_H

#include "base/kv_stream.h"
#include "kv/lowrank/factors.h"
#include "kv/lowrank/profile.h"
#include "kv/scales.h"
#include "shard/plan.h"

/* What a layer keeps of a sequence. The layers of one kind form a group, which has a pool of its
 * own on every rank. */
enum state_kind {
    STATE_FULL,   /* pages for all of its positions */
    STATE_WINDOW, /* pages for the last window of them (kv/window_pages.h) */
    N_STATE_KINDS,
};

/* The form of a run's cache. All that it points to is borrowed. */
struct kv_format {
    const struct model_config *config;
    enum dtype type;                  /* of the dense streams */
    const struct kv_scales *scales;   /* of every stream; a unit has that of its first head */
    const struct kv_profile *profile; /* NULL without a low-rank cache, as are the factors */
    struct kv_factors *factors;
    int32_t window; /* layers with a window up to this long are of STATE_WINDOW */
};

/* The longest of a model's windows that take fewer pages than a whole sequence, or 0. */
int32_t kv_useful_window(const struct model_config *config, int32_t max_positions);

enum state_kind kv_state_kind(const struct kv_format *f, int32_t layer);
int32_t kv_count_layers(const struct kv_format *f, enum state_kind kind);

/* Attention takes f16 only on both sides, so beside fp8 or mixed latents 16 bits are bf16. */
enum dtype kv_stream_type(const struct kv_format *f, int32_t layer, enum kv_side side);

/* Whether any rank has an fp8 stream of these kinds. */
enum kv_kinds { KV_DENSE = 1, KV_LATENT = 2 };
bool kv_has_fp8(const struct kv_format *f, enum kv_kinds kinds);

/* Whether any rank has an fp8 stream without exponents. */
bool kv_can_clip(const struct kv_format *f);

/* One rank's part of a stream. */
struct kv_share {
    struct kv_stream stream; /* with no memory yet */
    int32_t first_unit, heads_per_unit;
    struct kv_unit units[MAX_HEADS];
    int32_t n_columns; /* of a token's latents */
    int64_t page_bytes, bytes;
};

void kv_share_of(struct kv_share *share, const struct kv_format *f, const struct plan *plan,
                 int32_t layer, enum kv_side side, int32_t n_pages);

/* The cache's sizes, taken over all of a rank's layers. */
struct kv_totals {
    int64_t bytes_per_token[N_STATE_KINDS];
    int64_t factor_bytes, table_bytes; /* at least what the streams take besides their pages */
    int32_t latent_columns[2];         /* by side: the most that a token has */
    int32_t sum_columns; /* the most that attention over latent values writes for a token */
};

struct kv_totals kv_totals_of(const struct kv_format *f, const struct plan *plan);

#endif
