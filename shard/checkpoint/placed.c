#include "shard/checkpoint/placed.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

void *room_make(struct room *room, int64_t n_bytes)
{
    if (n_bytes > room->capacity_bytes)
        *room = (struct room){memory_resize(room->bytes, (size_t)n_bytes, 1), n_bytes};
    return room->bytes;
}

static bool open_file(struct placed_reader *r, const struct checkpoint_file *file,
                      struct error *err)
{
    if (r->file == file)
        return true;
    r->file = NULL;
    file_view_close(&r->view);
    if (!file_view_open(&r->view, r->files, file->name, err))
        return false;
    if (r->view.size != file->size)
        return error_input(err,
                           "%s went from %" PRId64 " to %" PRId64
                           " bytes while in use; let the copy finish, then start again",
                           r->view.path, file->size, r->view.size);
    r->file = file;
    return true;
}

bool placed_read_rows(const void **out, struct placed_reader *r, struct placed_tensor place,
                      struct range rows, struct error *err)
{
    int64_t row_bytes = stored_columns(place.stored) * place.stored->item_bytes;
    char *own = room_make(&r->rows, range_size(rows) * row_bytes);
    *out = own;
    if (!open_file(r, place.file, err))
        return false;
    if (!place.pairs)
        return stored_read_rows(own, place.stored, &r->view, rows, err);

    char *pairs = room_make(&r->pairs, 2 * row_bytes * range_size(rows));
    if (r->held != place.pairs || r->held_rows.begin != rows.begin ||
        r->held_rows.end != rows.end) {
        r->held = NULL;
        if (!stored_read_rows(pairs, place.pairs, &r->view,
                              (struct range){2 * rows.begin, 2 * rows.end}, err))
            return false;
        r->held = place.pairs;
        r->held_rows = rows;
    }
    for (int64_t i = 0; i < range_size(rows); i++)
        memcpy(own + i * row_bytes, pairs + (2 * i + place.place_in_pair) * row_bytes,
               (size_t)row_bytes);
    return true;
}

void placed_reader_close(struct placed_reader *reader)
{
    file_view_close(&reader->view);
    free(reader->rows.bytes);
    free(reader->pairs.bytes);
}
