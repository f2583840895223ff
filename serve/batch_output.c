#include "serve/batch_output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/range.h"

enum { PIECE_BYTES = 1 << 14 };

static const double SYNC_PERIOD_S = 1, WORK_PER_SYNC = 20;

static bool fail_to_write(const struct batch_output *out, struct error *err)
{
    return error_runtime(err, "cannot write %s: %s", out->path, strerror(errno));
}

static bool refuse_foreign(const struct batch_output *out, int64_t line, struct error *err)
{
    return error_input(err,
                       "%s is not an output of this command: line %" PRId64 " is no result of "
                       "ours; name another output, or delete it",
                       out->path, line);
}

static bool refuse_mixture(const struct batch_output *out, struct error *err)
{
    return error_input(err,
                       "%s holds results from another model or other settings; give each its own "
                       "output",
                       out->path);
}

/* A new file's name must outlive a crash too. Not every file system can sync a folder. */
static void sync_folder(const char *path)
{
    char *folder = path_parent(path);
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(folder);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

bool batch_output_open(struct batch_output *out, const char *path, struct batch_part part,
                       double patience_s, struct error *err)
{
    *out = (struct batch_output){0};
    struct stat info;
    bool exists = stat(path, &info) == 0;
    if (strcmp(path, "-") == 0 || (exists && !S_ISREG(info.st_mode)))
        return error_input(err, "cannot write %s: a rerun reads the output, so name a regular file",
                           path);
    int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_input(err, "cannot write %s: %s; name a file in a writable folder", path,
                           strerror(errno));
    if (!exists)
        sync_folder(path);
    *out = (struct batch_output){path, fd, {fd, path, patience_s}, .first_damage = -1};
    return batch_locks_claim(&out->locks, part, err);
}

void batch_output_close(struct batch_output *out)
{
    if (out->path)
        close(out->fd);
    *out = (struct batch_output){0};
}

static struct line_reader lines_between(const struct batch_output *out, int64_t begin, int64_t end)
{
    return (struct line_reader){out->fd, out->path, begin, end, {1}, .max_bytes = SIZE_MAX};
}

static bool measure(const struct batch_output *out, int64_t *size, struct error *err)
{
    struct stat info;
    if (fstat(out->fd, &info) != 0)
        return fail_to_write(out, err);
    *size = info.st_size;
    return info.st_nlink > 0 ||
           error_runtime(err, "%s was deleted or replaced while the job ran", out->path);
}

/* What follows the last line end. */
struct tail {
    int64_t begin, end;
    struct batch_result result;
};

static bool find_last_line_end(const struct batch_output *out, struct tail *tail, struct error *err)
{
    char piece[PIECE_BYTES];
    for (tail->begin = tail->end; tail->begin > 0;) {
        size_t n = (size_t)min_i64(tail->begin, PIECE_BYTES);
        tail->begin -= (int64_t)n;
        if (!file_read_at(piece, out->fd, out->path, tail->begin, n, err))
            return false;
        const char *lf = memrchr(piece, '\n', n);
        if (lf) {
            tail->begin += lf + 1 - piece;
            break;
        }
    }
    return true;
}

/* Needs the turn. */
static bool read_tail(const struct batch_output *out, struct tail *tail, struct error *err)
{
    if (!measure(out, &tail->end, err) || !find_last_line_end(out, tail, err))
        return false;
    struct line_reader r = lines_between(out, tail->begin, tail->end);
    bool found = false, ok = line_reader_next(&r, &found, err);
    tail->result = batch_result_read(&r.line.bytes);
    line_reader_close(&r);
    return ok;
}

/* Spares us reading a large file of another kind as one line. */
static bool check_opening(const struct batch_output *out, struct error *err)
{
    char first = '\0';
    return pread(out->fd, &first, 1, 0) < 1 || strchr("{ \t\r\n", first) ||
           refuse_foreign(out, 1, err);
}

struct reading {
    batch_visit *visit;
    void *context;
    int64_t first_zeros; /* a line's number, or 0 */
};

static bool take_line(struct batch_output *out, struct reading *reading,
                      const struct batch_result *result, const struct line *line, struct error *err)
{
    if (result->kind == RESULT_FOREIGN)
        return refuse_foreign(out, line->number, err);
    if (result->kind == RESULT_NEWER)
        return error_input(err, "%s was written by a later version of trellis-dist; upgrade",
                           out->path);
    if (result->kind == RESULT_ZEROS && reading->first_zeros == 0)
        reading->first_zeros = line->number;
    if ((result->kind == RESULT_TORN || result->kind == RESULT_ZEROS) && out->first_damage < 0)
        out->first_damage = line->offset;
    if (result->kind != RESULT_WHOLE)
        return true;
    if (out->n_results++ > 0 && result->settings != out->settings)
        return refuse_mixture(out, err);
    out->settings = result->settings;
    return reading->visit(reading->context, result, err);
}

bool batch_output_read(struct batch_output *out, bool is_known, batch_visit *visit, void *context,
                       struct error *err)
{
    struct tail tail = {0};
    if (!batch_locks_take_turn(&out->locks, err))
        return false;
    bool ok = check_opening(out, err) && read_tail(out, &tail, err);
    batch_locks_end_turn(&out->locks);
    out->size = tail.end;

    struct reading reading = {visit, context};
    struct line_reader r = lines_between(out, 0, tail.begin);
    for (bool found = true; ok && found;) {
        ok = line_reader_next(&r, &found, err);
        struct batch_result result = found ? batch_result_read(&r.line.bytes) : tail.result;
        struct line place = {.number = r.line.number + !found, .offset = r.line.offset};
        ok = ok && take_line(out, &reading, &result, &place, err);
    }
    line_reader_close(&r);
    out->settings_are_sure = out->n_results > 0 || !out->locks.takes_turns;
    return ok && (reading.first_zeros == 0 || is_known || out->n_results > 0 ||
                  refuse_foreign(out, reading.first_zeros, err));
}

/* Needs the turn, as do the functions up to batch_output_mend(). */
static bool mend_tail(struct batch_output *out, struct error *err)
{
    struct tail tail = {0};
    if (!read_tail(out, &tail, err))
        return false;
    out->size = tail.end;
    if (tail.begin == tail.end)
        return true;
    if (tail.result.kind == RESULT_FOREIGN || tail.result.kind == RESULT_NEWER)
        return error_runtime(err, "another program has written to %s", out->path);
    out->is_dirty = true;
    if (tail.result.kind == RESULT_WHOLE) {
        out->size++;
        return file_write(out->fd, out->path, "\n", 1, err);
    }
    if (tail.result.kind != RESULT_BLANK)
        log_info("%s: cut off a torn last line", out->path);
    out->size = tail.begin;
    return ftruncate(out->fd, tail.begin) == 0 || fail_to_write(out, err);
}

/* The spaces cover the line's end too, and so lead the next line, where JSON allows them. They go
 * from back to front, so that a line which is half done still reads as damaged. */
static bool blank_out(const struct batch_output *out, int64_t begin, int64_t end, struct error *err)
{
    char spaces[PIECE_BYTES];
    memset(spaces, ' ', sizeof spaces);
    /* With O_APPEND, Linux ignores the offset. */
    bool ok = fcntl(out->fd, F_SETFL, 0) == 0;
    for (int64_t at = end - 1; ok && at > begin; at -= PIECE_BYTES) {
        int64_t n = min_i64(at - begin, PIECE_BYTES);
        errno = ENOSPC; /* the cause of a short write */
        ok = pwrite(out->fd, spaces, (size_t)n, at - n) == n;
    }
    return (ok && pwrite(out->fd, spaces, 1, end - 1) == 1 &&
            fcntl(out->fd, F_SETFL, O_APPEND) == 0) ||
           fail_to_write(out, err);
}

static bool mend_middle(struct batch_output *out, struct error *err)
{
    struct line_reader r = lines_between(out, out->first_damage, out->size);
    bool ok = true, found = true;
    int64_t n_mended = 0;
    while (ok && (ok = line_reader_next(&r, &found, err)) && found) {
        struct batch_result result = batch_result_read(&r.line.bytes);
        if (result.kind == RESULT_TORN || result.kind == RESULT_ZEROS) {
            ok = blank_out(out, r.line.offset, r.next, err);
            n_mended++;
        }
    }
    line_reader_close(&r);
    if (ok && n_mended > 0)
        log_warning("%s: blanked out %" PRId64 " damaged line%s", out->path, n_mended,
                    n_mended == 1 ? "" : "s");
    out->is_dirty |= n_mended > 0;
    return ok && mend_tail(out, err);
}

/* Of parts that start together on an empty file, the first to write decides the settings. */
static bool check_first_result(struct batch_output *out, struct error *err)
{
    struct line_reader r = lines_between(out, 0, out->size);
    struct batch_result result = {RESULT_BLANK};
    bool ok = true, found = true;
    while (result.kind != RESULT_WHOLE && (ok = line_reader_next(&r, &found, err)) && found)
        result = batch_result_read(&r.line.bytes);
    line_reader_close(&r);
    out->settings_are_sure = ok && (!found || result.settings == out->settings);
    return out->settings_are_sure || (ok && refuse_mixture(out, err));
}

static bool append_in_turn(struct batch_output *out, const struct buffer *lines, struct error *err)
{
    int64_t size = 0;
    if (!measure(out, &size, err))
        return false;
    if (size != out->size && !out->locks.takes_turns)
        return error_runtime(err,
                             "another job or program has changed %s; give this job an output "
                             "of its own",
                             out->path);
    if ((size != out->size && !mend_tail(out, err)) ||
        (!out->settings_are_sure && !check_first_result(out, err)))
        return false;
    out->is_dirty = true;
    if (file_write(out->fd, out->path, lines->data, lines->size, err)) {
        out->size += (int64_t)lines->size;
        return true;
    }
    error_advise(err, "earlier results are kept, so make room and run the same command to go on");
    struct error unused;
    if (!mend_tail(out, &unused))
        error_advise(err, "that will also mend the last line");
    return false;
}

bool batch_output_mend(struct batch_output *out, struct error *err)
{
    if (!batch_locks_take_turn(&out->locks, err))
        return false;
    bool ok = mend_tail(out, err) && (out->first_damage < 0 || mend_middle(out, err));
    batch_locks_end_turn(&out->locks);
    return ok && batch_output_sync(out, true, err);
}

bool batch_output_append(struct batch_output *out, const struct buffer *lines, struct error *err)
{
    if (!batch_locks_take_turn(&out->locks, err))
        return false;
    bool ok = append_in_turn(out, lines, err);
    batch_locks_end_turn(&out->locks);
    return ok;
}

bool batch_output_sync(struct batch_output *out, bool at_once, struct error *err)
{
    double began_s = clock_seconds();
    if (!out->is_dirty || (!at_once && began_s < out->next_sync_s))
        return true;
    /* A network file system may report a full disk only here. */
    if (fdatasync(out->fd) != 0 && errno != EINVAL)
        return error_runtime(err,
                             "cannot write %s: %s; earlier results are kept, so make room and run "
                             "the same command to go on",
                             out->path, strerror(errno));
    double ended_s = clock_seconds();
    out->next_sync_s = ended_s + fmax(SYNC_PERIOD_S, WORK_PER_SYNC * (ended_s - began_s));
    out->is_dirty = false;
    return true;
}
