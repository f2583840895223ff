/* `doctor`: runs a job's own start-up checks, goes on past what they find, and times the links.
 * Every check is collective and gives all ranks the same verdict, so all take the same path. */
#include <stdio.h>

#include "base/file.h"
#include "base/output.h"
#include "engine/start/check_same.h"
#include "engine/start/job.h"
#include "launcher/args/dit_arg.h"
#include "launcher/commands.h"
#include "launcher/commands/doctor_report.h"
#include "perf/hardware/hardware.h"

struct doctor {
    struct options options; /* with the device that was chosen, once there is one */
    struct comm *comm;
    bool prints; /* on rank 0, without --json */
    struct findings findings;
    size_t n_printed;
    struct link_survey survey;
    json_t *ranks, *hardware;
};

static bool note(struct doctor *d, const char *check, bool ok, const struct error *err)
{
    if (!ok)
        findings_add_error(&d->findings, check, err);
    return ok;
}

static bool check_launch(struct doctor *d)
{
    const struct options *o = &d->options;
    int32_t settings[] = {o->job.model.name != NULL, o->hardware_out != NULL};
    struct error err;
    return note(d, "build", check_same_build(&d->findings, d->comm, &err), &err) &&
           note(d, "flags",
                check_same_flags(d->comm, &o->job.device, settings, sizeof settings, &err), &err);
}

static bool check_layout(struct doctor *d)
{
    struct layout layout = d->options.job.layout;
    struct error err;
    bool ok = layout_resolve(&layout, comm_size(d->comm), job_default_tp(d->comm), &err);
    return note(d, "layout", comm_agree(d->comm, ok, &err), &err);
}

static bool check_model(const struct doctor *d, struct error *err)
{
    if (comm_least(d->comm, !dit_is_model(d->options.job.model.name)))
        return job_check_model(&d->options.job, d->comm, err);
    struct dit_source *source = NULL;
    bool ok = comm_agree(d->comm, dit_arg_open(&source, &d->options, false, err), err) &&
              check_same_model(d->comm, dit_source_identity(source), err);
    dit_source_close(source);
    return ok;
}

static bool check_device(struct doctor *d)
{
    struct device device;
    struct error err;
    bool ok = note(d, "device",
                   device_open(&device, &d->findings, &d->options.job.device, d->comm, &err), &err);
    /* A rank that got no device still has cores to show. */
    if (comm_least(d->comm, device.cores.n_cores) == 0)
        cores_settle(&device.cores, &d->findings, d->comm,
                     (struct cores_request){d->options.job.device.n_threads});
    if (ok && !comm_agree(d->comm, cores_suffice(&device.cores, &err), &err))
        findings_warn(&d->findings, "cores", "%s", err.message);
    d->ranks = doctor_collect_ranks(&device, d->comm);
    d->options.job.device.kind = device.is_gpu ? DEVICE_CUDA : DEVICE_CPU;
    device_close(&device);
    return ok;
}

/* The description is of ranks that exchange at once, as in a gather. One across hosts mixes both
 * kinds of link, unless each host has one rank. */
static struct link_speed speed_of_links(const struct link_survey *survey, bool crosses_hosts)
{
    struct link_summary links = link_survey_summarise(survey, true, crosses_hosts);
    bool is_mixed = crosses_hosts && link_survey_summarise(survey, false, false).n_links > 0;
    if (links.n_links == 0 || is_mixed)
        links = link_survey_summarise(survey, false, crosses_hosts);
    return (struct link_speed){links.latency_s, links.bytes_per_s};
}

static bool is_writable(const char *path, struct error *err)
{
    struct atomic_file temp = {0};
    bool ok = atomic_file_open(&temp, path, err);
    atomic_file_close(&temp);
    return ok;
}

static bool describe_hardware(struct doctor *d, struct error *err)
{
    struct device device;
    struct hardware h;
    bool ok = device_reopen(&device, &d->options.job.device, d->comm, err) &&
              hardware_measure(&h, device.backend, device.is_gpu, d->comm, err);
    device_close(&device);
    if (!ok)
        return false;
    h.inside_host = speed_of_links(&d->survey, false);
    h.between_hosts = speed_of_links(&d->survey, true);
    d->hardware = hardware_to_json(&h);
    bool writes = comm_self(d->comm)->world_rank == 0;
    return comm_agree(d->comm, !writes || hardware_write(&h, d->options.hardware_out, err), err);
}

/* A link that is down ends the job, so what is known is printed before the links are tried. */
static void examine(struct doctor *d)
{
    struct error err;
    if (!check_launch(d))
        return;
    if (!check_layout(d))
        d->options.job.layout = (struct layout){0};
    if (d->options.job.model.name)
        note(d, "model", check_model(d, &err), &err);
    bool has_device = check_device(d);
    if (d->prints) {
        doctor_print_ranks(d->ranks);
        d->n_printed = doctor_print_findings(&d->findings, 0);
        fflush(stdout);
    }
    bool has_links =
        has_device &&
        note(d, "links", link_survey_run(&d->survey, &d->options, d->comm, &err), &err);
    if (d->prints)
        doctor_print_links(&d->survey, d->comm);
    if (has_links && d->options.hardware_out)
        note(d, "hardware", describe_hardware(d, &err), &err);
}

static bool report(const struct doctor *d, struct error *err)
{
    const struct findings *f = &d->findings;
    if (!d->prints)
        return output_json(json_pack("{s:b, s:o, s:o, s:o, s:O*}", "ok", f->n_errors == 0,
                                     "findings", f->list ? json_incref(f->list) : json_array(),
                                     "ranks", d->ranks ? json_incref(d->ranks) : json_array(),
                                     "links", doctor_links_json(&d->survey, d->comm), "hardware",
                                     d->hardware),
                           err);
    int32_t n_warnings = (int32_t)doctor_print_findings(f, d->n_printed) - f->n_errors;
    printf("%d error%s, %d warning%s\n", f->n_errors, f->n_errors == 1 ? "" : "s", n_warnings,
           n_warnings == 1 ? "" : "s");
    return output_flush(err);
}

bool command_doctor(const struct options *o, struct comm *comm, struct error *err)
{
    bool speaks = comm_self(comm)->world_rank == 0;
    if (!comm_agree(comm, !speaks || !o->hardware_out || is_writable(o->hardware_out, err), err))
        return false;
    struct doctor d = {*o, comm, speaks && !o->json};
    examine(&d);
    bool ok = !speaks || report(&d, err);
    if (ok && d.findings.n_errors > 0) {
        *err = d.findings.first_error;
        ok = false;
    }
    json_decref(d.ranks);
    json_decref(d.hardware);
    link_survey_close(&d.survey);
    findings_close(&d.findings);
    return ok;
}
