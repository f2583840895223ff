/* Where each byte of a string came from. A room lists the offsets at which that changes, so a slice
 * needs no record of its own, and a copy costs a step for each run. */
#include <string.h>

#include "text/jinja/value.h"

struct origin_change {
    uint32_t offset;
    int32_t origin;
};

static size_t offset_in(const struct room *room, const char *place)
{
    return (size_t)(place - (const char *)(room + 1));
}

int32_t origin_at(struct value string, size_t at, size_t *end)
{
    const struct room *room = string.room;
    if (end)
        *end = string.n;
    if (!room)
        return string.origin;
    size_t base = offset_in(room, string.bytes), next = 0;
    for (size_t high = room->n_changes; next < high;) {
        size_t middle = (next + high) / 2;
        if (room->changes[middle].offset <= base + at)
            next = middle + 1;
        else
            high = middle;
    }
    if (end && next < room->n_changes && room->changes[next].offset < base + string.n)
        *end = room->changes[next].offset - base;
    return next > 0 ? room->changes[next - 1].origin : 0;
}

static void add_change(struct render *r, struct room *room, size_t offset, int32_t origin)
{
    uint32_t n = room->n_changes;
    if (origin == (n > 0 ? room->changes[n - 1].origin : 0) || !render_spend(r, 1))
        return;
    if (n == room->max_changes) {
        room->max_changes = 2 * n + 2;
        struct origin_change *grown = render_take(r, room->max_changes * sizeof *grown);
        if (n > 0)
            memcpy(grown, room->changes, n * sizeof *grown);
        room->changes = grown;
    }
    room->changes[room->n_changes++] = (struct origin_change){(uint32_t)offset, origin};
}

void origin_copy(struct render *r, struct room *room, const char *place, struct value string)
{
    for (size_t at = 0, end = 0; at < string.n && !r->failed; at = end)
        add_change(r, room, offset_in(room, place) + at, origin_at(string, at, &end));
}
