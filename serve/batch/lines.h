/* The lines of a file, one at a time, in memory that does not grow with the file. */
#ifndef TRELLIS_SERVE_BATCH_LINES_H
#define TRELLIS_SERVE_BATCH_LINES_H

#include <stdint.h>

#include "base/buffer.h"
#include "base/encoding.h"

/* The caller fills in the fields above `line`, and zeroes the rest. */
struct line_reader {
    int fd; /* borrowed, as is the path */
    const char *path;
    int64_t next, end; /* the bytes that are left to read */
    struct encoding encoding;
    bool ends_at_cr; /* CR and CRLF end a line, as LF does */
    size_t max_bytes;
    bool skips_spaces; /* those that lead a line are no part of it; for UTF-8 only */

    struct line {
        struct buffer bytes; /* in the file's encoding, without the line's end */
        int64_t number, offset;
        bool is_cut; /* it has more than max_bytes, and only those are here */
    } line;

    char *block;
    size_t block_at, block_bytes;
    bool follows_cr;
};

/* Fills in `line`, or clears *found at the end. */
MUST_CHECK bool line_reader_next(struct line_reader *r, bool *found, struct error *err);
void line_reader_close(struct line_reader *r);

#endif
