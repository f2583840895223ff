/* Python pickles, read as data. Nothing is imported or called: a call is only recorded, and a
 * global that the caller has not listed is refused by name. */
#ifndef TRELLIS_SHARD_TORCH_PICKLE_H
#define TRELLIS_SHARD_TORCH_PICKLE_H

#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"
#include "shard/model_files.h"

/* A tensor takes about 200 bytes and 25 values, and real files nest 4 deep. */
enum { MAX_PICKLE_BYTES = 64 << 20, MAX_PICKLE_VALUES = 1 << 22, MAX_PICKLE_NESTING = 64 };

enum pickle_kind {
    PICKLE_NONE,
    PICKLE_INTEGER, /* booleans too */
    PICKLE_NUMBER,  /* a float, or an integer beyond 64 bits; the value is not kept */
    PICKLE_TEXT,
    PICKLE_TUPLE,
    PICKLE_LIST,
    PICKLE_DICT,       /* items: keys and values in turn. An OrderedDict is one too */
    PICKLE_GLOBAL,     /* text: "module.name" */
    PICKLE_CALL,       /* text: the global; items: its arguments */
    PICKLE_PERSISTENT, /* items: the parts of a persistent id */
};

/* Values may be shared, and may even hold themselves, so walk them only to a fixed depth. */
struct pickle_value {
    enum pickle_kind kind;
    int32_t n_items;
    struct pickle_value **items;
    const char *text; /* UTF-8 is not checked; holds no NUL */
    int64_t integer;
};

/* Reads the pickle that starts at *offset, and moves that past its end. `globals` ends with NULL.
 * The value lives in the arena. The caller adds the file to an error. */
MUST_CHECK bool pickle_read(const struct pickle_value **out, struct arena *arena,
                            const struct file_view *file, int64_t *offset,
                            const char *const *globals, struct error *err);

#endif
