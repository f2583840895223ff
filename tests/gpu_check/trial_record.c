#include "tests/gpu_check/trial_record.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "kernels/sample_program.h"
#include "tests/gpu_check/noise.h"

enum { MOST_UNITS = 16, COPY_ALIGNMENT = 256 };

static bool alloc_noise(struct trial *t, struct dev_ptr *out, int64_t bytes, struct error *err)
{
    return noise_alloc(t->backend, t->is_gpu, out, bytes, err);
}

static bool noisy_tensor(struct trial *t, struct tensor *out, int32_t n_rows, int32_t n_columns,
                         struct error *err)
{
    out->stride = (int32_t)(backend_tensor_bytes(1, n_columns) / (int64_t)sizeof(float));
    return alloc_noise(t, &out->data, backend_tensor_bytes(n_rows, n_columns), err);
}

static bool noisy_result(struct trial *t, struct tensor *out, int32_t n_rows, int32_t n_columns,
                         struct error *err)
{
    bool ok = noisy_tensor(t, out, n_rows, n_columns, err);
    t->out = *out;
    t->n_out_rows = n_rows;
    return ok;
}

/* What each of a trial's copies has of its own lies in one allocation. */
static bool alloc_copies(struct trial *t, struct dev_ptr *first, int64_t bytes, struct error *err)
{
    return alloc_noise(t, first, (t->n_copies - 1) * round_up(bytes, COPY_ALIGNMENT) + bytes, err);
}

static void next_copy(struct dev_ptr *p, int64_t bytes)
{
    *p = dev_ptr_at(*p, round_up(bytes, COPY_ALIGNMENT));
}

static bool noisy_norm(struct trial *t, struct norm *norm, struct error *err)
{
    const struct workload *w = t->w;
    *norm = (struct norm){.eps = 1e-5F, .kind = w->is_modulated ? NORM_LAYER : NORM_RMS};
    return alloc_noise(t, &norm->gain, 4L * w->n_columns, err) &&
           (!w->is_modulated || alloc_noise(t, &norm->bias, 4L * w->n_columns, err));
}

static bool record_norms(struct trial *t, struct error *err)
{
    const struct workload *w = t->w;
    struct normalize op = {.n_columns = w->n_columns, .n_runs = w->n_runs};
    int32_t n_out = w->n_runs * (w->kind == OP_NORM ? w->n_columns : 1);
    bool ok = noisy_result(t, &op.out, w->n_tokens, n_out, err) && noisy_norm(t, &op.norm, err);
    for (int32_t i = 0; ok && i < t->n_copies; i++) {
        ok = noisy_tensor(t, &op.in, w->n_tokens, w->n_runs * w->n_columns, err);
        (w->kind == OP_NORM ? op_norm : op_squares)(&t->program, op);
    }
    return ok;
}

static bool record_projections(struct trial *t, struct error *err)
{
    const struct workload *w = t->w;
    struct projection each[MOST_UNITS];
    for (int32_t i = 0; i < MOST_UNITS; i++)
        each[i] = (struct projection){i * w->n_columns, w->n_columns, i * w->n_rows, w->n_rows,
                                      i * projection_lines(w->n_columns, w->n_rows)};
    struct project op = {
        .n_projections = w->n_runs, .most_in = w->n_columns, .most_out = w->n_rows};
    bool ok = noisy_tensor(t, &op.in, w->n_tokens, w->n_runs * w->n_columns, err) &&
              noisy_result(t, &op.out, w->n_tokens, w->n_runs * w->n_rows, err) &&
              backend_upload(t->backend, &op.projections, each, sizeof each, err) &&
              alloc_copies(t, &op.lines, workload_bytes(w), err);
    for (int32_t i = 0; ok && i < t->n_copies; i++, next_copy(&op.lines, workload_bytes(w)))
        op_project(&t->program, op);
    return ok;
}

/* What OP_ROUTE would leave. *n_needed counts the experts up to the last one chosen. */
static bool upload_routing(struct routing *r, int32_t *n_needed, struct backend *b,
                           const struct workload *w, struct error *err)
{
    size_t n_rows = (size_t)w->n_tokens * (size_t)w->n_chosen;
    struct expert_choice *choices = memory_zeroed(n_rows, sizeof *choices);
    int32_t *tokens = memory_zeroed(n_rows, sizeof *tokens), starts[EXPERT_LIMIT + 1] = {0};
    int32_t *n_made = memory_zeroed((size_t)w->n_tokens, sizeof *n_made), row = 0;
    for (int32_t e = 0; e < w->n_experts; starts[++e] = row) {
        for (int32_t token = 0; token < w->n_tokens; token++) {
            if (!workload_chooses(w, token, e))
                continue;
            choices[token * w->n_chosen + n_made[token]++] = (struct expert_choice){row, 0.3F};
            tokens[row++] = token;
            *n_needed = e + 1;
        }
    }
    *r = (struct routing){w->n_experts, w->n_chosen};
    bool ok = backend_upload(b, &r->choices, choices, n_rows * sizeof *choices, err) &&
              backend_upload(b, &r->tokens, tokens, n_rows * sizeof *tokens, err) &&
              backend_upload(b, &r->starts, starts, (w->n_experts + 1) * sizeof *starts, err);
    free(choices);
    free(tokens);
    free(n_made);
    return ok;
}

