/* Text to token ids and back, as a model's tokenizer files describe. Not thread-safe. */
#ifndef TRELLIS_TEXT_TOKENIZER_TOKENIZER_H
#define TRELLIS_TEXT_TOKENIZER_TOKENIZER_H

#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct tokenizer;

/* The data of a file that the model lacks is NULL. */
struct tokenizer_files {
    struct buffer json;           /* tokenizer.json */
    struct buffer model;          /* tokenizer.model, which counts only without tokenizer.json */
    struct buffer config;         /* tokenizer_config.json */
    struct buffer special_tokens; /* special_tokens_map.json */
    struct buffer added_tokens;   /* added_tokens.json */
    struct buffer vocab, merges;  /* vocab.json and merges.txt, which are the last choice */
    struct buffer model_config;   /* config.json */
    bool ignores_unsupported;     /* whether to pass over settings that are otherwise refused */
};

/* No file is kept. `folder` is for messages. What we do not implement is refused by name. */
MUST_CHECK bool tokenizer_open_files(struct tokenizer **out, const struct tokenizer_files *files,
                                     const char *folder, struct error *err);
void tokenizer_close(struct tokenizer *tokenizer);

/* One more than the largest id. */
int32_t tokenizer_size(const struct tokenizer *tokenizer);

/* The id of the EOS token, or -1. */
int32_t tokenizer_eos_id(const struct tokenizer *tokenizer);

/* Appends the ids of a UTF-8 text, which may hold NULs. `add_special` adds what the tokenizer puts
 * around a prompt, such as BOS. On failure the list keeps its length. */
MUST_CHECK bool tokenizer_encode(struct id_list *ids, struct tokenizer *tokenizer, const char *text,
                                 size_t n, bool add_special, struct error *err);

/* A text in which no control token may have a guarded byte. See text/chat/control_tokens.h. */
struct guarded_text {
    const char *data;
    size_t size;
    const char *guard; /* NULL guards nothing */
    const struct control_tokens *controls;
};

/* The ids are those of tokenizer_encode() unless guarded text has a part in a control token. */
MUST_CHECK bool tokenizer_encode_guarded(struct id_list *ids, struct tokenizer *tokenizer,
                                         struct guarded_text text, bool add_special,
                                         struct error *err);

#endif
