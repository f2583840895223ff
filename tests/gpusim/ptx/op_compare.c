/* Comparisons and selection. */
#include "tests/gpusim/ptx/decoder.h"
#include "tests/gpusim/ptx/lanes.h"

/* The low bits of `variant` are the outcomes for which a comparison holds. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8, COMBINE_SHIFT = 4 };
enum combination { ALONE, WITH_AND, WITH_OR, WITH_XOR };

static uint32_t outcome(const struct instruction *in, enum type type, uint64_t a, uint64_t b)
{
    if (type & FLOAT_TYPES) {
        double x = float_source(in, type, a), y = float_source(in, type, b);
        return x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED;
    }
    bool is_less = type & SIGNED_TYPES ? (int64_t)a < (int64_t)b : a < b;
    return is_less ? LESS : a == b ? EQUAL : GREATER;
}

static bool combine(const struct instruction *in, bool holds, uint64_t predicate)
{
    bool other = (predicate != 0) != ((in->flags & NEGATES) != 0);
    switch (in->variant >> COMBINE_SHIFT) {
    case WITH_AND:
        return holds && other;
    case WITH_OR:
        return holds || other;
    case WITH_XOR:
        return holds != other;
    default:
        return holds;
    }
}

/* `shift` picks the element of a pair. */
static bool holds_at(const struct instruction *in, const uint64_t *x, uint32_t shift)
{
    enum type type = type_element(in->source_types[0]);
    return in->variant & outcome(in, type, x[0] >> shift, x[1] >> shift);
}

/* The second predicate is the opposite of the first, or for pairs the upper elements' own. */
static uint64_t set_predicates(const struct instruction *in, const uint64_t *x)
{
    bool first = holds_at(in, x, 0);
    bool second = in->source_types[0] & PAIR_TYPES ? holds_at(in, x, 16) : !first;
    return wide(truth(combine(in, first, x[2])), truth(combine(in, second, x[2])));
}

static uint64_t set_value(const struct instruction *in, const uint64_t *x)
{
    enum type type = type_element(in->type);
    uint64_t yes = type & FLOAT_TYPES ? float_round(type, 1, ROUND_NEAREST, false) : UINT32_MAX;
    uint64_t low = combine(in, holds_at(in, x, 0), x[2]) ? yes : 0;
    if (!(in->source_types[0] & PAIR_TYPES))
        return low;
    return (low & 0xFFFF) | (combine(in, holds_at(in, x, 16), x[2]) ? yes << 16 : 0);
}

ALWAYS_INLINE uint32_t verdict(uint32_t accepted, bool is_less, bool is_equal, bool is_greater)
{
    uint32_t less = truth(is_less), equal = truth(is_equal), greater = truth(is_greater);
    return (less & truth(accepted & LESS)) | (equal & truth(accepted & EQUAL)) |
           (greater & truth(accepted & GREATER)) |
           (~(less | equal | greater) & truth(accepted & UNORDERED));
}

#define COMPARE(x, y) verdict(v, (x) < (y), (x) == (y), (x) > (y))

LANEWISE(setp_u32, COMPARE(a, b))
LANEWISE(setp_s32, COMPARE((int32_t)a, (int32_t)b))
LANEWISE(setp_u16, COMPARE(a << 16, b << 16))
LANEWISE(setp_s16, COMPARE((int32_t)(a << 16), (int32_t)(b << 16)))
LANEWISE(setp_f32, COMPARE(real(a), real(b)))
LANEWISE(setp_u64, pick_bits(b == d, COMPARE(a, c), COMPARE(b, d)))
LANEWISE(setp_s64, pick_bits(b == d, COMPARE(a, c), COMPARE((int32_t)b, (int32_t)d)))

static compute_function *fast_comparison(enum type type)
{
    if (type & FLOAT_TYPES)
        return type == F32 ? setp_f32 : NULL;
    bool is_signed = type & SIGNED_TYPES;
    if (type_bits(type) == 16)
        return is_signed ? setp_s16 : setp_u16;
    if (type_bits(type) == 32)
        return is_signed ? setp_s32 : setp_u32;
    return is_signed ? setp_s64 : setp_u64;
}

static void decode_comparison(struct decoder *d, uint32_t gives_value)
{
    struct instruction *in = d->in;
    int32_t unsigned_form = take_choice(d, "lo ls hi hs");
    /* The list is in the order of the sets of outcomes, from 1 on. */
    in->variant = unsigned_form >= 0
                      ? (uint32_t)(unsigned_form < 2 ? LESS : GREATER) | (unsigned_form & 1) * EQUAL
                      : 1 + need_choice(d, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu");
    enum combination combination = take_choice(d, "and or xor") + 1;
    in->variant |= (uint32_t)combination << COMBINE_SHIFT;
    take_flag(d, "ftz", FLUSHES);
    in->type = gives_value ? take_type(d, U16 | S16 | U32 | S32 | F32 | HALF_TYPES) : PRED;
    enum type type = take_type(d, REGISTER_TYPES | HALF_TYPES);
    take_result_pair(d, in->type);
    take_sources(d, type, 2);
    if (combination != ALONE)
        take_predicate(d);
    bool is_plain = !gives_value && combination == ALONE && in->n_results == 1 && !in->flags;
    use_functions(d, is_plain ? fast_comparison(type) : NULL,
                  gives_value ? set_value : set_predicates);
}

LANEWISE(selp_32, (a & c) | (b & ~c))

static void selp_64(struct warp *w, const struct instruction *in)
{
    const uint32_t *choice = source_row(w, in, 4);
    lane_row out[2];
    for (int32_t half = 0; half < 2; half++) {
        const uint32_t *a = source_row(w, in, half), *b = source_row(w, in, 2 + half);
        for (int32_t lane = 0; lane < N_LANES; lane++)
            out[half][lane] = (a[lane] & choice[lane]) | (b[lane] & ~choice[lane]);
    }
    memcpy(w->rows[in->results[0]], out[0], sizeof(lane_row));
    memcpy(w->rows[in->results[1]], out[1], sizeof(lane_row));
}

static void decode_select(struct decoder *d, uint32_t which)
{
    (void)which;
    enum type type = take_type(d, REGISTER_TYPES);
    d->in->flags |= MOVES_BITS;
    take_result(d, type);
    take_sources(d, type, 2);
    take_source(d, PRED);
    use_functions(d, type & WIDE_TYPES ? selp_64 : selp_32, NULL);
}

const struct opcode compare_opcodes[] = {
    {"setp", decode_comparison, false},
    {"set", decode_comparison, true},
    {"selp", decode_select},
    {NULL},
};
