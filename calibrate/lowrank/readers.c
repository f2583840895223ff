#include "calibrate/lowrank/readers.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

/* A query's scores cost far more than a draw, so few queries get several draws each. */
enum { QUERY_STRIDE = 4, N_DRAWS = 4, BLOCK_QUERIES = 32 };

struct work {
    int32_t d, window;
    const float *rope;
    float *keys;    /* [position][d], rotated */
    float *queries; /* [BLOCK_QUERIES][d], rotated */
    float *scores;  /* [BLOCK_QUERIES][position] */
    double *drawn;  /* [BLOCK_QUERIES][N_DRAWS][d] */
};

/* `way` is 1, or -1 to turn back. */
static void rotate(float *out, const float *in, const struct work *w, int32_t position, float way)
{
    int32_t half = w->d / 2;
    const float *cosines = w->rope + (int64_t)position * w->d, *sines = cosines + half;
    for (int32_t i = 0; i < half; i++) {
        out[i] = in[i] * cosines[i] - in[half + i] * sines[i] * way;
        out[half + i] = in[half + i] * cosines[i] + in[i] * sines[i] * way;
    }
}

/* Replaces the scores of the keys that a query sees, the sink's apart, with running sums of their
 * weights. Gives their share of its attention. */
static double accumulate(float *scores, struct range seen)
{
    int32_t first = max_i32(seen.begin, 1);
    float top = scores[first], total = 0;
    for (int32_t s = first; s < seen.end; s++)
        top = scores[s] > top ? scores[s] : top;
    for (int32_t s = first; s < seen.end; s++)
        scores[s] = total += expf(scores[s] - top);
    return seen.begin > 0 ? 1 : total / (total + exp((double)scores[0] - top));
}

/* The draws are evenly spaced in probability, from a random start. */
static void draw(double *out, const struct work *w, const float *query, const float *sums,
                 struct range seen, double share, double start)
{
    double weight = sqrt(share / N_DRAWS);
    for (int32_t i = 0, s = max_i32(seen.begin, 1); i < N_DRAWS; i++) {
        double target = (i + start) / N_DRAWS * sums[seen.end - 1];
        while (s < seen.end - 1 && sums[s] <= target)
            s++;
        float u[MAX_HEAD_DIM] = {0};
        rotate(u, query, w, s, -1);
        for (int32_t j = 0; j < w->d; j++)
            out[i * w->d + j] = weight * u[j];
    }
}

static void add_query_head(struct readers *r, const struct work *w, const struct layer_hooks *hooks,
                           int32_t head, uint64_t seed)
{
    int32_t d = w->d, n_positions = hooks->n_positions;
    int64_t stride = (int64_t)hooks->worker->setup.config->n_heads * d;
    for (int32_t first = 1 + head % max_i32(min_i32(QUERY_STRIDE, n_positions - 1), 1);
         first < n_positions; first += BLOCK_QUERIES * QUERY_STRIDE) {
        int32_t n = min_i32(BLOCK_QUERIES, (int32_t)ceil_div(n_positions - first, QUERY_STRIDE));
        int32_t n_keys = first + (n - 1) * QUERY_STRIDE + 1;
        for (int32_t i = 0, t = first; i < n; i++, t += QUERY_STRIDE)
            rotate(w->queries + i * d, hooks->q + t * stride + head * d, w, t, 1);
        lapack.sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, n, n_keys, d, 1 / sqrtf((float)d),
                     w->queries, d, w->keys, d, 0, w->scores, n_keys);
        for (int32_t i = 0, t = first; i < n; i++, t += QUERY_STRIDE) {
            float *scores = w->scores + (int64_t)i * n_keys;
            struct range seen = {w->window ? max_i32(t + 1 - w->window, 0) : 0, t + 1};
            double share = accumulate(scores, seen);
            r->sink_share += 1 - share;
            r->rest_share += share;
            draw(w->drawn + i * N_DRAWS * d, w, w->queries + i * d, scores, seen, share,
                 random_unit(seed, (uint64_t)t));
        }
        lapack_add_products(r->products, w->drawn, n * N_DRAWS, d, 1);
    }
}

void readers_add(struct readers *r, const struct layer_hooks *hooks, const float *rope,
                 int32_t layer, int32_t kv_head, uint64_t seed)
{
    const struct model_config *config = hooks->worker->setup.config;
    size_t d = (size_t)config->head_dim, n_positions = (size_t)hooks->n_positions;
    struct work w = {config->head_dim,
                     config_layer(config, layer)->window,
                     rope,
                     memory_zeroed(n_positions * d, sizeof(float)),
                     memory_zeroed(BLOCK_QUERIES * d, sizeof(float)),
                     memory_zeroed(BLOCK_QUERIES * n_positions, sizeof(float)),
                     memory_zeroed(d * BLOCK_QUERIES * N_DRAWS, sizeof(double))};
    for (int64_t s = 0; s < hooks->n_positions; s++)
        rotate(w.keys + s * w.d, hooks->kv[KV_KEYS] + (s * config->n_kv_heads + kv_head) * w.d, &w,
               (int32_t)s, 1);
    int32_t n_readers = config->n_heads / config->n_kv_heads;
    for (int32_t head = kv_head * n_readers; head < (kv_head + 1) * n_readers; head++)
        add_query_head(r, &w, hooks, head, random_bits(seed, (uint64_t)head));
    free(w.keys);
    free(w.queries);
    free(w.scores);
    free(w.drawn);
}
