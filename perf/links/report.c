/* What a survey of links found: as JSON, as a table, and as a hardware description's speeds. */
#include <stdio.h>
#include <stdlib.h>

#include "base/median.h"
#include "base/memory.h"
#include "perf/links/survey.h"

/* The links of one kind. With none, all of it is zero. */
struct link_summary {
    int32_t n_links;
    struct link_speed median;
    const struct surveyed_link *slowest; /* by bandwidth */
};

static struct link_summary summarise(const struct link_survey *survey, bool is_gather,
                                     bool crosses_hosts)
{
    struct link_summary summary = {0};
    double *latencies = memory_zeroed((size_t)survey->n_links, sizeof *latencies);
    double *rates = memory_zeroed((size_t)survey->n_links, sizeof *rates);
    for (int32_t i = 0; i < survey->n_links; i++) {
        const struct surveyed_link *link = &survey->links[i];
        if (link->is_gather != is_gather || link->crosses_hosts != crosses_hosts)
            continue;
        latencies[summary.n_links] = link->timing.latency_s;
        rates[summary.n_links++] = link->timing.bytes_per_s;
        if (!summary.slowest || link->timing.bytes_per_s < summary.slowest->timing.bytes_per_s)
            summary.slowest = link;
    }
    summary.median = (struct link_speed){median_of(latencies, summary.n_links),
                                         median_of(rates, summary.n_links)};
    free(latencies);
    free(rates);
    return summary;
}

/* A hardware description is of ranks that exchange at once, as in a gather. But a gather across
 * hosts mixes both kinds of link, unless each host has one rank. */
struct link_speed link_survey_speed(const struct link_survey *survey, bool crosses_hosts)
{
    struct link_summary gathers = summarise(survey, true, crosses_hosts);
    bool is_mixed = crosses_hosts && summarise(survey, false, false).n_links > 0;
    return gathers.n_links > 0 && !is_mixed ? gathers.median
                                            : summarise(survey, false, crosses_hosts).median;
}

json_t *link_survey_to_json(const struct link_survey *survey, const struct comm *comm)
{
    json_t *links = json_array();
    for (int32_t i = 0; i < survey->n_links; i++) {
        const struct surveyed_link *link = &survey->links[i];
        json_t *ranks = json_array();
        int32_t step = link->is_gather ? 1 : link->last - link->first;
        for (int32_t member = link->first; member <= link->last; member += step)
            json_array_append_new(ranks, json_integer(comm_place_at(comm, member)->world_rank));
        json_array_append_new(
            links, json_pack("{s:s, s:o, s:b, s:s, s:f, s:f}", "op",
                             link->is_gather ? "gather" : "send", "ranks", ranks, "between_hosts",
                             link->crosses_hosts, "transport", link->timing.transport, "latency_s",
                             link->timing.latency_s, "bytes_per_s", link->timing.bytes_per_s));
    }
    return links;
}

static void print_kind(struct link_summary summary, const struct comm *comm)
{
    const struct surveyed_link *link = summary.slowest;
    const struct comm_place *first = comm_place_at(comm, link->first);
    const struct comm_place *last = comm_place_at(comm, link->last);
    char op[32] = "send";
    if (link->is_gather)
        snprintf(op, sizeof op, "gather of %d", link->last - link->first + 1);
    printf("%-13s  %-13s  %-15s  %10.1f  %7.3f", op,
           link->crosses_hosts ? "between hosts" : "inside a host", link->timing.transport,
           summary.median.latency_s * 1e6, summary.median.bytes_per_s / 1e9);
    if (summary.n_links > 1)
        printf("  median of %d; the slowest is %.3f, from rank %d on %s to rank %d on %s",
               summary.n_links, link->timing.bytes_per_s / 1e9, first->world_rank, first->host_name,
               last->world_rank, last->host_name);
    putchar('\n');
}

void link_survey_print(const struct link_survey *survey, const struct comm *comm)
{
    if (survey->n_links == 0)
        return;
    printf("%-13s  %-13s  %-15s  %10s  %7s\n", "exchange", "where", "transport", "latency us",
           "GB/s");
    for (int32_t kind = 0; kind < 4; kind++) {
        struct link_summary summary = summarise(survey, kind % 2, kind / 2);
        if (summary.slowest)
            print_kind(summary, comm);
    }
    putchar('\n');
}
