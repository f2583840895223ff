/* For --profile: an event between each two ops, and the GPU's rated limits. */
#include <stdlib.h>

#include "base/memory.h"
#include "kernels/cpu/ceilings.h"
#include "kernels/cuda/state.h"
#include "kernels/op_profile.h"

bool cuda_lap(struct cuda *cuda, int32_t index, struct error *err)
{
    struct laps *laps = &cuda->laps;
    if (!cuda->backend.profile)
        return true;
    if (index == laps->n) {
        laps->events = memory_resize(laps->events, (size_t)index + 1, sizeof(CUevent));
        laps->seconds = memory_resize(laps->seconds, (size_t)index + 1, sizeof *laps->seconds);
        if (!CUDA_CALL(err, cuEventCreate, &laps->events[index], CU_EVENT_DEFAULT))
            return false;
        laps->n++;
    }
    return queue_record(&cuda->queue, laps->events[index], err);
}

bool cuda_read_laps(struct cuda *cuda, const struct program *program, const struct step *step,
                    struct error *err)
{
    struct laps *laps = &cuda->laps;
    bool ok = queue_finish(&cuda->queue, err);
    for (int32_t i = 0; ok && i < program->n_ops; i++) {
        float ms = 0;
        ok = CUDA_CALL(err, cuEventElapsedTime, &ms, laps->events[i], laps->events[i + 1]);
        laps->seconds[i] = 1e-3 * ms;
    }
    if (ok)
        op_profile_add_ops(cuda->backend.profile, program, step, laps->seconds, COST_ON_GPU);
    return ok;
}

void cuda_close_laps(struct cuda *cuda)
{
    for (int32_t i = 0; i < cuda->laps.n; i++)
        cuda_driver.cuEventDestroy(cuda->laps.events[i]);
    free(cuda->laps.events);
    free(cuda->laps.seconds);
    cuda->laps = (struct laps){0};
}

/* Dense multiply-adds of one SM in one clock, as data-centre cards have them. */
static const struct {
    int32_t major, minor;
    double per_clock[N_ARITHMETICS];
} RATINGS[] = {{8, 0, {2048, 1024, 64}},
               {8, 6, {1024, 512, 128}},
               {8, 9, {1024, 512, 128}},
               {9, 0, {4096, 2048, 128}}};

bool cuda_ceilings(struct backend *b, struct ceilings *out, const struct barrier *ranks,
                   struct error *err)
{
    (void)ranks;
    const struct cuda *cuda = (struct cuda *)b;
    int clock_khz = 0, memory_khz = 0, bus_bits = 0;
    if (!CUDA_CALL(err, cuDeviceGetAttribute, &clock_khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
                   cuda->device) ||
        !CUDA_CALL(err, cuDeviceGetAttribute, &memory_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
                   cuda->device) ||
        !CUDA_CALL(err, cuDeviceGetAttribute, &bus_bits,
                   CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, cuda->device))
        return false;
    /* The bus moves data twice in each clock. */
    *out = (struct ceilings){.read_bytes_per_s = 2e3 * memory_khz * bus_bits / 8};
    for (int32_t i = 0; i < COUNT_OF(RATINGS); i++) {
        if (RATINGS[i].major != cuda->gpu.major || RATINGS[i].minor != cuda->gpu.minor)
            continue;
        for (int32_t j = 0; j < N_ARITHMETICS; j++)
            out->multiply_adds_per_s[j] =
                1e3 * clock_khz * cuda->chip.n_sms * RATINGS[i].per_clock[j];
    }
    return true;
}
