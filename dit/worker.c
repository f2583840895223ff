#include "dit/worker.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "dit/source/shard_checks.h"
#include "dit/timestep.h"
#include "engine/wiring.h"
#include "model/rows.h"

/* Blocks are compiled first, because smaller programs can then share their scratch. */
static int32_t nth_compiled(const struct dit *dit, int32_t n)
{
    return (PROGRAM_BLOCKS + n) % dit->n_programs;
}

static int64_t compile_bytes(const struct dit *dit, const struct sizer *sizer)
{
    struct program *programs = memory_zeroed((size_t)dit->n_programs, sizeof *programs);
    for (int32_t i = 0; i < dit->n_programs; i++)
        programs[i] = dit->programs[nth_compiled(dit, i)];
    int64_t bytes = sizer->bytes(sizer, programs, dit->n_programs);
    free(programs);
    return bytes;
}

struct dit_budget dit_budget_of(struct dit_source *source, const struct dit_shape *shape,
                                const struct sizer *sizer)
{
    struct dry_run_backend of_weights = backend_dry_run(), of_space = backend_dry_run();
    struct dit_worker w = {0};
    struct error err;
    bool ok = dit_space_open(&w.space, &of_space.backend, shape, &err) &&
              dit_weights_load(&w.weights, w.space.positions, &of_weights.backend, source,
                               &shape->plan, &err);
    assert(ok);
    (void)ok;
    dit_record(&w.dit, shape, &w.weights, &w.space);
    struct dit_budget budget = {of_weights.bytes, of_space.bytes + compile_bytes(&w.dit, sizer)};
    dit_worker_close(&w);
    return budget;
}

static bool check_room(const struct dit_setup *s, struct error *err)
{
    struct dit_budget need = dit_budget_of(s->source, &s->shape, &s->backend->sizer);
    int64_t weights = need.weight_bytes, work = need.work_bytes;
    int64_t room = s->backend->room_bytes(s->backend);
    if (weights + work <= room)
        return true;
    error_input(err,
                "%s needs %s of memory on each rank (weights %s, activations and caches %s), and "
                "%s is free",
                s->source->name, size_text(weights + work).text, size_text(weights).text,
                size_text(work).text, size_text(room).text);
    error_advise(err, "divide the weights with --pp or --tp, or start fewer ranks on each host");
    if (s->backend->room_remedy)
        error_advise(err, "or %s", s->backend->room_remedy);
    return false;
}

/* Collective. */
static bool load_share(struct dit_worker *w, struct error *err)
{
    const struct dit_setup *s = &w->setup;
    struct dit_share share = dit_plan_share(&s->shape.plan, &s->shape.config);
    bool ok = comm_agree(s->comm, dit_source_begin_share(s->source, share, err), err) &&
              shard_checks_share(s->source, s->comm, err) &&
              comm_agree(s->comm,
                         dit_space_open(&w->space, s->backend, &s->shape, err) &&
                             dit_weights_load(&w->weights, w->space.positions, s->backend,
                                              s->source, &s->shape.plan, err),
                         err);
    dit_source_end_share(s->source);
    free(share.tensors);
    if (ok && s->exact_frequencies)
        dit_exact_frequencies(w->weights.freqs, s->shape.config.n_freqs);
    return ok;
}

static size_t modulation_floats(const struct dit_worker *w)
{
    return (size_t)(w->weights.n_blocks * N_BLOCK_MODULATIONS + N_FINAL_MODULATIONS) *
           (size_t)w->space.modulation.stride;
}

static bool compile_programs(struct dit_worker *w, struct error *err)
{
    struct backend *b = w->setup.backend;
    w->step = dit_latent_step(&w->setup.shape);
    w->time_values = memory_zeroed((size_t)max_i32(w->space.waves.stride, w->space.time_mod.stride),
                                   sizeof(float));
    w->modulation = memory_zeroed(modulation_floats(w), sizeof(float));
    w->executables = memory_zeroed((size_t)w->dit.n_programs, sizeof(struct executable *));
    for (int32_t i = 0; i < w->dit.n_programs; i++) {
        int32_t program = nth_compiled(&w->dit, i);
        if (!b->compile(b, &w->executables[program], &w->dit.programs[program], err))
            return false;
    }
    return true;
}

static void prepare_request(struct dit_worker *w)
{
    const struct dit_setup *s = &w->setup;
    struct backend *b = s->backend;
    struct step *step = dit_cond_step(&s->shape);
    struct error err;
    if ((range_has(s->shape.plan.passes, PASS_CONDITIONAL) &&
         !rows_write(b, w->space.cond, s->cond, &err)) ||
        !b->submit(b, w->executables[PROGRAM_PREPARE], step, &err) || !b->wait(b, &err)) {
        error_prefix(&err, "embedding the condition");
        comm_abort(s->comm, &err);
    }
    free(step);
}

bool dit_worker_open(struct dit_worker *w, const struct dit_setup *s, struct error *err)
{
    *w = (struct dit_worker){.setup = *s};
    if (!comm_agree(s->comm, check_room(s, err), err) || !load_share(w, err))
        return false;
    dit_record(&w->dit, &s->shape, &w->weights, &w->space);
    struct layout groups = {dit_group_size(s->shape.plan.layout), s->shape.plan.layout.pp};
    if (!wiring_connect(s->backend, s->comm, s->transport, groups, w->dit.programs,
                        w->dit.n_programs, err) ||
        !comm_agree(s->comm, compile_programs(w, err), err))
        return false;
    prepare_request(w);
    return true;
}

void dit_worker_close(struct dit_worker *w)
{
    free(w->modulation);
    free(w->time_values);
    free(w->step);
    free((void *)w->executables);
    dit_close(&w->dit);
    dit_space_close(&w->space);
    dit_weights_close(&w->weights);
    *w = (struct dit_worker){0};
}

bool dit_worker_run(struct dit_worker *w, int32_t program, struct error *err)
{
    return w->setup.backend->submit(w->setup.backend, w->executables[program], w->step, err);
}

static struct f32_matrix own_rows(const struct dit_worker *w, float *latent)
{
    struct range tokens = w->setup.shape.plan.tokens;
    int32_t width = w->setup.shape.config.latent_dim;
    return (struct f32_matrix){range_size(tokens), width, latent + (int64_t)tokens.begin * width};
}

bool dit_worker_set_point(struct dit_worker *w, float *z, float t, struct error *err)
{
    struct backend *b = w->setup.backend;
    const struct dit_config *c = &w->setup.shape.config;
    const struct dit_space *s = &w->space;
    dit_waves(w->time_values, w->weights.freqs, c->n_freqs, t);
    if (!b->write(b, s->waves.data, w->time_values, 2 * (size_t)c->n_freqs * sizeof(float), err) ||
        !dit_worker_run(w, PROGRAM_TIME, err) ||
        !b->read(b, w->time_values, s->time_mod.data, (size_t)s->time_mod.stride * sizeof(float),
                 err))
        return false;
    dit_modulate(w->modulation, s->modulation.stride, w->time_values, &w->weights, c->dim);
    return b->write(b, s->modulation.data, w->modulation, modulation_floats(w) * sizeof(float),
                    err) &&
           (w->setup.shape.plan.stage > 0 || rows_write(b, s->z, own_rows(w, z), err));
}

bool dit_worker_read_velocity(float *v, struct dit_worker *w, struct error *err)
{
    return rows_read(w->setup.backend, own_rows(w, v), w->space.velocity, err);
}
