#include "serve/batch/lines.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/range.h"

/* A whole number of code units, so none lies across two blocks. */
enum { BLOCK_BYTES = 1 << 18 };

static bool refill(struct line_reader *r, struct error *err)
{
    r->block_at = 0;
    r->block_bytes = (size_t)min_i64(r->end - r->next, BLOCK_BYTES);
    r->block = memory_resize(r->block, r->block_bytes, 1);
    if (file_read_at(r->block, r->fd, r->path, r->next, r->block_bytes, err))
        return true;
    return err->kind == ERROR_INPUT &&
           error_runtime(err, "%s was cut short while the job ran; run the same command to go on",
                         r->path);
}

static uint32_t unit_at(const struct line_reader *r, size_t at)
{
    int n = r->encoding.unit_bytes;
    uint32_t unit = 0;
    for (int i = 0; i < n; i++)
        unit = unit << 8 | (uint8_t)r->block[at + (r->encoding.is_big_endian ? i : n - 1 - i)];
    return unit;
}

/* Where the line ends in the block, or block_bytes if it goes on. */
static size_t find_line_end(const struct line_reader *r)
{
    size_t unit_bytes = (size_t)r->encoding.unit_bytes;
    if (unit_bytes == 1 && !r->ends_at_cr) {
        const char *lf = memchr(r->block + r->block_at, '\n', r->block_bytes - r->block_at);
        return lf ? (size_t)(lf - r->block) : r->block_bytes;
    }
    for (size_t at = r->block_at; at + unit_bytes <= r->block_bytes; at += unit_bytes) {
        uint32_t unit = unit_at(r, at);
        if (unit == '\n' || (unit == '\r' && r->ends_at_cr))
            return at;
    }
    return r->block_bytes;
}

static void advance(struct line_reader *r, size_t n)
{
    r->block_at += n;
    r->next += (int64_t)n;
}

static void skip_spaces(struct line_reader *r)
{
    while (r->block_at < r->block_bytes && r->block[r->block_at] == ' ')
        advance(r, 1);
    r->line.offset = r->next;
}

bool line_reader_next(struct line_reader *r, bool *found, struct error *err)
{
    struct line *line = &r->line;
    buffer_truncate(&line->bytes, 0);
    line->offset = r->next;
    line->is_cut = false;
    *found = false;
    while (!*found && r->next < r->end) {
        if (r->block_at == r->block_bytes && !refill(r, err))
            return false;
        if (r->skips_spaces && line->offset == r->next)
            skip_spaces(r);
        size_t stop = find_line_end(r), n = stop - r->block_at;
        size_t room = r->max_bytes - line->bytes.size;
        buffer_append(&line->bytes, r->block + r->block_at, n < room ? n : room);
        line->is_cut |= n > room;
        advance(r, n);
        if (stop == r->block_bytes) {
            *found = r->next == r->end;
            continue;
        }
        bool is_cr = unit_at(r, stop) == '\r';
        *found = is_cr || !r->follows_cr || r->next > line->offset;
        r->follows_cr = is_cr;
        advance(r, (size_t)r->encoding.unit_bytes);
        if (!*found)
            line->offset = r->next;
    }
    line->number += *found;
    return true;
}

void line_reader_close(struct line_reader *r)
{
    buffer_close(&r->line.bytes);
    free(r->block);
    *r = (struct line_reader){0};
}
