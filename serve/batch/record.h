/* Whether a run's settings would have given the answers that an output holds, and the file beside
 * the output that spells those settings out.
 *
 * Each answer carries a digest of the settings that made it. The record lets a refusal name what
 * changed, and keeps the first context length and the date that chat templates see. */
#ifndef TRELLIS_SERVE_BATCH_RECORD_H
#define TRELLIS_SERVE_BATCH_RECORD_H

#include "serve/batch/result.h"

/* The settings that do not bear on every answer. Raising the context length changes no token, and
 * only chat uses the templates and the parsers. */
#define SETTING_CONTEXT "context length"
#define SETTING_TEMPLATE "chat template"
#define SETTING_TOOL_TEMPLATE "template for tools"
#define SETTING_TOOL_PARSER "--tool-call-parser"
#define SETTING_REASONING_PARSER "--reasoning-parser"

/* A run's settings, as objects of strings. */
struct batch_settings {
    json_t *now;
    json_t *as_version_1; /* as version 1 of the output format spells them */
};

/* The digest of the settings that a new result carries, for each route. */
struct batch_digests {
    uint64_t completion, chat;
};
struct batch_digests batch_digests_of(json_t *settings);

static inline bool batch_digests_have(struct batch_digests digests, uint64_t digest)
{
    return digest == digests.completion || digest == digests.chat;
}

/* One answer for each kind of digest in an output. A sound one has at most four kinds. */
enum { MAX_ORIGINS = 8 };
struct batch_origins {
    struct batch_result samples[MAX_ORIGINS];
    int32_t n;
};
void batch_origins_add(struct batch_origins *origins, const struct batch_result *answer);

struct batch_record {
    char *path;
    json_t *settings; /* an object of strings; NULL if there is no record */
    int64_t started;  /* in seconds since 1970 */
    int32_t arithmetic_version;
};

/* Reads the record beside an output; a missing one is no error. Close it even when this fails. */
MUST_CHECK bool batch_record_open(struct batch_record *record, const char *output_path,
                                  struct error *err);
void batch_record_close(struct batch_record *record);

MUST_CHECK bool batch_record_compare(const struct batch_record *record,
                                     struct batch_settings settings,
                                     const struct batch_origins *origins, const char *output_path,
                                     struct error *err);

/* Once batch_record_compare() has passed, this brings the record up to date, or starts a new one,
 * dated now, if the output's answers are not the old one's. */
MUST_CHECK bool batch_record_settle(struct batch_record *record, struct batch_settings settings,
                                    const struct batch_origins *origins, int32_t arithmetic_version,
                                    struct error *err);

#endif
