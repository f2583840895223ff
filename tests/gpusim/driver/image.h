/* Finds the PTX for the simulated device in a module's image: a fat binary, or PTX text. */
#ifndef TRELLIS_TESTS_GPUSIM_DRIVER_IMAGE_H
#define TRELLIS_TESTS_GPUSIM_DRIVER_IMAGE_H

#include "tests/gpusim/driver/call.h"

struct ptx_text {
    const char *text; /* inside the image */
    size_t n;
    int arch;
};

MUST_CHECK bool image_find_ptx(struct ptx_text *out, struct call *call, const void *image);

#endif
