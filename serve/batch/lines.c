#include "serve/batch/lines.h"

#include <string.h>

#include "base/file.h"
#include "base/range.h"

enum { BLOCK_BYTES = 1 << 16 };

static bool refill(struct line_reader *r, struct error *err)
{
    char bytes[BLOCK_BYTES];
    size_t n = (size_t)min_i64(r->end - r->unread, BLOCK_BYTES);
    if (!file_read_at(bytes, r->fd, r->path, r->unread, n, err))
        return err->kind == ERROR_INPUT &&
               error_runtime(err,
                             "%s was cut short while the job ran; run the same command to go on",
                             r->path);
    r->unread += (int64_t)n;
    r->block_at = 0;
    buffer_truncate(&r->block, 0);
    if (!r->is_input) {
        buffer_append(&r->block, bytes, n);
        return true;
    }
    transcoder_feed(&r->block, &r->transcoder, bytes, n, r->unread == r->end);
    r->block_at = r->follows_cr && r->block.data[0] == '\n';
    r->follows_cr = r->block.size > 0 && r->block.data[r->block.size - 1] == '\r';
    encoding_end_lines_with_lf(&r->block);
    return true;
}

/* The offset in an output of the next byte to take. */
static int64_t position(const struct line_reader *r)
{
    return r->unread - (int64_t)(r->block.size - r->block_at);
}

/* Takes as much of the line as the block holds, and says whether that included the line's end. */
static bool take_piece(struct line_reader *r)
{
    struct line *line = &r->line;
    if (!r->is_input && line->bytes.size == 0) {
        r->block_at += strspn(r->block.data + r->block_at, " ");
        line->begin = position(r);
    }
    const char *text = r->block.data + r->block_at;
    const char *lf = memchr(text, '\n', r->block.size - r->block_at);
    size_t n = lf ? (size_t)(lf - text) : r->block.size - r->block_at;
    size_t room = r->max_bytes - line->bytes.size;
    buffer_append(&line->bytes, text, n < room ? n : room);
    line->is_cut |= n > room;
    r->block_at += n + (lf != NULL);
    return lf != NULL;
}

bool line_reader_next(struct line_reader *r, bool *found, struct error *err)
{
    buffer_truncate(&r->line.bytes, 0);
    r->line = (struct line){r->line.bytes, r->line.number, position(r)};
    *found = false;
    for (bool is_ended = false; !is_ended;) {
        if (r->block_at < r->block.size) {
            *found = true;
            is_ended = take_piece(r);
        } else if (r->unread >= r->end) {
            is_ended = true;
        } else if (!refill(r, err)) {
            return false;
        }
    }
    r->line.number += *found;
    r->line.end = position(r);
    return true;
}

void line_reader_close(struct line_reader *r)
{
    buffer_close(&r->line.bytes);
    buffer_close(&r->block);
    transcoder_close(&r->transcoder);
    *r = (struct line_reader){0};
}
