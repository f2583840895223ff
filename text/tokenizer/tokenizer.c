/* Encoding. Added tokens cut the text into stretches. Each stretch is normalised, cut again at the
 * added tokens that ask for that, and split into pieces, which the model turns into ids. */
#include "text/tokenizer/tokenizer.h"

#include "base/encoding.h"
#include "text/chat/control_tokens.h"
#include "text/tokenizer/pipeline.h"

struct encoder {
    struct id_list *ids;
    struct tokenizer *tokenizer;
    const struct control_tokens *controls;
    bool is_guarded; /* whether the present stretch has a guarded byte */
};

int32_t tokenizer_size(const struct tokenizer *tokenizer)
{
    return tokenizer->added.size;
}

int32_t tokenizer_eos_id(const struct tokenizer *tokenizer)
{
    return tokenizer->eos_id;
}

static bool check_utf8(struct span text, struct error *err)
{
    size_t at = encoding_count_utf8(text.data, text.size);
    return at == text.size || error_input(err,
                                          "the text has invalid UTF-8 at offset %zu (byte 0x%02X); "
                                          "convert it to UTF-8",
                                          at, (uint8_t)text.data[at]);
}

static bool encode_piece(void *context, struct span piece, struct error *err)
{
    struct encoder *e = context;
    int32_t first = e->ids->n;
    return bpe_encode(e->ids, &e->tokenizer->model, piece, err) &&
           (!e->is_guarded ||
            control_tokens_respell(e->ids, first, e->tokenizer, e->controls, err));
}

static bool normalize(struct span *stretch, struct tokenizer *t, bool opens_text, struct error *err)
{
    if (!normalizer_apply(stretch, &t->normalizer, err))
        return false;
    if (stretch->size == 0 || t->prefix == PREFIX_NONE || (t->prefix == PREFIX_TEXT && !opens_text))
        return true;
    buffer_truncate(&t->prefixed, 0);
    buffer_append(&t->prefixed, SPACE_MARK, strlen(SPACE_MARK));
    span_append(&t->prefixed, *stretch);
    *stretch = span_of(&t->prefixed);
    return span_check_size(*stretch, err);
}

static bool encode_normalized(struct encoder *e, struct span text, const char *guard,
                              bool opens_text, struct error *err)
{
    struct tokenizer *t = e->tokenizer;
    struct added_scan scan = {.text = text, .pass = ADDED_NORMALIZED};
    for (;; opens_text = false) {
        control_tokens_next(&scan, &t->added, e->controls, guard);
        bool ok = pre_tokenizer_run(t->pre_tokenizer, scan.stretch, opens_text,
                                    (struct piece_sink){encode_piece, e}, err);
        if (!ok || scan.id < 0)
            return ok;
        id_list_push(e->ids, scan.id);
    }
}

/* Normalises each guarded or unguarded run by itself, which shows what became of it. What the
 * normaliser puts before any text is kept only before the first. */
static bool normalize_runs(struct buffer *out, struct buffer *out_guard, struct tokenizer *t,
                           struct span text, const char *guard, bool opens_text, struct error *err)
{
    struct span sample = {"0", 1};
    struct buffer lead = {0};
    bool ok = normalizer_apply(&sample, &t->normalizer, err);
    buffer_append(&lead, sample.data, sample.size - (sample.size > 0));
    for (size_t at = 0, end = 0; ok && at < text.size; at = end) {
        const char *change = memchr(guard + at, !guard[at], text.size - at);
        end = change ? (size_t)(change - guard) : text.size;
        struct span run = span_part(text, at, end);
        ok = at == 0 ? normalize(&run, t, opens_text, err)
                     : normalizer_apply(&run, &t->normalizer, err);
        if (at > 0 && span_starts_with(run, span_of(&lead)))
            run = span_part(run, lead.size, run.size);
        span_append(out, run);
        span_append(out_guard, run);
        memset(out_guard->data + out_guard->size - run.size, guard[at], run.size);
    }
    buffer_close(&lead);
    return ok && span_check_size(span_of(out), err);
}

/* The number of control tokens in a normalised text, or -1 if one has a guarded byte. */
static int64_t count_controls(const struct encoder *e, struct span text, const char *guard)
{
    struct added_scan scan = {.text = text, .pass = ADDED_NORMALIZED};
    for (int64_t n = 0;; n += e->controls->spelling_bytes[scan.id] > 0) {
        if (control_tokens_next(&scan, &e->tokenizer->added, e->controls, guard))
            return -1;
        if (scan.id < 0)
            return n;
    }
}

/* Normalising may make a control token, and moves the bytes that a guard stands for. The stretch is
 * normalised whole, as any other, unless its runs show that guarded text has a part in one. */
static bool encode_stretch(struct encoder *e, struct span stretch, const char *guard,
                           bool opens_text, struct error *err)
{
    e->is_guarded = guard && memchr(guard, 1, stretch.size);
    bool by_runs = e->is_guarded && e->controls->some_are_normalized;
    struct buffer runs = {0}, runs_guard = {0};
    bool ok = (!by_runs ||
               normalize_runs(&runs, &runs_guard, e->tokenizer, stretch, guard, opens_text, err)) &&
              normalize(&stretch, e->tokenizer, opens_text, err);
    by_runs =
        ok && by_runs &&
        count_controls(e, span_of(&runs), runs_guard.data) != count_controls(e, stretch, NULL);
    ok = ok && (by_runs ? encode_normalized(e, span_of(&runs), runs_guard.data, opens_text, err)
                        : encode_normalized(e, stretch, NULL, opens_text, err));
    buffer_close(&runs);
    buffer_close(&runs_guard);
    return ok;
}

static bool encode_raw(struct encoder *e, struct span text, const char *guard, struct error *err)
{
    struct added_scan scan = {.text = text, .pass = ADDED_RAW};
    for (bool opens_text = true;; opens_text = false) {
        control_tokens_next(&scan, &e->tokenizer->added, e->controls, guard);
        const char *part = guard ? guard + (scan.stretch.data - text.data) : NULL;
        bool ok = encode_stretch(e, scan.stretch, part, opens_text, err);
        if (!ok || scan.id < 0)
            return ok;
        id_list_push(e->ids, scan.id);
    }
}

static void push_all(struct id_list *ids, const struct id_list *more)
{
    for (int32_t i = 0; i < more->n; i++)
        id_list_push(ids, more->ids[i]);
}

bool tokenizer_encode_guarded(struct id_list *ids, struct tokenizer *tokenizer,
                              struct guarded_text text, bool add_special, struct error *err)
{
    struct span whole = {text.size ? text.data : "", text.size};
    if (!span_check_size(whole, err) || !check_utf8(whole, err))
        return false;
    int32_t n_before = ids->n;
    if (add_special)
        push_all(ids, &tokenizer->post.before);
    bool ok = encode_raw(&(struct encoder){ids, tokenizer, text.controls}, whole, text.guard, err);
    if (add_special)
        push_all(ids, &tokenizer->post.after);
    if (!ok)
        ids->n = n_before;
    return ok || error_prefix(err, "the tokenizer");
}

bool tokenizer_encode(struct id_list *ids, struct tokenizer *tokenizer, const char *text, size_t n,
                      bool add_special, struct error *err)
{
    static const struct control_tokens none;
    struct guarded_text unguarded = {text, n, NULL, &none};
    return tokenizer_encode_guarded(ids, tokenizer, unguarded, add_special, err);
}
