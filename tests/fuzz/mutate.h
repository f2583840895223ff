/* Seeded changes to an input. JSON mostly stays JSON, so that the change gets past jansson. */
#ifndef TRELLIS_TESTS_FUZZ_MUTATE_H
#define TRELLIS_TESTS_FUZZ_MUTATE_H

#include "tests/fuzz/fuzz.h"

struct mutator {
    struct corpus seeds; /* pieces are taken from them */
    struct corpus words; /* may be empty */
    uint64_t seed, n_drawn;
};

/* In [0, n), or 0 when that is empty. */
size_t mutator_draw(struct mutator *m, size_t n);

void mutate_bytes(struct buffer *input, struct mutator *m);

/* False, with no change, unless the input opens with JSON or is a safetensors file. Whatever
 * follows the JSON is kept. */
bool mutate_json(struct buffer *input, struct mutator *m);

/* Appends a safetensors file. */
void safetensors_join(struct buffer *out, const json_t *header, struct span data);

/* The header, or NULL. */
json_t *safetensors_split(struct span *data, struct span file);

#endif
