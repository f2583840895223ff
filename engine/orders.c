#include "engine/orders.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"

/* The start of a message. It goes on with those of the order's two steps that it launches. */
struct header {
    enum { MESSAGE_DISMISS, MESSAGE_LAUNCH, MESSAGE_COLLECT } kind;
    int32_t is_draft, gathers_logits;
    int32_t n_left; /* the launched steps that may be left uncollected */
    int32_t has_step, has_sampling;
};

static bool is_first_rank(const struct worker *w)
{
    return comm_self(w->setup.comm)->world_rank == 0;
}

static _Noreturn void fail(const struct worker *w, int64_t step, struct error *err)
{
    error_prefix(err, "%sstep %" PRId64, w->is_draft ? "the draft model's " : "", step);
    comm_abort(w->setup.comm, err);
}

static bool submit_head(struct worker *w, enum decoder_program program, int32_t n_rows,
                        struct error *err)
{
    *w->head_step = (struct step){.n_outputs = n_rows};
    return w->setup.backend->submit(w->setup.backend, w->executables[program], w->head_step, err);
}

/* Whole logits are read at once, because the sampler may overwrite them. */
static bool gather_logits(struct worker *w, struct landing *landing, int32_t n_rows,
                          struct error *err)
{
    struct backend *b = w->setup.backend;
    size_t n = (size_t)w->setup.config->vocab_size;
    bool ok = submit_head(w, PROGRAM_WHOLE_LOGITS, n_rows, err);
    if (!is_first_rank(w))
        return ok;
    if (n_rows > landing->n_logits_rows) {
        landing->logits = memory_resize(landing->logits, (size_t)n_rows, n * sizeof(float));
        landing->n_logits_rows = n_rows;
    }
    for (int32_t row = 0; ok && row < n_rows; row++)
        ok = b->read(b, landing->logits + (size_t)row * n,
                     tensor_at_row(w->decoder_pass.logits, row), n * sizeof(float), err);
    return ok;
}

static bool submit_sampler(struct worker *w, const struct step *sampling, struct error *err)
{
    int32_t program = PROGRAM_SAMPLER + sampler_pass_choose(&w->decoder_pass.sampler, sampling);
    return w->setup.backend->submit(w->setup.backend, w->executables[program], sampling, err);
}

/* One copy brings the ids, and the scores up to the last row that has any. */
static size_t count_result_bytes(const struct worker *w, const struct step *sampling)
{
    int32_t n_scored = sampling->n_outputs;
    while (n_scored > 0 && step_sample_rows(sampling)[n_scored - 1].n_top == NO_SCORES)
        n_scored--;
    return n_scored > 0 ? decoder_result_bytes(&w->decoder_pass, n_scored)
                        : (size_t)sampling->n_outputs * sizeof(int32_t);
}

static bool is_last_stage(const struct worker *w)
{
    return w->setup.plan.stage == w->setup.plan.layout.pp - 1;
}

static void launch_model(struct worker *w, const struct step *step, bool gathers_logits)
{
    struct backend *b = w->setup.backend;
    struct landing *landing = &w->landings[w->n_launched % MOST_LAUNCHED];
    struct error err;
    bool ok = b->submit(b, w->executables[PROGRAM_BODY], step, &err);
    if (ok && is_last_stage(w) && step->n_outputs > 0)
        ok = submit_head(w, PROGRAM_HEAD, step->n_outputs, &err) &&
             (!gathers_logits || gather_logits(w, landing, step->n_outputs, &err));
    if (!ok)
        fail(w, w->n_launched, &err);
}

/* A step counts as launched once this has followed launch_model(). */
static void launch_sampler(struct worker *w, const struct step *sampling)
{
    struct backend *b = w->setup.backend;
    struct landing *landing = &w->landings[w->n_launched % MOST_LAUNCHED];
    const struct plan *plan = &w->setup.plan;
    struct error err;
    bool ok = !is_last_stage(w) || sampling->n_outputs == 0 || submit_sampler(w, sampling, &err);
    if (ok && w->clipping.peaks.table)
        ok = b->start_download(b, &landing->peaks, w->cache.peaks,
                               kv_cache_peak_bytes(&w->cache, plan), &err);
    if (!ok || !b->start_download(b, &landing->results, w->decoder_pass.results,
                                  is_first_rank(w) ? count_result_bytes(w, sampling) : 0, &err))
        fail(w, w->n_launched, &err);
    w->n_launched++;
}

/* Collective, but only the first rank waits. It learns whether fixed fp8 scales have clipped a key
 * or a value on any of the ranks, and logs the first clipping. */
