#include "launcher/args/workload_arg.h"

#include "base/range.h"

int32_t workload_positions(const struct options *o)
{
    return o->depth + max_i32(max_i32(o->prefill, o->decode), 1);
}

bool workload_check_seqs(const struct options *o, struct error *err)
{
    return !o->job.max_num_seqs || o->job.max_num_seqs >= o->seqs ||
           error_input(err, "--seqs is %d, but --max-num-seqs allows %d; raise that", o->seqs,
                       o->job.max_num_seqs);
}

bool workload_check_context(const struct options *o, int32_t context, const char *name,
                            struct error *err)
{
    return workload_positions(o) <= context ||
           error_input(err,
                       "the %s reaches %d positions, and the context holds %d; lower --depth, "
                       "--prefill or --decode, or raise --max-model-len",
                       name, workload_positions(o), context);
}
