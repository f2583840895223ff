/* The byte-level alphabet, which spells each byte as one visible character. */
#ifndef TRELLIS_TEXT_TOKENIZER_BYTE_LEVEL_H
#define TRELLIS_TEXT_TOKENIZER_BYTE_LEVEL_H

#include "text/tokenizer/span.h"

/* Every character of the alphabet has a code below BYTE_LEVEL_END. */
enum { BYTE_LEVEL_END = 0x144 };

void byte_level_spell(struct buffer *out, struct span bytes);

/* Appends the bytes that a token spells, or the token itself if it strays from the alphabet. */
void byte_level_read(struct buffer *out, struct span token);

#endif
