/* Shared memory, and the checker of its races.
 *
 * A cell remembers the last write and the reads since. It stands for 16 bytes until a narrower
 * access splits it into four cells of 4 bytes, and those into cells of one. So the check is exact
 * to the byte, and yet a row of ldmatrix costs one cell. */
#include <stdlib.h>

#include "tests/gpusim/ptx/access.h"
#include "tests/gpusim/ptx/lanes.h"

enum { N_LEVELS = 3, NOBODY = -1 };
enum cell_flag { SPLIT = 1, PENDING = 2, UNDEFINED = 4, STRONG_WRITE = 8, WEAK_READ = 16 };

/* The readers are among the named lanes of the named warps; `read_at` is the latest's time. */
struct cell {
    uint64_t written_at, read_at;
    uint32_t reader_warps, reader_lanes;
    uint16_t writer;
    uint8_t flags;
};

enum action { READ, WRITE, END_COPY };

struct visit {
    struct warp *w;
    const struct instruction *in;
    struct cell *cells[N_LEVELS];
    uint64_t now, block_began, last_barrier;
    uint32_t lane, address;
    uint32_t unknown_bytes; /* found by a read */
    uint8_t flags;          /* for a write to leave behind */
    bool is_strong;
};

ALWAYS_INLINE uint32_t cell_shift(int32_t level)
{
    return 4 - 2 * (uint32_t)level;
}

void shared_close(struct machine *m)
{
    free(m->shared);
    for (int32_t level = 0; level < N_LEVELS; level++)
        free(m->cells[level]);
}

void shared_fit(struct machine *m, uint32_t bytes)
{
    m->shared_bytes = bytes;
    if (bytes <= m->shared_capacity)
        return;
    shared_close(m);
    m->shared_capacity = (bytes + 4095) / 4096 * 4096;
    m->shared = memory_zeroed(m->shared_capacity, 1);
    for (int32_t level = 0; level < N_LEVELS; level++)
        m->cells[level] =
            memory_zeroed(m->shared_capacity >> cell_shift(level), sizeof(struct cell));
}

/* Whether an access since the last block-wide barrier happens before this one. */
ALWAYS_INLINE bool precedes(const struct visit *v, uint64_t time, uint32_t warp, uint32_t lane)
{
    const struct warp *w = v->w;
    return time < w->view.seen[warp] ||
           (warp == w->index && (lane == v->lane || time < w->lanes_seen[v->lane][lane]));
}

/* A thread, or for another warp its first thread, whose read does not happen before this access. */
ALWAYS_INLINE int32_t unordered_reader(const struct visit *v, const struct cell *cell)
{
    FOR_LANES (warp, cell->reader_warps) {
        if (cell->read_at < v->w->view.seen[warp])
            continue;
        FOR_LANES (lane, cell->reader_lanes)
            if (!precedes(v, cell->read_at, warp, lane))
                return (int32_t)(warp * N_LANES + lane);
    }
    return NOBODY;
}

ALWAYS_INLINE bool check_last_write(const struct visit *v, const struct cell *cell, uint32_t at,
                                    enum action action)
{
    const char *verb = action == READ ? "read" : "write";
    if (cell->flags & PENDING && cell->written_at >= v->block_began)
        return fault(v->w, v->in, v->lane,
                     "a %s of shared memory at offset %u before the wait for the cp.async that "
                     "thread %u aimed at it",
                     verb, at, cell->writer);
    if (cell->written_at < v->last_barrier || (v->is_strong && cell->flags & STRONG_WRITE) ||
        precedes(v, cell->written_at, cell->writer / N_LANES, cell->writer % N_LANES))
        return true;
    return fault(v->w, v->in, v->lane,
                 "shared-memory race: a %s at offset %u after a write by thread %u (or its wait "
                 "for a cp.async), with no barrier between",
                 verb, at, cell->writer);
}

ALWAYS_INLINE void read_cell(struct visit *v, struct cell *cell, uint32_t at, uint32_t bytes)
{
    if (cell->written_at < v->block_began || cell->flags & UNDEFINED)
        v->unknown_bytes |= (uint32_t)low_bits(bytes) << (at - v->address);
    if (cell->read_at < v->last_barrier ||
        (cell->read_at != v->now && unordered_reader(v, cell) == NOBODY)) {
        cell->reader_warps = cell->reader_lanes = 0;
        cell->flags &= ~WEAK_READ;
    }
    cell->read_at = v->now;
    cell->reader_warps |= 1U << v->w->index;
    cell->reader_lanes |= 1U << v->lane;
    cell->flags |= v->is_strong ? 0 : WEAK_READ;
}

ALWAYS_INLINE bool write_cell(struct visit *v, struct cell *cell, uint32_t at)
{
    if (cell->read_at >= v->last_barrier && (!v->is_strong || cell->flags & WEAK_READ)) {
        int32_t reader = unordered_reader(v, cell);
        if (reader != NOBODY)
            return fault(v->w, v->in, v->lane,
                         "shared-memory race: a write at offset %u after a read by another thread, "
                         "of warp %d, with no barrier between",
                         at, reader / N_LANES);
    }
    *cell = (struct cell){.written_at = v->now,
                          .writer = (uint16_t)(v->w->index * N_LANES + v->lane),
                          .flags = v->flags};
    return true;
}

