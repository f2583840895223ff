/* Tiny tokenizers written inline. In their JSON a backquote stands for a double quote. */
#ifndef TRELLIS_TESTS_TEXT_TOY_H
#define TRELLIS_TESTS_TEXT_TOY_H

#include "base/json.h"
#include "tests/support/check.h"
#include "text/detokenizer.h"

/* A toy lives in the folder "toy". Any field may be NULL. */
struct toy {
    const char *tokens;   /* separated by '|', with ids from 0 */
    const char *model;    /* members that are set in the model */
    const char *sections; /* members that are set in the file */
    const char *config;   /* the whole of tokenizer_config.json */
};

/* An object with these members. */
json_t *toy_json(const char *members);

bool toy_try(struct tokenizer **out, struct toy toy, struct error *err);
struct tokenizer *toy_open(struct toy toy);

/* Ids are written as "1 5 2". */
#define CHECK_IDS(tokenizer, text, want) check_ids_at(__FILE__, __LINE__, tokenizer, text, want)
#define CHECK_DECODES(tokenizer, ids, keep_special, want)                                          \
    check_decodes_at(__FILE__, __LINE__, tokenizer, ids, keep_special, want)
#define CHECK_TEXT(buffer, want) check_text_at(__FILE__, __LINE__, buffer, want)

void check_ids_at(const char *file, int line, struct tokenizer *tokenizer, const char *text,
                  const char *want);
void check_decodes_at(const char *file, int line, const struct tokenizer *tokenizer,
                      const char *ids, bool keep_special, const char *want);
void check_text_at(const char *file, int line, const struct buffer *got, const char *want);

void repeat_into(struct buffer *out, const char *text, size_t n_times);

#endif
