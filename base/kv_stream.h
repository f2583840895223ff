/* A plain description of one layer's keys, or its values, on one rank. kv/ fills it in, and the
 * kernels read it.
 *
 * A stream is [unit][page] blocks. A block holds 16 positions of one unit, in an order that is the
 * back end's own affair. In a dense stream a unit is a head. In a latent stream it is one head's
 * keys or one group of heads' values, reduced to a width of its own. */
#ifndef TRELLIS_BASE_KV_STREAM_H
#define TRELLIS_BASE_KV_STREAM_H

#include <stdbool.h>
#include <stdint.h>

#include "base/dev_ptr.h"
#include "base/number.h"
#include "base/range.h"

enum {
    PAGE_TOKENS = 16,
    LATENT_ALIGN = 16,
    KV_SLACK_BYTES = 64, /* after the last block, where a whole vector may be read */
};

struct kv_unit {
    int32_t width;  /* channels, at least 1; a unit of keys has at most head_dim */
    int32_t n_top;  /* DTYPE_MIXED: how many of them, from the first, have top_bits */
    int32_t column; /* the sum of the widths before it, each rounded up to LATENT_ALIGN */
    int32_t block_bytes;
    int64_t offset; /* of its first block, in bytes; a multiple of 64 */
};

/* What a stream of latents adds. It is all zero in a dense stream. */
struct kv_latents {
    struct dev_ptr units; /* struct kv_unit [n_units] */
    int32_t n_units, widest;
    int32_t heads_per_unit;        /* groups start at multiples of this, in global heads */
    int32_t top_bits, bottom_bits; /* DTYPE_MIXED: each from 2 to 8 */
};

struct kv_stream {
    enum dtype type; /* bf16, f16 or fp8; latents may also be mixed (kernels/mixed.h) */
    int32_t n_heads, head_dim, n_pages;
    struct dev_ptr blocks;
    struct dev_ptr scales; /* f32 for each unit: x is stored as x / scale; 1 except for fp8 */

    /* f32 for each unit, or none. Appending raises each to the largest |x| so far, NaN above all.
     */
    struct dev_ptr peaks;

    struct kv_latents latents;

    /* Only in a dense fp8 stream: a byte for each of [head][page][position], which is a further
     * scale (kernels/fp8_exponent.h). They follow the last block, so that blocks stay whole lines.
     */
    bool has_exponents;

    /* Its pages come from a pool of their own, and go back once the attention's window has passed
     * them. A step lists them apart (kernels/step.h). A layer's keys and values agree in this. */
    bool is_windowed;
};

SHARED_INLINE bool kv_is_latent(const struct kv_stream *stream)
{
    return stream->latents.n_units > 0;
}

SHARED_INLINE int32_t kv_count_units(const struct kv_stream *stream)
{
    return kv_is_latent(stream) ? stream->latents.n_units : stream->n_heads;
}

SHARED_INLINE int64_t kv_block_bytes(enum dtype type, int32_t head_dim)
{
    return PAGE_TOKENS * round_up(head_dim * dtype_bytes(type), 4);
}

/* A position of a mixed unit takes its codes, in whole bytes, and two bf16 steps. */
SHARED_INLINE int32_t kv_latent_block_bytes(enum dtype type, int32_t width, int32_t n_top,
                                            int32_t top_bits, int32_t bottom_bits)
{
    if (type != DTYPE_MIXED)
        return (int32_t)kv_block_bytes(type, width);
    return PAGE_TOKENS * ((n_top * top_bits + (width - n_top) * bottom_bits + 7) / 8 + 4);
}

SHARED_INLINE struct dev_ptr kv_unit_block(const struct kv_stream *stream,
                                           const struct kv_unit *unit, int32_t page)
{
    return dev_ptr_at(stream->blocks, unit->offset + (int64_t)page * unit->block_bytes);
}

/* This function and the next two take a dense stream. */
SHARED_INLINE int64_t kv_page_bytes(const struct kv_stream *stream)
{
    return stream->n_heads * (kv_block_bytes(stream->type, stream->head_dim) +
                              (stream->has_exponents ? PAGE_TOKENS : 0));
}

SHARED_INLINE struct dev_ptr kv_block(const struct kv_stream *stream, int32_t local_head,
                                      int32_t page)
{
    int64_t index = (int64_t)local_head * stream->n_pages + page;
    return dev_ptr_at(stream->blocks, index * kv_block_bytes(stream->type, stream->head_dim));
}

SHARED_INLINE struct dev_ptr kv_exponents(const struct kv_stream *stream, int32_t local_head,
                                          int32_t page)
{
    return dev_ptr_at(kv_block(stream, stream->n_heads, 0),
                      ((int64_t)local_head * stream->n_pages + page) * PAGE_TOKENS);
}

#endif