/* Noise as it is would make NaN of some fp8 codes, and e8m0 scales that overflow a sum. */
static void tame_stored_tile(struct tile_run tile, int32_t index)
{
    struct weight_format f = tile.format;
    struct scale_layout layout = tile_scale_layout(f, tile.n_columns);
    uint8_t *codes = tile.data, *scales = tile.scales;
    for (int64_t i = 0, n = tile_data_bytes(f, tile.n_columns); f.type == DTYPE_FP8 && i < n; i++)
        codes[i] &= 0xF7;
    for (int32_t at = 0; at < layout.zeros_at; at += dtype_bytes(f.scale_type))
        number_store(scales + at, f.scale_type, (float)(1 + scales[at]) / 256);
    if (f.factor)
        tile_run_write_factor(tile, 0, (float)(3 + index % 5));
}

static bool read_noise(struct tile_run out, struct range tiles, void *context, struct error *err)
{
    (void)context, (void)err;
    int64_t data_bytes = tile_data_bytes(out.format, out.n_columns);
    int64_t scale_bytes = tile_scale_bytes(out.format, out.n_columns);
    noise_copy(out.data, tiles.begin * data_bytes, range_size(tiles) * data_bytes);
    noise_copy(out.scales, tiles.begin * scale_bytes, range_size(tiles) * scale_bytes);
    for (int32_t i = 0; !weight_format_is_own(out.format) && i < range_size(tiles); i++)
        tame_stored_tile(tile_run_skip(out, i), tiles.begin + i);
    return true;
}

static bool noisy_weight(struct trial *t, struct weight *out, int32_t n_tiles, struct error *err)
{
    struct backend *b = t->backend;
    const struct workload *w = t->w;
    if (!backend_alloc_weight(b, out, workload_format(w), n_tiles, w->n_columns, err))
        return false;
    if (t->is_faithful)
        return b->load(b, out, (struct range){0, n_tiles}, (struct tile_reader){read_noise}, err);
    return noise_write(b, t->is_gpu, out->data,
                       n_tiles * tile_data_bytes(workload_format(w), w->n_columns), err) &&
           noise_write(b, t->is_gpu, out->scales,
                       n_tiles * tile_scale_bytes(workload_format(w), w->n_columns), err);
}

/* OP_LINEAR or OP_EXPERTS. Experts past the last one chosen need no memory. */
static bool record_products(struct trial *t, struct error *err)
{
    const struct workload *w = t->w;
    struct experts op = {{.then = w->then}, .reads_tokens = w->has_norm};
    struct linear *l = &op.linear;
    struct weight all;
    int32_t n_tiles = w->n_rows / TILE_ROWS, n_needed = 1;
    int32_t n_rows = w->n_tokens * max_i32(w->n_chosen, 1);
    bool has_gate = w->is_modulated && w->then == THEN_ADD;
    bool ok =
        (w->kind == OP_LINEAR || upload_routing(&op.routing, &n_needed, t->backend, w, err)) &&
        noisy_tensor(t, &l->in, op.reads_tokens ? w->n_tokens : n_rows, w->n_columns, err) &&
        noisy_result(t, &l->out, n_rows, w->n_rows >> then_is_gated(w->then), err) &&
        (!w->has_norm || noisy_norm(t, &l->norm, err)) &&
        (!has_gate || alloc_noise(t, &l->gate, 4L * w->n_rows, err)) &&
        noisy_weight(t, &all, t->n_copies * n_needed * n_tiles, err);
    for (int32_t i = 0; ok && i < t->n_copies; i++) {
        int32_t first = i * n_needed * n_tiles;
        l->w = (struct weight){workload_format(w), n_tiles, w->n_columns, weight_tile(&all, first),
                               weight_tile_scales(&all, first)};
        if (w->kind == OP_LINEAR)
            op_linear(&t->program, *l);
        else
            op_experts(&t->program, op);
    }
    return ok;
}

/* OP_ROUTE and OP_MIX read what the op before has just written, so their copies share it. Routing
 * shows in a result only through mixing, so a faithful trial does both. */
