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
    int64_t unread, end; /* the part of the file that is left to read */
    size_t max_bytes;

    /* An input is text as any editor saves it: it becomes UTF-8, and CR and CRLF end its lines too.
     * An output is taken byte for byte, except that the spaces that lead a line are left out. */
    bool is_input;

    struct line {
        struct buffer bytes; /* without the line's end */
        int64_t number;
        int64_t begin, end; /* in an output: where its bytes start, and where the next line does */
        bool is_cut;        /* it has more than max_bytes, and only those are here */
    } line;

    struct buffer block;
    size_t block_at;
    struct transcoder transcoder;
    bool follows_cr; /* the last block ended with a CR */
};

/* Fills in `line`, or clears *found at the end. */
MUST_CHECK bool line_reader_next(struct line_reader *r, bool *found, struct error *err);
void line_reader_close(struct line_reader *r);

#endif
