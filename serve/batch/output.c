#include "serve/batch/output.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/range.h"

enum { PIECE_BYTES = 1 << 14, CUTS_PER_TURN = 1024 };

static const double SYNC_PERIOD_S = 1, WORK_PER_SYNC = 20;

static bool fail_to_write(const struct batch_output *out, struct error *err)
{
    return error_runtime(err, "cannot write %s: %s", out->path, strerror(errno));
}

static bool fail_as_disturbed(const struct batch_output *out, const char *how, struct error *err)
{
    return error_runtime(err, "%s was %s while the job ran; run the same command to go on",
                         out->path, how);
}

/* A new file's name must outlive a crash too. */
static void sync_folder(const char *path)
{
    char *folder = path_parent(path);
    folder_flush(folder);
    free(folder);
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
    *out = (struct batch_output){path, fd, {fd, path, patience_s}};
    return batch_locks_claim(&out->locks, part, err);
}

void batch_output_close(struct batch_output *out)
{
    if (out->path)
        close(out->fd);
    *out = (struct batch_output){0};
}

bool batch_output_measure(struct batch_output *out, struct error *err)
{
    struct stat held, named;
    bool is_held = fstat(out->fd, &held) == 0;
    if (!is_held && errno != ESTALE)
        return fail_to_write(out, err);
    if (!is_held || stat(out->path, &named) != 0 || held.st_ino != named.st_ino ||
        held.st_dev != named.st_dev)
        return fail_as_disturbed(out, "deleted, renamed or replaced", err);
    out->size = held.st_size;
    out->modified = held.st_mtim;
    return out->size >= out->least_size || fail_as_disturbed(out, "emptied or cut short", err);
}

struct line_reader batch_output_lines(const struct batch_output *out, int64_t begin)
{
    return (struct line_reader){out->fd, out->path, begin, out->size, SIZE_MAX};
}

static bool find_last_line(const struct batch_output *out, int64_t *begin, struct error *err)
{
    char piece[PIECE_BYTES];
    for (*begin = out->size; *begin > 0;) {
        size_t n = (size_t)min_i64(*begin, PIECE_BYTES);
        *begin -= (int64_t)n;
        if (pread(out->fd, piece, n, *begin) != (ssize_t)n)
            return fail_as_disturbed(out, "cut short or unreadable", err);
        const char *lf = memrchr(piece, '\n', n);
        if (lf) {
            *begin += lf + 1 - piece;
            break;
        }
    }
    return true;
}

static bool truncate_to(struct batch_output *out, int64_t size, struct error *err)
{
    out->size = size;
    out->least_size = min_i64(out->least_size, size);
    out->is_dirty = true;
    return ftruncate(out->fd, size) == 0 || fail_to_write(out, err);
}

/* Cuts off what a killed job left after the last line end, or else ends that line. Needs the turn
 * and a fresh size, as do all static functions from here on. */
static bool mend_tail(struct batch_output *out, struct error *err)
{
    int64_t begin = 0;
    if (!find_last_line(out, &begin, err))
        return false;
    if (begin == out->size)
        return true;
    struct line_reader r = batch_output_lines(out, begin);
    bool found = false, ok = line_reader_next(&r, &found, err);
    struct batch_result tail = batch_result_read(&r.line.bytes);
    line_reader_close(&r);
    if (!ok)
        return false;
    if (tail.kind == RESULT_BLANK || tail.kind == RESULT_TORN || tail.kind == RESULT_ZEROS)
        return truncate_to(out, begin, err);
    out->size++;
    out->is_dirty = true;
    return file_write(out->fd, out->path, "\n", 1, err);
}

/* Overwrites a line with spaces. They cover its line end too, and so lead the next line, where JSON
 * allows them. They go from back to front, so that a line which is half done still reads as
 * damaged. */
static bool blank_out(struct batch_output *out, int64_t begin, int64_t end, struct error *err)
{
    char spaces[PIECE_BYTES];
    memset(spaces, ' ', (size_t)min_i64(end - begin, PIECE_BYTES));
    out->is_dirty = true;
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

struct batch_cut batch_cut_of(const struct line_reader *r, int64_t previous_end)
{
    const struct buffer *bytes = &r->line.bytes;
    return (struct batch_cut){r->line.begin, r->line.end, r->line.begin - previous_end,
                              batch_digest(bytes->size ? bytes->data : "", bytes->size)};
}

/* Reads the cut's line again, into `r`, which must be closed. */
static bool is_as_read(struct line_reader *r, const struct batch_output *out,
                       const struct batch_cut *cut)
{
    *r = batch_output_lines(out, cut->begin);
    r->end = min_i64(cut->end, out->size);
    struct error unused;
    bool found = false;
    if (!line_reader_next(r, &found, &unused))
        return false;
    struct batch_cut now = batch_cut_of(r, cut->begin);
    bool is_ended = now.end > now.begin + (int64_t)r->line.bytes.size || now.end == out->size;
    return is_ended && now.begin == cut->begin && now.end == cut->end && now.digest == cut->digest;
}

/* Appends removed lines to the file beside the output, which gets the output's permissions. */
static bool save_lines(const struct batch_output *out, const struct buffer *lines,
                       struct error *err)
{
    char *path = string_format("%s" BATCH_REMOVED_SUFFIX, out->path);
    struct stat info = {.st_mode = 0600};
    fstat(out->fd, &info);
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, info.st_mode & 0666);
    bool ok = fd >= 0 && file_write(fd, path, lines->data, lines->size, err) &&
              (fdatasync(fd) == 0 || errno == EINVAL);
    if (!ok)
        error_runtime(err, "cannot write %s, for lines that must leave %s: %s", path, out->path,
                      strerror(errno));
    if (fd >= 0)
        close(fd);
    sync_folder(path);
    free(path);
    return ok;
}

