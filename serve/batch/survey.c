#include "serve/batch/survey.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/stop_request.h"

/* What one reading of the file finds. */
struct findings {
    struct batch_survey *survey;
    struct batch_cut *cuts;
    struct batch_item **failed; /* for each cut, the item whose present failure it is, or NULL */
    int64_t n_cuts;

    int64_t n_ours;             /* results, altered ones too */
    int64_t n_known, n_unknown; /* results for the input's ids, and answers for others */
    int64_t n_edited, first_edited_line;
    int64_t n_damaged, n_saved;
    bool is_in_text;       /* after a foreign line, a blank one is part of someone's text */
    int64_t first_foreign; /* a line's number, or 0 */
    int64_t previous_end, answers_end; /* where the last line and the last answer end */
};

static void add_cut(struct findings *f, const struct line_reader *r, bool is_saved,
                    struct batch_item *failed)
{
    size_t n = (size_t)f->n_cuts++;
    if ((n & (n - 1)) == 0) {
        f->cuts = memory_resize(f->cuts, n > 0 ? 2 * n : 1, sizeof *f->cuts);
        f->failed = memory_resize(f->failed, n > 0 ? 2 * n : 1, sizeof(struct batch_item *));
    }
    f->cuts[n] = batch_cut_of(r, f->previous_end);
    f->cuts[n].is_saved = is_saved;
    f->failed[n] = failed;
    f->n_saved += is_saved;
}

static void take_answer(struct findings *f, const struct batch_result *answer,
                        struct batch_item *item, const struct line_reader *r)
{
    batch_origins_add(&f->survey->origins, answer);
    f->n_unknown += !item;
    if (item && item->has_result && item->is_in_part)
        add_cut(f, r, true, NULL);
    if (!item || item->has_result)
        return;
    if (batch_item_mark(item) != answer->mark &&
        (f->n_edited++ == 0 || item->line < f->first_edited_line))
        f->first_edited_line = item->line;
    item->has_result = true;
    f->survey->n_answered += item->is_in_part;
    f->answers_end = r->line.end;
}

/* A failure whose line has left the input is for any part to remove. */
static void take_result(struct findings *f, const struct batch_result *result,
                        const struct line_reader *r)
{
    struct batch_item *item =
        batch_plan_find(f->survey->plan, result->has_id ? &result->key : NULL, result->mark);
    f->n_known += item && result->has_id;
    if (!result->failed)
        take_answer(f, result, item, r);
    else if (!item || item->is_in_part)
        add_cut(f, r, false, item && batch_item_mark(item) == result->mark ? item : NULL);
}

/* A crash leaves zeros or no line end. Any other torn line may hold what a person typed. */
static bool is_crashed(const struct line_reader *r)
{
    const struct buffer *bytes = &r->line.bytes;
    return r->line.begin + (int64_t)bytes->size == r->line.end || strlen(bytes->data) < bytes->size;
}

static bool take_line(struct findings *f, const struct line_reader *r, struct error *err)
{
    struct batch_result result = batch_result_read(&r->line.bytes);
    if (result.kind == RESULT_NEWER)
        return error_input(err, "%s was written by a later version of trellis-dist; upgrade",
                           r->path);
    f->n_ours += result.kind == RESULT_WHOLE || result.kind == RESULT_ALTERED;
    if ((result.kind == RESULT_FOREIGN || result.kind == RESULT_ZEROS) && f->first_foreign == 0)
        f->first_foreign = r->line.number;
    bool may_be_remains = result.kind == RESULT_BLANK || result.kind == RESULT_ZEROS;
    bool is_saved = may_be_remains               ? f->is_in_text
                    : result.kind == RESULT_TORN ? !is_crashed(r)
                                                 : result.kind != RESULT_WHOLE;
    if (result.kind == RESULT_WHOLE) {
        take_result(f, &result, r);
    } else if (r->line.end > r->line.begin) {
        add_cut(f, r, is_saved, NULL);
        f->n_damaged += !is_saved && result.kind != RESULT_BLANK;
    }
    f->is_in_text = is_saved && (may_be_remains || result.kind == RESULT_FOREIGN);
    f->previous_end = r->line.end;
    return f->survey->is_last || stop_request_check("the files", err);
}

static bool refuse_foreign(const struct batch_output *out, int64_t line, struct error *err)
{
    return error_input(err,
                       "%s is not an output of this command: line %" PRId64 " is no result of "
                       "ours; name another output, or delete it",
                       out->path, line);
}

/* Refuses a file of another kind by its first bytes, which spares reading it as one huge line. */
static bool check_opening(const struct batch_survey *s, struct error *err)
{
    const struct batch_output *out = s->output;
    char first[4] = "";
    if (pread(out->fd, first, sizeof first, 0) < 1)
        return true;
    struct encoding encoding = encoding_of(first, sizeof first);
    if (encoding.wide_name && memchr(first, '{', sizeof first))
        return error_input(err, "%s has been saved as %.6s; save it as UTF-8", out->path,
                           encoding.wide_name);
    bool may_be_ours = !encoding.wide_name && strchr("{ \t\r\n", first[encoding.mark_bytes]);
    return may_be_ours || path_exists(s->record_path) || refuse_foreign(out, 1, err);
}

static bool fail_as_changing(const struct batch_output *out, struct error *err)
{
    return error_runtime(
        err, "%s is being changed by another program; run the same command when that has ended",
        out->path);
}

