#include "base/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* Lengthens the buffer by n bytes and returns where they start. */
static char *extend(struct buffer *buffer, size_t n)
{
    size_t needed = buffer->size + n + 1;
    if (!buffer->data || needed > buffer->capacity) {
        buffer->capacity = needed > 2 * buffer->capacity ? needed : 2 * buffer->capacity;
        buffer->data = memory_resize(buffer->data, buffer->capacity, 1);
    }
    buffer->size += n;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - n;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t n)
{
    char *tail = extend(buffer, n);
    if (n > 0)
        memcpy(tail, bytes, n);
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int n = vsnprintf(NULL, 0, format, args);
    va_end(args);
    assert(n >= 0);
    va_start(args, format);
    vsnprintf(extend(buffer, (size_t)n), (size_t)n + 1, format, args);
    va_end(args);
}

void buffer_truncate(struct buffer *buffer, size_t size)
{
    assert(size <= buffer->size);
    buffer->size = size;
    extend(buffer, 0);
}

void buffer_close(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void id_list_push(struct id_list *list, int32_t id)
{
    if ((size_t)list->n == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        list->ids = memory_resize(list->ids, list->capacity, sizeof *list->ids);
    }
    list->ids[list->n++] = id;
}

bool id_list_has(const struct id_list *list, int32_t id)
{
    for (int32_t i = 0; i < list->n; i++)
        if (list->ids[i] == id)
            return true;
    return false;
}

void id_list_close(struct id_list *list)
{
    free(list->ids);
    *list = (struct id_list){0};
}
