/* What happens before what, as warp syncs, fences and flags establish it.
 *
 * Where the memory model is finer, this errs on the side of silence: a fence by one lane counts for
 * its warp, and reading any flag counts as reading the right one. */
#include "tests/gpusim/ptx/machine.h"

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

void order_join(struct view *view, const struct view *other)
{
    for (int32_t i = 0; i < MAX_WARPS; i++)
        view->seen[i] = later(view->seen[i], other->seen[i]);
    view->has_observed |= other->has_observed;
    view->has_acquired |= other->has_acquired;
}

void order_lanes(struct warp *w, uint32_t lanes)
{
    uint64_t now = ++w->machine->clock;
    if (lanes == w->live) {
        w->view.seen[w->index] = now;
        return;
    }
    uint64_t seen[N_LANES] = {0};
    FOR_LANES (lane, lanes) {
        for (int32_t other = 0; other < N_LANES; other++)
            seen[other] = later(seen[other], w->lanes_seen[lane][other]);
        seen[lane] = now;
    }
    FOR_LANES (lane, lanes)
        memcpy(w->lanes_seen[lane], seen, sizeof seen);
}

static void release(struct warp *w, bool is_block_scope)
{
    struct machine *m = w->machine;
    w->view_at_fence = w->view;
    w->view_at_fence.seen[w->index] = ++m->clock;
    for (uint32_t i = 0; i < m->n_warps && !is_block_scope; i++)
        m->fenced[i] = later(m->fenced[i], later(m->last_barrier, w->view_at_fence.seen[i]));
}

void order_fence(struct warp *w, bool is_block_scope)
{
    w->view.has_acquired |= w->view.has_observed && !is_block_scope;
    release(w, is_block_scope);
}

void order_strong_read(struct warp *w, const struct instruction *in, bool is_global)
{
    /* A warp's own fence does not stand in for bar.warp.sync. */
    uint64_t own = w->view.seen[w->index];
    order_join(&w->view, &w->machine->released);
    w->view.seen[w->index] = own;
    w->has_polled = true;
    if (is_global && !(in->flags & BLOCK_SCOPE)) {
        w->view.has_observed = true;
        w->view.has_acquired |= (in->flags & ACQUIRES) != 0;
    }
}

void order_strong_write(struct warp *w, const struct instruction *in, bool is_global)
{
    struct machine *m = w->machine;
    if (in->flags & RELEASES)
        release(w, in->flags & BLOCK_SCOPE);
    order_join(&m->released, &w->view_at_fence);
    if (is_global && !(in->flags & BLOCK_SCOPE))
        memcpy(m->published, m->fenced, sizeof m->published);
}
