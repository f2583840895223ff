/* A vocab.json with its merges.txt, as the slow Qwen2 and GPT-2 tokenizers save them. */
#ifndef TRELLIS_TEXT_TOKENIZER_VOCAB_FILES_H
#define TRELLIS_TEXT_TOKENIZER_VOCAB_FILES_H

#include "text/tokenizer/config.h"

/* Restates the files as a new tokenizer.json, which lasts no longer than the arena. */
MUST_CHECK bool vocab_files_read(json_t **out, struct arena *arena,
                                 const struct tokenizer_files *files,
                                 const struct tokenizer_config *config, const char *folder,
                                 struct error *err);

#endif
