/* Host memory for bookkeeping. These calls end the process with a message when even a small
 * allocation fails; weights, caches and other sizes that a user controls go through a back end
 * or an explicit check instead, and fail with a struct error. */
#ifndef TRELLIS_BASE_MEMORY_H
#define TRELLIS_BASE_MEMORY_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define NEVER_NULL __attribute__((returns_nonnull))

/* Release the result of any of these four calls with free(). */
NEVER_NULL void *memory_zeroed(size_t n, size_t item_bytes);
NEVER_NULL void *memory_resize(void *block, size_t n, size_t item_bytes);
NEVER_NULL char *string_copy(const char *text);
NEVER_NULL char *string_format(const char *format, ...) PRINTF_LIKE(1, 2);

/* Gives back what a library has allocated, unless that is NULL. */
NEVER_NULL void *memory_or_exit(void *block);

/* What this job can still take on this host without swapping: the least that the host and the
 * control groups allow. */
int64_t memory_available_bytes(void);

/* "1.5 GiB", for messages: printf("%s", size_text(n).text). */
struct size_text {
    char text[24];
};
struct size_text size_text(int64_t bytes);

#endif
