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
        dry_run.weight_bytes + kv.factor_bytes,
        kv.bytes_per_token * PAGE_TOKENS * limits_pages(&s->limits),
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

/* Collective if the setup has a comm. */
static bool fits(const struct worker_setup *s, const struct sizer *sizer, int64_t room_bytes)
{
    bool fits_here = budget_total(budget_of(s, sizer)) <= room_bytes;
    return s->comm ? comm_least(s->comm, fits_here) : fits_here;
}

/* The need can fall as the cache grows, where the head comes to share the body's scratch. So the
 * ranks try each size together, and keep only one that they have tried. */
int32_t budget_most_pages(const struct worker_setup *setup, const struct sizer *sizer,
                          int64_t room_bytes, struct range pages)
{
    struct worker_setup trial = *setup;
    while (range_size(pages) > 1) {
        trial.limits.max_pages = pages.begin + range_size(pages) / 2;
        if (fits(&trial, sizer, room_bytes))
            pages.begin = trial.limits.max_pages;
        else
            pages.end = trial.limits.max_pages;
    }
    return pages.begin;
}

static bool check_room(const struct worker_setup *s, struct error *err)
{
    struct worker_setup least = *s;
    least.limits.max_pages = limits_fewest_pages(&s->limits);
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

bool budget_fit_cache(struct worker_setup *s, struct error *err)
{
    const struct sizer *sizer = &s->backend->sizer;
    int64_t room = s->backend->room_bytes(s->backend), n_wanted = limits_pages(&s->limits);
    if (fits(s, sizer, room))
        return true;
    if (!comm_agree(s->comm, check_room(s, err), err))
        return false;
    struct range pages = {limits_fewest_pages(&s->limits), (int32_t)min_i64(n_wanted, INT32_MAX)};
    s->limits.max_pages = budget_most_pages(s, sizer, room, pages);
    log_info("memory leaves room to cache %" PRId64 " of %" PRId64
             " tokens, so fewer sequences run at once",
             limits_pages(&s->limits) * PAGE_TOKENS, n_wanted * PAGE_TOKENS);
    return true;
}
