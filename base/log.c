#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

static enum log_level shown = LOG_EVERYTHING;

void log_set_level(enum log_level level)
{
    shown = level;
}

bool log_shows(enum log_level level)
{
    return level <= shown;
}

/* One write a line, so that ranks do not interleave. Names taken from files may hold control
 * characters, which must not reach the terminal. */
PRINTF_LIKE(3, 0)
static void emit(enum log_level level, const char *label, const char *format, va_list args)
{
    if (!log_shows(level))
        return;
    char line[2048];
    vsnprintf(line, sizeof line, format, args);
    for (char *c = line; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7F)
            *c = '?';
    fprintf(stderr, "trellis-dist: %s%s\n", label, line);
}

void log_info(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    emit(LOG_EVERYTHING, "", format, args);
    va_end(args);
}

void log_warning(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    emit(LOG_WARNINGS, "warning: ", format, args);
    va_end(args);
}

void log_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    emit(LOG_ERRORS, "error: ", format, args);
    va_end(args);
}