static bool check_clipping(struct worker *w, struct download *peaks, struct error *err)
{
    const struct worker_setup *s = &w->setup;
    struct clipping *c = &w->clipping;
    if (!c->peaks.table)
        return true;
    if (!s->backend->finish_download(s->backend, peaks, err))
        return false;
    kv_cache_spread_peaks(&c->peaks, &w->cache, &s->plan, peaks->bytes);
    struct saturation found = kv_peaks_saturation(&c->peaks, s->kv.scales);
    if (!is_first_rank(w))
        return comm_report(s->comm, &found, sizeof found, err);

    bool had_clipped = c->worst.n_layers > 0;
    for (int32_t rank = 0; rank < comm_size(s->comm); rank++) {
        if (rank > 0 && !comm_take_report(s->comm, rank, &found, sizeof found, err))
            return false;
        if (found.n_layers > 0 && found.excess > c->worst.excess)
            c->worst = found;
    }
    if (!had_clipped && c->worst.n_layers > 0)
        kv_saturation_warn(c->worst, "has begun to saturate");
    return true;
}

static const struct landing *collect(struct worker *w)
{
    struct backend *b = w->setup.backend;
    struct landing *landing = &w->landings[w->n_collected % MOST_LAUNCHED];
    struct error err;
    if (!b->finish_download(b, &landing->results, &err) ||
        !check_clipping(w, &landing->peaks, &err))
        fail(w, w->n_collected, &err);
    w->n_collected++;
    return landing;
}

static void post(struct worker *w, struct header header, const struct step_order *order)
{
    if (comm_size(w->setup.comm) == 1)
        return;
    header.is_draft = w->is_draft;
    buffer_truncate(&w->message, 0);
    buffer_append(&w->message, &header, sizeof header);
    if (header.has_step)
        buffer_append(&w->message, order->step, step_bytes(order->step));
    if (header.has_sampling)
        buffer_append(&w->message, order->sampling, step_bytes(order->sampling));
    /* Each stage may be a step behind, and a step may take two messages. */
    struct error err;
    if (!comm_post(w->setup.comm, w->message.data, w->message.size,
                   2 * (w->setup.plan.layout.pp + 1), &err))
        comm_abort(w->setup.comm, &err);
}

static void post_parts(struct worker *w, const struct step_order *order, bool has_step,
                       bool has_sampling)
{
    post(w,
         (struct header){MESSAGE_LAUNCH, .gathers_logits = order->gathers_logits,
                         .n_left = order->overlaps, has_step, has_sampling},
         order);
    if (order->overlaps && has_step)
        launch_model(w, order->step, order->gathers_logits);
    if (order->overlaps && has_sampling)
        launch_sampler(w, order->sampling);
}

void order_post(struct worker *w, const struct step_order *order)
{
    post_parts(w, order, true, !order->samples_later);
}

void order_post_sampling(struct worker *w, const struct step_order *order)
{
    post_parts(w, order, false, true);
}

/* The other ranks collect a step that overlaps when they launch the next, or else when told. */
struct step_results order_collect(struct worker *w, const struct step_order *order)
{
    if (!order->overlaps) {
        launch_model(w, order->step, order->gathers_logits);
        launch_sampler(w, order->sampling);
    } else if (w->n_launched == w->n_collected + 1) {
        post(w, (struct header){MESSAGE_COLLECT}, NULL);
    }
    const struct landing *landing = collect(w);
    const char *bytes = landing->results.bytes;
    return (struct step_results){
        (const int32_t *)bytes,
        (const struct sample_scores *)(bytes + decoder_result_bytes(&w->decoder_pass, 0)),
        landing->logits};
}

void worker_dismiss(struct worker *w)
{
    post(w, (struct header){MESSAGE_DISMISS}, NULL);
}

static void obey(struct worker *w, const struct header *header)
{
    const struct step *next = (const struct step *)(header + 1);
    if (header->has_step) {
        launch_model(w, next, header->gathers_logits);
        next = (const struct step *)((const char *)next + step_bytes(next));
    }
    if (header->has_sampling)
        launch_sampler(w, next);
    while (w->n_launched - w->n_collected > header->n_left)
        collect(w);
}

/* Ranks outside the last stage have no part in the draft model, and only pass over its steps. */
void worker_serve(struct worker *w)
{
    const struct program *programs = w->decoder_pass.programs;
    size_t capacity = sizeof(struct header) + step_bytes(&programs[PROGRAM_BODY].largest) +
                      step_bytes(&w->decoder_pass.largest_sampling),
           n = 0;
    struct header *header = memory_zeroed(1, capacity);
    for (;;) {
        struct error err;
        if (!comm_take(w->setup.comm, header, capacity, &n, &err)) {
            error_prefix(&err, "before step %" PRId64, w->n_launched);
            comm_abort(w->setup.comm, &err);
        }
        if (header->kind == MESSAGE_DISMISS)
            break;
        if (!header->is_draft || w->draft)
            obey(header->is_draft ? w->draft : w, header);
    }
    free(header);
}
