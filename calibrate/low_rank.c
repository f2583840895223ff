/* Low-rank calibration runs two jobs in turn. The first has a dense 16-bit cache: it makes the
 * files, and keeps its results on the held-out text. The second opens those files as any run would,
 * and is compared. */
#include "calibrate/calibrate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/output.h"
#include "calibrate/lowrank/divergence.h"
#include "calibrate/lowrank/profile_writer.h"
#include "engine/start/model_cache.h"

enum { ENOUGH_TOKENS = 16384 };

struct low_rank_run {
    const struct calibration_request *request;
    struct windows text, held_out;
    struct limits limits;
    float *dense_x; /* the first job's final activations on the held-out text */
    struct kv_scales peaks;
    struct profile_writer writer;
    struct atomic_file scales_file;
};

static bool open_scales_file(struct low_rank_run *s, const char *path, struct error *err)
{
    if (!atomic_file_open(&s->scales_file, path, err))
        return false;
    const char *taken[] = {s->writer.file.path, s->writer.factors.path}, *own = s->scales_file.path;
    for (int32_t i = 0; i < COUNT_OF(taken); i++) {
        char *folder = path_parent(own), *other = path_parent(taken[i]);
        bool clashes =
            path_is_same_file(folder, other) && strcmp(basename(own), basename(taken[i])) == 0;
        free(folder);
        free(other);
        if (clashes)
            return error_input(err,
                               "--kv-scales-out and --low-rank-out would both write %s; give "
                               "them different names",
                               path);
    }
    return true;
}

/* The scales that the second job will need are worth checking before the long part. */
static bool check_scales(const char *path, const struct model_config *config, struct error *err)
{
    struct kv_scales scales;
    bool ok = kv_scales_open(&scales, path, config, err);
    kv_scales_close(&scales);
    return ok;
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct low_rank_run *s = context;
    const struct calibration_settings *o = s->request->settings;
    const struct model_config *config = &job->model.config;
    if (!profile_writer_open(&s->writer, s->request, config, err) ||
        (o->kv_scales_out && !open_scales_file(s, o->kv_scales_out, err)) ||
        !check_scales(s->request->job->model.kv_scales, config, err) ||
        !windows_read(&s->text, &s->held_out, limits, job, s->request->windows, o->max_tokens, err))
        return false;
    if (s->text.ids.n < ENOUGH_TOKENS)
        log_warning("%d tokens are few to calibrate on, and the factors may suit other text badly; "
                    "use %d or more, of the kind that the model will see",
                    s->text.ids.n, ENOUGH_TOKENS);
    limits->prompt_logits = limits->whole_logits = true;
    limits->keeps_all_pages = true; /* the hooks make their own steps */
    s->limits = *limits;
    return true;
}

/* Collective. */
static void share_windows(struct windows *w, struct comm *comm)
{
    int32_t counts[] = {w->size, w->ids.n};
    comm_share_bytes(comm, counts, sizeof counts);
    w->size = counts[0];
    while (w->ids.n < counts[1])
        id_list_push(&w->ids, 0);
    comm_share_bytes(comm, w->ids.ids, (size_t)w->ids.n * sizeof *w->ids.ids);
}

static bool write_scales(struct job *job, struct kv_scales *later, void *context, struct error *err)
{
    (void)later;
    struct low_rank_run *s = context;
    return calibrate_write_scales(&s->scales_file, &s->peaks, job, s->request->settings->one_scale,
                                  err);
}

/* Collective. The peaks are read before the trials, which cache keys and values that the text never
 * gave. */
static bool make_files(struct low_rank_run *s, struct job *job, struct layer_hooks *hooks,
                       struct error *err)
{
    struct profile_writer *w = &s->writer;
    struct calibrator c;
    bool ok = calibrator_open(&c, hooks, &w->goal, &w->profile, err);
    if (ok)
        calibrator_observe(&c, &s->text);
    ok =
        ok && (!s->request->settings->kv_scales_out || job_read_peaks(&s->peaks, job, true, err)) &&
        calibrator_solve(&c, &s->text, err) &&
        comm_agree(job->comm,
                   !job_is_rank_0(job) || profile_writer_publish(w, &c, &job->model, &s->text, err),
                   err);
    calibrator_close(&c);
    return ok;
}

static bool calibrate(struct job *job, void *context, struct error *err)
{
    struct low_rank_run *s = context;
    share_windows(&s->text, job->comm);
    share_windows(&s->held_out, job->comm);
    struct layer_hooks hooks;
    bool ok = hooks_open(&hooks, &job->worker, err) && make_files(s, job, &hooks, err);
    if (ok)
        s->dense_x = divergence_run_dense(&hooks, &s->held_out);
    hooks_close(&hooks);
    return ok;
}

static bool reuse_limits(struct limits *limits, const struct job *job, void *context,
                         struct error *err)
{
    (void)job, (void)err;
    *limits = ((struct low_rank_run *)context)->limits;
    return true;
}

/* How the second job's cache compares with a dense one of 16 bits. */
struct outcome {
    struct kv_format format;
    int64_t bytes, dense_bytes; /* of one token's cache, for the whole model on one rank */
    double kept[2], kl, perplexity, dense_perplexity;
    int32_t n_scored;
};

