/* A plain description of one layer's keys, or its values, on one rank. kv/ fills it in, and the
 * kernels read it.
 *
 * A stream is [head][page] blocks. A block holds 16 positions of one head, in an order that is the
 * back end's own affair. */
#ifndef TRELLIS_BASE_KV_STREAM_H
#define TRELLIS_BASE_KV_STREAM_H

#include <stdint.h>

#include "base/dev_ptr.h"
#include "base/number.h"
#include "base/range.h"

enum {
    PAGE_TOKENS = 16,
    KV_SLACK_BYTES = 64, /* after the last block, where a whole vector may be read */
};

struct kv_stream {
    enum dtype type; /* bf16, f16 or fp8 */
    int32_t n_heads, head_dim, n_pages;
    struct dev_ptr blocks;
    struct dev_ptr scales; /* f32 [n_heads]: x is stored as x / scale; 1 for the 16-bit types */

    /* f32 [n_heads], or none. Appending raises each to the largest |x| so far, NaN above all. */
    struct dev_ptr peaks;
};

SHARED_INLINE int64_t kv_block_bytes(enum dtype type, int32_t head_dim)
{
    return PAGE_TOKENS * round_up(head_dim * dtype_bytes(type), 4);
}

SHARED_INLINE struct dev_ptr kv_block(const struct kv_stream *stream, int32_t local_head,
                                      int32_t page)
{
    int64_t index = (int64_t)local_head * stream->n_pages + page;
    return dev_ptr_at(stream->blocks, index * kv_block_bytes(stream->type, stream->head_dim));
}

#endif
