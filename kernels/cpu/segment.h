/* From one KV head's cache blocks to a segment that the innermost kernels can read. */
#ifndef TRELLIS_KERNELS_CPU_SEGMENT_H
#define TRELLIS_KERNELS_CPU_SEGMENT_H

#include "kernels/cpu/task.h"

struct segment_reader {
    const struct task *task;
    const struct attention *op;
    int32_t kv_head;
    struct kv_unit keys, values;
    float factor, value_scale;

    /* Scratch. */
    uint8_t *wide_keys, *wide_values;
    uint8_t *lift; /* a row of operands for each of the head's dimensions */
    struct score_row *rebuilt;
};

int64_t segment_scratch_bytes(const struct attention *op);

/* What a query must be an operand for. */
static inline enum dtype segment_key_type(const struct attention *op)
{
    return kv_is_latent(&op->keys) ? DTYPE_F32 : op->keys.type;
}

struct segment_reader segment_reader_of(const struct task *task, const struct attention *op,
                                        int32_t kv_head, uint8_t *scratch);

/* Takes over the scratch, which readers may share. Comes before a run of reads. */
void segment_reader_load(const struct segment_reader *r);

/* Latent keys come out rebuilt, and rotated only by their distance from the segment's start. The
 * segment lasts until the next call. */
void segment_read(struct segment *s, const struct segment_reader *r, const int32_t *pages,
                  int32_t n_pages, int32_t n_queries);

/* Fills a task's turns: head_dim rows. */
void segment_fill_turns(struct score_row *turns, const struct attention *op, int32_t max_positions);

#endif
