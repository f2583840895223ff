#include "tests/gpu_check/trial.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "tests/gpu_check/noise.h"
#include "tests/gpu_check/trial_record.h"

enum { MAX_COPIES = 256 };

int32_t trial_count_copies(const struct workload *w, int32_t working_set_mb)
{
    return (int32_t)min_i64(ceil_div((int64_t)working_set_mb << 20, workload_bytes(w)), MAX_COPIES);
}

/* The workload's step, or one that brings all of each sequence's keys. */
static struct step *make_step(const struct workload *w, bool fills)
{
    int32_t n_pages = (int32_t)ceil_div(w->n_keys, PAGE_TOKENS);
    struct step counts = {w->n_seqs, fills ? w->n_seqs * w->n_keys : w->n_tokens, 0,
                          w->n_seqs * n_pages};
    counts.n_outputs = w->kind == OP_SAMPLE ? w->n_tokens : 0;
    counts.n_words = counts.n_outputs * SAMPLE_ROW_WORDS;
    struct step *step = memory_zeroed(1, step_bytes(&counts));
    *step = counts;
    for (int32_t row = 0; row < step->n_outputs; row++) {
        step_sample_rows(step)[row] = w->sampling;
        step_sample_rows(step)[row].noise_key[0] = (uint32_t)row;
    }
    for (int32_t s = 0, token = 0; s < w->n_seqs; s++) {
        struct range positions = fills ? (struct range){0, w->n_keys} : workload_positions(w, s);
        step_seqs(step)[s] =
            (struct step_seq){token, range_size(positions), positions.begin, s * n_pages};
        token += range_size(positions);
    }
    for (int32_t page = 0; page < step->n_pages; page++)
        step_pages(step)[page] = page;
    return step;
}

bool trial_compile(struct trial *t, struct error *err)
{
    return t->backend->compile(t->backend, &t->executable, &t->program, err);
}

bool trial_open(struct trial *t, struct error *err)
{
    struct backend *b = t->backend;
    struct step *fill = make_step(t->w, true);
    struct executable *filler = NULL;
    t->step = make_step(t->w, false);
    t->program = (struct program){.largest = *t->step, .max_positions = t->w->n_keys};
    t->filling = (struct program){.largest = *fill, .max_positions = t->w->n_keys};
    bool ok = trial_record(t, err) &&
              (t->filling.n_ops == 0 ||
               (b->compile(b, &filler, &t->filling, err) && b->submit(b, filler, fill, err))) &&
              trial_compile(t, err);
    free(fill);
    return ok;
}

void trial_close(struct trial *t)
{
    program_close(&t->program);
    program_close(&t->filling);
    free(t->step);
    *t = (struct trial){0};
}

bool trial_result(float *result, struct trial *t, struct error *err)
{
    struct backend *b = t->backend;
    size_t bytes = trial_result_floats(t) * sizeof *result;
    return noise_write(b, t->is_gpu, t->out.data, (int64_t)bytes, err) &&
           b->submit(b, t->executable, t->step, err) && b->read(b, result, t->out.data, bytes, err);
}

bool trial_repeat(bool *differs, float *room, struct trial *t, const float *want, int32_t n_runs,
                  struct error *err)
{
    bool ok = true;
    *differs = false;
    for (int32_t i = 0; ok && i < n_runs; i++) {
        ok = trial_result(room, t, err);
        *differs |= ok && memcmp(room, want, trial_result_floats(t) * sizeof *room) != 0;
    }
    return ok;
}
