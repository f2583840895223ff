#include "dit/flow_state.h"

#include <string.h>

#include "base/json.h"
#include "base/log.h"

#define SCHEMA "trellis-denoise-state"

enum { STATE_VERSION = 1 };

static size_t array_bytes_of(const struct flow *flow)
{
    return (size_t)flow->n_values * sizeof(float);
}

/* All that a resumed run must share with the saved one, as strings. */
static json_t *describe_run(const struct flow_settings *s, const struct flow_origin *origin)
{
    json_t *method = s->power > 0 ? json_sprintf("heun_%.17g", s->power)
                                  : json_string(s->is_heun ? "heun" : "euler");
    return json_pack(
        "{s:o, s:o, s:o, s:o, s:s, s:s, s:s, s:s}", "method", method, "steps",
        json_sprintf("%d", s->n_points), "cfg_scale", json_sprintf("%.9g", s->cfg_scale), "t_start",
        json_sprintf("%.9g", s->t_start), "frequencies",
        origin->exact_frequencies ? "exact" : "stored", "model", digest_text(origin->model).text,
        "cond", digest_text(origin->cond).text, "noise", digest_text(origin->noise).text);
}

void flow_state_write(struct buffer *out, const struct flow *flow, const struct flow_origin *origin)
{
    json_t *header =
        json_pack("{s:s, s:i, s:o, s:s, s:i, s:i}", "schema", SCHEMA, "version", STATE_VERSION,
                  "run", describe_run(&flow->settings, origin), "device", origin->device,
                  "arithmetic_version", origin->arithmetic_version, "evaluations", flow->n_done);
    json_format(out, header, 0);
    buffer_append(out, "\n", 1);
    json_decref(header);
    buffer_append(out, flow->z, array_bytes_of(flow));
    buffer_append(out, flow->slope, array_bytes_of(flow));
    struct digest digest = sha256_of(out->data, out->size);
    buffer_append(out, &digest, sizeof digest);
}

static bool check_format(const json_t *header, const struct buffer *bytes, struct error *err)
{
    int32_t version = 0;
    if (!json_is_text(json_member(header, "schema"), SCHEMA))
        return error_input(err, "it is not a saved state");
    if (!json_get_i32(&version, header, "version", 1, INT32_MAX, JSON_REQUIRED, err))
        return false;
    if (version > STATE_VERSION)
        return error_input(err, "it has version %d, and this release reads up to %d", version,
                           STATE_VERSION);
    size_t n = bytes->size - sizeof(struct digest);
    return (bytes->size > sizeof(struct digest) &&
            memcmp(sha256_of(bytes->data, n).bytes, bytes->data + n, sizeof(struct digest)) == 0) ||
           error_input(err, "it is cut short or altered");
}

static bool check_run(const json_t *saved, json_t *wanted, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (wanted, key, value)
        if (!json_equal(json_member(saved, key), value))
            return error_input(err, "it was saved by a run with another %s (%s, and now %s)", key,
                               json_brief(json_member(saved, key)).text, json_brief(value).text);
    return true;
}

static bool compare_arithmetic(const json_t *header, const struct flow_origin *origin,
                               struct error *err)
{
    const char *device = "";
    int32_t version = 0;
    if (!json_get_string(&device, header, "device", JSON_REQUIRED, err) ||
        !json_get_i32(&version, header, "arithmetic_version", 1, INT32_MAX, JSON_REQUIRED, err))
        return false;
    if (strcmp(device, origin->device) != 0 || version != origin->arithmetic_version)
        log_warning(
            "the state was saved on %s with arithmetic version %d, and continues on %s with "
            "%d, so the latent's last bits will differ from an unbroken run's",
            device, version, origin->device, origin->arithmetic_version);
    return true;
}

bool flow_state_read(struct flow *flow, const struct buffer *bytes,
                     const struct flow_origin *origin, struct error *err)
{
    size_t line_bytes = strcspn(bytes->data, "\n"), n = array_bytes_of(flow);
    json_t *header = NULL, *run = describe_run(&flow->settings, origin);
    bool ok = (json_parse(&header, bytes->data, line_bytes, "its header", err) ||
               error_input(err, "it is not a saved state")) &&
              check_format(header, bytes, err) && check_run(json_member(header, "run"), run, err) &&
              (bytes->size == line_bytes + 1 + 2 * n + sizeof(struct digest) ||
               error_input(err, "its arrays are not of this model's size")) &&
              json_get_i32(&flow->n_done, header, "evaluations", 0,
                           flow_count_evaluations(&flow->settings), JSON_REQUIRED, err) &&
              compare_arithmetic(header, origin, err);
    if (ok) {
        memcpy(flow->z, bytes->data + line_bytes + 1, n);
        memcpy(flow->slope, bytes->data + line_bytes + 1 + n, n);
    }
    json_decref(header);
    json_decref(run);
    return ok;
}
