/* Finds members of a JSON object without building it: for text that is too large for a tree, or
 * that a parser would refuse. */
#ifndef TRELLIS_BASE_JSON_SKIM_H
#define TRELLIS_BASE_JSON_SKIM_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct json_piece {
    const char *text; /* NULL for a member that was not found */
    size_t n;

    /* The value's checksum ignores spacing, escapes, key order and the spelling of numbers. It
     * finds accidents, not forgeries. Batch outputs store it, so it must never change. */
    uint64_t checksum;
};

/* Fills found[i] with the first member named keys[i], up to a NULL key, and says whether the text
 * is one valid object. If not, it still finds the members ahead of the place where the structure
 * breaks; a bad string or a word such as NaN does not break it. */
bool json_skim(struct json_piece *found, const char *const *keys, const char *text, size_t n);

/* A new value, or NULL if the piece is absent or invalid. */
json_t *json_piece_load(struct json_piece piece);

#endif
