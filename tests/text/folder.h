/* A tokenizer from the files in a folder, for the probes. */
#ifndef TRELLIS_TESTS_TEXT_FOLDER_H
#define TRELLIS_TESTS_TEXT_FOLDER_H

#include "text/tokenizer/tokenizer.h"

MUST_CHECK bool folder_open_tokenizer(struct tokenizer **out, const char *folder,
                                      struct error *err);

#endif
