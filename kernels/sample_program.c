#include "kernels/sample_program.h"

#include "kernels/sample_notes.h"

enum { NOTE_WORDS = sizeof(union sample_note) / sizeof(float) };

bool sample_allocate(struct sample *op, struct backend *b, int32_t n_rows, struct error *err)
{
    return backend_alloc_tensor(b, &op->spare, n_rows, range_size(op->columns), err) &&
           backend_alloc_tensor(b, &op->notes, n_rows, op->n_members * NOTE_WORDS, err) &&
           backend_alloc_tensor(b, &op->shortlists, n_rows,
                                TILE_ROWS + 2 * sample_shortlist_room(op), err) &&
           b->alloc(b, &op->states, n_rows * (int64_t)sizeof(struct sample_state), err);
}

/* How much of its note a member must send after a phase. */
static size_t note_bytes(enum sampler_program which, int32_t phase)
{
    if (phase == SAMPLE_OFFER)
        return which == SAMPLER_GREEDY  ? offsetof(struct records, tokens[1])
               : which == SAMPLER_DRAWS ? sizeof(struct records)
                                        : sizeof(struct offer_note);
    if (phase == SAMPLE_WEIGH)
        return which >= SAMPLER_WEIGHS ? sizeof(struct mass_note) : 0;
    bool counts = phase >= SAMPLE_COUNT && phase < SAMPLE_OFFER;
    return counts && which == SAMPLER_SELECTS ? KEY_BINS * sizeof(int32_t) : 0;
}

static void gather_notes(struct program *p, const struct sample *op, size_t bytes,
                         struct arena *arena)
{
    struct range *cut = arena_take(arena, (size_t)op->n_members, sizeof *cut);
    for (int32_t m = 0; m < op->n_members; m++)
        cut[m] = (struct range){m * NOTE_WORDS, m * NOTE_WORDS + (int32_t)(bytes / sizeof(float))};
    op_gather(p, (struct gather){
                     .x = op->notes, .by = GATHER_COLUMNS, .cut = cut, .n_members = op->n_members});
}

void sample_record(struct program *p, struct sample op, enum sampler_program which,
                   struct arena *arena)
{
    p->rows = ROWS_OUTPUTS;
    op.phases = (struct range){0, 0};
    for (int32_t phase = 0; phase < N_SAMPLE_PHASES; phase++) {
        size_t bytes = op.n_members > 1 ? note_bytes(which, phase) : 0;
        if (bytes == 0 && phase < SAMPLE_WEIGH)
            continue;
        op.phases = (struct range){op.phases.end, phase + 1};
        op_sample(p, op);
        if (bytes > 0)
            gather_notes(p, &op, bytes, arena);
    }
}

enum sampler_program sample_program_for(const struct step *step, int32_t n_members)
{
    int32_t which = SAMPLER_GREEDY;
    for (int32_t i = 0; n_members > 1 && i < step->n_outputs; i++) {
        const struct sample_row *row = &step_sample_rows(step)[i];
        which = max_i32(which, row_selects(row)  ? SAMPLER_SELECTS
                               : row_weighs(row) ? SAMPLER_WEIGHS
                               : row_draws(row)  ? SAMPLER_DRAWS
                                                 : SAMPLER_GREEDY);
    }
    return (enum sampler_program)which;
}
