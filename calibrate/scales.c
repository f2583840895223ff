/* calibrate --kv-scales-out: runs a text with a 16-bit cache, and writes fp8 scales from the peaks
 * that it held. */
#include "calibrate/calibrate.h"

#include <stdio.h>

#include "base/log.h"
#include "base/output.h"
#include "base/progress.h"
#include "kv/peaks.h"

enum { ENOUGH_TOKENS = 8192 };

struct calibration {
    const struct calibration_request *request;
    struct windows windows;
    struct progress progress;
    struct atomic_file file;
};

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct calibration *c = context;
    const struct calibration_settings *o = c->request->settings;
    if (!windows_read(&c->windows, NULL, limits, job, c->request->windows, o->max_tokens, err))
        return false;
    if (c->windows.ids.n < ENOUGH_TOKENS)
        log_warning("%d tokens are few to calibrate on, and other text may saturate the scales; "
                    "use %d or more, of the kind that the model will see",
                    c->windows.ids.n, ENOUGH_TOKENS);
    return atomic_file_open(&c->file, o->kv_scales_out, err);
}

static bool count_window(struct request *r, int32_t id, const struct scores *scores,
                         struct error *err)
{
    (void)id, (void)scores, (void)err;
    struct progress *progress = r->context;
    progress_update(progress, progress->done + r->n_prompt);
    return true;
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct calibration *c = context;
    struct request pattern = {.max_tokens = 1, .on_token = count_window, .context = &c->progress};
    c->progress = progress_start("calibrating", PROGRESS_ITEMS, 0, c->windows.ids.n);
    bool ok = windows_run(&c->windows, &job->engine, pattern, err);
    progress_finish(&c->progress);
    return ok;
}

bool calibrate_write_scales(struct atomic_file *file, struct kv_scales *peaks,
                            const struct job *job, bool one_scale, struct error *err)
{
    if (!kv_peaks_to_scales(peaks, err))
        return false;
    struct buffer text = {0};
    kv_scales_format(&text, peaks, job->model.config.model_type, job->layout.tp, one_scale);
    bool ok = file_write(file->fd, file->path, text.data, text.size, err) &&
              atomic_file_publish(file, err);
    buffer_close(&text);
    return ok;
}

static bool write_scales(struct job *job, struct kv_scales *peaks, void *context, struct error *err)
{
    struct calibration *c = context;
    const struct calibration_settings *o = c->request->settings;
    if (!calibrate_write_scales(&c->file, peaks, job, o->one_scale, err))
        return false;
    if (c->request->prints_json)
        return output_json(json_pack("{s:o, s:i, s:i, s:i, s:i}", "kv_scales",
                                     json_from_name(o->kv_scales_out), "tokens", c->windows.ids.n,
                                     "windows", windows_count(&c->windows), "layers",
                                     peaks->n_layers, "tp", job->layout.tp),
                           err);
    printf("%s is written, from %d tokens; pass it to --kv-scales on any layout\n",
           o->kv_scales_out, c->windows.ids.n);
    return true;
}

bool calibrate_scales(const struct calibration_request *request, struct comm *comm,
                      struct error *err)
{
    const struct model_settings *o = &request->job->model;
    if (o->kv_scales || o->kv_cache == KV_FP8)
        return error_input(err, "calibrate measures with a 16-bit cache; drop %s",
                           o->kv_scales ? "--kv-scales" : "--kv-cache-dtype fp8");
    struct calibration c = {request};
    bool ok =
        job_run(request->job, comm,
                &(struct job_work){USES_TOKENIZER, false, prepare, run, &c, write_scales}, err);
    atomic_file_close(&c.file);
    windows_close(&c.windows);
    return ok;
}
