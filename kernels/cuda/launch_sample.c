/* The launches of OP_SAMPLE. */
#include "kernels/cuda/kernel_list.h"

enum { FEWEST_SLICE_TOKENS = 4 * SAMPLE_WARP_TOKENS };

static int32_t most_slices(const struct sample *op)
{
    return min_i32(max_i32(range_size(op->columns) / FEWEST_SLICE_TOKENS, 1), SAMPLE_SLICES);
}

struct launch_needs sample_needs(const struct op *op, const struct step *largest)
{
    int64_t n_rows = op_count_rows(op, largest);
    return (struct launch_needs){
        n_rows * most_slices(&op->sample) * (int64_t)sizeof(union sample_note),
        n_rows * (int64_t)(sizeof(struct sample_counters) / sizeof(int32_t))};
}

/* Rows are sliced only to give every SM a block, and a block has only the warps that it can use. */
static struct launch launch_phases(int32_t kernel, struct range phases, const struct op *op,
                                   int32_t n_rows, const struct launch_space *space)
{
    bool walks_row = phases.begin == SAMPLE_PREPARE || phases.begin == SAMPLE_WEIGH;
    int32_t n_slices = min_i32(max_i32(space->chip.n_sms / n_rows, 1), most_slices(&op->sample));
    int64_t n_warps = ceil_div(range_size(op->sample.columns) / n_slices, SAMPLE_WARP_TOKENS);
    struct launch l = {
        kernel,
        {(uint32_t)n_rows, walks_row ? (uint32_t)n_slices : 1, 1},
        (uint32_t)min_i64(max_i64(n_warps, 1) * WARP, SAMPLE_THREADS),
        sizeof(struct sample_block),
        {.sample = {rows_of(op, space), op->sample, space->scratch, space->counters}}};
    l.args.sample.op.phases = phases;
    return l;
}

int32_t launch_sample(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                      const struct step *bound, const struct launch_space *space)
{
    struct range phases = op->sample.phases;
    struct range offering = {phases.begin, min_i32(phases.end, SAMPLE_WEIGH)};
    int32_t n_rows = op_count_rows(op, bound), n = 0;
    if (range_size(offering) > 0)
        out[n++] = launch_phases(KERNEL_sample_offer, offering, op, n_rows, space);
    if (range_has(phases, SAMPLE_WEIGH))
        out[n++] = launch_phases(KERNEL_sample_weigh, (struct range){SAMPLE_WEIGH, SAMPLE_CHOOSE},
                                 op, n_rows, space);
    if (phases.begin == SAMPLE_CHOOSE)
        out[n++] = (struct launch){KERNEL_sample_choose_rows,
                                   {(uint32_t)ceil_div(n_rows, WARP), 1, 1},
                                   WARP,
                                   .args.sample = {rows_of(op, space), op->sample}};
    return n;
}
