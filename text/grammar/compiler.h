/* Compiles grammars on threads of its own, so that no request waits for another's, and keeps the
 * latest for the requests that follow. One thread owns a compiler, and makes all these calls. */
#ifndef TRELLIS_TEXT_GRAMMAR_COMPILER_H
#define TRELLIS_TEXT_GRAMMAR_COMPILER_H

#include "base/sha256.h"
#include "text/grammar/matcher.h"

enum { MAX_GRAMMAR_BYTES = 1 << 20 };

/* A grammar to compile. Its pointers are borrowed. */
struct grammar_source {
    const char *text; /* as grammar_write() gives it, or NULL for no grammar */
    size_t size;
    struct digest digest;       /* of the text, and of who may share its compiled form */
    const struct buffer *table; /* of the model's tokens, and the same for all of a compiler's */
};

/* Refuses a text that is too large. An empty text gives no grammar. */
MUST_CHECK bool grammar_source_make(struct grammar_source *out, const struct buffer *text,
                                    const struct buffer *table, struct digest scope,
                                    struct error *err);

struct compiler;
struct compilation;

struct compiler *compiler_open(void);

/* Waits for the compilations under way. */
void compiler_close(struct compiler *c);

/* Takes hold of a grammar's compilation, and starts it if it is new. */
struct compilation *compiler_hold(struct compiler *c, const struct grammar_source *source);
void compiler_release(struct compiler *c, struct compilation *compilation);

bool compilation_has_ended(const struct compilation *compilation);

/* The result of one that has ended: a matcher that has had no token, which any thread may copy. */
MUST_CHECK bool compilation_result(const struct matcher **out,
                                   const struct compilation *compilation, struct error *err);

#endif
