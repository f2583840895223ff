#include "engine/start/rank_map.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/output.h"

struct report {
    char device[sizeof((struct backend *)0)->description];
    char gathers_over[24], sends_over[24];
    int64_t allocated_bytes;
};

json_t *rank_map_entry(const struct worker_setup *setup, int32_t world_rank)
{
    const struct plan *plan = &setup->plan;
    const struct layer_spec *last = config_layer(setup->config, setup->config->n_layers - 1);
    json_t *shards = json_array();
    source_share_files(shards, setup->source, plan);
    return json_pack("{s:i, s:i, s:i, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:I}", "rank",
                     world_rank, "stage", plan->stage, "tp_rank", plan->tp_rank, "layers",
                     json_from_range(plan->layers), "q_heads", json_from_range(plan->q_heads),
                     "kv_heads", json_from_range(plan->kv_heads), "hidden_rows",
                     json_from_range(plan->dim_rows), "mlp_rows",
                     json_from_range(plan_share(plan, setup->config, last, AXIS_FFN)), "vocab_rows",
                     json_from_range(plan->vocab_rows), "shards", shards, "weight_bytes",
                     (json_int_t)source_share_bytes(setup->source, plan), "kv_bytes_per_token",
                     (json_int_t)worker_bytes_per_token(setup));
}

static void set_text(json_t *entry, const char *key, const char *text)
{
    json_object_set_new(entry, key, json_from_name(text));
}

void rank_map_add_places(json_t *ranks, struct comm *comm, const struct backend *b)
{
    struct report mine = {0}, *all = memory_zeroed((size_t)comm_size(comm), sizeof *all);
    memcpy(mine.device, b->description, sizeof mine.device);
    snprintf(mine.gathers_over, sizeof mine.gathers_over, "%s",
             b->gathers_over ? b->gathers_over : "");
    snprintf(mine.sends_over, sizeof mine.sends_over, "%s", b->sends_over ? b->sends_over : "");
    mine.allocated_bytes = b->taken_bytes(b);
    comm_collect(comm, all, &mine, sizeof mine);
    for (size_t rank = 0; rank < json_array_size(ranks); rank++) {
        json_t *entry = json_array_get(ranks, rank);
        set_text(entry, "host", comm_place_of_rank(comm, (int32_t)rank)->host_name);
        set_text(entry, "device", all[rank].device);
        set_text(entry, "gathers_over", all[rank].gathers_over);
        set_text(entry, "sends_over", all[rank].sends_over);
        json_object_set_new(entry, "allocated_bytes", json_integer(all[rank].allocated_bytes));
    }
    free(all);
}

json_t *rank_map_collect(const struct worker_setup *setup, struct comm *job_comm)
{
    struct layout layout = setup->plan.layout;
    json_t *ranks = comm_self(job_comm)->world_rank == 0 ? json_array() : NULL;
    for (int32_t rank = 0; ranks && rank < comm_size(job_comm); rank++) {
        struct worker_setup peer = *setup;
        int32_t ordered_rank = comm_place_of_rank(job_comm, rank)->ordered_rank;
        peer.plan = plan_make(setup->config, layout, ordered_rank % layout_replica_size(layout));
        json_t *entry = rank_map_entry(&peer, rank);
        if (layout.dp > 1)
            json_object_set_new(entry, "replica",
                                json_integer(ordered_rank / layout_replica_size(layout)));
        json_array_append_new(ranks, entry);
    }
    rank_map_add_places(ranks, job_comm, setup->backend);
    return ranks;
}

static void add_range(struct buffer *line, const char *name, struct range range)
{
    if (range_size(range) > 1)
        buffer_format(line, "%s %d-%d, ", name, range.begin, range.end - 1);
    else if (range_size(range) == 1)
        buffer_format(line, "%s %d, ", name, range.begin);
    else
        buffer_format(line, "%s none, ", name);
}

static void add_text(struct buffer *line, const char *lead, const json_t *entry, const char *key)
{
    const char *text = json_string_value(json_object_get(entry, key));
    if (text)
        buffer_format(line, "%s%s", lead, text);
}

/* A language model's ranks differ in their KV heads, and a DiT's in their passes and tokens. */
static void describe(struct buffer *line, const json_t *entry)
{
    struct range layers, q, kv, tokens = {0};
    int rank = 0;
    json_int_t weight_bytes = 0;
    json_t *passes = NULL;
    int status = json_unpack(
        (json_t *)entry, "{s:i, s:[ii], s:[ii], s:[ii], s:I, s?[ii], s?o}", "rank", &rank, "layers",
        &layers.begin, &layers.end, "q_heads", &q.begin, &q.end, "kv_heads", &kv.begin, &kv.end,
        "weight_bytes", &weight_bytes, "tokens", &tokens.begin, &tokens.end, "passes", &passes);
    assert(status == 0);
    buffer_format(line, "rank %d", rank);
    add_text(line, " on ", entry, "host");
    buffer_format(line, ": ");
    const json_t *replica = json_object_get(entry, "replica");
    if (replica)
        buffer_format(line, "replica %d, ", (int)json_integer_value(replica));
    if (passes) {
        buffer_format(line, "%s, ",
                      json_array_size(passes) > 1 ? "both passes"
                                                  : json_string_value(json_array_get(passes, 0)));
        add_range(line, "tokens", tokens);
    }
    add_range(line, "layers", layers);
    add_range(line, "heads", q);
    if (!passes)
        add_range(line, "KV heads", kv);
    buffer_format(line, "weights %s", size_text(weight_bytes).text);
    add_text(line, "; ", entry, "device");
    add_text(line, ", gathers over ", entry, "gathers_over");
    add_text(line, ", sends over ", entry, "sends_over");
}

void rank_map_print(const json_t *entry)
{
    struct buffer line = {0};
    describe(&line, entry);
    fputs(line.data, stdout);
    buffer_close(&line);
}

void rank_map_log(const json_t *ranks)
{
    for (size_t rank = 0; rank < json_array_size(ranks); rank++) {
        struct buffer line = {0};
        describe(&line, json_array_get(ranks, rank));
        log_info("%s", line.data);
        buffer_close(&line);
    }
}