/* Removes lines from back to front, so that those at the end leave no spaces. */
static bool remove_in_turn(struct batch_output *out, const struct batch_cut *cuts, int64_t n_cuts,
                           bool *is_stale, struct error *err)
{
    struct buffer saved = {0};
    for (int64_t i = 0; i < n_cuts && !*is_stale; i++) {
        struct line_reader r;
        *is_stale = !is_as_read(&r, out, &cuts[i]);
        if (cuts[i].is_saved && !*is_stale) {
            for (int64_t n = cuts[i].n_spaces; n > 0; n--)
                buffer_append(&saved, " ", 1);
            buffer_append(&saved, r.line.bytes.data, r.line.bytes.size);
            buffer_append(&saved, "\n", 1);
        }
        line_reader_close(&r);
    }
    bool ok = *is_stale || saved.size == 0 || save_lines(out, &saved, err);
    buffer_close(&saved);
    for (int64_t i = n_cuts - 1; ok && !*is_stale && i >= 0; i--)
        ok = cuts[i].end == out->size ? truncate_to(out, cuts[i].begin, err)
                                      : blank_out(out, cuts[i].begin, cuts[i].end, err);
    return ok;
}

bool batch_output_remove(struct batch_output *out, const struct batch_cut *cuts, int64_t n_cuts,
                         bool *is_stale, struct error *err)
{
    bool ok = true;
    int64_t n_done = 0;
    *is_stale = false;
    do {
        int64_t n = min_i64(n_cuts - n_done, CUTS_PER_TURN);
        if (!batch_locks_take_turn(&out->locks, err))
            return false;
        ok = batch_output_measure(out, err) &&
             (n == 0 || remove_in_turn(out, cuts + n_done, n, is_stale, err)) &&
             (n_done + n < n_cuts || *is_stale || mend_tail(out, err));
        batch_locks_end_turn(&out->locks);
        n_done += n;
    } while (ok && n_done < n_cuts && !*is_stale);
    return ok && batch_output_sync(out, true, err);
}

/* Of parts that start together on a file with no answer, the first to write one decides the
 * settings. `begin` is where this job last saw the file end. */
static bool check_first_answer(struct batch_output *out, int64_t begin, struct error *err)
{
    struct line_reader r = batch_output_lines(out, begin <= out->size ? begin : 0);
    bool ok = true, found = true;
    while (!out->settings_are_sure && ok && (ok = line_reader_next(&r, &found, err)) && found) {
        struct batch_result result = batch_result_read(&r.line.bytes);
        if (result.kind != RESULT_WHOLE || result.failed || result.is_version_1)
            continue;
        out->settings_are_sure = batch_digests_have(out->settings, result.settings);
        ok = out->settings_are_sure ||
             error_input(err,
                         "another job has begun %s with another model or other settings; give "
                         "every part the same, or each its own output",
                         out->path);
    }
    line_reader_close(&r);
    return ok;
}

static bool append_in_turn(struct batch_output *out, const struct buffer *lines, struct error *err)
{
    int64_t size = out->size;
    if (!batch_output_measure(out, err))
        return false;
    if (out->locks.is_unguarded && size != out->size)
        return error_runtime(err,
                             "another job or program has changed %s, which cannot be locked; give "
                             "each job an output of its own",
                             out->path);
    if (!out->locks.takes_turns && size != out->size)
        return fail_as_disturbed(out, "changed by another program", err);
    if (out->locks.takes_turns && (!mend_tail(out, err) || !check_first_answer(out, size, err)))
        return false;
    out->is_dirty = true;
    if (file_write(out->fd, out->path, lines->data, lines->size, err)) {
        out->size += (int64_t)lines->size;
        out->least_size = out->size;
        return true;
    }
    error_advise(err, "earlier results are kept, so make room and run the same command to go on");
    struct error unused;
    if (!batch_output_measure(out, &unused) || !mend_tail(out, &unused))
        error_advise(err, "that will also mend the last line");
    return false;
}

bool batch_output_append(struct batch_output *out, const struct buffer *lines, bool has_answer,
                         struct error *err)
{
    if (!batch_locks_take_turn(&out->locks, err))
        return false;
    bool ok = append_in_turn(out, lines, err);
    batch_locks_end_turn(&out->locks);
    out->settings_are_sure |= has_answer;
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
