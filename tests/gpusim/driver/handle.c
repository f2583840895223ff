#include "tests/gpusim/driver/handle.h"

#include <stdint.h>

#include "base/memory.h"
#include "tests/gpusim/driver/context.h"

/* Above the special streams, and an address that no host can dereference. */
#define FIRST_HANDLE UINT64_C(0x5100000000000000)

static struct entry {
    const struct handle_type *type;
    struct context *context;
    void *object; /* NULL once closed */
} * entries;
static size_t n_entries, capacity;

void *handle_open(const struct handle_type *type, struct context *context, void *object)
{
    if (n_entries == capacity) {
        capacity = 2 * capacity + 64;
        entries = memory_resize(entries, capacity, sizeof *entries);
    }
    entries[n_entries] = (struct entry){type, context, object};
    return (void *)(FIRST_HANDLE + n_entries++); /* NOLINT(performance-no-int-to-ptr) */
}

static struct entry *entry_of(const struct handle_type *type, const void *handle)
{
    uint64_t index = (uintptr_t)handle - FIRST_HANDLE;
    return index < n_entries && entries[index].type == type ? &entries[index] : NULL;
}

void *handle_peek(const struct handle_type *type, const void *handle)
{
    const struct entry *entry = entry_of(type, handle);
    return entry ? entry->object : NULL;
}

void *handle_find_any(struct call *call, const struct handle_type *type, const void *handle)
{
    const struct entry *entry = entry_of(type, handle);
    if (!entry || !entry->object) {
        call_violation(call, CUDA_ERROR_INVALID_HANDLE, "handle", "the %s %s", type->name,
                       entry ? "has been destroyed" : "was never created");
        return NULL;
    }
    call->context = entry->context;
    return entry->object;
}

void *handle_find(struct call *call, const struct handle_type *type, const void *handle)
{
    const struct context *wanted = call->context;
    void *object = handle_find_any(call, type, handle);
    if (!object || call->context == wanted)
        return object;
    call_violation(call, CUDA_ERROR_INVALID_HANDLE, "handle",
                   "the %s belongs to device %d, but the call is for device %d", type->name,
                   call->context->ordinal, wanted->ordinal);
    return NULL;
}

static void close_entry(struct entry *entry)
{
    void *object = entry->object;
    entry->object = NULL;
    if (entry->type->close)
        entry->type->close(object);
}

void handle_close(const void *handle)
{
    close_entry(&entries[(uintptr_t)handle - FIRST_HANDLE]);
}

/* An object comes before its parts, and closes them. */
void handles_close_all(const struct context *context, struct buffer *leaks)
{
    for (size_t i = 0; i < n_entries; i++)
        if (entries[i].object && entries[i].context == context) {
            buffer_format(leaks, ", %s", entries[i].type->name);
            close_entry(&entries[i]);
        }
}
