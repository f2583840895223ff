#include "base/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { HEADER_BYTES = 128, PREAMBLE_BYTES = 10 };

/* The header has one size whatever the shape, so it can be written again at the end. */
static bool write_header(const struct npy_writer *npy, struct error *err)
{
    char header[HEADER_BYTES] = {
        '\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER_BYTES - PREAMBLE_BYTES};
    int n =
        snprintf(header + PREAMBLE_BYTES, HEADER_BYTES - PREAMBLE_BYTES,
                 "{'descr': '<f4', 'fortran_order': False, 'shape': (%" PRId64 ", %" PRId64 ")}",
                 npy->n_rows, npy->n_columns);
    memset(header + PREAMBLE_BYTES + n, ' ', (size_t)(HEADER_BYTES - PREAMBLE_BYTES - n));
    header[HEADER_BYTES - 1] = '\n';
    if (lseek(npy->file.fd, 0, SEEK_SET) != 0)
        return error_runtime(err, "cannot write %s: %s", npy->file.path, strerror(errno));
    return file_write(npy->file.fd, npy->file.path, header, sizeof header, err);
}

bool npy_open(struct npy_writer *npy, const char *path, int64_t n_columns, struct error *err)
{
    *npy = (struct npy_writer){.n_columns = n_columns};
    return atomic_file_open(&npy->file, path, err) && write_header(npy, err);
}

bool npy_add_row(struct npy_writer *npy, const float *row, struct error *err)
{
    npy->n_rows++;
    return file_write(npy->file.fd, npy->file.path, row, (size_t)npy->n_columns * sizeof *row, err);
}

bool npy_publish(struct npy_writer *npy, struct error *err)
{
    return write_header(npy, err) && atomic_file_publish(&npy->file, err);
}

void npy_close(struct npy_writer *npy)
{
    atomic_file_close(&npy->file);
}
