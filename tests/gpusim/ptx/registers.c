/* Writes to part of a warp, and the undefined bits of registers.
 *
 * Compilers move, select and compute with undefined values, and load shared memory ahead of the
 * test that guards it. So undefined bits travel with the data, and are a fault only where they
 * matter: in an address, a branch, or a store to global memory. */
#include "tests/gpusim/ptx/lanes.h"

/* clang-format off */
#define BITS_4(n) 1U << (n), 2U << (n), 4U << (n), 8U << (n)
static const lane_row lane_bits = {BITS_4(0),  BITS_4(4),  BITS_4(8),  BITS_4(12),
                                   BITS_4(16), BITS_4(20), BITS_4(24), BITS_4(28)};
/* clang-format on */

VECTORISED static uint32_t gather_bits(const uint32_t *predicate)
{
    uint32_t lanes = 0;
    for (int32_t lane = 0; lane < N_LANES; lane++)
        lanes |= predicate[lane] & lane_bits[lane];
    return lanes;
}

uint32_t row_lanes(const uint32_t *predicate)
{
    return gather_bits(predicate);
}

VECTORISED static void blend(uint32_t *restrict row, const uint32_t *restrict values,
                             uint32_t lanes)
{
    for (int32_t lane = 0; lane < N_LANES; lane++)
        row[lane] = pick_bits((lanes & lane_bits[lane]) != 0, values[lane], row[lane]);
}

void slot_write(struct warp *w, int32_t slot, const uint32_t *values, uint32_t lanes)
{
    blend(w->rows[slot], values, lanes);
    w->tainted[slot] &= ~lanes;
}

uint32_t slot_unknown_bits(const struct warp *w, int32_t slot, uint32_t lane)
{
    if (!(w->tainted[slot] >> lane & 1))
        return 0;
    return w->origins[slot].in ? w->unknown[slot][lane] : UINT32_MAX;
}

struct origin slot_origin(const struct warp *w, const struct instruction *in, int32_t slot)
{
    return w->origins[slot].in ? w->origins[slot] : (struct origin){in, FROM_REGISTER};
}

void slot_taint(struct warp *w, int32_t slot, uint32_t lane, uint32_t bits, struct origin origin)
{
    if (!bits)
        return;
    if (!w->origins[slot].in)
        memset(w->unknown[slot], 0xFF, sizeof(lane_row));
    w->origins[slot] = origin;
    w->unknown[slot][lane] = bits;
    w->tainted[slot] |= 1U << lane;
}

void fault_undefined(const struct warp *w, const struct instruction *in, int32_t slot,
                     uint32_t lane, const char *use)
{
    static const char *const sources[] = {
        [FROM_REGISTER] = "a never-written register",
        [FROM_SHARED] = "never-written shared memory",
        [FROM_LOCAL] = "never-written local memory",
        [FROM_ABSENT_LANE] = "a lane that is missing from a shuffle",
    };
    struct origin origin = slot_origin(w, in, slot);
    fault_fill(w, in, lane, "an undefined value is used as %s; line %d, `%.*s`, read it from %s",
               use, origin.in->line, (int)strcspn(origin.in->text, ";\n"), origin.in->text,
               sources[origin.source]);
}

/* Runs the instruction with its undefined bits all clear, all set, and set in every other source.
 * The bits of a result that change are those that depend on them. */
static void trace_bits(struct warp *w, const struct instruction *in, lane_row *changed)
{
    lane_row values[MAX_SOURCES], unknown[MAX_SOURCES], first[MAX_RESULTS];
    for (int32_t i = 0; i < in->n_sources; i++) {
        memcpy(values[i], source_row(w, in, i), sizeof(lane_row));
        memset(unknown[i], 0, sizeof(lane_row));
        FOR_LANES (lane, w->tainted[in->sources[i]])
            unknown[i][lane] = slot_unknown_bits(w, in->sources[i], lane);
    }
    for (int32_t trial = 0; trial < 3; trial++) {
        for (int32_t i = 0; i < in->n_sources; i++) {
            uint32_t fill = truth(trial == 2 ? i % 2 : trial), *row = slot_row(w, in->sources[i]);
            for (int32_t lane = 0; lane < N_LANES; lane++)
                row[lane] = (values[i][lane] & ~unknown[i][lane]) | (fill & unknown[i][lane]);
        }
        in->compute(w, in);
        for (int32_t i = 0; i < in->n_results; i++) {
            const uint32_t *row = w->rows[in->results[i]];
            if (trial == 0) {
                memcpy(first[i], row, sizeof(lane_row));
                memset(changed[i], 0, sizeof(lane_row));
            }
            for (int32_t lane = 0; lane < N_LANES; lane++)
                changed[i][lane] |= first[i][lane] ^ row[lane];
        }
    }
}

void compute_carefully(struct warp *w, const struct instruction *in, uint32_t lanes)
{
    const int32_t n_results = in->n_results;
    lane_row old[MAX_RESULTS], changed[MAX_RESULTS];
    struct origin origin = {0};
    uint32_t tainted = 0;
    for (int32_t i = 0; i < in->n_sources; i++) {
        uint32_t here = w->tainted[in->sources[i]] & lanes;
        origin = here && !tainted ? slot_origin(w, in, in->sources[i]) : origin;
        tainted |= here;
    }
    for (int32_t i = 0; i < n_results; i++)
        memcpy(old[i], w->rows[in->results[i]], sizeof(lane_row));
    bool traces = tainted && in->flags & MOVES_BITS;
    if (traces)
        trace_bits(w, in, changed);
    else
        in->compute(w, in);

    uint32_t held = (uint32_t)low_bits(in->result_bits);
    for (int32_t i = 0; i < n_results; i++) {
        int32_t slot = in->results[i];
        blend(w->rows[slot], old[i], ~lanes);
        w->tainted[slot] &= ~lanes;
        FOR_LANES (lane, traces ? lanes : tainted)
            slot_taint(w, slot, lane, traces ? changed[i][lane] & held : held, origin);
    }
}
