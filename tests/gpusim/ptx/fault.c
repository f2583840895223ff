/* Says where a kernel went wrong. */
#include <stdarg.h>
#include <stdio.h>

#include "tests/gpusim/ptx/machine.h"

void fault_fill(const struct warp *w, const struct instruction *in, uint32_t lane,
                const char *format, ...)
{
    const struct machine *m = w->machine;
    char what[640];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);

    const uint32_t *size = m->launch->block;
    uint32_t thread = w->index * N_LANES + lane;
    error_fill(m->err, ERROR_RUNTIME,
               "%s (kernel %s, block %u,%u,%u, thread %u,%u,%u, PTX line %d: `%.*s`)", what,
               m->kernel->name, m->block[0], m->block[1], m->block[2], thread % size[0],
               thread / size[0] % size[1], thread / size[0] / size[1], in->line,
               (int)strcspn(in->text, ";\n"), in->text);
}