static struct outcome sum_up(const struct model *m, struct divergence d)
{
    struct worker_setup whole = model_worker_setup(m, (struct layout){1, 1}, 0), dense = whole;
    dense.kv = (struct kv_format){&m->config, DTYPE_BF16};
    return (struct outcome){.format = whole.kv,
                            .bytes = worker_bytes_per_token(&whole),
                            .dense_bytes = worker_bytes_per_token(&dense),
                            .kept = {kv_profile_share_kept(&m->kv_profile, KV_KEYS, &m->config),
                                     kv_profile_share_kept(&m->kv_profile, KV_VALUES, &m->config)},
                            .kl = fmax(d.kl, 0) / d.n_tokens,
                            .perplexity = exp(d.loss / d.n_tokens),
                            .dense_perplexity = exp(d.dense_loss / d.n_tokens),
                            .n_scored = d.n_tokens};
}

static json_t *outcome_json(const struct low_rank_run *s, const struct job *job,
                            const struct outcome *r)
{
    const struct calibration_settings *o = s->request->settings;
    return json_pack(
        "{s:o, s:o, s:o*, s:i, s:i, s:i, s:i, s:f, s:f, s:s, s:I, s:I, s:i, s:f, s:f, s:f}",
        "low_rank", json_from_name(o->low_rank_out), "factors",
        json_from_name(s->writer.factors.path), "kv_scales",
        o->kv_scales_out ? json_from_name(o->kv_scales_out) : NULL, "tokens", s->text.ids.n,
        "windows", windows_count(&s->text), "layers", job->model.config.n_layers, "tp",
        job->layout.tp, "keep_k", r->kept[KV_KEYS], "keep_v", r->kept[KV_VALUES], "kv_cache_dtype",
        dtype_name(cache_usual_type(&r->format)), "kv_bytes_per_token", (json_int_t)r->bytes,
        "dense_kv_bytes_per_token", (json_int_t)r->dense_bytes, "held_out_tokens", r->n_scored,
        "kl", r->kl, "perplexity", r->perplexity, "dense_perplexity", r->dense_perplexity);
}

static void print_outcome(const struct low_rank_run *s, const struct outcome *r)
{
    const struct calibration_settings *o = s->request->settings;
    printf("%s and %s are written, from %d tokens; pass the first to --kv-low-rank on any layout\n",
           o->low_rank_out, s->writer.factors.path, s->text.ids.n);
    if (o->kv_scales_out)
        printf("%s is written; pass it to --kv-scales\n", o->kv_scales_out);
    printf("it keeps %.1f%% of K and %.1f%% of V; with the dense parts in %s, on %d held-out "
           "tokens:\n",
           100 * r->kept[KV_KEYS], 100 * r->kept[KV_VALUES],
           dtype_name(cache_usual_type(&r->format)), r->n_scored);
    printf("  bytes per token  %lld, which is %.1f%% of a 16-bit cache's %lld\n",
           (long long)r->bytes, 100 * (double)r->bytes / (double)r->dense_bytes,
           (long long)r->dense_bytes);
    printf("  KL               %.4f nats a token\n", r->kl);
    printf("  perplexity       %.4f, against %.4f (%+.2f%%)\n", r->perplexity, r->dense_perplexity,
           100 * (r->perplexity / r->dense_perplexity - 1));
    cache_print_exceptions(&r->format);
}

static bool report(const struct low_rank_run *s, const struct job *job, struct divergence d,
                   struct error *err)
{
    struct outcome r = sum_up(&job->model, d);
    if (!isfinite(d.kl + r.perplexity + r.dense_perplexity))
        return error_runtime(err, "the logits are not finite");
    if (s->request->prints_json)
        return output_json(outcome_json(s, job, &r), err);
    print_outcome(s, &r);
    return true;
}

static bool score(struct job *job, void *context, struct error *err)
{
    struct low_rank_run *s = context;
    struct layer_hooks hooks;
    bool ok = hooks_open(&hooks, &job->worker, err);
    if (ok) {
        struct divergence d = divergence_measure(&hooks, &s->held_out, s->dense_x);
        ok = comm_agree(job->comm, !job_is_rank_0(job) || report(s, job, d, err), err);
    }
    hooks_close(&hooks);
    return ok;
}

/* Flags that ask for fp8 describe the dense parts of the second job's cache. */
static bool run_jobs(struct low_rank_run *s, struct comm *comm, struct error *err)
{
    const struct calibration_settings *o = s->request->settings;
    const struct model_settings *given = &s->request->job->model;
    struct job_settings dense = *s->request->job, reduced = dense;
    dense.model.kv_scales = dense.model.kv_profile = NULL;
    dense.model.kv_cache = given->kv_cache == KV_FP8 ? KV_AUTO : given->kv_cache;
    struct job_work work = {
        USES_TOKENIZER, false, prepare, NULL, s, o->kv_scales_out ? write_scales : NULL, calibrate};
    if (!comm_agree(comm, job_run(&dense, comm, &work, err), err))
        return false;

    reduced.model.kv_low_rank = o->low_rank_out;
    reduced.model.kv_profile = NULL;
    if (!given->kv_scales && given->kv_cache != KV_BF16 && given->kv_cache != KV_F16)
        reduced.model.kv_scales = o->kv_scales_out;
    work = (struct job_work){0, true, reuse_limits, NULL, s, NULL, score};
    return job_run(&reduced, comm, &work, err) ||
           error_prefix(err, "%s is written, but scoring it failed", o->low_rank_out);
}

bool calibrate_low_rank(const struct calibration_request *request, struct comm *comm,
                        struct error *err)
{
    struct low_rank_run s = {request};
    bool ok = comm_agree(comm, lapack_open(err), err) && run_jobs(&s, comm, err);
    windows_close(&s.text);
    windows_close(&s.held_out);
    free(s.dense_x);
    kv_scales_close(&s.peaks);
    profile_writer_close(&s.writer);
    atomic_file_close(&s.scales_file);
    return ok;
}
