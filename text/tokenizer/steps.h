/* What the sections of tokenizer.json have in common. Each is a step with a "type", or a Sequence
 * of them. Errors here leave the file's name to the caller. */
#ifndef TRELLIS_TEXT_TOKENIZER_STEPS_H
#define TRELLIS_TEXT_TOKENIZER_STEPS_H

#include "base/json.h"
#include "text/tokenizer/span.h"

/* The most steps in one section, with its Sequences flattened. */
enum { MAX_STEPS = 32 };

/* Remedies: for files that we can follow once they are restated, and for those that we cannot. */
#define SAVE_AS_JSON                                                                               \
    "add the tokenizer.json that transformers writes with "                                        \
    "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"
#define RUN_ON_IDS "without its tokenizer's files, the model still runs on --prompt-ids"

typedef bool step_reader(void *section, const char *type, const json_t *step, struct error *err);

/* Calls `read` for each step of file[key] in order, at most MAX_STEPS times. A Sequence holds its
 * steps under `list_key`. An absent section has none. */
MUST_CHECK bool steps_read(void *section, step_reader *read, const json_t *file, const char *key,
                           const char *list_key, struct error *err);

/* Fails for a type of step that we lack; `supported` lists the types that we have. */
MUST_CHECK bool step_refuse(const char *supported, struct error *err);

/* Each of the next three borrows a member that the step must have. */
MUST_CHECK bool step_get_text(struct span *out, const json_t *step, const char *key,
                              struct error *err);
MUST_CHECK bool step_get_character(struct span *out, const json_t *step, const char *key,
                                   struct error *err);
MUST_CHECK bool step_get_array(const json_t **out, const json_t *step, const char *key,
                               struct error *err);

/* The index of the member's value in `names`, which ends with NULL. */
MUST_CHECK bool step_get_choice(int32_t *out, const json_t *step, const char *key,
                                const char *const *names, enum json_need need, struct error *err);

/* Which pieces Metaspace puts its mark in front of. */
enum prepend_scheme { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER };

MUST_CHECK bool step_get_prepend_scheme(enum prepend_scheme *out, const json_t *step,
                                        struct error *err);

/* Text quoted and cut short for a message. */
struct json_brief span_brief(struct span text);

#endif
