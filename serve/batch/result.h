/* One line of a batch's output. It is plain OpenAI JSON, whose `id` says what it came from:
 *
 *     batch_req_v2_<digest of the settings>_<mark of the request>_<checksum of the line>
 *
 * So a line stands alone, and outputs can be moved, joined, sorted or thinned out. A result is an
 * answer, which has status 200, or a failure. */
#ifndef TRELLIS_SERVE_BATCH_RESULT_H
#define TRELLIS_SERVE_BATCH_RESULT_H

#include <jansson.h>

#include "base/buffer.h"
#include "serve/batch/input.h"

/* These two append a result's line, and the caller appends its body between them. The first gives
 * `begin`. `custom_id` may be NULL, and `error` is NULL for an answer. */
size_t batch_result_begin(struct buffer *out, uint64_t settings, uint64_t mark,
                          const json_t *custom_id, int status);
void batch_result_end(struct buffer *out, size_t begin, const json_t *error);

struct batch_result {
    enum {
        RESULT_WHOLE,
        RESULT_BLANK,
        RESULT_TORN,    /* the start of a result, perhaps with the zeros that a crash leaves */
        RESULT_ZEROS,   /* begins with those zeros, as many other kinds of file do */
        RESULT_ALTERED, /* its checksum is wrong, or other text follows it */
        RESULT_NEWER,   /* of a later version of the format */
        RESULT_FOREIGN,
    } kind;
    uint64_t settings, mark;
    bool is_version_1; /* that version has no checksum, and digests every setting */
    bool is_chat;      /* known only for version 1 */
    bool has_id, failed;
    struct batch_key key;
};

struct batch_result batch_result_read(const struct buffer *line);

#endif
