/* Puts a latent stream's factors on a back end, in the forms that the ops read. */
#include "base/buffer.h"
#include "kv/cache.h"

/* An OP_PROJECT in host memory. */
struct host_project {
    struct project op;
    struct buffer projections, lines;
};

struct host_factors {
    struct host_project down, value_lift;
    struct buffer key_lifts, key_means;
};

/* Appends a matrix [n_out][n_in] and its bias, and gives the first of their lines. */
static int64_t add_lines(struct host_project *d, const float *matrix, const float *bias,
                         int32_t n_in, int32_t n_out)
{
    int64_t first_line = (int64_t)(d->lines.size / LINE_BYTES);
    for (int32_t first = 0; first < n_out; first += TILE_ROWS) {
        for (int32_t in = -1; in < n_in; in++) {
            float line[TILE_ROWS] = {0};
            for (int32_t out = first; out < min_i32(first + TILE_ROWS, n_out); out++)
                line[out - first] = in < 0 ? bias[out] : matrix[(int64_t)out * n_in + in];
            buffer_append(&d->lines, line, sizeof line);
        }
    }
    return first_line;
}

static void add_projection(struct host_project *d, struct projection p)
{
    buffer_append(&d->projections, &p, sizeof p);
    d->op.n_projections++;
    d->op.most_in = max_i32(d->op.most_in, p.n_in);
    d->op.most_out = max_i32(d->op.most_out, p.n_out);
}

/* down * (y - mean) is down * y plus a bias. */
static void add_down(struct host_project *d, const struct factor *f, int32_t in_column,
                     int32_t out_column)
{
    struct buffer bias = {0};
    for (int64_t out = 0; out < f->width; out++) {
        double sum = 0;
        for (int32_t i = 0; i < f->n; i++)
            sum -= (double)f->down[out * f->n + i] * f->mean[i];
        buffer_append(&bias, &(float){(float)sum}, sizeof(float));
    }
    int64_t first_line = add_lines(d, f->down, (const float *)bias.data, f->n, f->width);
    add_projection(d, (struct projection){in_column, f->n, out_column, f->width, first_line});
    buffer_close(&bias);
}

static void add_key_lift(struct host_factors *d, const struct factor *f, enum dtype type)
{
    for (int32_t row = 0; row < f->n; row++) {
        for (int32_t i = 0; i < round_up(f->width, LATENT_ALIGN); i++) {
            float x = i < f->width ? f->up[row * f->width + i] : 0;
            uint16_t code = type == DTYPE_F16 ? f16_from_f32(x) : bf16_from_f32(x);
            buffer_append(&d->key_lifts, &code, sizeof code);
        }
    }
    buffer_append(&d->key_means, f->mean, (size_t)f->n * sizeof *f->mean);
}

/* Each query head lifts its sum with its own KV head's rows. */
static void add_value_lifts(struct host_project *d, const struct factor *f,
                            const struct projection_source *from, int32_t unit)
{
    const struct model_config *config = from->format->config;
    int32_t n = config->head_dim, heads_per_kv = config->n_heads / config->n_kv_heads;
    int32_t stride = (int32_t)round_up(from->share->stream.latents.widest, LATENT_ALIGN);
    struct range q_heads = from->plan->q_heads;
    for (int32_t i = 0; i < from->share->heads_per_unit; i++) {
        int32_t kv_head = unit * from->share->heads_per_unit + i;
        if (!range_has(from->plan->kv_heads, kv_head))
            continue;
        int64_t line =
            add_lines(d, f->up + (int64_t)i * n * f->width, f->mean + i * n, f->width, n);
        for (int32_t h = 0; h < range_size(q_heads); h++)
            if ((q_heads.begin + h) / heads_per_kv == kv_head)
                add_projection(d, (struct projection){h * stride, f->width, h * n, n, line});
    }
}

static bool add_unit(struct host_factors *d, const struct projection_source *from,
                     int32_t local_unit, struct error *err)
{
    const struct kv_share *share = from->share;
    int32_t unit = share->first_unit + local_unit;
    struct factor f;
    if (!kv_factors_read(&f, from->format->factors, from->layer, from->side, unit, err))
        return false;
    add_down(&d->down, &f, local_unit * f.n, share->units[local_unit].column);
    if (from->side == KV_KEYS)
        add_key_lift(d, &f, share->stream.type);
    else
        add_value_lifts(&d->value_lift, &f, from, unit);
    factor_close(&f);
    return true;
}

static bool upload(struct dev_ptr *out, struct backend *b, const struct buffer *bytes,
                   struct error *err)
{
    return backend_upload(b, out, bytes->data, bytes->size, err);
}

static bool upload_project(struct project *op, struct backend *b, const struct host_project *d,
                           struct error *err)
{
    *op = d->op;
    return upload(&op->projections, b, &d->projections, err) &&
           upload(&op->lines, b, &d->lines, err);
}

bool kv_projections_load(struct kv_layer *kv, struct backend *backend,
                         const struct projection_source *from, struct error *err)
{
    struct host_factors d = {0};
    bool ok = true;
    for (int32_t i = 0; ok && i < from->share->stream.latents.n_units; i++)
        ok = add_unit(&d, from, i, err);
    ok = ok && upload_project(&kv->down[from->side], backend, &d.down, err);
    if (from->side == KV_KEYS)
        ok = ok && upload(&kv->key_lifts, backend, &d.key_lifts, err) &&
             upload(&kv->key_means, backend, &d.key_means, err);
    else
        ok = ok && upload_project(&kv->value_lift, backend, &d.value_lift, err);
    struct buffer *buffers[] = {&d.down.projections, &d.down.lines, &d.value_lift.projections,
                                &d.value_lift.lines, &d.key_lifts,  &d.key_means};
    for (int32_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_close(buffers[i]);
    return ok;
}
