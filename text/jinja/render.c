#include "text/jinja/render.h"

#include <stdarg.h>
#include <stdio.h>

/* A fuzzing build sets a smaller budget of steps. */
#ifndef JINJA_STEP_BUDGET
#define JINJA_STEP_BUDGET JINJA_MAX_STEPS
#endif

void render_error(struct render *r, const char *format, ...)
{
    if (r->failed)
        return;
    r->failed = true;
    char cause[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    error_fill(r->err, ERROR_INPUT, "%s", cause);
    if (r->line > 0)
        error_prefix(r->err, "line %d", r->line);
}

bool render_spend(struct render *r, size_t n_steps)
{
    if (n_steps > JINJA_STEP_BUDGET - r->n_steps)
        render_error(r, "rendering passed the limit of %d steps", JINJA_STEP_BUDGET);
    else
        r->n_steps += n_steps;
    return !r->failed;
}

bool render_reserve(struct render *r, size_t bytes)
{
    /* The arena rounds each request up by at most one cell. */
    if (bytes + sizeof(max_align_t) > JINJA_MAX_MEMORY_BYTES - r->memory_bytes)
        render_error(r, "rendering passed the limit of %d MiB of memory",
                     JINJA_MAX_MEMORY_BYTES >> 20);
    else
        r->memory_bytes += bytes + sizeof(max_align_t);
    return !r->failed;
}

void *render_take(struct render *r, size_t bytes)
{
    render_reserve(r, bytes);
    return arena_take(&r->arena, 1, bytes);
}

bool render_enter(struct render *r)
{
    if (r->depth == JINJA_MAX_DEPTH)
        render_error(r, "calls, operators or values nest past the limit of %d levels",
                     JINJA_MAX_DEPTH);
    if (!render_spend(r, 1))
        return false;
    r->depth++;
    return true;
}

void render_leave(struct render *r)
{
    r->depth--;
}
