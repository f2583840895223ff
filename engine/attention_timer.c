#include "engine/attention_timer.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"

bool attention_timer_open(struct attention_timer *t, const struct worker *worker, struct error *err)
{
    const struct program *body = &worker->decoder_pass.programs[PROGRAM_BODY];
    *t = (struct attention_timer){
        .backend = worker->setup.backend,
        .window = worker->setup.limits.window,
        .program = {.largest = body->largest, .max_positions = body->max_positions},
        .step = memory_zeroed(1, step_bytes(&body->largest))};
    for (int32_t i = 0; i < body->n_ops; i++)
        if (body->ops[i].kind == OP_ATTEND)
            op_attend(&t->program, body->ops[i].attention);
    if (t->program.n_ops == 0)
        return error_input(err,
                           "rank 0 holds no layer, so it has no attention to time; lower --pp");
    return t->backend->compile(t->backend, &t->executable, &t->program, err);
}

void attention_timer_close(struct attention_timer *t)
{
    program_close(&t->program);
    free(t->step);
    *t = (struct attention_timer){0};
}

bool attention_timer_run(double *seconds, struct attention_timer *t, const struct request *requests,
                         int32_t n_requests, int32_t position, struct error *err)
{
    int32_t n_pages = pages_for(position + 1);
    *t->step = (struct step){n_requests, n_requests, 0, n_requests * n_pages};
    for (int32_t i = 0; i < n_requests; i++) {
        step_seqs(t->step)[i] = (struct step_seq){i, 1, position, i * n_pages};
        paging_fill_step(t->step, &step_seqs(t->step)[i], &requests[i].sequence, t->window);
    }
    if (!t->backend->wait(t->backend, err)) /* for a step that overlaps */
        return false;
    double start_s = clock_seconds();
    bool ok = t->backend->submit(t->backend, t->executable, t->step, err) &&
              t->backend->wait(t->backend, err);
    *seconds = (clock_seconds() - start_s) / t->program.n_ops;
    return ok;
}