static bool record_routes(struct trial *t, struct error *err)
{
    const struct workload *w = t->w;
    struct mix op = {.n_columns = w->n_columns};
    bool ok = upload_routing(&op.routing, &(int32_t){0}, t->backend, w, err) &&
              noisy_tensor(t, &op.in, w->n_tokens * w->n_chosen, w->n_columns, err) &&
              noisy_result(t, &op.out, w->n_tokens, w->n_columns, err);
    struct route route = {op.routing, op.in};
    if (w->n_groups) {
        route = (struct route){op.routing,
                               op.in,
                               true,
                               ROUTE_SIGMOID,
                               .n_groups = w->n_groups,
                               .n_kept_groups = w->n_groups / 2,
                               .n_parts = w->n_columns / w->n_experts};
        ok = ok && alloc_noise(t, &route.bias, 4L * w->n_experts, err);
    }
    for (int32_t i = 0; ok && i < t->n_copies; i++) {
        if (w->kind == OP_ROUTE)
            op_route(&t->program, route);
        if (w->kind == OP_MIX || t->is_faithful)
            op_mix(&t->program, op);
    }
    return ok;
}

/* The copies share the input, which the op before would have just written. The order scatters
 * neighbours all over the row, as act-order does. */
static bool record_reorders(struct trial *t, struct error *err)
{
    const struct workload *w = t->w;
    struct reorder op = {.n_columns = w->n_columns, .reads_tokens = true};
    size_t n = (size_t)max_i32(w->n_experts, 1) * (size_t)w->n_columns;
    int32_t *order = memory_zeroed(n, sizeof *order);
    for (size_t i = 0; i < n; i++)
        order[i] = (int32_t)((i * 7919 + i / w->n_columns) % w->n_columns);
    bool ok = (!w->n_experts || upload_routing(&op.routing, &(int32_t){0}, t->backend, w, err)) &&
              backend_upload(t->backend, &op.order, order, n * sizeof *order, err) &&
              noisy_tensor(t, &op.in, w->n_tokens, w->n_columns, err) &&
              noisy_result(t, &op.out, w->n_tokens * max_i32(w->n_chosen, 1), w->n_columns, err);
    free(order);
    for (int32_t i = 0; ok && i < t->n_copies; i++)
        op_reorder(&t->program, op);
    return ok;
}

static bool record_caps(struct trial *t, struct error *err)
{
    struct cap op = {.n_columns = t->w->n_columns, .limit = 30};
    bool ok = noisy_result(t, &op.x, t->w->n_tokens, op.n_columns, err);
    for (int32_t i = 0; ok && i < t->n_copies; i++)
        op_cap(&t->program, op);
    return ok;
}

/* The result has the scores, and then the ids. The copies share the logits, which the head would
 * have just written. */
static bool record_sampling(struct trial *t, struct error *err)
{
    enum { SCORE_WORDS = sizeof(struct sample_scores) / sizeof(float) };
    const struct workload *w = t->w;
    struct sample op = {.columns = {0, w->n_columns}, .n_members = 1};
    struct tensor out = {0};
    bool ok = noisy_tensor(t, &op.logits, w->n_tokens, w->n_columns, err) &&
              noisy_result(t, &out, 1, w->n_tokens * (SCORE_WORDS + 1), err) &&
              sample_allocate(&op, t->backend, w->n_tokens, err);
    op.scores = out.data;
    op.ids = tensor_from_column(out, w->n_tokens * SCORE_WORDS).data;
    for (int32_t i = 0; ok && i < t->n_copies; i++)
        sample_record(&t->program, op, SAMPLER_SELECTS, NULL);
    return ok;
}

/* Opens all of a stream but its blocks. */
static bool open_stream(struct kv_stream *s, struct backend *b, const struct workload *w,
                        bool is_values, struct error *err)
{
    *s = workload_stream(w, is_values);
    float ones[MOST_UNITS];
    struct kv_unit units[MOST_UNITS];
    for (int32_t i = 0; i < MOST_UNITS; i++) {
        ones[i] = 1;
        units[i] = workload_unit(w, is_values);
        units[i].column = i * units[i].width;
        units[i].offset = i * round_up((int64_t)s->n_pages * units[i].block_bytes, LINE_BYTES);
    }
    return backend_upload(b, &s->scales, ones, sizeof ones, err) &&
           (!kv_is_latent(s) || backend_upload(b, &s->latents.units, units, sizeof units, err));
}

