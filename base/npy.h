/* NumPy's .npy files. */
#ifndef TRELLIS_BASE_NPY_H
#define TRELLIS_BASE_NPY_H

#include <stdint.h>

#include "base/array.h"
#include "base/error.h"
#include "base/file.h"

/* Describes the array in a whole file's bytes, which it borrows. It takes format versions 1 to 3,
 * and f16, f32 or f64 in either byte order. The caller adds the file's name to an error. */
MUST_CHECK bool npy_parse(struct array *out, const void *bytes, size_t n, struct error *err);

/* Writes a two-dimensional f32 array a row at a time. It appears whole or not at all. */
struct npy_writer {
    struct atomic_file file;
    int64_t n_rows, n_columns;
};

MUST_CHECK bool npy_open(struct npy_writer *npy, const char *path, int64_t n_columns,
                         struct error *err);
MUST_CHECK bool npy_add_row(struct npy_writer *npy, const float *row, struct error *err);
MUST_CHECK bool npy_publish(struct npy_writer *npy, struct error *err);
void npy_close(struct npy_writer *npy);

#endif