ALWAYS_INLINE bool visit_whole(struct visit *v, struct cell *cell, uint32_t at, uint32_t bytes,
                               enum action action)
{
    if (action == END_COPY) {
        cell->written_at = v->now;
        cell->flags &= ~PENDING;
        return true;
    }
    if ((cell->written_at >= v->last_barrier || cell->flags & PENDING) &&
        !check_last_write(v, cell, at, action))
        return false;
    if (action == WRITE)
        return write_cell(v, cell, at);
    read_cell(v, cell, at, bytes);
    return true;
}

ALWAYS_INLINE struct cell *cell_at(const struct visit *v, int32_t level, uint32_t at)
{
    return &v->cells[level][at >> cell_shift(level)];
}

/* A write leaves the four parts of a split cell equal, and so joins them again. */
ALWAYS_INLINE bool visit_word(struct visit *v, uint32_t at, enum action action)
{
    struct cell *cell = cell_at(v, 1, at);
    if (!(cell->flags & SPLIT))
        return visit_whole(v, cell, at, 4, action);
    for (uint32_t byte = at; byte < at + 4; byte++)
        if (!visit_whole(v, cell_at(v, 2, byte), byte, 1, action))
            return false;
    if (action == WRITE)
        *cell = *cell_at(v, 2, at);
    return true;
}

ALWAYS_INLINE void split(struct visit *v, int32_t level, uint32_t at)
{
    struct cell *cell = cell_at(v, level, at);
    if (cell->flags & SPLIT)
        return;
    struct cell *parts = &v->cells[level + 1][(size_t)(at >> cell_shift(level)) * 4];
    parts[0] = parts[1] = parts[2] = parts[3] = *cell;
    cell->flags |= SPLIT;
}

ALWAYS_INLINE bool visit(struct visit *v, uint32_t at, uint32_t width, enum action action)
{
    struct cell *cell = cell_at(v, 0, at);
    if (width == 16 && !(cell->flags & SPLIT))
        return visit_whole(v, cell, at, 16, action);
    split(v, 0, at);
    if (width < 4) {
        split(v, 1, at);
        for (uint32_t byte = at; byte < at + width; byte++)
            if (!visit_whole(v, cell_at(v, 2, byte), byte, 1, action))
                return false;
        return true;
    }
    for (uint32_t word = at; word < at + width; word += 4)
        if (!visit_word(v, word, action))
            return false;
    if (width == 16 && action == WRITE)
        *cell = *cell_at(v, 1, at);
    return true;
}

ALWAYS_INLINE struct visit start_visit(struct warp *w, const struct instruction *in)
{
    const struct machine *m = w->machine;
    return (struct visit){.w = w,
                          .in = in,
                          .cells = {m->cells[0], m->cells[1], m->cells[2]},
                          .now = m->clock,
                          .block_began = m->block_began,
                          .last_barrier = m->last_barrier,
                          .is_strong = in && in->flags & STRONG};
}

ALWAYS_INLINE bool load_lanes(struct access *a, struct visit *v, uint32_t lanes, uint32_t width)
{
    const uint8_t *shared = v->w->machine->shared;
    FOR_LANES (lane, lanes) {
        uint32_t at = (uint32_t)a->addresses[lane];
        v->lane = lane;
        v->address = at;
        v->unknown_bytes = 0;
        if (!visit(v, at, width, READ))
            return false;
        if (v->unknown_bytes)
            access_set_unknown(a, lane, v->unknown_bytes);
        copy_bytes(a->data + (size_t)lane * width, shared + at, width);
    }
    return true;
}

bool shared_load(struct access *a, struct warp *w, const struct instruction *in, uint32_t lanes)
{
    struct visit v = start_visit(w, in);
    return a->width == 16 ? load_lanes(a, &v, lanes, 16) : load_lanes(a, &v, lanes, a->width);
}

static bool store(struct access *a, struct warp *w, const struct instruction *in, uint32_t lanes,
                  uint8_t flags)
{
    struct visit v = start_visit(w, in);
    uint8_t *shared = w->machine->shared;
    const uint32_t width = a->width;
    FOR_LANES (lane, lanes) {
        uint32_t at = (uint32_t)a->addresses[lane], unknown = access_unknown_bytes(a, lane);
        uint32_t step = unknown == 0 || unknown == low_bits(width) ? width : 1;
        v.lane = lane;
        for (uint32_t i = 0; i < width; i += step) {
            v.flags = flags | (unknown >> i & 1 ? UNDEFINED : 0);
            if (!visit(&v, at + i, step, WRITE))
                return false;
        }
        copy_bytes(shared + at, a->data + (size_t)lane * width, width);
    }
    return true;
}

bool shared_store(struct access *a, struct warp *w, const struct instruction *in, uint32_t lanes)
{
    return store(a, w, in, lanes, in->flags & STRONG ? STRONG_WRITE : 0);
}

bool shared_begin_copy(struct access *a, struct warp *w, const struct instruction *in,
                       uint32_t lanes)
{
    return store(a, w, in, lanes, PENDING);
}

void shared_end_copy(struct warp *w, const struct pending_copy *copy, uint32_t lanes)
{
    struct visit v = start_visit(w, NULL);
    FOR_LANES (lane, lanes)
        visit(&v, copy->addresses[lane], copy->width, END_COPY);
}
