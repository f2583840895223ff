#include "perf/estimate/stage.h"

#include <stdlib.h>

#include "base/memory.h"

struct stage_rank {
    struct plan plan;
    struct dry_run dry_run;
    const struct op *next, *end; /* in the program that is being timed */
};

static void add_rank_if_new(struct stage *stage, const struct worker_setup *s)
{
    for (int32_t i = 0; i < stage->n_ranks; i++)
        if (dry_run_is_alike(s, &stage->ranks[i].plan))
            return;
    stage->ranks = memory_resize(stage->ranks, (size_t)stage->n_ranks + 1, sizeof *stage->ranks);
    struct stage_rank *rank = &stage->ranks[stage->n_ranks++];
    rank->plan = s->plan;
    dry_run_open(&rank->dry_run, s);
}

void stage_open(struct stage *stage, const struct worker_setup *setup, int32_t index,
                int32_t per_host, int32_t replica_rank)
{
    struct worker_setup s = *setup;
    struct layout layout = s.plan.layout;
    int32_t first = replica_rank + layout_ordered_rank(layout, index, 0),
            next = replica_rank + layout_ordered_rank(layout, index + 1, 0);
    int32_t n_hosts = (first + layout.tp - 1) / per_host - first / per_host + 1;
    int32_t n_together = (int32_t)ceil_div(layout.tp, n_hosts);
    *stage = (struct stage){.within = {n_hosts, n_together}, .to_next = {1, n_together}};
    for (int32_t i = 0; i < layout.tp; i++) {
        s.plan = plan_make(s.config, layout, first - replica_rank + i);
        add_rank_if_new(stage, &s);
        if ((first + i) / per_host != (next + i) / per_host)
            stage->to_next.n_hosts = 2;
    }
}

void stage_close(struct stage *stage)
{
    for (int32_t i = 0; i < stage->n_ranks; i++)
        dry_run_close(&stage->ranks[i].dry_run);
    free(stage->ranks);
    *stage = (struct stage){0};
}

static double seconds_to_next_gather(struct stage_rank *rank, const struct hardware *h,
                                     const struct step *step)
{
    double seconds = 0;
    for (; rank->next < rank->end && rank->next->kind != OP_GATHER; rank->next++)
        if (rank->next->kind != OP_SEND && rank->next->kind != OP_RECV)
            seconds += op_seconds(h, rank->next, step);
    return seconds;
}

/* Every rank has the same gathers, whatever lies between them. */
static double program_seconds(struct stage *stage, enum decoder_program program,
                              const struct hardware *h, const struct step *step)
{
    struct stage_rank *first = stage->ranks, *end = first + stage->n_ranks;
    for (struct stage_rank *rank = first; rank < end; rank++) {
        const struct program *p = &rank->dry_run.decoder_pass.programs[program];
        rank->next = p->ops;
        rank->end = p->n_ops > 0 ? p->ops + p->n_ops : p->ops;
    }
    for (double seconds = 0;;) {
        double slowest_s = 0;
        for (struct stage_rank *rank = first; rank < end; rank++)
            slowest_s = fmax(slowest_s, seconds_to_next_gather(rank, h, step));
        seconds += slowest_s;
        if (first->next == first->end)
            return seconds;
        seconds += gather_seconds(h, first->next, step, stage->within);
        for (struct stage_rank *rank = first; rank < end; rank++)
            rank->next++;
    }
}

/* The sampler is taken to choose greedily, which is its first program. */
double stage_seconds(struct stage *stage, const struct hardware *h, const struct step *step)
{
    double seconds = h->step_overhead_s + program_seconds(stage, PROGRAM_BODY, h, step);
    struct step rows = {.n_outputs = step->n_outputs};
    if (rows.n_outputs > 0 &&
        stage->ranks[0].dry_run.decoder_pass.programs[PROGRAM_SAMPLER].n_ops > 0)
        seconds += h->step_overhead_s + program_seconds(stage, PROGRAM_HEAD, h, &rows) +
                   program_seconds(stage, PROGRAM_SAMPLER, h, &rows);
    return seconds;
}

double stage_send_seconds(const struct stage *stage, const struct hardware *h,
                          const struct step *step)
{
    const struct program *body = &stage->ranks[0].dry_run.decoder_pass.programs[PROGRAM_BODY];
    return send_seconds(h, &body->ops[body->n_ops - 1], step, stage->to_next);
}
