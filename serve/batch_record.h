/* The file beside an output that spells out its settings.
 *
 * Each result carries a digest of those, which alone decides whether a rerun may go on. The record
 * lets a refusal name what changed, and keeps the date that chat templates see. */
#ifndef TRELLIS_SERVE_BATCH_RECORD_H
#define TRELLIS_SERVE_BATCH_RECORD_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

struct batch_record {
    char *path;
    json_t *settings; /* an object of strings; NULL if there is no record */
    int64_t started;  /* in seconds since 1970 */
    int32_t arithmetic_version;
};

uint64_t batch_settings_digest(json_t *settings);

/* A missing record is no error. Close it even when this fails. */
MUST_CHECK bool batch_record_open(struct batch_record *record, const char *output_path,
                                  struct error *err);
void batch_record_close(struct batch_record *record);

/* Whether it is the record of results that carry this digest. */
bool batch_record_describes(const struct batch_record *record, uint64_t digest);

/* Fails unless `settings` have the digest that the output's results carry. */
MUST_CHECK bool batch_record_compare(const struct batch_record *record, json_t *settings,
                                     uint64_t digest, const char *output_path, struct error *err);

/* Starts a new record, dated now. */
MUST_CHECK bool batch_record_write(struct batch_record *record, json_t *settings,
                                   int32_t arithmetic_version, struct error *err);

#endif