static int64_t stream_bytes(const struct workload *w, bool is_values)
{
    struct kv_stream s = workload_stream(w, is_values);
    int64_t unit_bytes = (int64_t)s.n_pages * workload_unit(w, is_values).block_bytes;
    if (s.has_exponents)
        return s.n_pages * kv_page_bytes(&s) + KV_SLACK_BYTES;
    return kv_count_units(&s) * round_up(unit_bytes, LINE_BYTES) + KV_SLACK_BYTES;
}

/* Latent keys need true angles. */
static bool make_rope(struct trial *t, struct dev_ptr *out, struct error *err)
{
    int32_t half = t->w->head_dim / 2;
    size_t n = 2 * (size_t)t->w->n_keys * (size_t)half;
    if (!t->is_faithful || !t->w->key_width)
        return alloc_noise(t, out, (int64_t)(n * sizeof(float)), err);
    float *table = memory_zeroed(n, sizeof *table);
    for (int64_t position = 0; position < t->w->n_keys; position++) {
        for (int32_t i = 0; i < half; i++) {
            double angle = (double)position * pow(1e4, -(double)i / half);
            table[2 * position * half + i] = (float)cos(angle);
            table[(2 * position + 1) * half + i] = (float)sin(angle);
        }
    }
    bool ok = backend_upload(t->backend, out, table, n * sizeof *table, err);
    free(table);
    return ok;
}

/* With no rotation, appending only reads its rows, so they may overlap and take little memory. */
static bool record_filling(struct trial *t, struct attention op, struct error *err)
{
    int32_t n_key = t->w->n_kv_heads * t->w->head_dim, n_rows = t->filling.largest.n_tokens;
    op.rope = (struct dev_ptr){0};
    op.k.stride = TILE_ROWS;
    if (!alloc_noise(t, &op.k.data, 4 * ((int64_t)n_rows * TILE_ROWS + 2L * n_key), err))
        return false;
    op.q = op.k;
    op.v = tensor_from_column(op.k, n_key);
    op_append(&t->filling, op);
    return true;
}

static bool record_attention(struct trial *t, struct error *err)
{
    const struct workload *w = t->w;
    int32_t n_query = w->n_heads * w->head_dim, n_key = w->n_kv_heads * w->head_dim;
    struct attention op = {.q_heads = {0, w->n_heads},
                           .heads_per_kv = w->n_heads / w->n_kv_heads,
                           .n_keys = w->is_full ? w->n_keys : 0,
                           .window = w->window,
                           .rope_dim = w->rope_dim};
    bool ok = open_stream(&op.keys, t->backend, w, false, err) &&
              open_stream(&op.values, t->backend, w, true, err) &&
              noisy_tensor(t, &op.q, w->n_tokens, n_query + 2 * n_key, err) &&
              noisy_result(t, &op.out, w->n_tokens, w->n_heads * attention_out_width(&op), err) &&
              (w->is_full || make_rope(t, &op.rope, err)) &&
              (!w->has_sinks || alloc_noise(t, &op.sinks, 4L * w->n_heads, err)) &&
              (!w->key_width || (alloc_noise(t, &op.key_lifts, 2L * n_key * w->key_width, err) &&
                                 alloc_noise(t, &op.key_means, 4L * n_key, err)));
    op.k = tensor_from_column(op.q, n_query);
    op.v = tensor_from_column(op.k, n_key);
    /* Appending reads no cache, so its copies can share one. */
    bool attends = w->kind == OP_ATTEND;
    ok = ok &&
         (attends ? alloc_copies : alloc_noise)(t, &op.keys.blocks, stream_bytes(w, false), err) &&
         (attends ? alloc_copies : alloc_noise)(t, &op.values.blocks, stream_bytes(w, true), err);
    for (int32_t i = 0; ok && i < t->n_copies; i++) {
        /* The last copy's result is the one that stays. */
        if (t->is_faithful && i == t->n_copies - 1)
            ok = record_filling(t, op, err);
        (attends ? op_attend : op_append)(&t->program, op);
        next_copy(&op.keys.blocks, attends * stream_bytes(w, false));
        next_copy(&op.values.blocks, attends * stream_bytes(w, true));
    }
    return ok;
}

bool trial_record(struct trial *t, struct error *err)
{
    enum op_kind kind = t->w->kind;
    return (kind == OP_LINEAR || kind == OP_EXPERTS ? record_products
            : kind == OP_PROJECT                    ? record_projections
            : kind == OP_REORDER                    ? record_reorders
            : kind == OP_CAP                        ? record_caps
            : kind == OP_SAMPLE                     ? record_sampling
            : kind == OP_ROUTE || kind == OP_MIX    ? record_routes
            : kind == OP_NORM || kind == OP_SQUARES ? record_norms
                                                    : record_attention)(t, err);
}
