#include "perf/bench/plot.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Starts gnuplot, and gives 0 or an errno. A negative `output` discards the picture. */
static int spawn_gnuplot(pid_t *pid, int script, int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, script, STDIN_FILENO);
    if (output >= 0)
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    else
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    /* -d leaves out the user's start-up file. */
    char name[] = "gnuplot", defaults[] = "-d";
    int cause = posix_spawnp(pid, name, &actions, NULL, (char *[]){name, defaults, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

static bool run_gnuplot(const struct buffer *script, int output, struct error *err)
{
    int fd = memfd_create("plot", MFD_CLOEXEC), status = 0;
    if (fd < 0)
        return error_runtime(err, "cannot hold a plot's script: %s", strerror(errno));
    pid_t pid = 0;
    bool written = file_write(fd, "a plot's script", script->data, script->size, err);
    lseek(fd, 0, SEEK_SET);
    int cause = written ? spawn_gnuplot(&pid, fd, output) : 0;
    close(fd);
    if (!written)
        return false;
    if (cause != 0)
        return error_input(err, "cannot run gnuplot: %s; install it, or drop --plot",
                           strerror(cause));
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0 || error_runtime(err, "gnuplot failed; its own message is above");
}

bool plot_open(struct plot *plot, const char *path, int32_t width_pixels, struct error *err)
{
    *plot = (struct plot){0};
    const char *suffix = strrchr(path, '.');
    bool is_png = suffix && strcasecmp(suffix, ".png") == 0;
    if (!is_png && !(suffix && strcasecmp(suffix, ".svg") == 0))
        return error_input(err, "--plot is %s, but must end in .png or .svg", path);
    buffer_format(&plot->script, "set terminal %s size %d,500 noenhanced background 'white'\n",
                  is_png ? "png" : "svg", width_pixels);
    return run_gnuplot(&plot->script, -1, err) && atomic_file_open(&plot->file, path, err);
}

void plot_close(struct plot *plot)
{
    atomic_file_close(&plot->file);
    buffer_close(&plot->script);
}

/* Every byte goes as an octal escape, so no quote, backquote or macro reaches the parser. */
void plot_add_text(struct plot *plot, char *text)
{
    buffer_format(&plot->script, "\"");
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        buffer_format(&plot->script, "\\%03o", *c < ' ' ? ' ' : *c);
    buffer_format(&plot->script, "\"");
    free(text);
}

bool plot_draw(struct plot *plot, struct error *err)
{
    return run_gnuplot(&plot->script, plot->file.fd, err) && atomic_file_publish(&plot->file, err);
}
