/* A case's cache on a back end. */
#include "tests/conformance/attention.h"

struct loaded_stream attention_stream(struct rig *rig, const struct attention_problem *p,
                                      enum role role, struct range kv_heads)
{
    const struct latent_problem *latents = &p->latents[role];
    struct loaded_stream l = {
        {role_type(p, role), range_size(kv_heads), role_dim(p, role), p->n_pages}};
    struct kv_stream *s = &l.stream;
    l.units.begin = l.units.end = unit_of(p, role, kv_heads.begin);
    if (s->n_heads > 0)
        l.units.end = unit_of(p, role, kv_heads.end - 1) + 1;
    size_t n = (size_t)range_size(l.units);
    l.layout = arena_take(&rig->arena, n, sizeof *l.layout);
    float *scales = arena_take(&rig->arena, n, sizeof *scales);
    int64_t bytes = 0;
    int32_t widest = 0;
    for (int32_t i = 0, unit = l.units.begin; unit < l.units.end; i++, unit++) {
        int32_t width = unit_width(p, role, unit), n_top = unit_top(p, role, unit);
        int32_t block_bytes =
            kv_latent_block_bytes(s->type, width, n_top, latents->top_bits, latents->bottom_bits);
        l.layout[i] = (struct kv_unit){width, n_top, l.n_columns, block_bytes, bytes};
        l.n_columns += is_latent(p, role) ? (int32_t)round_up(width, LATENT_ALIGN) : width;
        bytes += round_up((int64_t)block_bytes * p->n_pages, LINE_BYTES);
        scales[i] = attention_scale(p, role, unit);
        widest = max_i32(widest, width);
    }
    s->has_exponents = has_exponents(p, role);
    if (s->has_exponents)
        bytes = kv_page_bytes(s) * p->n_pages;
    s->scales = rig_upload(rig, scales, n * sizeof *scales);
    rig->ok =
        rig->ok && rig->backend->alloc(rig->backend, &s->blocks, bytes + KV_SLACK_BYTES, &rig->err);
    if (is_latent(p, role))
        s->latents = (struct kv_latents){rig_upload(rig, l.layout, n * sizeof *l.layout),
                                         (int32_t)n,
                                         widest,
                                         max_i32(latents->heads_per_unit, 1),
                                         latents->top_bits,
                                         latents->bottom_bits};
    return l;
}

void attention_load_lifts(struct attention *op, struct rig *rig, const struct attention_problem *p,
                          const struct loaded_stream *keys)
{
    size_t n_codes = (size_t)keys->n_columns * p->head_dim;
    size_t n_means = (size_t)range_size(keys->units) * p->head_dim;
    uint16_t *codes = arena_take(&rig->arena, n_codes, sizeof *codes);
    float *means = arena_take(&rig->arena, n_means, sizeof *means);
    for (int32_t at = 0; at < (int32_t)n_means; at++) {
        int32_t head = keys->units.begin + at / p->head_dim, row = at % p->head_dim;
        const struct kv_unit *unit = &keys->layout[at / p->head_dim];
        uint16_t *out =
            codes + unit->column * p->head_dim + row * round_up(unit->width, LATENT_ALIGN);
        for (int32_t i = 0; i < unit->width; i++)
            out[i] = (lift_type(p) == DTYPE_F16 ? f16_from_f32
                                                : bf16_from_f32)(key_lift(p, head, row, i));
        means[at] = key_mean(head, row);
    }
    op->key_lifts = rig_upload(rig, codes, n_codes * sizeof *codes);
    op->key_means = rig_upload(rig, means, n_means * sizeof *means);
}
