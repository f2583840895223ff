#include "engine/start/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"

static void add(struct findings *findings, const char *severity, const char *check,
                const char *message)
{
    if (!findings->list)
        findings->list = json_array();
    json_array_append_new(findings->list,
                          json_pack("{s:s, s:s, s:o}", "severity", severity, "check", check,
                                    "message", json_text(message, strlen(message))));
}

void findings_warn(struct findings *findings, const char *check, const char *format, ...)
{
    char message[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (findings)
        add(findings, "warning", check, message);
    else
        log_warning("%s", message);
}

void findings_add_error(struct findings *findings, const char *check, const struct error *err)
{
    if (findings->n_errors++ == 0)
        findings->first_error = *err;
    add(findings, "error", check, err->message);
}

void findings_close(struct findings *findings)
{
    json_decref(findings->list);
    *findings = (struct findings){0};
}
