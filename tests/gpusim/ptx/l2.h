/* A model of a GPU's L2 cache, which counts the traffic to device memory.
 * docs/internals/simulator.md states its rules. */
#ifndef TRELLIS_TESTS_GPUSIM_PTX_L2_H
#define TRELLIS_TESTS_GPUSIM_PTX_L2_H

#include "tests/gpusim/ptx/ptx.h"

enum { SECTOR_BYTES = 32, L2_LINE_BYTES = 128 };

/* `bytes` holds at least one line. Closing takes NULL. */
struct l2 *l2_open(uint64_t bytes);
void l2_close(struct l2 *l2);

/* Costs no more than filling it did. Takes NULL. */
void l2_empty(struct l2 *l2);

/* What follows is counted afresh, but finds the lines that earlier kernels left. */
void l2_start_kernel(struct l2 *l2);

/* These add to n_dram_bytes_read and n_dram_bytes_written. `bytes` has a bit for each byte of the
 * sector that is written. */
void l2_read(struct l2 *l2, struct ptx_counts *counts, uint64_t sector);
void l2_write(struct l2 *l2, struct ptx_counts *counts, uint64_t sector, uint32_t bytes);

#endif
