/* From --hardware to a description: a file, or a preset made of a data sheet and assumptions. */
#ifndef TRELLIS_PERF_HARDWARE_PRESETS_H
#define TRELLIS_PERF_HARDWARE_PRESETS_H

#include "perf/hardware/hardware.h"

/* A preset's name wins over a file of that name. Its ranks get memory_share of a GPU's memory. */
MUST_CHECK bool hardware_find(struct hardware *out, const char *argument, double memory_share,
                              struct error *err);

#endif
