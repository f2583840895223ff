/* A sampler's saved state: a line of JSON, then z and the slope as f32, then the SHA-256 of all
 * that. docs/reference/formats.md describes it. */
#ifndef TRELLIS_DIT_FLOW_STATE_H
#define TRELLIS_DIT_FLOW_STATE_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/sha256.h"
#include "dit/flow.h"

/* What a state is tied to, besides the sampler's own settings. */
struct flow_origin {
    struct digest model, cond, noise;
    bool exact_frequencies;

    /* The device and the version change only last bits, so a difference is a warning. */
    const char *device;
    int32_t arithmetic_version;
};

void flow_state_write(struct buffer *out, const struct flow *flow,
                      const struct flow_origin *origin);

/* Restores an open flow from a whole file's bytes, and refuses a state of any other run. */
MUST_CHECK bool flow_state_read(struct flow *flow, const struct buffer *bytes,
                                const struct flow_origin *origin, struct error *err);

#endif
