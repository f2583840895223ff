#include "perf/estimate/op_time.h"

#include "kernels/op_cost.h"

/* Each further member of a gather adds this share of a pair's latency, less its packing and
 * unpacking. NCCL's own model of a ring over NVLink has 0.6 us a hop on top of 7. */
static const double hop_share = 0.1;

struct hardware hardware_when_busy(const struct hardware *h, int32_t n_busy, int32_t n_busy_here)
{
    struct hardware busy = *h;
    if (n_busy == 1)
        return busy;
    int32_t n_sharing = h->is_gpu ? h->ranks_per_host : n_busy_here;
    double read_share = fmin(h->host_bytes_per_s / n_sharing / h->rank_bytes_per_s, 1);
    for (int32_t i = 0; i < N_HARDWARE_KERNELS; i++) {
        busy.kernels[i].bytes_per_s *= read_share;
        busy.kernels[i].multiply_adds_per_s *= h->crowded_multiply_share;
    }
    busy.values_per_s *= h->crowded_multiply_share;
    return busy;
}

/* A hardware file times a linear for each kind of input, and for int8 input with narrow codes. */
static enum hardware_kernel kernel_of_weight(const struct weight *w)
{
    const struct weight_code *f = weight_code(w->format.type);
    if (dtype_takes_int8(w->format.type))
        return f->bits < 8 ? KERNEL_LINEAR_INT4 : KERNEL_LINEAR_INT8;
    return f->input_type == DTYPE_BF16 ? KERNEL_LINEAR_BF16 : KERNEL_LINEAR_F16;
}

/* Mixed latents are widened as fp8 is. Projections, which are f32, go as the slowest linear. */
static enum hardware_kernel kernel_of(const struct op *op)
{
    if (op->kind == OP_LINEAR)
        return kernel_of_weight(&op->linear.w);
    if (op->kind == OP_EXPERTS)
        return kernel_of_weight(&op->experts.linear.w);
    if (op->kind != OP_ATTEND)
        return KERNEL_LINEAR_F16;
    enum dtype type = op->attention.keys.type;
    return type == DTYPE_BF16  ? KERNEL_ATTEND_BF16
           : type == DTYPE_F16 ? KERNEL_ATTEND_F16
                               : KERNEL_ATTEND_FP8;
}

static struct op_cost cost_on(const struct hardware *h, const struct op *op,
                              const struct step *step)
{
    return op_cost(op, step, (struct cost_basis){.is_cpu = !h->is_gpu, .reads_tables = true});
}

double op_seconds(const struct hardware *h, const struct op *op, const struct step *step)
{
    if (op_count_rows(op, step) == 0)
        return 0;
    struct op_cost cost = cost_on(h, op, step);
    return h->op_overhead_s + cost.n_values / h->values_per_s +
           kernel_seconds(&h->kernels[kernel_of(op)], cost.weight_bytes + cost.cache_bytes,
                          cost.multiply_adds);
}

/* The bytes of a gather that pass through one port. NCCL's rings bring each part into a host once,
 * over all of its ports, whereas MPI brings it to each rank. */
static double port_bytes(const struct hardware *h, int32_t n_members, struct spread spread,
                         double part_bytes)
{
    if (h->is_gpu)
        return (n_members - 1) * part_bytes /
               (double)ceil_div(spread.n_together, h->ranks_per_port);
    return (n_members - spread.n_together) * part_bytes *
           min_i32(spread.n_together, h->ranks_per_port);
}

double gather_seconds(const struct hardware *h, const struct op *op, const struct step *step,
                      struct spread spread)
{
    if (op_count_rows(op, step) == 0)
        return 0;
    struct op_cost cost = cost_on(h, op, step);
    struct link_speed inside = h->inside_host, between = h->between_hosts;
    int32_t n = op->gather.n_members;
    double hop_s = hop_share * fmax(inside.latency_s - 2 * h->op_overhead_s, 0);
    double latency_s = inside.latency_s + (n - 2) * hop_s, transfer_s = 0;
    if (n > spread.n_hosts)
        transfer_s = (n - 1) * cost.part_bytes / inside.bytes_per_s;
    if (spread.n_hosts > 1) {
        latency_s += (spread.n_hosts - 1) * fmax(between.latency_s - inside.latency_s, 0);
        transfer_s =
            fmax(transfer_s, port_bytes(h, n, spread, cost.part_bytes) / between.bytes_per_s);
    }
    return latency_s + transfer_s;
}

double send_seconds(const struct hardware *h, const struct op *op, const struct step *step,
                    struct spread spread)
{
    if (op_count_rows(op, step) == 0)
        return 0;
    double bytes = cost_on(h, op, step).exchanged_bytes;
    struct link_speed link = spread.n_hosts > 1 ? h->between_hosts : h->inside_host;
    int32_t n_sharing = spread.n_hosts > 1 ? min_i32(spread.n_together, h->ranks_per_port) : 1;
    return link.latency_s + n_sharing * bytes / link.bytes_per_s;
}
