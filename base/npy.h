/* Writes a two-dimensional f32 .npy file a row at a time. It appears whole or not at all. */
#ifndef TRELLIS_BASE_NPY_H
#define TRELLIS_BASE_NPY_H

#include <stdint.h>

#include "base/error.h"
#include "base/file.h"

struct npy_writer {
    struct file_draft draft;
    int64_t n_rows, n_columns;
};

MUST_CHECK bool npy_open(struct npy_writer *npy, const char *path, int64_t n_columns,
                         struct error *err);
MUST_CHECK bool npy_add_row(struct npy_writer *npy, const float *row, struct error *err);
MUST_CHECK bool npy_publish(struct npy_writer *npy, struct error *err);
void npy_close(struct npy_writer *npy);

#endif
