/* Pictures, through gnuplot. Its script comes on standard input and its picture leaves on standard
 * output, so no shell and no file name is involved. */
#ifndef TRELLIS_PERF_BENCH_PLOT_H
#define TRELLIS_PERF_BENCH_PLOT_H

#include "base/buffer.h"
#include "base/file.h"

struct plot {
    struct atomic_file file;
    struct buffer script;
};

enum { PLOT_WIDTH = 900 };

/* The path ends in .png or .svg. Fails at once if gnuplot cannot draw that. */
MUST_CHECK bool plot_open(struct plot *plot, const char *path, int32_t width_pixels,
                          struct error *err);
void plot_close(struct plot *plot);

/* Appends any text to the script as a string that gnuplot shows as it is, and frees the text. */
void plot_add_text(struct plot *plot, char *text);

/* Runs the script and publishes the picture. */
MUST_CHECK bool plot_draw(struct plot *plot, struct error *err);

#endif
