#include "dit/files.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "dit/array_file.h"
#include "kernels/op.h"

static bool read_cond(struct f32_matrix *cond, const struct denoise_settings *s,
                      const struct dit_config *c, struct error *err)
{
    return array_file_read(cond, "--cond", s->cond, s->output, err) &&
           (cond->n_columns == c->cond_dim ||
            error_input(err, "--cond %s: its shape is [%d, %d], but the model takes [tokens, %d]",
                        s->cond, cond->n_rows, cond->n_columns, c->cond_dim));
}

static bool fill_noise(struct flow *flow, const struct denoise_settings *s,
                       const struct dit_config *c, struct error *err)
{
    if (!s->noise) {
        for (int64_t i = 0; i < flow->n_values; i++)
            flow->z[i] = (float)random_normal((uint64_t)s->seed, (uint64_t)i);
        return true;
    }
    struct f32_matrix noise = {0};
    bool ok = array_file_read(&noise, "--noise", s->noise, s->output, err) &&
              ((noise.n_rows == c->n_tokens && noise.n_columns == c->latent_dim) ||
               error_input(err, "--noise %s: its shape is [%d, %d], but the model takes [%d, %d]",
                           s->noise, noise.n_rows, noise.n_columns, c->n_tokens, c->latent_dim));
    if (ok)
        memcpy(flow->z, noise.values, (size_t)flow->n_values * sizeof(float));
    free(noise.values);
    return ok;
}

bool denoise_files_open(struct denoise_files *files, struct f32_matrix *cond, struct flow *flow,
                        struct error *err)
{
    const struct denoise_settings *s = files->settings;
    const struct dit_source *source = files->source;
    const struct dit_config *c = &source->config;
    if (dit_source_owns_file(source, s->output))
        return error_input(err,
                           "writing %s would replace a file of the model %s; name another file",
                           s->output, source->name);
    if (!read_cond(cond, s, c, err) || !fill_noise(flow, s, c, err) ||
        !npy_open(&files->output, s->output, c->latent_dim, err))
        return false;
    files->state_path = string_format("%s.state", files->output.file.path);
    files->origin = (struct flow_origin){
        .cond = sha256_of(cond->values, (size_t)cond->n_rows * (size_t)c->cond_dim * sizeof(float)),
        .noise = sha256_of(flow->z, (size_t)flow->n_values * sizeof(float)),
        .exact_frequencies = s->exact_frequencies,
        .arithmetic_version = ARITHMETIC_VERSION};
    return true;
}

void denoise_files_close(struct denoise_files *files)
{
    npy_close(&files->output);
    free(files->state_path);
    *files = (struct denoise_files){0};
}

static bool identify_model(struct denoise_files *files, struct error *err)
{
    files->knows_model =
        files->knows_model || dit_source_digest(&files->origin.model, files->source, err);
    return files->knows_model;
}

static bool read_state(struct denoise_files *files, struct flow *flow, struct error *err)
{
    int fd = -1;
    int64_t size = 0;
    if (!file_open_regular(&fd, &size, files->state_path, err))
        return false;
    struct buffer bytes = {0};
    bool ok = file_read_stream(&bytes, fd, "it", MAX_ARRAY_BYTES, err) &&
              flow_state_read(flow, &bytes, &files->origin, err);
    buffer_close(&bytes);
    close(fd);
    return ok;
}

bool denoise_files_resume(struct denoise_files *files, struct flow *flow, bool on_gpus,
                          struct error *err)
{
    files->origin.device = on_gpus ? "cuda" : "cpu";
    if (!path_exists(files->state_path))
        return true;
    if (!identify_model(files, err))
        return false;
    if (!read_state(files, flow, err)) {
        error_prefix(err, "cannot resume from %s", files->state_path);
        return error_advise(err,
                            "run the command that saved it, name another output, or delete it");
    }
    log_info("resuming from %s, after evaluation %d of %d", files->state_path, flow->n_done,
             flow_count_evaluations(&flow->settings));
    return true;
}

static bool write_state(struct denoise_files *files, const struct flow *flow, struct error *err)
{
    if (!identify_model(files, err))
        return false;
    struct buffer bytes = {0};
    flow_state_write(&bytes, flow, &files->origin);
    bool ok = file_replace(files->state_path, bytes.data, bytes.size, err);
    buffer_close(&bytes);
    return ok;
}

static bool write_latent(struct denoise_files *files, const struct flow *flow, struct error *err)
{
    float mean = (float)files->settings->latent_mean, std = (float)files->settings->latent_std;
    int64_t width = files->output.n_columns;
    float *row = memory_zeroed((size_t)width, sizeof *row);
    bool ok = true;
    for (int64_t i = 0; ok && i < flow->n_values; i++) {
        row[i % width] = flow->z[i] * std + mean;
        ok =
            (isfinite(row[i % width]) ||
             error_runtime(err, "the latent is not finite after --latent-std and --latent-mean")) &&
            ((i + 1) % width != 0 || npy_add_row(&files->output, row, err));
    }
    free(row);
    return ok && npy_publish(&files->output, err);
}

bool denoise_files_write(struct denoise_files *files, const struct flow *flow, struct error *err)
{
    if (!flow_is_finished(flow))
        return write_state(files, flow, err);
    if (!write_latent(files, flow, err))
        return false;
    if (unlink(files->state_path) != 0 && errno != ENOENT)
        log_warning("cannot remove %s: %s", files->state_path, strerror(errno));
    return true;
}
