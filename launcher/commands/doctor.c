/* `doctor`: runs a job's own start-up checks, goes on past what they find, and times the links.
 * Every check is collective and has the same outcome on all ranks, so all take the same path. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/output.h"
#include "dit/job.h"
#include "engine/start/check_same.h"
#include "engine/start/job.h"
#include "engine/start/topology.h"
#include "launcher/commands.h"
#include "perf/links/survey.h"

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
    bool ok =
        comm_agree(d->comm, dit_open_model(&source, &d->options.job.model, d->options.dit, err),
                   err) &&
        check_same_model(d->comm, dit_source_identity(source), err);
    dit_source_close(source);
    return ok;
}

static const char *or_dash(const char *text)
{
    return *text ? text : "-";
}

/* Collective. Rank 0 lists each rank's host, cores, NUMA nodes, device and build. */
static void report_ranks(struct doctor *d, const struct device *device)
{
    struct rank_record {
        struct cores cores;
        struct build_id build;
        char device[sizeof device->backend->description];
        char *cpus, *nodes; /* filled on rank 0 */
    } mine = {device->cores, build_id_of_program()};
    if (device->backend)
        memcpy(mine.device, device->backend->description, sizeof mine.device);
    struct rank_record *all = memory_zeroed((size_t)comm_size(d->comm), sizeof *all);
    comm_collect(d->comm, all, &mine, sizeof mine);
    int32_t n_listed = comm_self(d->comm)->world_rank == 0 ? comm_size(d->comm) : 0;
    int32_t host_width = 4, cpus_width = 4, nodes_width = 4;
    for (int32_t rank = 0; rank < n_listed; rank++) {
        struct rank_record *r = &all[rank];
        r->cpus = cpu_set_text(&r->cores.cpus);
        r->nodes = cpu_set_text(&r->cores.nodes);
        host_width =
            max_i32(host_width, (int32_t)strlen(comm_place_of_rank(d->comm, rank)->host_name));
        cpus_width = max_i32(cpus_width, (int32_t)strlen(r->cpus));
        nodes_width = max_i32(nodes_width, (int32_t)strlen(r->nodes));
    }
    if (d->prints)
        printf("rank  %-*s  cores  %-*s  %-*s  %-12s  device\n", host_width, "host", cpus_width,
               "CPUs", nodes_width, "NUMA", "build");
    for (int32_t rank = 0; rank < n_listed; rank++) {
        const struct rank_record *r = &all[rank];
        const char *host = comm_place_of_rank(d->comm, rank)->host_name;
        if (d->prints)
            printf("%4d  %-*s  %5d  %-*s  %-*s  %-12s  %s\n%s", rank, host_width, or_dash(host),
                   r->cores.n_cores, cpus_width, or_dash(r->cpus), nodes_width, or_dash(r->nodes),
                   r->build.text, or_dash(r->device), rank + 1 == n_listed ? "\n" : "");
        json_array_append_new(
            d->ranks, json_pack("{s:i, s:o, s:i, s:o, s:o, s:i, s:o, s:s}", "rank", rank, "host",
                                json_from_name(host), "cores", r->cores.n_cores, "cpus",
                                json_from_name(r->cpus), "numa_nodes", json_from_name(r->nodes),
                                "threads", r->cores.n_threads, "device", json_from_name(r->device),
                                "build", r->build.text));
        free(r->cpus);
        free(r->nodes);
    }
    free(all);
}

static void print_new_findings(struct doctor *d)
{
    for (size_t n = json_array_size(d->findings.list); d->n_printed < n; d->n_printed++) {
        const json_t *finding = json_array_get(d->findings.list, d->n_printed);
        printf("%s (%s): ", json_string_value(json_member(finding, "severity")),
               json_string_value(json_member(finding, "check")));
        output_text(json_string_value(json_member(finding, "message")));
        fputs(d->n_printed + 1 < n ? "\n" : "\n\n", stdout);
    }
}

static bool check_device(struct doctor *d)
{
    struct device device;
    struct error err;
    int32_t n_replicas = max_i32(d->options.job.layout.dp, 1);
    bool ok =
        note(d, "device",
             device_open_backend(&device, &d->findings, &d->options.job.device, d->comm, &err) &&
                 device_choose_transport(&device, &d->findings, d->comm, n_replicas, &err),
             &err);
    /* A rank that got no device still has cores to show. */
    if (comm_least(d->comm, device.cores.n_cores) == 0)
        cores_settle(&device.cores, &d->findings, d->comm, d->options.job.device.n_threads, NULL);
    if (ok && !comm_agree(d->comm, cores_suffice(&device.cores, &err), &err))
        findings_warn(&d->findings, "cores", "%s", err.message);
    report_ranks(d, &device);
    d->options.job.device.kind = device.is_gpu ? DEVICE_CUDA : DEVICE_CPU;
    device_close(&device);
    return ok;
}

static bool is_writable(const char *path, struct error *err)
{
    struct atomic_file file = {0};
    bool ok = atomic_file_open(&file, path, err);
    atomic_file_close(&file);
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
    h.inside_host = link_survey_speed(&d->survey, false);
    h.between_hosts = link_survey_speed(&d->survey, true);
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
        print_new_findings(d);
        fflush(stdout);
    }
    bool has_links =
        has_device &&
        note(d, "links", link_survey_run(&d->survey, &d->options.job.device, d->comm, &err), &err);
    if (d->prints)
        link_survey_print(&d->survey, d->comm);
    if (has_links && d->options.hardware_out)
        note(d, "hardware", describe_hardware(d, &err), &err);
}

static bool report(struct doctor *d, struct error *err)
{
    const struct findings *f = &d->findings;
    if (!d->prints)
        return output_json(
            json_pack("{s:b, s:o, s:o, s:o, s:O*}", "ok", f->n_errors == 0, "findings",
                      f->list ? json_incref(f->list) : json_array(), "ranks", json_incref(d->ranks),
                      "links", link_survey_to_json(&d->survey, d->comm), "hardware", d->hardware),
            err);
    print_new_findings(d);
    int32_t n_warnings = (int32_t)d->n_printed - f->n_errors;
    printf("%d error%s, %d warning%s\n", f->n_errors, f->n_errors == 1 ? "" : "s", n_warnings,
           n_warnings == 1 ? "" : "s");
    return output_flush(err);
}

bool command_doctor(const struct options *o, struct comm *comm, struct error *err)
{
    bool speaks = comm_self(comm)->world_rank == 0;
    if (!comm_agree(comm, !speaks || !o->hardware_out || is_writable(o->hardware_out, err), err))
        return false;
    struct doctor d = {*o, comm, speaks && !o->json, .ranks = json_array()};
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
