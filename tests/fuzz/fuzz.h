/* A fuzz target gives any bytes to a parser, and checks what must hold of the result. The same
 * targets serve libFuzzer (fuzzer.c) and the seeded tests (replay.c). */
#ifndef TRELLIS_TESTS_FUZZ_FUZZ_H
#define TRELLIS_TESTS_FUZZ_FUZZ_H

#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"
#include "text/tokenizer/span.h"

struct corpus {
    struct buffer *items;
    int32_t n;
};

struct target {
    const char *name;

    /* Whether the parser took the input. Nothing may be read past the input's end. */
    bool (*run)(struct span input);

    /* Adds to the seeds in cases/<name>/. May be NULL. */
    void (*seed)(struct corpus *seeds);

    const char *sources; /* a glob of the parser's files, whose string literals guide libFuzzer */
    int32_t n_mutations; /* in the seeded test */
};

/* Each list ends with a zeroed target. */
extern const struct target base_targets[], checkpoint_targets[], pack_targets[], kv_targets[],
    run_targets[], tokenizer_targets[], template_targets[], reply_targets[], grammar_targets[],
    serve_targets[], http_targets[];

/* NULL past the last. */
const struct target *target_at(int32_t index);

/* Ends the process if there is none. Also readies the scratch folder and mutes the log. */
const struct target *target_start(const char *name);
struct corpus target_seeds(const struct target *target);

/* Properties. One that fails aborts. */

#define EXPECT(condition) ((condition) ? (void)0 : property_failed(__FILE__, __LINE__, #condition))
#define EXPECT_OK(call, err)                                                                       \
    ((call) ? (void)0 : property_failed(__FILE__, __LINE__, (err)->message))
_Noreturn void property_failed(const char *file, int line, const char *what);

/* Yields `ok`. A refusal must be ERROR_INPUT, with a message. Start with `err` zeroed. */
static inline bool accepted(bool ok, const struct error *err)
{
    EXPECT_OK(ok || (err->kind == ERROR_INPUT && err->message[0] != '\0'), err);
    return ok;
}

bool is_utf8(struct span text);

/* Inputs. Paths start at the project's root. */

#define FIXTURES "tests/fixtures/"

static inline struct span span_of_text(const char *text)
{
    return (struct span){text, strlen(text)};
}

struct buffer buffer_of(struct span bytes);
struct buffer project_file(const char *path);
json_t *project_json(const char *path);
char *project_path(const char *path);

/* The input as JSON, or NULL. For targets whose input bundles several files. */
json_t *bundle_parse(struct span input);

/* A member as a file: a string's own bytes, or else JSON. Its data is NULL if it is absent. */
struct buffer bundle_file(const json_t *bundle, const char *key);

/* Writes a file in this process's scratch folder. The path lasts until the next call. */
const char *scratch_write(const char *name, struct span bytes);

void corpus_add(struct corpus *corpus, struct span bytes);
void corpus_add_files(struct corpus *corpus, const char *pattern);

/* Takes the reference. */
void corpus_add_json(struct corpus *corpus, json_t *json);
void corpus_close(struct corpus *corpus);

#endif
