/* The "post_processor" section: the ids that go around a single text. */
#ifndef TRELLIS_TEXT_POST_PROCESSOR_H
#define TRELLIS_TEXT_POST_PROCESSOR_H

#include "base/buffer.h"
#include "base/json.h"

struct post_processor {
    struct id_list before, after;
};

/* Ids must be below n_ids. Close the post-processor even when this fails. */
MUST_CHECK bool post_processor_read(struct post_processor *post, const json_t *file, int32_t n_ids,
                                    struct error *err);
void post_processor_close(struct post_processor *post);

#endif
