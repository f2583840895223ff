#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *memory_or_exit(void *block)
{
    if (!block) {
        fputs("trellis-dist: error: out of memory; give the job more, or use a smaller input\n",
              stderr);
        _Exit(ERROR_INPUT);
    }
    return block;
}

void *memory_zeroed(size_t n, size_t item_bytes)
{
    return memory_or_exit(calloc(n ? n : 1, item_bytes ? item_bytes : 1));
}

void *memory_resize(void *block, size_t n, size_t item_bytes)
{
    return memory_or_exit(reallocarray(block, n ? n : 1, item_bytes ? item_bytes : 1));
}

char *string_copy(const char *text)
{
    return memory_or_exit(strdup(text));
}

char *string_format(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int n = vasprintf(&text, format, args);
    va_end(args);
    return memory_or_exit(n < 0 ? NULL : text);
}

struct size_text size_text(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    int unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    struct size_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, value, units[unit]);
    return out;
}
