/* Ends a streamed text at the first of some strings, without ever showing a part of one. */
#ifndef TRELLIS_TEXT_STOP_STRINGS_H
#define TRELLIS_TEXT_STOP_STRINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

/* The first *n_settled bytes of `text` are known to start no stop string. Moves that mark as far as
 * it can. If a stop string is whole, cuts the text where it starts and returns true. No string may
 * be empty. */
bool stop_strings_scan(struct buffer *text, size_t *n_settled, const char *const *strings,
                       int32_t n_strings);

#endif
