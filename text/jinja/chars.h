/* Characters in strings of valid UTF-8, classed as Python classes them. Positions are in bytes.
 * ICU's u_isspace() takes the same characters as Python's isspace(). */
#ifndef TRELLIS_TEXT_JINJA_CHARS_H
#define TRELLIS_TEXT_JINJA_CHARS_H

#include <unicode/uchar.h>

#include "text/jinja/value.h"

#define NOT_FOUND SIZE_MAX

/* The character at *at, which moves past it. */
int32_t chars_next(const char *bytes, size_t n, size_t *at);

/* Where the character before `at` begins. */
size_t chars_previous(const char *bytes, size_t at);

/* The end of the white space that begins at `at`, and the start of that ending at `end`. */
size_t chars_skip_spaces(const char *bytes, size_t n, size_t at);
size_t chars_trim_spaces(const char *bytes, size_t begin, size_t end);

size_t string_count_chars(struct render *r, struct value string);

/* The position after n_chars characters, or the string's end. */
size_t string_skip_chars(struct render *r, struct value string, size_t n_chars);

size_t string_find(struct render *r, struct value string, struct value part, size_t from);
void string_add_char(struct render *r, struct value *string, int32_t code, int32_t origin);

#endif
