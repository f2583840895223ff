#include "tests/gpu_check/trial.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

enum { NOISE_BYTES = 4 << 20, MOST_UNITS = 16 };

/* Zeros would flatter the GPU, which draws less power for them and so clocks higher. */
static const uint16_t *noise(void)
{
    static uint16_t values[NOISE_BYTES / 2];
    for (int32_t i = values[0] ? COUNT_OF(values) : 0; i < COUNT_OF(values); i++)
        values[i] = bf16_from_f32((float)(2 * random_unit(1, (uint64_t)i) - 1));
    return values;
}

static void fill_with_noise(void *out, int64_t bytes)
{
    for (int64_t at = 0; at < bytes; at += NOISE_BYTES)
        memcpy((char *)out + at, noise(), (size_t)min_i64(NOISE_BYTES, bytes - at));
}

bool alloc_noise(struct backend *b, struct dev_ptr *out, int64_t bytes, struct error *err)
{
    bool ok = b->alloc(b, out, bytes, err);
    for (int64_t at = 0; ok && at < bytes; at += NOISE_BYTES)
        ok = b->write(b, dev_ptr_at(*out, at), noise(), (size_t)min_i64(NOISE_BYTES, bytes - at),
                      err);
    return ok;
}

static bool noisy_tensor(struct tensor *t, struct backend *b, int32_t n_rows, int32_t n_columns,
                         struct error *err)
{
    t->stride = (int32_t)(backend_tensor_bytes(1, n_columns) / (int64_t)sizeof(float));
    return alloc_noise(b, &t->data, backend_tensor_bytes(n_rows, n_columns), err);
}

static bool read_noise(void *data, void *scales, struct range tiles, void *context,
                       struct error *err)
{
    (void)err;
    const struct weight *w = context;
    fill_with_noise(data, range_size(tiles) * tile_data_bytes(w->type, w->n_columns));
    fill_with_noise(scales, range_size(tiles) * tile_scale_bytes(w->type, w->n_columns));
    return true;
}

static bool noisy_norm(struct norm *norm, struct backend *b, const struct workload *w,
                       struct error *err)
{
    *norm = (struct norm){.eps = 1e-5F, .kind = w->is_modulated ? NORM_LAYER : NORM_RMS};
    return alloc_noise(b, &norm->gain, 4L * w->n_columns, err) &&
           (!w->is_modulated || alloc_noise(b, &norm->bias, 4L * w->n_columns, err));
}

static bool record_norms(struct program *p, struct backend *b, const struct workload *w,
                         int32_t n_copies, struct error *err)
{
    struct normalize op = {.n_columns = w->n_columns, .n_runs = w->n_runs};
    bool ok = noisy_tensor(&op.out, b, w->n_tokens, w->n_runs * w->n_columns, err) &&
              noisy_norm(&op.norm, b, w, err);
    for (int32_t i = 0; ok && i < n_copies; i++) {
        ok = noisy_tensor(&op.in, b, w->n_tokens, w->n_runs * w->n_columns, err);
        (w->kind == OP_NORM ? op_norm : op_squares)(p, op);
    }
    return ok;
}

static bool record_projections(struct program *p, struct backend *b, const struct workload *w,
                               int32_t n_copies, struct error *err)
{
    struct projection each[MOST_UNITS];
    for (int32_t i = 0; i < MOST_UNITS; i++)
        each[i] = (struct projection){i * w->n_columns, w->n_columns, i * w->n_rows, w->n_rows,
                                      i * projection_lines(w->n_columns, w->n_rows)};
    struct project op = {
        .n_projections = w->n_runs, .most_in = w->n_columns, .most_out = w->n_rows};
    bool ok = noisy_tensor(&op.in, b, w->n_tokens, w->n_runs * w->n_columns, err) &&
              noisy_tensor(&op.out, b, w->n_tokens, w->n_runs * w->n_rows, err) &&
              backend_upload(b, &op.projections, each, sizeof each, err);
    for (int32_t i = 0; ok && i < n_copies; i++) {
        ok = alloc_noise(b, &op.lines, workload_bytes(w), err);
        op_project(p, op);
    }
    return ok;
}

