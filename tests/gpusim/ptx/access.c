/* Sends each lane of an access to its state space. Local memory and parameters are handled here. */
#include "tests/gpusim/ptx/access.h"

#include "tests/gpusim/ptx/lanes.h"

static const char *const space_names[] = {"global", "shared", "local", "param"};

struct summary {
    uint64_t any_bits, highest;
};

VECTORISED static struct summary add_offset(uint64_t *restrict addresses,
                                            const uint32_t *restrict low,
                                            const uint32_t *restrict high, uint64_t offset,
                                            uint64_t kept_bits)
{
    uint64_t any_bits = 0, highest = 0;
    for (int32_t lane = 0; lane < N_LANES; lane++) {
        uint64_t address = (wide(low[lane], high[lane]) + offset) & kept_bits;
        addresses[lane] = address;
        any_bits |= address;
        highest = address > highest ? address : highest;
    }
    return (struct summary){any_bits, highest};
}

static void sort_generic(struct access *a, uint32_t lanes)
{
    FOR_LANES (lane, lanes) {
        uint64_t space = (a->addresses[lane] - WINDOWS_BEGIN) >> 32;
        if (space == SPACE_GLOBAL || space >= SPACE_GENERIC)
            space = SPACE_GLOBAL;
        else
            a->addresses[lane] = (uint32_t)(a->addresses[lane] - WINDOW_OF(space));
        a->lanes_in[space] |= 1U << lane;
    }
}

static uint64_t space_bytes(const struct machine *m, enum space space)
{
    return space == SPACE_SHARED  ? m->shared_bytes
           : space == SPACE_LOCAL ? m->kernel->code.local_bytes
           : space == SPACE_PARAM ? m->kernel->signature.param_bytes
                                  : UINT64_MAX;
}

static bool check_each_lane(const struct access *a, struct warp *w, const struct instruction *in)
{
    for (enum space space = SPACE_GLOBAL; space < SPACE_GENERIC; space++) {
        unsigned long long size = space_bytes(w->machine, space);
        FOR_LANES (lane, a->lanes_in[space]) {
            unsigned long long address = a->addresses[lane];
            if (address & (a->width - 1))
                return fault(w, in, lane, "misaligned %u-byte access to %s memory at %#llx",
                             a->width, space_names[space], address);
            if (address + a->width > size)
                return fault(w, in, lane,
                             "out of bounds: %u bytes at offset %d of %s memory, which has %llu",
                             a->width, (int32_t)address, space_names[space], size);
        }
    }
    return true;
}

bool access_begin(struct access *a, struct warp *w, const struct instruction *in,
                  struct address_operand operand, uint32_t lanes)
{
    enum space space = operand.space;
    bool is_wide = space == SPACE_GLOBAL || space == SPACE_GENERIC;
    struct summary all = add_offset(a->addresses, source_row(w, in, operand.source),
                                    source_row(w, in, operand.source + 1), (uint64_t)operand.offset,
                                    is_wide ? UINT64_MAX : UINT32_MAX);
    a->width = in->width;
    a->tainted = 0;
    memset(a->lanes_in, 0, sizeof a->lanes_in);
    if (space == SPACE_GENERIC && all.highest >= WINDOWS_BEGIN) {
        sort_generic(a, lanes);
        return check_each_lane(a, w, in);
    }
    space = is_wide ? SPACE_GLOBAL : space;
    a->lanes_in[space] = lanes;
    /* The summary takes in inactive lanes, so it can only acquit. */
    return (!(all.any_bits & (a->width - 1)) &&
            all.highest + a->width <= space_bytes(w->machine, space)) ||
           check_each_lane(a, w, in);
}

static size_t local_offset(const struct access *a, const struct warp *w, uint32_t lane)
{
    return (size_t)lane * w->machine->kernel->code.local_bytes + a->addresses[lane];
}

bool access_load(struct access *a, struct warp *w, const struct instruction *in, uint32_t lanes)
{
    const uint8_t *params = w->machine->launch->params;
    FOR_LANES (lane, a->lanes_in[SPACE_PARAM] & lanes)
        copy_bytes(access_data(a, lane), params + a->addresses[lane], a->width);
    FOR_LANES (lane, a->lanes_in[SPACE_LOCAL] & lanes) {
        size_t at = local_offset(a, w, lane);
        copy_bytes(access_data(a, lane), w->local + at, a->width);
        for (uint32_t i = 0; i < a->width; i++)
            if (!w->local_is_known[at + i])
                access_set_unknown(a, lane, 1U << i);
    }
    uint32_t shared = a->lanes_in[SPACE_SHARED] & lanes, global = a->lanes_in[SPACE_GLOBAL] & lanes;
    return (!shared || shared_load(a, w, in, shared)) && (!global || global_load(a, w, in, global));
}

bool access_store(struct access *a, struct warp *w, const struct instruction *in, uint32_t lanes)
{
    if (a->lanes_in[SPACE_PARAM] & lanes)
        return fault(w, in, first_lane(a->lanes_in[SPACE_PARAM] & lanes),
                     "a store to a kernel's parameter");
    FOR_LANES (lane, a->lanes_in[SPACE_LOCAL] & lanes) {
        size_t at = local_offset(a, w, lane);
        copy_bytes(w->local + at, access_data(a, lane), a->width);
        for (uint32_t i = 0; i < a->width; i++)
            w->local_is_known[at + i] = !(access_unknown_bytes(a, lane) >> i & 1);
    }
    uint32_t shared = a->lanes_in[SPACE_SHARED] & lanes, global = a->lanes_in[SPACE_GLOBAL] & lanes;
    return (!shared || shared_store(a, w, in, shared)) &&
           (!global || global_store(a, w, in, global));
}
