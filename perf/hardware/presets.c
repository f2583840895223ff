/* From --hardware to a description: a file, or a preset made of a data sheet and assumptions. */
#include <stdio.h>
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
