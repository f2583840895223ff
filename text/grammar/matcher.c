#include "text/grammar/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/range.h"
#include "text/grammar/llguidance.h"
#include "text/grammar/token_table.h"

enum { MOST_PROBLEM_BYTES = 600 };

/* Ten times the library's default, under which a turn with a hundred tools may fail. */
enum { STEP_LEXER_FUEL = 2000000 };

/* With an encoder, the library would narrow forced text to one way of cutting it into tokens. */
bool token_index_open(struct token_index *index, const struct buffer *table, struct error *err)
{
    if (!llguidance_load(err))
        return false;
    struct llg_tokenizer_settings settings = {
        token_table_count(table), token_table_count(table) - 1, token_table_sizes(table),
        token_table_bytes(table), .needs_no_encoder = true};
    char problem[MOST_PROBLEM_BYTES] = "";
    *index = (struct token_index){llg.new_tokenizer(&settings, problem, sizeof problem),
                                  (int32_t)settings.eos_id};
    return index->tokenizer ||
           error_runtime(err, "llguidance cannot use the model's tokens: %s", problem);
}

void token_index_close(struct token_index *index)
{
    if (index->tokenizer)
        llg.free_tokenizer(index->tokenizer);
    *index = (struct token_index){0};
}

/* Gives the library's message on one line, without the tag that stands for its details. */
static bool fail(struct matcher *m, struct error *err)
{
    const char *problem = llg.matcher_get_error(m);
    if (!problem || strncmp(problem, "NoExtension", strlen("NoExtension")) == 0)
        return error_input(err, "it allows no token of this model");
    error_fill(err, ERROR_INPUT, "%.*s", MOST_PROBLEM_BYTES, problem);
    char *end = err->message, *tag = strstr(err->message, "<non-verbose/>");
    for (const char *c = err->message; *c && c != tag; c++) {
        if (*c != ' ' && *c != '\n')
            *end++ = *c;
        else if (end > err->message && end[-1] != ' ')
            *end++ = ' ';
    }
    end -= end > err->message && end[-1] == ' ';
    *end = '\0';
    return false;
}

bool matcher_open(struct matcher **out, const struct token_index *index, const char *grammar,
                  struct error *err)
{
    struct llg_matcher_settings settings = {0};
    llg.constraint_init_set_defaults(&settings, index->tokenizer);
    settings.kept_log_level = settings.stderr_log_level = 0;
    settings.has_verbose_errors = false;
    settings.step_lexer_fuel = STEP_LEXER_FUEL;
    struct matcher *m = llg.new_matcher(&settings, "llguidance", grammar);
    bool ok = !llg.matcher_get_error(m) || fail(m, err);
    if (!ok)
        matcher_close(m);
    *out = ok ? m : NULL;
    return ok;
}

bool matcher_warm(struct matcher *m, const struct token_index *index, struct error *err)
{
    uint32_t *mask = memory_zeroed((size_t)matcher_mask_words(index->vocab_size), sizeof *mask);
    bool ok = matcher_mask(mask, m, index->vocab_size, err);
    free(mask);
    return ok;
}

struct matcher *matcher_copy(const struct matcher *m)
{
    return llg.clone_matcher(m);
}

void matcher_close(struct matcher *m)
{
    if (m)
        llg.free_matcher(m);
}

bool matcher_mask(uint32_t *mask, struct matcher *m, int32_t vocab_size, struct error *err)
{
    size_t n_bytes = (size_t)matcher_mask_words(vocab_size) * sizeof *mask;
    if (llg.matcher_compute_mask_into(m, mask, n_bytes) != 0)
        return fail(m, err);
    mask[vocab_size / 32] &= (1U << vocab_size % 32) - 1;
    return true;
}

bool matcher_push(struct matcher *m, int32_t id, struct error *err)
{
    return llg.matcher_consume_token(m, (uint32_t)id) == 0 || fail(m, err);
}

/* A failure shows in the next call. */
void matcher_pop(struct matcher *m, int32_t n)
{
    llg.matcher_rollback(m, (size_t)n);
}

int32_t matcher_count_allowed(struct matcher *m, const int32_t *ids, int32_t n)
{
    return max_i32(llg.matcher_validate_tokens(m, (const uint32_t *)ids, (size_t)n), 0);
}

bool matcher_accepts(struct matcher *m)
{
    return llg.matcher_is_accepting(m);
}

bool matcher_is_complete(struct matcher *m)
{
    return llg.matcher_is_stopped(m) && matcher_accepts(m);
}
