#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(struct error *err, const char *text)
{
    size_t used = strlen(err->message), n = strnlen(text, sizeof err->message - 1 - used);
    memcpy(err->message + used, text, n);
    err->message[used + n] = '\0';
}

void error_fill(struct error *err, enum error_kind kind, const char *format, ...)
{
    /* Formatted aside, because an argument may be the old message. */
    struct error filled = {.kind = kind};
    va_list args;
    va_start(args, format);
    vsnprintf(filled.message, sizeof filled.message, format, args);
    va_end(args);
    *err = filled;
}

void error_add_context(struct error *err, const char *format, ...)
{
    struct error filled = *err;
    filled.field[0] = '\0';
    va_list args;
    va_start(args, format);
    vsnprintf(filled.message, sizeof filled.message, format, args);
    va_end(args);
    append(&filled, ": ");
    append(&filled, err->message);
    *err = filled;
}

void error_name_field(struct error *err, const char *name, const char *separator)
{
    struct error filled = *err;
    snprintf(filled.field, sizeof filled.field, "%.100s", name);
    snprintf(filled.message, sizeof filled.message, "\"%s\"%s", filled.field, separator);
    append(&filled, err->message);
    *err = filled;
}

void error_add_remedy(struct error *err, const char *format, ...)
{
    char remedy[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(remedy, sizeof remedy, format, args);
    va_end(args);
    append(err, "; ");
    append(err, remedy);
}
