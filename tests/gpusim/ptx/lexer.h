/* Cuts PTX text into tokens. */
#ifndef TRELLIS_TESTS_GPUSIM_PTX_LEXER_H
#define TRELLIS_TESTS_GPUSIM_PTX_LEXER_H

#include <stdint.h>
#include <string.h>

#include "base/error.h"

/* A word keeps its dots, so an opcode with its modifiers is one token, and so is %tid.x. */
enum token_kind { TOKEN_END, TOKEN_WORD, TOKEN_NUMBER, TOKEN_STRING, TOKEN_MARK };

struct token {
    const char *text;
    int32_t n;
    enum token_kind kind;
};

struct lexer {
    struct token token; /* the next one to be taken */
    int32_t line;       /* of that token */
};

/* `n_float_bits` is 32 or 64 for a floating-point literal, and 0 for an integer. */
struct literal {
    uint64_t bits;
    int32_t n_float_bits;
};

static inline bool token_equal(struct token a, struct token b)
{
    return a.n == b.n && memcmp(a.text, b.text, (size_t)a.n) == 0;
}

static inline bool token_is(struct token token, const char *text)
{
    return token_equal(token, (struct token){text, (int32_t)strlen(text)});
}

/* The text ends with a NUL. */
struct lexer lexer_at(const char *text, int32_t line);
struct token lexer_take(struct lexer *lexer);
bool lexer_accept(struct lexer *lexer, const char *text);
void lexer_skip_line(struct lexer *lexer);

/* Each of these fails with a message that names the line and what stands there. */
MUST_CHECK bool lexer_expect(struct lexer *lexer, const char *text, struct error *err);
MUST_CHECK bool lexer_word(struct lexer *lexer, struct token *word, struct error *err);
MUST_CHECK bool lexer_literal(struct lexer *lexer, struct literal *literal, struct error *err);
MUST_CHECK bool lexer_count(struct lexer *lexer, uint32_t *count, struct error *err);
MUST_CHECK bool lexer_skip_statement(struct lexer *lexer, struct error *err);

/* From an opening brace to the token after its partner, much faster than token by token. */
MUST_CHECK bool lexer_skip_braces(struct lexer *lexer, struct error *err);

void lexer_complain(const struct lexer *lexer, const char *expected, struct error *err);

#endif
