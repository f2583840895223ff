/* Chooses the byte layout of a trellis-webgpu-pack from the evidence of several matrices. */
#include <stdlib.h>

#include "base/log.h"
#include "dit/source/evidence.h"
#include "dit/source/source.h"

/* The matrices that are examined. All are of one block, so only a shard or two must be hashed. */
static const enum dit_role witnesses[] = {DIT_OUT, DIT_CROSS_Q, DIT_CROSS_KV, DIT_DOWN};

/* A witness is held in memory twice. The published model's largest has 3.4 MiB. */
enum { N_WITNESSES = COUNT_OF(witnesses), LEAST_DECIDED = 2, MAX_WITNESS_BYTES = 256 << 20 };

/* Trained weights have an rms of 0.01 to 0.1. A scale that meant 127 times less, or was bf16,
 * would put it above 1. */
static const double MOST_WEIGHT_RMS = 1;

static bool examine(struct evidence *out, struct pack *pack, const struct pack_tensor *t,
                    struct error *err)
{
    if (t->data.bytes > MAX_WITNESS_BYTES)
        return error_input(err, "%s: %s is too large to detect a byte layout from; give --layout",
                           pack->files.name, t->name);
    uint8_t *data = memory_zeroed((size_t)t->data.bytes, 1);
    uint16_t *scales = memory_zeroed((size_t)t->scales.bytes, 1);
    bool ok =
        pack_whole_read(data, pack, t->data, (struct blob_pieces){0, 1, t->data.bytes}, err) &&
        pack_whole_read(scales, pack, t->scales, (struct blob_pieces){0, 1, t->scales.bytes}, err);
    if (ok)
        *out = evidence_gather((struct stored_matrix){data, scales, t->n_rows, t->n_columns});
    free(scales);
    free(data);
    return ok;
}

static bool is_single(uint32_t orders)
{
    return orders != 0 && (orders & (orders - 1)) == 0;
}

static bool is_decided(const struct evidence *e)
{
    return is_single(e->data_orders) && is_single(e->scale_orders);
}

static void log_evidence(const char *name, const struct evidence *e)
{
    struct buffer line = {0};
    buffer_format(&line, "  mean |byte| %.1f; full groups", e->mean_size);
    for (int32_t i = 0; i < N_DATA_ORDERS; i++)
        buffer_format(&line, " %s %.2f", data_order_name(i), e->full_groups[i]);
    log_info("byte layout of %s: %s", name,
             is_decided(e) ? byte_layout_name(e->best).text : "undecided");
    log_info("%s", line.data);
    if (e->data_orders) {
        buffer_truncate(&line, 0);
        buffer_format(&line, "  column contrast");
        for (int32_t i = 0; i < N_DATA_ORDERS; i++)
            if (e->column_contrast[i] > 0)
                buffer_format(&line, " %s %.2f", data_order_name(i), e->column_contrast[i]);
        buffer_format(&line, "; scale correlation");
        for (int32_t i = 0; i < N_SCALE_ORDERS; i++)
            buffer_format(&line, " %s %.2f", scale_order_name(i), e->correlation[i]);
        log_info("%s; weight rms %.3g", line.data, e->weight_rms);
    }
    buffer_close(&line);
}

static bool refuse_tie(const struct evidence *all, struct error *err)
{
    uint32_t data_orders = 0, scale_orders = 0;
    for (int32_t i = 0; i < N_WITNESSES; i++) {
        data_orders |= all[i].data_orders;
        scale_orders |= all[i].scale_orders;
    }
    struct buffer names = {0};
    buffer_format(&names, "data orders");
    for (int32_t i = 0; i < N_DATA_ORDERS; i++)
        if (data_orders >> i & 1)
            buffer_format(&names, " %s", data_order_name(i));
    buffer_format(&names, ", and scale orders");
    for (int32_t i = 0; i < N_SCALE_ORDERS; i++)
        if (scale_orders >> i & 1)
            buffer_format(&names, " %s", scale_order_name(i));
    error_input(err, "the matrices do not agree on one among the %s", names.data);
    buffer_close(&names);
    return false;
}

static bool allows(const struct evidence *e, struct byte_layout layout)
{
    return e->best.is_offset == layout.is_offset && (e->data_orders >> layout.data_order & 1) &&
           (e->scale_orders >> layout.scale_order & 1);
}

/* Enough matrices must each decide alone, and none may rule their layout out. */
static bool decide(struct byte_layout *layout, const struct evidence *all, struct error *err)
{
    int32_t n_decided = 0;
    for (int32_t i = 0; i < N_WITNESSES; i++) {
        if (!all[i].data_orders)
            return error_input(err, "no known order gives groups that reach 127");
        if (is_decided(&all[i]) && n_decided++ == 0)
            *layout = all[i].best;
    }
    for (int32_t i = 0; i < N_WITNESSES; i++)
        if (n_decided < LEAST_DECIDED || !allows(&all[i], *layout))
            return refuse_tie(all, err);
    for (int32_t i = 0; i < N_WITNESSES; i++)
        if (!(all[i].weight_rms < MOST_WEIGHT_RMS))
            return error_input(err,
                               "%s fits, but gives weights with an rms of %.3g, so the scales may "
                               "not be plain f16 factors",
                               byte_layout_name(*layout).text, all[i].weight_rms);
    return true;
}

bool dit_source_detect_layout(struct dit_source *s, struct range blocks, struct error *err)
{
    if (!dit_source_needs_layout(s))
        return true;
    struct evidence all[N_WITNESSES];
    for (int32_t i = 0; i < N_WITNESSES; i++) {
        struct dit_tensor tensor =
            dit_tensor_of(&s->config, witnesses[i], range_size(blocks) > 0 ? blocks.begin : 0);
        if (!examine(&all[i], &s->pack, dit_entry_of(s, &tensor)->packed, err))
            return false;
        log_evidence(tensor.name, &all[i]);
    }
    struct byte_layout layout = {0};
    if (!decide(&layout, all, err)) {
        error_prefix(err, "the byte layout of %s is undecided", s->name);
        return error_advise(err, "if you know it, give --layout, such as --layout B-S2-signed");
    }
    struct layout_name name = byte_layout_name(layout);
    log_info("byte layout: %s; --layout %s skips this detection", name.text, name.text);
    return dit_source_set_layout(s, name.text, err);
}
