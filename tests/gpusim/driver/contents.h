/* The bytes of device memory, and which of them have been written. Every range lies inside one
 * live device allocation. A `written` array has a bit for each byte, lowest first. */
#ifndef TRELLIS_TESTS_GPUSIM_DRIVER_CONTENTS_H
#define TRELLIS_TESTS_GPUSIM_DRIVER_CONTENTS_H

#include <stdint.h>

/* `written` may be NULL. */
void contents_read(uint8_t *data, uint8_t *written, uint64_t address, uint64_t bytes);

/* NULL for `written` means all. */
void contents_write(uint64_t address, const uint8_t *data, const uint8_t *written, uint64_t bytes);

void contents_copy(uint64_t to, uint64_t from, uint64_t bytes);
void contents_fill(uint64_t address, uint32_t value, uint32_t value_bytes, uint64_t bytes);
void contents_mark_written(uint64_t address, uint64_t bytes);

/* How many bytes precede the first unwritten one; all of them if there is none. */
uint64_t contents_written_run(uint64_t address, uint64_t bytes);

#endif
