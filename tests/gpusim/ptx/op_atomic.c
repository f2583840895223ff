/* atom and red. The lanes of a warp take their turns in ascending order. */
#include "tests/gpusim/ptx/access.h"
#include "tests/gpusim/ptx/decoder.h"
#include "tests/gpusim/ptx/lanes.h"

enum operation { ADD, MIN, MAX, AND, OR, XOR, INC, DEC, EXCHANGE, COMPARE_AND_SWAP };

static uint64_t add_floats(enum type whole, uint64_t a, uint64_t b, bool flushes)
{
    const struct instruction rules = {.flags = flushes ? FLUSHES : 0};
    enum type type = type_element(whole);
    uint64_t result = 0;
    for (uint32_t shift = 0; shift < type_bits(whole); shift += type_bits(type)) {
        double sum =
            float_source(&rules, type, a >> shift) + float_source(&rules, type, b >> shift);
        result |= float_result(&rules, type, sum) << shift;
    }
    return result;
}

static uint64_t update(const struct instruction *in, uint64_t old, uint64_t b, uint64_t c,
                       bool is_global)
{
    bool is_less = in->type & SIGNED_TYPES ? (int64_t)old < (int64_t)b : old < b;
    switch (in->variant) {
    case ADD:
        return in->type & FLOAT_TYPES ? add_floats(in->type, old, b, is_global && in->type == F32)
                                      : old + b;
    case MIN:
    case MAX:
        return is_less == (in->variant == MIN) ? old : b;
    case AND:
        return old & b;
    case OR:
        return old | b;
    case XOR:
        return old ^ b;
    case INC:
        return old >= b ? 0 : old + 1;
    case DEC:
        return old == 0 || old > b ? b : old - 1;
    case EXCHANGE:
        return b;
    default:
        return old == b ? c : old;
    }
}

/* Operand 0 is the first after the address. */
static uint64_t operand_of(const struct warp *w, const struct instruction *in, int32_t operand,
                           uint32_t lane)
{
    int32_t first = 2 + operand * (in->type & WIDE_TYPES ? 2 : 1);
    return type_extend(in->type,
                       wide(source_row(w, in, first)[lane], source_row(w, in, first + 1)[lane]));
}

static bool update_lane(struct warp *w, const struct instruction *in, uint32_t lane, uint64_t *old)
{
    struct access *a = &w->machine->access;
    if (!access_load(a, w, in, 1U << lane))
        return false;
    if (a->tainted)
        return fault(w, in, lane, "an atomic reads never-written shared memory");
    memcpy(old, access_data(a, lane), a->width);
    uint64_t value = update(in, type_extend(in->type, *old), operand_of(w, in, 0, lane),
                            operand_of(w, in, 1, lane), a->lanes_in[SPACE_GLOBAL] >> lane & 1);
    if (memcmp(&value, old, a->width) != 0)
        w->machine->n_idle_polls = 0;
    memcpy(access_data(a, lane), &value, a->width);
    return access_store(a, w, in, 1U << lane);
}

static bool atomic(struct warp *w, const struct instruction *in, uint32_t lanes)
{
    struct access *a = &w->machine->access;
    lane_row rows[2] = {0};
    if (!access_begin(a, w, in, (struct address_operand){in->space, 0, in->offset}, lanes))
        return false;
    if (a->lanes_in[SPACE_LOCAL])
        return fault(w, in, first_lane(a->lanes_in[SPACE_LOCAL]), "an atomic on local memory");
    FOR_LANES (lane, lanes) {
        uint64_t old = 0;
        if (!update_lane(w, in, lane, &old))
            return false;
        rows[0][lane] = (uint32_t)old;
        rows[1][lane] = (uint32_t)(old >> 32);
    }
    count_access(w->machine, in, a, COUNT_READ | COUNT_WRITE);
    if (in->n_results)
        order_strong_read(w, in, a->lanes_in[SPACE_GLOBAL]);
    order_strong_write(w, in, a->lanes_in[SPACE_GLOBAL]);
    slot_write(w, in->results[0], rows[0], lanes);
    slot_write(w, in->results[1], rows[1], lanes);
    return true;
}

static void decode_atomic(struct decoder *d, uint32_t has_result)
{
    struct instruction *in = d->in;
    bool has_policy = take_memory_modifiers(d);
    in->flags |= STRONG;
    in->variant = need_choice(d, "add min max and or xor inc dec exch cas");
    in->type = take_type(d, BIT_TYPES | INTEGER_TYPES | (in->variant == ADD ? FLOAT_TYPES : 0));
    in->width = (uint8_t)(type_bits(in->type) / 8);
    if (in->type & HALF_TYPES)
        need_choice(d, "noftz");
    if (has_result)
        take_result(d, in->type);
    take_address(d);
    take_sources(d, in->type, in->variant == COMPARE_AND_SWAP ? 2 : 1);
    use_effect(d, atomic);
    if (has_policy)
        skip_operand(d);
}

const struct opcode atomic_opcodes[] = {
    {"atom", decode_atomic, true}, {"red", decode_atomic, false}, {NULL}};
