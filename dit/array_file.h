/* Arrays that the user names as FILE.npy or FILE.safetensors:NAME. */
#ifndef TRELLIS_DIT_ARRAY_FILE_H
#define TRELLIS_DIT_ARRAY_FILE_H

#include "base/array.h"

/* Refuses a file that writing `output` would replace. Other errors start with the flag and its
 * argument. */
MUST_CHECK bool array_file_read(struct f32_matrix *out, const char *flag, const char *argument,
                                const char *output, struct error *err);

#endif
