#include "base/output.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

bool output_json(json_t *value, struct error *err)
{
    if (!value)
        return error_runtime(err, "the result holds a number that JSON cannot express");
    json_dumpf(value, stdout, 0);
    json_decref(value);
    putchar('\n');
    return output_flush(err);
}

void output_text(const char *text)
{
    for (const char *c = text; *c; c++)
        putchar((unsigned char)*c < ' ' || *c == 0x7F ? '?' : *c);
}

bool output_flush(struct error *err)
{
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           error_runtime(err, "cannot write to standard output: %s", strerror(errno));
}

json_t *json_from_range(struct range range)
{
    return json_pack("[i, i]", range.begin, range.end);
}

json_t *json_from_name(const char *text)
{
    return *text ? json_text(text, strlen(text)) : json_null();
}

json_t *json_from_figure(double figure)
{
    return figure > 0 ? json_real(figure) : json_null();
}
