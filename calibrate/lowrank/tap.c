#include "calibrate/lowrank/tap.h"

#include <stdlib.h>

#include "base/memory.h"
#include "model/rows.h"
#include "model/space.h"

static bool compile(struct slice *slice, const struct worker *w, struct error *err)
{
    struct backend *b = w->setup.backend;
    slice->program.largest = w->decoder_pass.body.largest;
    slice->program.max_positions = w->decoder_pass.body.max_positions;
    return slice->program.n_ops == 0 || b->compile(b, &slice->executable, &slice->program, err);
}

static bool cut_body(struct slice *slice, const struct worker *w, int32_t begin, int32_t end,
                     struct error *err)
{
    slice->program = (struct program){w->decoder_pass.body.ops + begin, end - begin};
    return compile(slice, w, err);
}

/* A gather that is cut as the heads' own is, and so fits the transports' boxes. */
static bool record_spread(struct tap *t, struct error *err)
{
    const struct worker_setup *s = &t->worker->setup;
    if (s->plan.layout.tp == 1)
        return true;
    struct decoder_cuts cuts;
    t->cuts = decoder_cuts_make(&cuts, s->config, &s->plan);
    if (!backend_alloc_tensor(s->backend, &t->spread_tensor, s->limits.max_tokens,
                              s->config->n_heads * s->config->head_dim, err))
        return false;
    op_gather(&t->spread.program, gather_of(t->spread_tensor, cuts.heads));
    return compile(&t->spread, t->worker, err);
}

static float *position_rows(const struct tap *t, int32_t n_columns)
{
    return memory_zeroed((size_t)t->worker->setup.limits.max_positions,
                         (size_t)n_columns * sizeof(float));
}

float *tap_activations(const struct tap *t)
{
    return position_rows(t, t->worker->setup.config->dim);
}

bool tap_open(struct tap *t, struct worker *w, struct error *err)
{
    const struct model_config *config = w->setup.config;
    const struct layer_mark *marks = w->decoder_pass.marks;
    int32_t n_layers = range_size(w->setup.plan.layers);
    *t = (struct tap){.worker = w,
                      .layers = memory_zeroed((size_t)n_layers, sizeof *t->layers),
                      .step = memory_zeroed(1, step_bytes(&w->decoder_pass.body.largest))};
    t->q = position_rows(t, config->n_heads * config->head_dim);
    t->kv[KV_KEYS] = position_rows(t, config->n_kv_heads * config->head_dim);
    t->kv[KV_VALUES] = position_rows(t, config->n_kv_heads * config->head_dim);
    bool ok = cut_body(&t->entry, w, 0, marks[0].first_op, err) &&
              cut_body(&t->exit, w, marks[n_layers].first_op, w->decoder_pass.body.n_ops, err) &&
              (n_layers == 0 || record_spread(t, err));
    for (int32_t i = 0; ok && i < n_layers; i++)
        ok = cut_body(&t->layers[i][0], w, marks[i].first_op, marks[i].append_op, err) &&
             cut_body(&t->layers[i][1], w, marks[i].append_op, marks[i + 1].first_op, err);
    return comm_agree(w->setup.comm, ok, err);
}

void tap_close(struct tap *t)
{
    program_close(&t->spread.program);
    free(t->layers);
    free(t->step);
    free(t->cuts);
    free(t->staging);
    free(t->q);
    free(t->kv[KV_KEYS]);
    free(t->kv[KV_VALUES]);
    *t = (struct tap){0};
}

void tap_select(struct tap *t, const struct sequences *sequences, int32_t index)
{
    int32_t first = index * sequences->size;
    t->ids = sequences->ids + first;
    t->n_positions = min_i32(sequences->size, sequences->n_ids - first);
}

static void require(const struct tap *t, bool ok, struct error *err)
{
    if (ok)
        return;
    error_prefix(err, "calibrating");
    comm_abort(t->worker->setup.comm, err);
}

