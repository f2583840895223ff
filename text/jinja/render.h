/* One rendering's memory, budgets and error.
 *
 * The first failure is kept, and the rest of the rendering unwinds: every function still returns a
 * well-formed value, nothing more is built, and every loop ends because it spends steps. */
#ifndef TRELLIS_TEXT_JINJA_RENDER_H
#define TRELLIS_TEXT_JINJA_RENDER_H

#include "base/arena.h"
#include "text/jinja/jinja.h"

/* Copying or comparing this many bytes counts as one step. */
enum { BYTES_PER_STEP = 16 };

struct render {
    struct arena arena; /* holds every value until the rendering ends */
    struct error *err;
    bool failed;
    int32_t line, depth;
    size_t n_steps, memory_bytes;
    time_t now;
    const char *const *needed; /* as in struct jinja_input */
};

void render_error(struct render *r, const char *format, ...) PRINTF_LIKE(2, 3);

/* Spending steps and reserving memory both return false once the rendering has failed. */
bool render_spend(struct render *r, size_t n_steps);
bool render_reserve(struct render *r, size_t bytes);

/* Zeroed memory for a small struct. It is given even past the limit, which fails the rendering. */
NEVER_NULL void *render_take(struct render *r, size_t bytes);

/* Brackets a recursion, and spends a step. Leave only if entering succeeded. */
MUST_CHECK bool render_enter(struct render *r);
void render_leave(struct render *r);

#endif