/* Reading a large file takes minutes, in which a line that has been read can be edited. Where
 * other jobs write too, the file's time does not tell. */
static bool check_unchanged(struct batch_output *out, struct error *err)
{
    if (out->locks.takes_turns)
        return true;
    struct timespec before = out->modified;
    if (!batch_output_measure(out, err))
        return false;
    bool is_same = out->modified.tv_sec == before.tv_sec && out->modified.tv_nsec == before.tv_nsec;
    return is_same || fail_as_changing(out, err);
}

static bool read_lines(struct findings *f, struct error *err)
{
    struct batch_output *out = f->survey->output;
    if (!batch_locks_take_turn(&out->locks, err))
        return false;
    bool ok = batch_output_measure(out, err) && check_opening(f->survey, err);
    batch_locks_end_turn(&out->locks);

    struct progress progress = progress_start("checking", PROGRESS_BYTES, 0, out->size);
    struct line_reader r = batch_output_lines(out, 0);
    bool found = true;
    while (ok && (ok = line_reader_next(&r, &found, err)) && found) {
        ok = take_line(f, &r, err);
        progress_update(&progress, r.line.end);
    }
    line_reader_close(&r);
    progress_finish(&progress);
    return ok && check_unchanged(out, err);
}

static bool judge(const struct findings *f, struct error *err)
{
    const struct batch_survey *s = f->survey;
    const struct batch_output *out = s->output;
    if (f->n_ours == 0 && f->first_foreign > 0 && !path_exists(s->record_path))
        return refuse_foreign(out, f->first_foreign, err);
    if (f->n_edited > 0)
        return error_input(err,
                           "%s, line %" PRId64 ": the request has changed since %s got its answer "
                           "(%" PRId64 " changed in all); restore it, give it a new custom_id, "
                           "delete that answer's line, or name another output",
                           s->input_path, f->first_edited_line, out->path, f->n_edited);
    if (f->n_unknown > 0 && f->n_known == 0)
        return error_input(err,
                           "%s is the output of another batch: none of its ids is in %s; name "
                           "another output",
                           out->path, s->input_path);
    return s->vet(s->context, &s->origins, err);
}

/* Counts the failures once the whole file is read, since only then is it known which items have
 * answers. */
static void count_failures(struct findings *f)
{
    struct batch_survey *s = f->survey;
    int64_t n_cuts = 0;
    for (int64_t i = 0; i < f->n_cuts; i++) {
        struct batch_item *item = f->failed[i];
        bool is_present = item && !item->has_result;
        s->n_failed += is_present;
        if (is_present && s->is_last)
            item->has_result = true;
        else
            f->cuts[n_cuts++] = f->cuts[i];
    }
    f->n_cuts = n_cuts;
}

/* In a file of another kind, even a first line of zeros is content. */
static void save_all_if_foreign(struct findings *f)
{
    if (f->n_ours > 0 || f->n_saved == 0)
        return;
    for (int64_t i = 0; i < f->n_cuts; i++)
        f->cuts[i].is_saved = true;
    f->n_saved = f->n_cuts;
    f->n_damaged = 0;
}

static void tell(const struct findings *f)
{
    const struct batch_survey *s = f->survey;
    const char *path = s->output->path;
    if (f->n_damaged > 0)
        log_info("%s: removed %" PRId64 " torn or damaged line%s", path, f->n_damaged,
                 f->n_damaged == 1 ? "" : "s");
    if (f->n_saved > 0)
        log_warning("%s: moved %" PRId64 " altered, repeated or foreign line%s to %s%s", path,
                    f->n_saved, f->n_saved == 1 ? "" : "s", path, BATCH_REMOVED_SUFFIX);
    if (f->n_unknown > 0 && !s->is_last)
        log_warning("%s keeps answers for ids that are not in %s: %" PRId64 " of them", path,
                    s->input_path, f->n_unknown);
}

static bool survey_once(struct batch_survey *s, struct error *err)
{
    struct batch_output *out = s->output;
    s->origins.n = 0;
    s->n_answered = s->n_failed = 0;
    for (int64_t i = 0; i < s->plan->n_items; i++)
        s->plan->items[i].has_result = false;

    struct findings f = {s};
    bool is_stale = false, ok = read_lines(&f, err) && judge(&f, err);
    int64_t size_read = out->size;
    if (ok) {
        count_failures(&f);
        save_all_if_foreign(&f);
        out->least_size = f.answers_end;
        ok = batch_output_remove(out, f.cuts, f.n_cuts, &is_stale, err) &&
             (!is_stale || fail_as_changing(out, err));
    }
    if (ok) {
        tell(&f);
        out->settings_are_sure = s->origins.n > 0;
        /* The next append must look at what other parts have added since. */
        if (out->locks.takes_turns && size_read < out->size)
            out->size = size_read;
    }
    free(f.cuts);
    free(f.failed);
    return ok;
}

/* A job reads without the turn, so as not to hold up the others. A line that one of them removes
 * meanwhile can then read as damage, so no failure is believed before a reading with the turn. */
bool batch_survey(struct batch_survey *s, struct error *err)
{
    struct batch_locks *locks = &s->output->locks;
    if (survey_once(s, err))
        return true;
    if (!locks->takes_turns || err->kind == ERROR_STOPPED || !batch_locks_take_turn(locks, err))
        return false;
    bool ok = survey_once(s, err);
    batch_locks_end_turn(locks);
    return ok;
}
