/* An address in a back end's memory. Host code cannot dereference it, even on the CPU. */
#ifndef TRELLIS_BASE_DEV_PTR_H
#define TRELLIS_BASE_DEV_PTR_H

#include <stdint.h>

#include "base/inline.h"

struct dev_ptr {
    uint64_t addr; /* 0 for none */
};

SHARED_INLINE struct dev_ptr dev_ptr_at(struct dev_ptr base, int64_t offset_bytes)
{
    return (struct dev_ptr){base.addr + (uint64_t)offset_bytes};
}

#endif
