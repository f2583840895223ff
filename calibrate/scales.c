/* calibrate --kv-scales-out: runs a text with a 16-bit cache, and writes fp8 scales from the peaks
 * that it held. */
#include "calibrate/scales.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress.h"
#include "kv/peaks.h"
#include "launcher/args/windows.h"
#include "launcher/output.h"

enum { ENOUGH_TOKENS = 8192 };

struct calibration {
    struct windows windows;
    struct request *requests;
    struct progress progress;
    struct atomic_file file;
};

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct calibration *c = context;
    const struct options *o = job->options;
    if (!windows_read(&c->windows, limits, job, o->calibration_tokens, err))
        return false;
    if (c->windows.ids.n < ENOUGH_TOKENS)
        log_warning("%d tokens are few to calibrate on, and other text may saturate the scales; "
                    "use %d or more, of the kind that the model will see",
                    c->windows.ids.n, ENOUGH_TOKENS);
    return atomic_file_open(&c->file, o->kv_scales_out, err);
}

static bool count_window(struct request *r, int32_t id, const struct logits *logits,
                         struct error *err)
{
    (void)id, (void)logits, (void)err;
    struct progress *progress = r->context;
    progress_update(progress, progress->done + r->n_prompt);
    return true;
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct calibration *c = context;
    c->requests = memory_zeroed((size_t)c->windows.n, sizeof *c->requests);
    for (int32_t i = 0; i < c->windows.n; i++) {
        struct request *r = &c->requests[i];
        *r = windows_request(&c->windows, i);
        r->max_tokens = 1;
        r->on_token = count_window;
        r->context = &c->progress;
        if (!engine_add(&job->engine, r, err))
            return false;
    }
    c->progress = progress_start("calibrating", PROGRESS_ITEMS, 0, c->windows.ids.n);
    bool ok = engine_run(&job->engine, err);
    progress_finish(&c->progress);
    return ok;
}

bool calibrate_write_scales(struct atomic_file *file, struct kv_scales *peaks,
                            const struct job *job, struct error *err)
{
    if (!kv_peaks_to_scales(peaks, err))
        return false;
    struct buffer text = {0};
    kv_scales_format(&text, peaks, job->model.config.model_type, job->layout.tp,
                     job->options->one_scale);
    bool ok = file_write(file->fd, file->path, text.data, text.size, err) &&
              atomic_file_publish(file, err);
    buffer_close(&text);
    return ok;
}

static bool write_scales(struct job *job, struct kv_scales *peaks, void *context, struct error *err)
{
    struct calibration *c = context;
    const struct options *o = job->options;
    bool ok = calibrate_write_scales(&c->file, peaks, job, err);
    if (ok && o->json)
        return output_json(json_pack("{s:o, s:i, s:i, s:i, s:i}", "kv_scales",
                                     json_text(o->kv_scales_out, strlen(o->kv_scales_out)),
                                     "tokens", c->windows.ids.n, "windows", c->windows.n, "layers",
                                     peaks->n_layers, "tp", job->layout.tp),
                           err);
    if (ok)
        printf("%s is written, from %d tokens; pass it to --kv-scales on any layout\n",
               o->kv_scales_out, c->windows.ids.n);
    return ok;
}

bool calibrate_scales(const struct options *o, struct comm *comm, struct error *err)
{
    if (o->kv_scales || o->kv_cache == KV_FP8)
        return error_input(err, "calibrate measures with a 16-bit cache; drop %s",
                           o->kv_scales ? "--kv-scales" : "--kv-cache-dtype fp8");
    struct calibration c = {0};
    bool ok =
        job_run(o, comm, &(struct job_work){true, false, prepare, run, &c, write_scales}, err);
    for (int32_t i = 0; c.requests && i < c.windows.n; i++)
        request_close(&c.requests[i]);
    free(c.requests);
    atomic_file_close(&c.file);
    id_list_close(&c.windows.ids);
    return ok;
}
