/* x starts as a token's scaled embedding. Each layer then adds two blocks to it (model/blocks/):
 *
 *   x += norm(attention(norm(x)))
 *   x += norm(mlp(norm(x)))
 *
 * The logits are Whead norm(x), perhaps soft-capped. Every norm is an RMS norm with a gain of its
 * own, and a layer takes only those whose gain it has. A rank makes its own() columns of each
 * product, and a gather brings in the rest. */
#include "model/decoder.h"

#include "model/pass.h"

_Static_assert((int)MAX_HEAD_DIM <= (int)HEAD_DIM_LIMIT, "the kernels run every head that loads");
_Static_assert((int)MAX_EXPERTS <= (int)EXPERT_LIMIT &&
                   (int)MAX_CHOSEN_EXPERTS <= (int)CHOSEN_LIMIT,
               "and every mixture");

/* The sampler's steps have room for this many edits a sequence, on average. */
enum { USUAL_EDITS = 2048 };

static void record_layer(struct pass *f, struct layer l)
{
    *f->mark = (struct layer_mark){f->p->n_ops, .x = f->x.tensor};
    add_attention(f, l);
    if (l.spec->experts.n > 0)
        add_experts(f, l);
    else
        add_mlp(f, l);
    if (l.w->factor.gain.addr)
        op_norm(f->p, (struct normalize){f->x.tensor, f->x.tensor, f->config->dim, 1, l.w->factor});
    f->mark++;
}

/* A token's row comes from the rank that holds that part of the vocabulary. */
static void embed(const struct pass *f, const struct decoder_weights *w)
{
    struct cut vocab = pass_cut(f, NULL, AXIS_VOCAB);
    op_embed(f->p, (struct embed){f->x.tensor, w->embedding, own_columns(vocab), f->chosen});
    op_gather(f->p, (struct gather){f->x.tensor, f->config->dim, GATHER_TOKENS, vocab.columns,
                                    vocab.n_members, .chosen = f->chosen});
    if (w->embedding_scale.gain.addr)
        op_norm(f->p, (struct normalize){f->x.tensor, f->x.tensor, f->config->dim, 1,
                                         w->embedding_scale});
}

static void record_body(struct pass *f, const struct decoder_weights *w,
                        const struct kv_cache *cache)
{
    const struct plan *plan = f->plan;
    bool past_the_layers = plan->layers.begin == f->config->n_layers;
    f->p->rows = past_the_layers ? ROWS_OUTPUTS : ROWS_TOKENS;
    f->x = (struct sum){past_the_layers ? f->s.kept : f->s.x, .is_whole = true};
    f->heads = f->s.heads;

    if (plan->stage == 0)
        embed(f, w);
    else
        op_recv(f->p, f->x.tensor, f->config->dim);
    for (int32_t i = 0, layer = plan->layers.begin; layer < plan->layers.end; i++, layer++)
        record_layer(f, (struct layer){config_layer(f->config, layer), &w->layers[i],
                                       &cache->layers[i], layer == f->config->n_layers - 1});
    pass_complete(f, &f->x);
    *f->mark = (struct layer_mark){f->p->n_ops, .x = f->x.tensor};
    if (plan->stage < plan->layout.pp - 1)
        op_send(f->p, f->x.tensor, f->config->dim);
}

