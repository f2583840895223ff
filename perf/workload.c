#include "perf/workload.h"

bool workload_check_seqs(struct workload w, const struct job_settings *job, struct error *err)
{
    return !job->max_num_seqs || job->max_num_seqs >= w.n_seqs ||
           error_input(err, "--seqs is %d, but --max-num-seqs allows %d; raise that", w.n_seqs,
                       job->max_num_seqs);
}

bool workload_check_context(struct workload w, int32_t context, const char *name, struct error *err)
{
    return workload_positions(w) <= context ||
           error_input(err,
                       "the %s reaches %d positions, and the context holds %d; lower --depth, "
                       "--prefill or --decode, or raise --max-model-len",
                       name, workload_positions(w), context);
}