static bool record_linears(struct program *p, struct backend *b, const struct workload *w,
                           int32_t n_copies, struct error *err)
{
    struct linear op = {.then = w->then};
    struct range tiles = {0, w->n_rows / TILE_ROWS};
    bool ok =
        noisy_tensor(&op.in, b, w->n_tokens, w->n_columns, err) &&
        noisy_tensor(&op.out, b, w->n_tokens, w->n_rows, err) &&
        (!w->has_norm || noisy_norm(&op.norm, b, w, err)) &&
        (!w->is_modulated || w->then != THEN_ADD || alloc_noise(b, &op.gate, 4L * w->n_rows, err));
    for (int32_t i = 0; ok && i < n_copies; i++) {
        ok = backend_alloc_weight(b, &op.w, w->type, tiles.end, w->n_columns, err) &&
             b->load(b, &op.w, tiles, (struct tile_reader){read_noise, &op.w}, err);
        op_linear(p, op);
    }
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

/* Noise needs no reordering, and experts past the last one chosen need no memory. */
static bool record_experts(struct program *p, struct backend *b, const struct workload *w,
                           int32_t n_copies, struct error *err)
{
    struct experts op = {{.w = {w->type, w->n_rows / TILE_ROWS, w->n_columns}, .then = w->then},
                         .reads_tokens = w->has_norm};
    struct linear *l = &op.linear;
    int32_t n_needed = 0, n_rows = w->n_tokens * w->n_chosen;
    bool ok = upload_routing(&op.routing, &n_needed, b, w, err) &&
              noisy_tensor(&l->in, b, op.reads_tokens ? w->n_tokens : n_rows, w->n_columns, err) &&
              noisy_tensor(&l->out, b, n_rows, w->n_rows, err) &&
              (!w->has_norm || noisy_norm(&l->norm, b, w, err));
    int32_t n_tiles = n_needed * l->w.n_tiles;
    for (int32_t i = 0; ok && i < n_copies; i++) {
        ok = alloc_noise(b, &l->w.data, n_tiles * tile_data_bytes(w->type, w->n_columns), err) &&
             alloc_noise(b, &l->w.scales, n_tiles * tile_scale_bytes(w->type, w->n_columns), err);
        op_experts(p, op);
    }
    return ok;
}

/* OP_ROUTE and OP_MIX read what the op before has just written, so their copies share it. */
static bool record_routes(struct program *p, struct backend *b, const struct workload *w,
                          int32_t n_copies, struct error *err)
{
    struct mix op = {.n_columns = w->n_columns};
    bool ok = upload_routing(&op.routing, &(int32_t){0}, b, w, err) &&
              noisy_tensor(&op.in, b, w->n_tokens * w->n_chosen, w->n_columns, err) &&
              noisy_tensor(&op.out, b, w->n_tokens, w->n_columns, err);
    for (int32_t i = 0; ok && i < n_copies; i++) {
        if (w->kind == OP_ROUTE)
            op_route(p, (struct route){op.routing, op.in});
        else
            op_mix(p, op);
    }
    return ok;
}

/* All but the blocks. */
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

static bool alloc_blocks(struct kv_stream *s, struct backend *b, struct kv_unit unit,
                         struct error *err)
{
    int64_t unit_bytes = round_up((int64_t)s->n_pages * unit.block_bytes, LINE_BYTES);
    return alloc_noise(b, &s->blocks, kv_count_units(s) * unit_bytes + KV_SLACK_BYTES, err);
}

static bool record_attention(struct program *p, struct backend *b, const struct workload *w,
                             int32_t n_copies, struct error *err)
{
    int32_t n_query = w->n_heads * w->head_dim, n_key = w->n_kv_heads * w->head_dim;
    struct attention op = {.q_heads = {0, w->n_heads},
                           .heads_per_kv = w->n_heads / w->n_kv_heads,
                           .n_keys = w->is_full ? w->n_keys : 0,
                           .window = w->window};
    bool ok = open_stream(&op.keys, b, w, false, err) && open_stream(&op.values, b, w, true, err) &&
              noisy_tensor(&op.q, b, w->n_tokens, n_query + 2 * n_key, err) &&
              noisy_tensor(&op.out, b, w->n_tokens, w->n_heads * attention_out_width(&op), err) &&
              (w->is_full || alloc_noise(b, &op.rope, 4L * w->n_keys * w->head_dim, err)) &&
              (!w->key_width || (alloc_noise(b, &op.key_lifts, 2L * n_key * w->key_width, err) &&
                                 alloc_noise(b, &op.key_means, 4L * n_key, err)));
    op.k = tensor_from_column(op.q, n_query);
    op.v = tensor_from_column(op.k, n_key);
    for (int32_t i = 0; ok && i < n_copies; i++) {
        /* Appending reads no cache, so its copies can share one. */
        if (i == 0 || w->kind == OP_ATTEND)
            ok = alloc_blocks(&op.keys, b, workload_unit(w, false), err) &&
                 alloc_blocks(&op.values, b, workload_unit(w, true), err);
        (w->kind == OP_ATTEND ? op_attend : op_append)(p, op);
    }
    return ok;
}

static struct step *make_step(const struct workload *w)
{
    int32_t n_pages = (int32_t)ceil_div(w->n_keys, PAGE_TOKENS), n_tokens = w->n_tokens / w->n_seqs;
    struct step counts = {w->n_seqs, w->n_tokens, 0, w->n_seqs * n_pages};
    struct step *step = memory_zeroed(1, step_bytes(&counts));
    *step = counts;
    for (int32_t s = 0; s < w->n_seqs; s++)
        step_seqs(step)[s] = (struct step_seq){s * n_tokens, n_tokens,
                                               max_i32(w->n_keys - n_tokens, 0), s * n_pages};
    for (int32_t page = 0; page < step->n_pages; page++)
        step_pages(step)[page] = page;
    return step;
}

bool trial_open(struct trial *trial, struct backend *b, const struct workload *w, int32_t n_copies,
                struct error *err)
{
    *trial = (struct trial){.step = make_step(w)};
    trial->program = (struct program){.largest = *trial->step, .max_positions = w->n_keys};
    bool is_norm = w->kind == OP_NORM || w->kind == OP_SQUARES;
    return (w->kind == OP_LINEAR    ? record_linears
            : w->kind == OP_PROJECT ? record_projections
            : w->kind == OP_EXPERTS ? record_experts
            : w->n_experts > 0      ? record_routes
            : is_norm               ? record_norms
                                    : record_attention)(&trial->program, b, w, n_copies, err) &&
           b->compile(b, &trial->executable, &trial->program, err);
}

void trial_close(struct trial *trial)
{
    program_close(&trial->program);
    free(trial->step);
    *trial = (struct trial){0};
}