static bool record_head(struct decoder_pass *out, struct pass *f, struct backend *backend,
                        const struct decoder_weights *w, bool whole_logits, struct error *err)
{
    struct cut vocab = pass_cut(f, NULL, AXIS_VOCAB);
    struct program *programs = out->programs;
    programs[PROGRAM_HEAD] = programs[PROGRAM_WHOLE_LOGITS] = (struct program){
        .rows = ROWS_OUTPUTS, .largest = {.n_outputs = out->largest_sampling.n_outputs}};
    if (!backend_alloc_tensor(backend, &out->logits, out->largest_sampling.n_outputs,
                              f->config->vocab_size, err))
        return false;
    f->p = &programs[PROGRAM_HEAD];
    pass_linear(f, (struct linear){own(out->logits, vocab), f->s.kept, w->final_norm, w->head,
                                   .label = LABEL_HEAD});
    if (f->config->logit_cap > 0)
        op_cap(f->p, (struct cap){own(out->logits, vocab), range_size(own_columns(vocab)),
                                  f->config->logit_cap});
    if (whole_logits)
        op_gather(&programs[PROGRAM_WHOLE_LOGITS], gather_of(out->logits, vocab));
    bool ok = sampler_pass_record(&out->sampler, backend, out->logits, vocab, out->results,
                                  dev_ptr_at(out->results, (int64_t)decoder_result_bytes(out, 0)),
                                  &out->largest_sampling, err);
    for (int32_t i = 0; i < N_SAMPLER_PROGRAMS; i++)
        programs[PROGRAM_SAMPLER + i] = out->sampler.programs[i];
    return ok;
}

/* Any one sequence's lists fit, with a mask of allowed ids and one of a grammar, and each row may
 * have a pending token. */
static void size_sampling(struct decoder_pass *out, const struct decoder_limits *limits,
                          int32_t vocab_size)
{
    int32_t n_rows = limits->largest.n_outputs, n_mask_words = mask_words(vocab_size);
    int64_t usual = max_i32(min_i32(USUAL_EDITS, vocab_size) * TOKEN_EDIT_WORDS, n_mask_words);
    out->max_list_words = (int32_t)(vocab_size * TOKEN_EDIT_WORDS + 2 * n_mask_words +
                                    (limits->max_seqs - 1) * usual);
    out->largest_sampling = (struct step){
        .n_outputs = n_rows, .n_words = n_rows * (SAMPLE_ROW_WORDS + 1) + out->max_list_words};
}

static const struct plan *plan_members(struct arena *arena, const struct model_config *config,
                                       const struct plan *plan)
{
    struct layout layout = plan->layout;
    struct plan *members = arena_take(arena, (size_t)layout.tp, sizeof *members);
    for (int32_t i = 0; i < layout.tp; i++)
        members[i] = plan_make(config, layout, layout_ordered_rank(layout, plan->stage, i));
    return members;
}

bool decoder_pass_record(struct decoder_pass *out, struct backend *backend,
                         const struct model_config *config, const struct plan *plan,
                         const struct decoder_weights *weights, const struct kv_cache *cache,
                         const struct decoder_limits *limits, struct error *err)
{
    *out =
        (struct decoder_pass){.programs[PROGRAM_BODY] = {.largest = limits->largest,
                                                         .max_positions = limits->max_positions}};
    size_sampling(out, limits, config->vocab_size);
    struct arena *arena = &out->arena;
    struct cut cuts[MAX_LAYER_KINDS][N_TENSOR_AXES] = {0};
    struct pass f = {&out->programs[PROGRAM_BODY],      config, plan,
                     plan_members(arena, config, plan), arena,  cuts};
    f.mark = out->marks = arena_take(arena, (size_t)range_size(plan->layers) + 1, sizeof *f.mark);
    if (!pass_allocate(&f, backend, &cache->totals, weights->has_column_orders, err) ||
        !backend->alloc(backend, &out->results,
                        (int64_t)decoder_result_bytes(out, limits->largest.n_outputs), err))
        return false;
    f.chosen = out->results;
    out->heads = pass_cut(&f, config->kinds, AXIS_ATTENDED);
    out->dim = pass_cut(&f, NULL, AXIS_DIM);
    record_body(&f, weights, cache);
    return plan->stage < plan->layout.pp - 1 ||
           record_head(out, &f, backend, weights, limits->whole_logits, err);
}

void decoder_pass_close(struct decoder_pass *pass)
{
    for (int32_t i = 0; i < PROGRAM_SAMPLER; i++)
        program_close(&pass->programs[i]);
    sampler_pass_close(&pass->sampler);
    arena_close(&pass->arena);
    *pass = (struct decoder_pass){0};
}
