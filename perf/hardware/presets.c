/* From --hardware to a description: a file, or a preset made of a data sheet and assumptions. A
 * starting job guesses its own description. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "perf/hardware/hardware.h"

/* The makers' peaks: dense, with a multiply-add as two operations, and links in one direction. */
struct data_sheet {
    const char *key, *name;
    int32_t n_gpus, n_ports; /* of a host */
    double memory_gib, memory_gb_s, tflops_16_bit, tops_int8;
    double inside_gb_s, port_gbit_s;
    double inside_us, between_us; /* assumed, for NCCL's part of a small gather of two */
};

static const struct data_sheet sheets[] = {
    {"h100", "H100 SXM 80 GB, NVLink, InfiniBand NDR", 8, 8, 79, 3350, 989, 1979, 450, 400, 7, 13},
    {"h200", "H200 SXM 141 GB, NVLink, InfiniBand NDR", 8, 8, 140, 4800, 989, 1979, 450, 400, 7,
     13},
    {"a100", "A100 SXM 80 GB, NVLink, InfiniBand HDR", 8, 8, 79, 2039, 312, 624, 300, 200, 7, 13},
    {"l40s", "L40S 48 GB, PCIe 4, 100 Gbit Ethernet", 4, 1, 44, 864, 362, 733, 32, 100, 10, 40},
};

/* The shares of the makers' peaks that our ops are assumed to reach. None has been measured. */
static const struct {
    double memory, linear_16_bit, linear_int8, attention, inside_link, port, overlap;
    double op_overhead_s, step_overhead_s;
} assumed = {0.8, 0.45, 0.35, 0.3, 0.6, 0.75, 0.8, 4e-6, 30e-6};

static struct hardware hardware_of(const struct data_sheet *d, double memory_share)
{
    double bytes_per_s = assumed.memory * d->memory_gb_s * 1e9;
    double packing_s = 2 * assumed.op_overhead_s;
    struct hardware h = {.is_gpu = true,
                         .ranks_per_host = d->n_gpus,
                         .rank_memory_bytes = (int64_t)(memory_share * d->memory_gib * 0x1p30),
                         .rank_bytes_per_s = bytes_per_s,
                         .host_bytes_per_s = bytes_per_s * d->n_gpus,
                         .crowded_multiply_share = 1,
                         .values_per_s = bytes_per_s / sizeof(float),
                         .op_overhead_s = assumed.op_overhead_s,
                         .step_overhead_s = assumed.step_overhead_s,
                         .inside_host = {d->inside_us * 1e-6 + packing_s,
                                         assumed.inside_link * d->inside_gb_s * 1e9},
                         .between_hosts = {d->between_us * 1e-6 + packing_s,
                                           assumed.port * d->port_gbit_s / 8 * 1e9},
                         .ranks_per_port = d->n_gpus / d->n_ports};
    snprintf(h.name, sizeof h.name, "%s", d->name);
    for (enum hardware_kernel i = 0; i < N_HARDWARE_KERNELS; i++) {
        double tops = i <= KERNEL_LINEAR_INT4  ? assumed.linear_int8 * d->tops_int8
                      : i <= KERNEL_LINEAR_F16 ? assumed.linear_16_bit * d->tflops_16_bit
                                               : assumed.attention * d->tflops_16_bit;
        h.kernels[i] = (struct kernel_speed){bytes_per_s, tops * 1e12 / 2, assumed.overlap};
    }
    return h;
}

bool hardware_find(struct hardware *out, const char *argument, double memory_share,
                   struct error *err)
{
    for (int32_t i = 0; i < COUNT_OF(sheets); i++) {
        if (strcasecmp(argument, sheets[i].key) == 0) {
            *out = hardware_of(&sheets[i], memory_share);
            return true;
        }
    }
    if (path_exists(argument))
        return hardware_read(out, argument, err);
    struct buffer keys = {0};
    for (int32_t i = 0; i < COUNT_OF(sheets); i++)
        buffer_format(&keys, "%s, ", sheets[i].key);
    error_input(err,
                "--hardware is \"%s\", which is neither a preset nor a file; use %sor a file from "
                "doctor --hardware-out",
                argument, keys.data);
    buffer_close(&keys);
    return false;
}

/* A core of a recent x86 server, at about half of what doctor measures on a Zen 5 that has its host
 * to itself. A gather includes the usual wait for the slower rank. The hosts are joined by 10 Gbit
 * Ethernet. */
static const struct {
    double bytes_per_s, int8_multiply_adds_per_s, multiply_adds_per_s, values_per_s;
    double bus_bytes_per_s, bus_bytes_per_core_s; /* a host's bus grows slowly with its cores */
    struct link_speed inside_host, between_hosts;
} usual_core = {15e9, 150e9, 70e9, 4e9, 30e9, 3e9, {5e-6, 4e9}, {30e-6, 1e9}};

static struct hardware guess_cpu(int32_t n_threads, int32_t ranks_per_host)
{
    double bus =
        usual_core.bus_bytes_per_s + usual_core.bus_bytes_per_core_s * n_threads * ranks_per_host;
    struct hardware h = {.rank_bytes_per_s = fmin(usual_core.bytes_per_s * n_threads, bus),
                         .host_bytes_per_s = bus,
                         .crowded_multiply_share = 1,
                         .values_per_s = usual_core.values_per_s * n_threads,
                         .inside_host = usual_core.inside_host,
                         .between_hosts = usual_core.between_hosts,
                         .ranks_per_port = ranks_per_host};
    for (enum hardware_kernel i = 0; i < N_HARDWARE_KERNELS; i++) {
        double rate = i <= KERNEL_LINEAR_INT4 ? usual_core.int8_multiply_adds_per_s
                                              : usual_core.multiply_adds_per_s;
        h.kernels[i] = (struct kernel_speed){h.rank_bytes_per_s, rate * n_threads, 0.5};
    }
    return h;
}

/* A GPU that has no preset is taken for the last, which has no NVLink. */
struct hardware hardware_guess(const struct backend *backend, bool is_gpu, int32_t ranks_per_host)
{
    const struct data_sheet *sheet = sheets;
    while (sheet + 1 < sheets + COUNT_OF(sheets) && !strcasestr(backend->description, sheet->key))
        sheet++;
    struct hardware h =
        is_gpu ? hardware_of(sheet, 0) : guess_cpu(backend->n_threads, ranks_per_host);
    h.ranks_per_host = ranks_per_host;
    if (is_gpu)
        h.host_bytes_per_s = h.rank_bytes_per_s * ranks_per_host;
    return h;
}
