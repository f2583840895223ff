/* The part of llguidance's C interface that we call. The library is opened at run time, so that the
 * program builds and runs without it. */
#ifndef TRELLIS_TEXT_GRAMMAR_LLGUIDANCE_H
#define TRELLIS_TEXT_GRAMMAR_LLGUIDANCE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* No other version is accepted. Its structs could differ from these, and its masks could make a
 * token depend on the host that chose it. A new version raises the arithmetic version. */
#define LLGUIDANCE_VERSION "1.9.1"

struct llg_tokenizer;
struct matcher;

struct llg_tokenizer_settings {
    uint32_t n_tokens, eos_id;
    const uint32_t *token_sizes;
    const char *token_bytes, *unused_json;
    bool unused_flag;
    void (*unused_encoder)(void);
    bool needs_no_encoder;
    const void *unused_context, *unused_slices;
};

struct llg_matcher_settings {
    const struct llg_tokenizer *tokenizer;
    uint32_t kept_log_level, stderr_log_level;
    bool unused_flags[2];
    size_t max_items_in_row;
    uint64_t initial_lexer_fuel, step_lexer_fuel;
    size_t step_max_items, max_lexer_states, max_grammar_size;
    bool precomputes_lexemes, has_verbose_errors;
};

/* Each is the library's function of that name after "llg_". Those that give a status give 0 for
 * success. */
struct llguidance {
    const char *(*get_version)(void);
    struct llg_tokenizer *(*new_tokenizer)(const struct llg_tokenizer_settings *settings,
                                           char *problem, size_t problem_bytes);
    void (*free_tokenizer)(struct llg_tokenizer *tokenizer);
    void (*constraint_init_set_defaults)(struct llg_matcher_settings *settings,
                                         const struct llg_tokenizer *tokenizer);
    struct matcher *(*new_matcher)(const struct llg_matcher_settings *settings, const char *kind,
                                   const char *grammar);
    struct matcher *(*clone_matcher)(const struct matcher *m);
    void (*free_matcher)(struct matcher *m);
    const char *(*matcher_get_error)(struct matcher *m);
    int32_t (*matcher_compute_mask_into)(struct matcher *m, uint32_t *mask, size_t mask_bytes);
    int32_t (*matcher_consume_token)(struct matcher *m, uint32_t id);
    int32_t (*matcher_validate_tokens)(struct matcher *m, const uint32_t *ids, size_t n);
    int32_t (*matcher_rollback)(struct matcher *m, size_t n_tokens);
    bool (*matcher_is_accepting)(struct matcher *m);
    bool (*matcher_is_stopped)(const struct matcher *m);
};

extern struct llguidance llg;

/* Fills `llg`, on any thread. The error names the remedy. */
MUST_CHECK bool llguidance_load(struct error *err);

#endif
