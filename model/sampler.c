#include "model/sampler.h"

bool sampler_pass_record(struct sampler_pass *out, struct backend *b, struct tensor logits,
                         struct cut vocab, struct dev_ptr ids, struct dev_ptr scores,
                         const struct step *largest, struct error *err)
{
    *out = (struct sampler_pass){.n_members = vocab.n_members};
    struct sample op = {.ids = ids,
                        .scores = scores,
                        .logits = own(logits, vocab),
                        .columns = own_columns(vocab),
                        .self = vocab.self,
                        .n_members = vocab.n_members};
    if (!sample_allocate(&op, b, largest->n_outputs, err))
        return false;
    for (int32_t i = 0; i < N_SAMPLER_PROGRAMS; i++) {
        out->programs[i].largest =
            (struct step){.n_outputs = largest->n_outputs, .n_words = largest->n_words};
        sample_record(&out->programs[i], op, (enum sampler_program)i, &out->arena);
    }
    return true;
}

int32_t sampler_pass_choose(const struct sampler_pass *pass, const struct step *step)
{
    return (int32_t)sample_program_for(step, pass->n_members);
}

void sampler_pass_close(struct sampler_pass *pass)
{
    for (int32_t i = 0; i < N_SAMPLER_PROGRAMS; i++)
        program_close(&pass->programs[i]);
    arena_close(&pass->arena);
    *pass = (struct sampler_pass){0};
}
