/* The hardware file. */
#include "perf/hardware/hardware.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "engine/start/settings.h"

enum { FORMAT_VERSION = 1, MAX_FILE_BYTES = 1 << 20 };

static const char format_name[] = "trellis-dist-hardware";
static const char *const kernel_names[N_HARDWARE_KERNELS] = {
    "linear_int8", "linear_int4", "linear_bf16", "linear_f16",
    "attend_bf16", "attend_f16",  "attend_fp8"};

static json_t *link_to_json(struct link_speed link)
{
    if (link.bytes_per_s == 0)
        return json_null();
    return json_pack("{s:f, s:f}", "latency_s", link.latency_s, "bytes_per_s", link.bytes_per_s);
}

json_t *hardware_to_json(const struct hardware *h)
{
    json_t *kernels = json_object();
    for (int32_t i = 0; i < N_HARDWARE_KERNELS; i++)
        json_object_set_new(kernels, kernel_names[i],
                            json_pack("{s:f, s:f, s:f}", "bytes_per_s", h->kernels[i].bytes_per_s,
                                      "multiply_adds_per_s", h->kernels[i].multiply_adds_per_s,
                                      "overlap", h->kernels[i].overlap));
    return json_pack(
        "{s:s, s:i, s:o, s:s, s:b, s:i, s:I, s:f, s:f, s:f, s:o, s:f, s:f, s:f, s:o, s:o, s:i}",
        "format", format_name, "version", FORMAT_VERSION, "name",
        json_text(h->name, strlen(h->name)), "device", h->is_gpu ? "cuda" : "cpu", "measured",
        h->is_measured, "ranks_per_host", h->ranks_per_host, "rank_memory_bytes",
        (json_int_t)h->rank_memory_bytes, "rank_bytes_per_s", h->rank_bytes_per_s,
        "host_bytes_per_s", h->host_bytes_per_s, "crowded_multiply_share",
        h->crowded_multiply_share, "kernels", kernels, "values_per_s", h->values_per_s,
        "op_overhead_s", h->op_overhead_s, "step_overhead_s", h->step_overhead_s, "inside_host",
        link_to_json(h->inside_host), "between_hosts", link_to_json(h->between_hosts),
        "ranks_per_port", h->ranks_per_port);
}

bool hardware_write(const struct hardware *h, const char *path, struct error *err)
{
    json_t *root = hardware_to_json(h);
    if (!root)
        return error_runtime(err, "%s is not written, because a measurement is not finite", path);
    struct buffer text = {0};
    json_format(&text, root, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
    buffer_format(&text, "\n");
    bool ok = file_replace(path, text.data, text.size, err);
    buffer_close(&text);
    json_decref(root);
    return ok;
}

static bool get_between(double *out, const json_t *object, const char *key, double least,
                        double most, struct error *err)
{
    return json_get_double(out, object, key, JSON_REQUIRED, err) &&
           ((*out >= least && *out <= most) ||
            error_input(err, "\"%s\" is %g, and must be from %g to %g", key, *out, least, most));
}

static bool get_rate(double *out, const json_t *object, const char *key, struct error *err)
{
    return get_between(out, object, key, 1, 1e24, err);
}

static bool get_seconds(double *out, const json_t *object, const char *key, struct error *err)
{
    return get_between(out, object, key, 0, 1e3, err);
}

static bool get_link(struct link_speed *out, const json_t *root, const char *key, struct error *err)
{
    const json_t *link = json_member(root, key);
    if (!link || (get_seconds(&out->latency_s, link, "latency_s", err) &&
                  get_rate(&out->bytes_per_s, link, "bytes_per_s", err)))
        return true;
    return error_prefix(err, "%s", key);
}

static bool get_kernels(struct kernel_speed *out, const json_t *root, struct error *err)
{
    for (int32_t i = 0; i < N_HARDWARE_KERNELS; i++) {
        const json_t *kernel = json_member(json_member(root, "kernels"), kernel_names[i]);
        if (!get_rate(&out[i].bytes_per_s, kernel, "bytes_per_s", err) ||
            !get_rate(&out[i].multiply_adds_per_s, kernel, "multiply_adds_per_s", err) ||
            !get_between(&out[i].overlap, kernel, "overlap", 0, 1, err))
            return error_prefix(err, "kernels.%s", kernel_names[i]);
    }
    return true;
}

static bool check_format(const json_t *root, struct error *err)
{
    int32_t version = 0;
    if (!json_is_text(json_member(root, "format"), format_name))
        return error_input(err, "this is not a hardware file; doctor --hardware-out writes one");
    return json_get_i32(&version, root, "version", 1, INT32_MAX, JSON_REQUIRED, err) &&
           (version <= FORMAT_VERSION ||
            error_input(err, "its version is %d, and this release reads up to %d; upgrade", version,
                        FORMAT_VERSION));
}

static bool get_identity(struct hardware *h, const json_t *root, struct error *err)
{
    const char *name = NULL, *device = NULL;
    if (!json_get_string(&name, root, "name", JSON_REQUIRED, err) ||
        !json_get_string(&device, root, "device", JSON_REQUIRED, err))
        return false;
    h->is_gpu = strcmp(device, "cuda") == 0;
    if (!h->is_gpu && strcmp(device, "cpu") != 0)
        return error_input(err, "\"device\" is %s, and must be \"cpu\" or \"cuda\"",
                           json_brief(json_member(root, "device")).text);
    if (snprintf(h->name, sizeof h->name, "%s", name) >= (int)sizeof h->name)
        return error_input(err, "\"name\" is over %zu bytes long; shorten it", sizeof h->name - 1);
    return json_get_bool(&h->is_measured, root, "measured", JSON_REQUIRED, err);
}

static bool get_fields(struct hardware *h, const json_t *root, struct error *err)
{
    return check_format(root, err) && get_identity(h, root, err) &&
           json_get_i32(&h->ranks_per_host, root, "ranks_per_host", 1, MAX_RANKS, JSON_REQUIRED,
                        err) &&
           json_get_i64(&h->rank_memory_bytes, root, "rank_memory_bytes", 1, INT64_C(1) << 52,
                        JSON_REQUIRED, err) &&
           get_rate(&h->rank_bytes_per_s, root, "rank_bytes_per_s", err) &&
           get_rate(&h->host_bytes_per_s, root, "host_bytes_per_s", err) &&
           get_between(&h->crowded_multiply_share, root, "crowded_multiply_share", 1e-6, 1, err) &&
           get_kernels(h->kernels, root, err) &&
           get_rate(&h->values_per_s, root, "values_per_s", err) &&
           get_seconds(&h->op_overhead_s, root, "op_overhead_s", err) &&
           get_seconds(&h->step_overhead_s, root, "step_overhead_s", err) &&
           get_link(&h->inside_host, root, "inside_host", err) &&
           get_link(&h->between_hosts, root, "between_hosts", err) &&
           json_get_i32(&h->ranks_per_port, root, "ranks_per_port", 1, MAX_RANKS, JSON_REQUIRED,
                        err);
}

bool hardware_read(struct hardware *out, const char *path, struct error *err)
{
    json_t *root = NULL;
    *out = (struct hardware){0};
    if (!json_read_file(&root, path, MAX_FILE_BYTES, err))
        return false;
    bool ok = get_fields(out, root, err);
    if (!ok)
        error_prefix(err, "%s", path);
    json_decref(root);
    return ok;
}
