/* Growing runs of bytes and of token ids. A zeroed one is empty and ready. */
#ifndef TRELLIS_BASE_BUFFER_H
#define TRELLIS_BASE_BUFFER_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* `data` is NULL until the first append, and from then on has a NUL after its `size` bytes. */
struct buffer {
    char *data;
    size_t size, capacity;
};

void buffer_append(struct buffer *buffer, const void *bytes, size_t n);
void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_truncate(struct buffer *buffer, size_t size);
void buffer_close(struct buffer *buffer);

struct id_list {
    int32_t *ids;
    int32_t n;
    size_t capacity;
};

void id_list_push(struct id_list *list, int32_t id);
bool id_list_has(const struct id_list *list, int32_t id);
void id_list_close(struct id_list *list);

#endif
