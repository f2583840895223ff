/* ldmatrix and mma.sync. */
#include "tests/gpusim/ptx/access.h"
#include "tests/gpusim/ptx/decoder.h"
#include "tests/gpusim/ptx/lanes.h"
#include "tests/gpusim/ptx/mma.h"

/* The first source of each operand. */
enum { A = 0, B = 4, C = 6 };

/* `type` is A's, and `variant` B's. `width` is the number of halves of k. */
static void multiply(struct warp *w, const struct instruction *in)
{
    struct mma_tile tile;
    struct mma mma = {in->type, in->variant, in->width, w->machine->launch->arch, {0}, &tile, 1};
    for (int32_t i = 0; i < 4; i++) {
        mma.a[i] = source_row(w, in, A + i);
        tile.c[i] = source_row(w, in, C + i);
        tile.d[i] = w->rows[in->results[i]];
    }
    for (int32_t j = 0; j < 2; j++)
        tile.b[j] = source_row(w, in, B + j);
    mma_multiply(&mma);
}

/* The smaller shape of a type has only the first half of k, so zeros stand for the second. */
static void take_factor(struct decoder *d, int32_t n_given, int32_t n_sources)
{
    take_source_vector(d, B32, n_given);
    for (int32_t i = n_given; i < n_sources; i++)
        add_constant(d, B32, 0);
}

static void decode_mma(struct decoder *d, uint32_t which)
{
    (void)which;
    struct instruction *in = d->in;
    int32_t shape = need_choice(d, "m16n8k8 m16n8k16 m16n8k32");
    need_choice(d, "row");
    need_choice(d, "col");
    enum type sum = take_type(d, (shape > 0 ? S32 : 0) | (shape < 2 ? F32 : 0));
    bool has_bytes = sum == S32;
    int32_t n_halves = shape > has_bytes ? 2 : 1;
    in->type = take_type(d, has_bytes ? S8 | U8 : F16 | BF16);
    in->variant = take_type(d, has_bytes ? S8 | U8 : in->type);
    take_type(d, sum);
    in->width = (uint8_t)n_halves;
    in->flags |= MOVES_BITS;
    take_result_vector(d, sum, 4);
    take_factor(d, 2 * n_halves, B - A);
    take_factor(d, n_halves, C - B);
    take_source_vector(d, sum, 4);
    need_whole_warp(d);
    use_functions(d, multiply, NULL);
}

/* Half h of a lane's register j is element `at` of the row that lane `owner` names. */
struct place {
    uint32_t owner, at;
};

ALWAYS_INLINE struct place place_of(bool transposes, uint32_t j, uint32_t lane, uint32_t h)
{
    uint32_t g = lane / 4, other = lane % 4 * 2 + h;
    return (struct place){8 * j + (transposes ? other : g), transposes ? g : other};
}

static void taint_matrix(struct warp *w, const struct instruction *in, const struct access *a,
                         uint32_t j)
{
    for (uint32_t lane = 0; lane < N_LANES; lane++) {
        uint32_t bytes = 0;
        for (uint32_t h = 0; h < 2; h++) {
            struct place place = place_of(in->flags & TRANSPOSES, j, lane, h);
            bytes |= (access_unknown_bytes(a, place.owner) >> 2 * place.at & 3) << 2 * h;
        }
        slot_taint(w, in->results[j], lane, bits_of_bytes(bytes), (struct origin){in, FROM_SHARED});
    }
}

/* Only the lanes that name a row need a good address. */
static bool load_matrices(struct warp *w, const struct instruction *in, uint32_t lanes)
{
    struct access *a = &w->machine->access;
    uint32_t owners = (uint32_t)low_bits(8 * in->n_results);
    if (!access_begin(a, w, in, (struct address_operand){in->space, 0, in->offset}, owners))
        return false;
    if (a->lanes_in[SPACE_SHARED] != owners)
        return fault(w, in, first_lane(owners & ~a->lanes_in[SPACE_SHARED]),
                     "out of bounds: ldmatrix of an address outside shared memory");
    if (!shared_load(a, w, in, owners))
        return false;
    count_access(w->machine, in, a, COUNT_READ);
    for (uint32_t j = 0; j < in->n_results; j++) {
        lane_row row;
        mma_spread_matrix(row, access_data(a, 8 * j), in->flags & TRANSPOSES);
        slot_write(w, in->results[j], row, lanes);
        if (a->tainted)
            taint_matrix(w, in, a, j);
    }
    return true;
}

static void decode_ldmatrix(struct decoder *d, uint32_t which)
{
    (void)which;
    struct instruction *in = d->in;
    need_choice(d, "m8n8");
    take_type(d, B16);
    take_flag(d, "trans", TRANSPOSES);
    in->space = take_modifier(d, "shared shared::cta") ? SPACE_SHARED : SPACE_GENERIC;
    in->width = 16;
    take_result_vector(d, B32, 1 << need_choice(d, "x1 x2 x4"));
    take_address(d);
    use_effect(d, load_matrices);
    need_whole_warp(d);
}

const struct opcode tensor_opcodes[] = {{"mma", decode_mma}, {"ldmatrix", decode_ldmatrix}, {NULL}};
