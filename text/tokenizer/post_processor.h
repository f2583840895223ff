/* The "post_processor" section: the ids that go around a single text. */
#ifndef TRELLIS_TEXT_TOKENIZER_POST_PROCESSOR_H
#define TRELLIS_TEXT_TOKENIZER_POST_PROCESSOR_H

#include "text/tokenizer/config.h"

struct post_processor {
    struct id_list before, after;
};

/* Appends to both lists. Ids must be below n_ids. */
MUST_CHECK bool post_processor_read(struct post_processor *post, const json_t *file, int32_t n_ids,
                                    struct error *err);

/* For files that have no such section: "add_bos_token" and "add_eos_token" decide. An id is -1 if
 * there is no such token. */
MUST_CHECK bool post_processor_from_flags(struct post_processor *post,
                                          const struct tokenizer_config *config, int32_t bos_id,
                                          int32_t eos_id, bool adds_bos_if_unset,
                                          struct error *err);

#endif
