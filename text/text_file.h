/* Text that a user gives in a file, or on standard input for the path "-". */
#ifndef TRELLIS_TEXT_TEXT_FILE_H
#define TRELLIS_TEXT_TEXT_FILE_H

#include "base/buffer.h"
#include "base/error.h"
#include "text/tokenizer/tokenizer.h"

/* The path, or "standard input", for messages. */
const char *text_file_name(const char *path);

MUST_CHECK bool text_file_read_bytes(struct buffer *out, const char *path, size_t max_bytes,
                                     struct error *err);

/* Gives UTF-8, with LF at the end of a line. */
MUST_CHECK bool text_file_read(struct buffer *out, const char *path, size_t max_bytes,
                               struct error *err);

/* Appends the ids of the file's text. */
MUST_CHECK bool text_file_encode(struct id_list *ids, struct tokenizer *tokenizer, const char *path,
                                 bool add_special, struct error *err);

/* As tokenizer_encode(), with `name` before any error. */
MUST_CHECK bool text_encode(struct id_list *ids, struct tokenizer *tokenizer, const char *text,
                            size_t n, const char *name, bool add_special, struct error *err);

#endif
