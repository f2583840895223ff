#include "text/tokenizer/pre_tokenizer.h"

#include <stdlib.h>

#include "base/memory.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/pattern.h"

/* GPT-2's word pattern, which ByteLevel implies and no file spells out. */
static const char byte_level_words[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

/* The tokenizers library takes ASCII's symbols and the punctuation of Unicode 8. So the marks that
 * came later are taken out, and two that have since changed category are put back. */
static const char punctuation[] =
    "[!-/:-@\\[-`{-~\\p{P}\\x{166D}\\x{111C9}](?<![\\x{61D}\\x{9FD}\\x{A76}\\x{C77}\\x{C84}"
    "\\x{1B7D}-\\x{1B7F}\\x{2E43}-\\x{2E7F}\\x{10C00}-\\x{10FFF}\\x{11300}-\\x{1147F}"
    "\\x{11660}-\\x{116FF}\\x{11800}-\\x{11FFF}\\x{12F90}-\\x{12FFF}\\x{16C00}-\\x{16FFF}"
    "\\x{1E000}-\\x{1EFFF}])";

static const struct span space = {" ", 1};

/* What becomes of a match. */
enum behavior { ISOLATED, REMOVED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS };
static const char *const behavior_names[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                             "MergedWithNext", "Contiguous", NULL};

enum stage_kind { STAGE_SPLIT, STAGE_PREPEND, STAGE_REPLACE, STAGE_SPELL_BYTES };
enum { MAX_STAGES_PER_STEP = 3 };

struct stage {
    enum stage_kind kind;
    struct pattern *pattern;
    int32_t behavior;     /* enum behavior */
    bool invert;          /* the text between matches counts as the matches */
    bool first_only;      /* prepend only at the very start of the text */
    bool even_if_marked;  /* prepend although the piece starts with the mark */
    struct buffer mark;   /* what is prepended, or put in place of a match */
    struct buffer result; /* the rewritten piece, while later stages work on it */
    size_t n_made_bytes;  /* in all the results of the run in progress */
};

struct pre_tokenizer {
    struct stage stages[MAX_STEPS * MAX_STAGES_PER_STEP];
    int32_t n_stages;

    /* The sink and the text's size in the run in progress. */
    struct piece_sink sink;
    size_t original_size;
};

static struct stage *add_stage(struct pre_tokenizer *p, enum stage_kind kind)
{
    struct stage *stage = &p->stages[p->n_stages++];
    stage->kind = kind;
    return stage;
}

/* Punctuation is a Split whose pattern is fixed, and whose behavior has a default. */
static bool read_split(struct pre_tokenizer *p, const json_t *json, bool is_punctuation,
                       struct error *err)
{
    struct stage *split = add_stage(p, STAGE_SPLIT);
    if (is_punctuation)
        return pattern_open_regex(&split->pattern, punctuation, err) &&
               step_get_choice(&split->behavior, json, "behavior", behavior_names, JSON_OPTIONAL,
                               err);
    return pattern_read(&split->pattern, json, err) &&
           step_get_choice(&split->behavior, json, "behavior", behavior_names, JSON_REQUIRED,
                           err) &&
           json_get_bool(&split->invert, json, "invert", JSON_OPTIONAL, err);
}

static bool read_digits(struct pre_tokenizer *p, const json_t *json, struct error *err)
{
    bool individual = false;
    return json_get_bool(&individual, json, "individual_digits", JSON_REQUIRED, err) &&
           pattern_open_regex(&add_stage(p, STAGE_SPLIT)->pattern,
                              individual ? "\\p{N}" : "\\p{N}+", err);
}

static bool read_byte_level(struct pre_tokenizer *p, const json_t *json, struct error *err)
{
    bool add_prefix_space = false, use_regex = true;
    if (!json_get_bool(&add_prefix_space, json, "add_prefix_space", JSON_REQUIRED, err) ||
        !json_get_bool(&use_regex, json, "use_regex", JSON_OPTIONAL, err))
        return false;
    if (add_prefix_space)
        span_append(&add_stage(p, STAGE_PREPEND)->mark, space);
    if (use_regex &&
        !pattern_open_regex(&add_stage(p, STAGE_SPLIT)->pattern, byte_level_words, err))
        return false;
    add_stage(p, STAGE_SPELL_BYTES);
    return true;
}

static bool read_metaspace(struct pre_tokenizer *p, const json_t *json, struct error *err)
{
    struct span mark = {0};
    enum prepend_scheme scheme = PREPEND_ALWAYS;
    bool splits = true;
    if (!step_get_character(&mark, json, "replacement", err) ||
        !step_get_prepend_scheme(&scheme, json, err) ||
        !json_get_bool(&splits, json, "split", JSON_OPTIONAL, err))
        return false;
    struct stage *replace = add_stage(p, STAGE_REPLACE);
    span_append(&replace->mark, mark);
    if (!pattern_open_literal(&replace->pattern, space, err))
        return false;
    if (scheme != PREPEND_NEVER) {
        struct stage *prepend = add_stage(p, STAGE_PREPEND);
        span_append(&prepend->mark, mark);
        prepend->first_only = scheme == PREPEND_FIRST;
        prepend->even_if_marked = json_is_true(json_member(json, KEEPS_LEADING_SPACE));
    }
    if (!splits)
        return true;
    struct stage *split = add_stage(p, STAGE_SPLIT);
    split->behavior = MERGED_WITH_NEXT;
    return pattern_open_literal(&split->pattern, mark, err);
}

static bool read_step(void *section, const char *type, const json_t *json, struct error *err)
{
    bool is_punctuation = strcmp(type, "Punctuation") == 0;
    if (is_punctuation || strcmp(type, "Split") == 0)
        return read_split(section, json, is_punctuation, err);
    if (strcmp(type, "ByteLevel") == 0)
        return read_byte_level(section, json, err);
    if (strcmp(type, "Digits") == 0)
        return read_digits(section, json, err);
    if (strcmp(type, "Metaspace") == 0)
        return read_metaspace(section, json, err);
    return step_refuse("Split, ByteLevel, Digits, Punctuation and Metaspace", err);
}

bool pre_tokenizer_open(struct pre_tokenizer **out, const json_t *file, struct error *err)
{
    struct pre_tokenizer *p = memory_zeroed(1, sizeof *p);
    bool ok = steps_read(p, read_step, file, "pre_tokenizer", "pretokenizers", err);
    if (!ok)
        pre_tokenizer_close(p);
    *out = ok ? p : NULL;
    return ok;
}

void pre_tokenizer_close(struct pre_tokenizer *pre_tokenizer)
{
    for (int32_t i = 0; pre_tokenizer && i < pre_tokenizer->n_stages; i++) {
        struct stage *stage = &pre_tokenizer->stages[i];
        pattern_close(stage->pattern);
        buffer_close(&stage->mark);
        buffer_close(&stage->result);
    }
    free(pre_tokenizer);
}

bool pre_tokenizer_spells_bytes(const struct pre_tokenizer *pre_tokenizer)
{
    for (int32_t i = 0; i < pre_tokenizer->n_stages; i++)
        if (pre_tokenizer->stages[i].kind == STAGE_SPELL_BYTES)
            return true;
    return false;
}

static bool run_from(struct pre_tokenizer *p, int32_t index, struct span piece, bool opens_text,
                     struct error *err);

/* A split sees its text as segments, each a match or the gap before one. */
struct cutter {
    struct pre_tokenizer *p;
    int32_t index;
    struct span text;
    bool opens_text;
    size_t begin, end;    /* the segments that are not yet passed on */
    bool ends_with_match; /* whether the last of those segments is a match */
};

static bool joins(enum behavior behavior, bool left_matches, bool right_matches)
{
    return (behavior == MERGED_WITH_PREVIOUS && !left_matches && right_matches) ||
           (behavior == MERGED_WITH_NEXT && left_matches && !right_matches) ||
           (behavior == CONTIGUOUS && left_matches == right_matches);
}

static bool pass_on(struct cutter *c, struct error *err)
{
    size_t begin = c->begin;
    c->begin = c->end;
    return (c->p->stages[c->index].behavior == REMOVED && c->ends_with_match) ||
           run_from(c->p, c->index + 1, span_part(c->text, begin, c->end),
                    c->opens_text && begin == 0, err);
}

static bool add_segment(struct cutter *c, size_t end, bool matches, struct error *err)
{
    bool ok =
        joins(c->p->stages[c->index].behavior, c->ends_with_match, matches) || pass_on(c, err);
    c->end = end;
    c->ends_with_match = matches;
    return ok;
}

static bool run_split(struct cutter *c, struct error *err)
{
    const struct stage *stage = &c->p->stages[c->index];
    struct pattern_scan scan = {.text = c->text};
    while (pattern_next(&scan, stage->pattern, err)) {
        size_t gap_end = scan.found ? scan.begin : c->text.size;
        if (gap_end > c->end && !add_segment(c, gap_end, stage->invert, err))
            return false;
        if (!scan.found)
            return pass_on(c, err);
        if (!add_segment(c, scan.end, !stage->invert, err))
            return false;
    }
    return false;
}

static bool run_from(struct pre_tokenizer *p, int32_t index, struct span piece, bool opens_text,
                     struct error *err)
{
    if (piece.size == 0)
        return true;
    if (index == p->n_stages)
        return p->sink.take(p->sink.context, piece, err);
    struct stage *stage = &p->stages[index];
    struct span mark = span_of(&stage->mark);
    buffer_truncate(&stage->result, 0);
    switch (stage->kind) {
    case STAGE_SPLIT:
        return run_split(
            &(struct cutter){.p = p, .index = index, .text = piece, .opens_text = opens_text}, err);
    case STAGE_PREPEND:
        if ((!stage->even_if_marked && span_starts_with(piece, mark)) ||
            (stage->first_only && !opens_text))
            return run_from(p, index + 1, piece, opens_text, err);
        span_append(&stage->result, mark);
        span_append(&stage->result, piece);
        break;
    case STAGE_REPLACE:
        if (!pattern_replace(&stage->result, stage->pattern, piece, mark, p->original_size, err))
            return false;
        break;
    case STAGE_SPELL_BYTES:
        byte_level_spell(&stage->result, piece);
        break;
    }
    piece = span_of(&stage->result);
    stage->n_made_bytes += piece.size;
    return span_check_size(piece, err) &&
           span_check_growth(stage->n_made_bytes, p->original_size, err) &&
           run_from(p, index + 1, piece, opens_text, err);
}

bool pre_tokenizer_run(struct pre_tokenizer *pre_tokenizer, struct span stretch, bool opens_text,
                       struct piece_sink sink, struct error *err)
{
    pre_tokenizer->sink = sink;
    pre_tokenizer->original_size = stretch.size;
    for (int32_t i = 0; i < pre_tokenizer->n_stages; i++)
        pre_tokenizer->stages[i].n_made_bytes = 0;
    return run_from(pre_tokenizer, 0, stretch, opens_text, err);
}