static void run(const struct tap *t, struct executable *executable, const struct step *step)
{
    struct backend *b = t->worker->setup.backend;
    struct error err;
    require(t, !executable || (b->submit(b, executable, step, &err) && b->wait(b, &err)), &err);
}

/* The first rows of a device's tensor, on the host with the same stride. */
struct view {
    struct tensor tensor;
    float *data;
    size_t n_floats;
};

static struct view view_read(struct tap *t, struct tensor tensor, int32_t n_rows, int32_t n_columns)
{
    size_t n_floats = (size_t)(n_rows - 1) * (size_t)tensor.stride + (size_t)n_columns;
    if (n_floats > t->staging_floats)
        t->staging = memory_resize(t->staging, t->staging_floats = n_floats, sizeof(float));
    struct backend *b = t->worker->setup.backend;
    struct error err;
    require(t, b->read(b, t->staging, tensor.data, n_floats * sizeof(float), &err), &err);
    return (struct view){tensor, t->staging, n_floats};
}

static void view_write(const struct tap *t, struct view view)
{
    struct backend *b = t->worker->setup.backend;
    struct error err;
    require(t, b->write(b, view.tensor.data, view.data, view.n_floats * sizeof(float), &err), &err);
}

static void download(struct tap *t, float *out, int64_t stride, struct tensor tensor,
                     int32_t n_rows, int32_t n_columns)
{
    struct view view = view_read(t, tensor, n_rows, n_columns);
    rows_copy(out, stride, view.data, tensor.stride, n_rows, n_columns);
}

/* Leaves the other columns as they were. */
static void upload(struct tap *t, struct tensor tensor, const float *in, int64_t stride,
                   int32_t n_rows, int32_t n_columns)
{
    struct view view = view_read(t, tensor, n_rows, n_columns);
    rows_copy(view.data, tensor.stride, in, stride, n_rows, n_columns);
    view_write(t, view);
}

/* Fills the step with the chunk that starts at `first`, and gives its size. Every token is an
 * output, so x has the same rows after the last layer as before it. */
static int32_t make_step(struct tap *t, int32_t first)
{
    int32_t n = min_i32(t->worker->setup.limits.max_tokens, t->n_positions - first);
    *t->step = (struct step){1, n, n, pages_for(first + n)};
    *step_seqs(t->step) = (struct step_seq){0, n, first, 0};
    for (int32_t i = 0; i < n; i++) {
        step_tokens(t->step)[i] = t->ids[first + i];
        step_outputs(t->step)[i] = i;
    }
    for (int32_t page = 0; page < t->step->n_pages; page++)
        step_pages(t->step)[page] = page;
    return n;
}

void tap_enter(struct tap *t, float *x)
{
    int32_t dim = t->worker->setup.config->dim;
    for (int32_t first = 0, n = 0; first < t->n_positions; first += n) {
        n = make_step(t, first);
        run(t, t->entry.executable, t->step);
        download(t, x + (int64_t)first * dim, dim, t->worker->decoder_pass.marks[0].x, n, dim);
    }
}

static struct tensor last_x(const struct tap *t)
{
    return t->worker->decoder_pass.marks[range_size(t->worker->setup.plan.layers)].x;
}

void tap_leave(struct tap *t, const float *x)
{
    int32_t dim = t->worker->setup.config->dim;
    for (int32_t first = 0, n = 0; t->exit.executable && first < t->n_positions; first += n) {
        n = make_step(t, first);
        upload(t, last_x(t), x + (int64_t)first * dim, dim, n, dim);
        run(t, t->exit.executable, t->step);
    }
}

/* Completes the step's rows of a table in which each head serves `n_readers` query heads. A head
 * travels in the columns of those. */
