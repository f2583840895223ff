#include "engine/request.h"

#include <stdlib.h>

#include "base/memory.h"

void request_begin(struct request *r)
{
    r->finish = FINISH_NOT_YET;
    r->sequence.tokens.n = 0;
    for (int32_t i = 0; i < r->n_prompt; i++)
        id_list_push(&r->sequence.tokens, r->prompt[i]);
}

void request_keep_grammar_failure(struct request *r, const struct error *failure)
{
    r->grammar_failure = memory_resize(r->grammar_failure, 1, sizeof *failure);
    *r->grammar_failure = *failure;
}

void request_forget_history(struct request *r)
{
    constraint_close(&r->constraint);
    sampler_close(&r->sampler);
    ngrams_close(&r->drafting.ngrams);
}

void request_close(struct request *r)
{
    request_forget_history(r);
    sequence_close(&r->sequence);
    free(r->grammar_failure);
    r->grammar_failure = NULL;
}
