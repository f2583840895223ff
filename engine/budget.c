#include "engine/budget.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/memory.h"
#include "engine/dry_run.h"

static struct budget budget_of_one(const struct worker_setup *s, const struct sizer *sizer)
{
    struct dry_run dry_run;
    dry_run_open(&dry_run, s);
    struct kv_totals kv = kv_totals_of(&s->kv, &s->plan);
    struct budget budget = {
        dry_run.weight_bytes + kv.factor_bytes, worker_cache_bytes(s),
        dry_run.activation_bytes + kv.table_bytes +
            sizer->bytes(sizer, dry_run.decoder_pass.programs, N_DECODER_PROGRAMS)};
    dry_run_close(&dry_run);
    return budget;
}

struct budget budget_of(const struct worker_setup *s, const struct sizer *sizer)
{
    struct budget own = budget_of_one(s, sizer);
    if (!s->draft)
        return own;
    struct worker_setup setup = worker_draft_setup(s);
    struct budget draft = budget_of_one(&setup, sizer);
    return (struct budget){own.weight_bytes + draft.weight_bytes,
                           own.cache_bytes + draft.cache_bytes, own.work_bytes + draft.work_bytes};
}

struct room {
    const struct worker_setup *setup;
    const struct sizer *sizer;
    int64_t bytes;
};

/* Collective if the setup has a comm. */
static bool fits(const struct limits *limits, const void *context)
{
    const struct room *room = context;
    struct worker_setup s = *room->setup;
    s.limits = *limits;
    bool fits_here = budget_total(budget_of(&s, room->sizer)) <= room->bytes;
    return s.comm ? comm_least(s.comm, fits_here) : fits_here;
}

/* The need can fall as the cache grows, where the head comes to share the body's scratch. So the
 * ranks try each size together, and keep only one that they have tried. */
int64_t budget_most_scale(const struct worker_setup *setup, const struct sizer *sizer,
                          int64_t room_bytes, int64_t begin, int64_t end)
{
    return cache_size_search(&setup->limits, begin, end, fits,
                             &(struct room){setup, sizer, room_bytes});
}

static bool check_room(const struct worker_setup *s, struct error *err)
{
    struct worker_setup least = *s;
    least.limits = cache_size_at(&s->limits, cache_size_least(&s->limits));
    struct budget need = budget_of(&least, &s->backend->sizer);
    int64_t total = budget_total(need);
    int64_t room = s->backend->room_bytes(s->backend);
    if (total <= room)
        return true;
    error_no_room(
        err,
        "%s needs %s of memory on each rank (weights %s, KV cache %s, activations %s), and "
        "%s is free",
        source_name(s->source), size_text(total).text, size_text(need.weight_bytes).text,
        size_text(need.cache_bytes).text, size_text(need.work_bytes).text, size_text(room).text);
    error_advise(err, need.weight_bytes > room
                          ? "spread it over more hosts or devices, or quantise it to int8"
                          : "use --kv-cache-dtype fp8, or fewer or shorter sequences "
                            "(--max-num-seqs, --max-model-len, --max-num-batched-tokens)");
    if (s->backend->room_remedy)
        error_advise(err, "or %s", s->backend->room_remedy);
    return false;
}

static void log_shortage(int64_t n_pages, int64_t n_wanted, const char *where)
{
    if (n_pages < n_wanted)
        log_info("memory leaves room to cache %" PRId64 " of %" PRId64
                 " tokens%s, so fewer sequences run at once",
                 n_pages * PAGE_TOKENS, n_wanted * PAGE_TOKENS, where);
}

bool budget_fit_cache(struct worker_setup *s, struct error *err)
{
    struct limits wanted = s->limits;
    struct room room = {s, &s->backend->sizer, s->backend->room_bytes(s->backend)};
    if (fits(&wanted, &room))
        return true;
    if (!comm_agree(s->comm, check_room(s, err), err))
        return false;
    s->limits = cache_size_at(&wanted, cache_size_search(&wanted, cache_size_least(&wanted),
                                                         cache_size_whole(&wanted), fits, &room));
    log_shortage(limits_pages(&s->limits), limits_pages(&wanted), "");
    struct limits needed = cache_size_needed(&wanted);
    log_shortage(limits_window_pages(&s->limits), limits_window_pages(&needed),
                 " in the layers with a window");
    return true;
}
