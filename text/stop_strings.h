/* Ends a streamed text at the first of some strings, without ever showing a part of one. Each
 * string has a Knuth-Morris-Pratt matcher, so the cost does not grow with its length. */
#ifndef TRELLIS_TEXT_STOP_STRINGS_H
#define TRELLIS_TEXT_STOP_STRINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

/* A zeroed one is empty. */
struct stop_set {
    struct stop_string {
        char *text;
        size_t size;
        uint32_t *borders; /* [size + 1]: the longest proper prefix that ends the first i bytes */
    } * strings;
    int32_t n;
};

/* Copies the string, which may not be empty. */
void stop_set_add(struct stop_set *set, const char *text);
void stop_set_close(struct stop_set *set);

/* The search of one growing text. The caller fills in `set`, and zeroes the rest. */
struct stop_search {
    const struct stop_set *set;
    uint32_t *n_matched; /* for each string: how many of its bytes end the text */
    size_t n_read;
};

/* Reads what the text has gained, and sets *n_settled to the bytes that can start no stop string.
 * If a stop string is whole, cuts the text where the earliest starts and returns true, which ends
 * the search. */
bool stop_search_advance(struct stop_search *search, struct buffer *text, size_t *n_settled);
void stop_search_close(struct stop_search *search);

#endif
