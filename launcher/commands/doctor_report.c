#include "launcher/commands/doctor_report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/output.h"
#include "engine/start/build_id.h"
#include "engine/start/topology.h"

struct rank_record {
    struct cores cores;
    struct build_id build;
    char device[sizeof((struct backend *)0)->description];
};

static json_t *json_from_set(const cpu_set_t *set)
{
    char *text = cpu_set_text(set);
    json_t *value = json_from_name(text);
    free(text);
    return value;
}

json_t *doctor_collect_ranks(const struct device *device, struct comm *comm)
{
    struct rank_record mine = {device->cores, build_id_of_program()};
    if (device->backend)
        memcpy(mine.device, device->backend->description, sizeof mine.device);
    struct rank_record *all = memory_zeroed((size_t)comm_size(comm), sizeof *all);
    comm_collect(comm, all, &mine, sizeof mine);
    json_t *ranks = comm_self(comm)->world_rank == 0 ? json_array() : NULL;
    for (int32_t rank = 0; ranks && rank < comm_size(comm); rank++) {
        const struct rank_record *r = &all[rank];
        json_array_append_new(
            ranks, json_pack("{s:i, s:o, s:i, s:o, s:o, s:i, s:o, s:s}", "rank", rank, "host",
                             json_from_name(comm_place_of_rank(comm, rank)->host_name), "cores",
                             r->cores.n_cores, "cpus", json_from_set(&r->cores.cpus), "numa_nodes",
                             json_from_set(&r->cores.nodes), "threads", r->cores.n_threads,
                             "device", json_from_name(r->device), "build", r->build.text));
    }
    free(all);
    return ranks;
}

json_t *doctor_links_json(const struct link_survey *survey, const struct comm *comm)
{
    json_t *links = json_array();
    for (int32_t i = 0; i < survey->n_links; i++) {
        const struct surveyed_link *link = &survey->links[i];
        json_t *ranks = json_array();
        for (int32_t ordered_rank = link->first_ordered_rank;
             ordered_rank <= link->last_ordered_rank;
             ordered_rank +=
             link->is_gather ? 1 : link->last_ordered_rank - link->first_ordered_rank)
            json_array_append_new(ranks,
                                  json_integer(comm_place_at(comm, ordered_rank)->world_rank));
        json_array_append_new(
            links, json_pack("{s:s, s:o, s:b, s:s, s:f, s:f}", "op",
                             link->is_gather ? "gather" : "send", "ranks", ranks, "between_hosts",
                             link->crosses_hosts, "transport", link->timing.transport, "latency_s",
                             link->timing.latency_s, "bytes_per_s", link->timing.bytes_per_s));
    }
    return links;
}

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = result_text(object, key);
    return text ? text : "-";
}

static int column_width(const json_t *ranks, const char *key)
{
    int32_t width = 4;
    for (size_t i = 0; i < json_array_size(ranks); i++)
        width = max_i32(width, (int32_t)strlen(text_of(json_array_get(ranks, i), key)));
    return width;
}

void doctor_print_ranks(const json_t *ranks)
{
    int host = column_width(ranks, "host"), cpus = column_width(ranks, "cpus");
    int nodes = column_width(ranks, "numa_nodes");
    printf("rank  %-*s  cores  %-*s  %-*s  %-12s  device\n", host, "host", cpus, "CPUs", nodes,
           "NUMA", "build");
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *r = json_array_get(ranks, i);
        printf("%4zu  %-*s  %5d  %-*s  %-*s  %-12s  %s\n", i, host, text_of(r, "host"),
               (int)result_integer(r, "cores"), cpus, text_of(r, "cpus"), nodes,
               text_of(r, "numa_nodes"), text_of(r, "build"), text_of(r, "device"));
    }
    putchar('\n');
}

static void print_kind(struct link_summary summary, const struct comm *comm)
{
    const struct surveyed_link *link = summary.slowest;
    const struct comm_place *first = comm_place_at(comm, link->first_ordered_rank);
    const struct comm_place *last = comm_place_at(comm, link->last_ordered_rank);
    char op[32] = "send";
    if (link->is_gather)
        snprintf(op, sizeof op, "gather of %d",
                 link->last_ordered_rank - link->first_ordered_rank + 1);
    printf("%-13s  %-13s  %-15s  %10.1f  %7.3f", op,
           link->crosses_hosts ? "between hosts" : "inside a host", link->timing.transport,
           summary.latency_s * 1e6, summary.bytes_per_s / 1e9);
    if (summary.n_links > 1)
        printf("  median of %d; the slowest is %.3f, from rank %d on %s to rank %d on %s",
               summary.n_links, link->timing.bytes_per_s / 1e9, first->world_rank, first->host_name,
               last->world_rank, last->host_name);
    putchar('\n');
}

void doctor_print_links(const struct link_survey *survey, const struct comm *comm)
{
    if (survey->n_links == 0)
        return;
    printf("%-13s  %-13s  %-15s  %10s  %7s\n", "exchange", "where", "transport", "latency us",
           "GB/s");
    for (int32_t kind = 0; kind < 4; kind++) {
        struct link_summary summary = link_survey_summarise(survey, kind % 2, kind / 2);
        if (summary.slowest)
            print_kind(summary, comm);
    }
    putchar('\n');
}

size_t doctor_print_findings(const struct findings *findings, size_t first)
{
    size_t n = json_array_size(findings->list);
    for (size_t i = first; i < n; i++) {
        const json_t *finding = json_array_get(findings->list, i);
        printf("%s (%s): ", text_of(finding, "severity"), text_of(finding, "check"));
        output_text(text_of(finding, "message"));
        fputs(i + 1 < n ? "\n" : "\n\n", stdout);
    }
    return n;
}