static void spread(struct tap *t, float *rows, int32_t n_readers)
{
    const struct worker_setup *s = &t->worker->setup;
    int32_t d = s->config->head_dim, n_columns = s->config->n_heads * d, n = t->step->n_tokens;
    int32_t stride = t->spread_tensor.stride;
    struct view view = view_read(t, t->spread_tensor, n, n_columns);
    for (int32_t head = s->plan.q_heads.begin; head < s->plan.q_heads.end; head++)
        rows_copy(view.data + head * d, stride, rows + head / n_readers * d, n_columns / n_readers,
                  n, d);
    view_write(t, view);
    run(t, t->spread.executable, t->step);
    view = view_read(t, t->spread_tensor, n, n_columns);
    for (int32_t head = 0; head < s->config->n_heads; head += n_readers)
        rows_copy(rows + head / n_readers * d, n_columns / n_readers, view.data + head * d, stride,
                  n, d);
}

static void observe(struct tap *t, float *table, struct tensor own, struct range own_heads,
                    int32_t n_heads)
{
    const struct model_config *config = t->worker->setup.config;
    int32_t d = config->head_dim;
    float *rows = table + (int64_t)step_seqs(t->step)->first_position * n_heads * d;
    if (range_size(own_heads) > 0)
        download(t, rows + own_heads.begin * d, n_heads * d, own, t->step->n_tokens,
                 range_size(own_heads) * d);
    if (t->spread.executable)
        spread(t, rows, config->n_heads / n_heads);
}

static void apply_edit(struct tap *t, const struct layer_mark *mark, struct tap_edit edit)
{
    const struct worker_setup *s = &t->worker->setup;
    struct range heads = s->plan.kv_heads;
    int32_t d = s->config->head_dim, kv_dim = s->config->n_kv_heads * d;
    struct attention a = {0};
    if (range_size(heads) > 0)
        a = t->worker->decoder_pass.body.ops[mark->append_op].attention;
    if (edit.observe)
        observe(t, t->q, a.q, s->plan.q_heads, s->config->n_heads);
    for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
        struct tensor own = side == KV_KEYS ? a.k : a.v;
        int64_t at = (int64_t)step_seqs(t->step)->first_position * kv_dim + heads.begin * d;
        if (edit.observe)
            observe(t, t->kv[side], own, heads, s->config->n_kv_heads);
        if (edit.kv[side] && range_size(heads) > 0)
            upload(t, own, edit.kv[side] + at, kv_dim, t->step->n_tokens, range_size(heads) * d);
    }
}

void tap_layer(struct tap *t, float *out, const float *in, int32_t layer, struct tap_edit edit)
{
    int32_t dim = t->worker->setup.config->dim, i = layer - t->worker->setup.plan.layers.begin;
    const struct layer_mark *mark = &t->worker->decoder_pass.marks[i];
    for (int32_t first = 0, n = 0; first < t->n_positions; first += n) {
        n = make_step(t, first);
        upload(t, mark[0].x, in + (int64_t)first * dim, dim, n, dim);
        run(t, t->layers[i][0].executable, t->step);
        apply_edit(t, mark, edit);
        run(t, t->layers[i][1].executable, t->step);
        download(t, out + (int64_t)first * dim, dim, mark[1].x, n, dim);
    }
}

void tap_finish(struct tap *t, float *x, int32_t layer)
{
    for (; layer < t->worker->setup.plan.layers.end; layer++)
        tap_layer(t, x, x, layer, (struct tap_edit){0});
    tap_leave(t, x);
}

int32_t tap_logit_rows(const struct tap *t)
{
    return t->worker->decoder_pass.head.largest.n_outputs;
}

void tap_logits(struct tap *t, float *out, const float *x, int32_t n_rows, int32_t stride)
{
    struct worker *w = t->worker;
    const struct model_config *config = w->setup.config;
    upload(t, last_x(t), x, (int64_t)stride * config->dim, n_rows, config->dim);
    *w->head_step = (struct step){.n_outputs = n_rows};
    for (int32_t i = 0; i < n_rows; i++)
        step_outputs(w->head_step)[i] = i;
    run(t, w->head, w->head_step);
    if (out)
        download(t, out, config->vocab_size, w->decoder_pass.logits, n_rows, config->vocab_size);
}
