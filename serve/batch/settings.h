/* Everything outside a request that can change its answer, and nothing else.
 *
 * Outputs store a digest of these, so a name or a value that has been released must stay as it is,
 * and a new setting must be left out where it has its default. */
#ifndef TRELLIS_SERVE_BATCH_SETTINGS_H
#define TRELLIS_SERVE_BATCH_SETTINGS_H

#include "serve/batch/record.h"
#include "serve/service.h"

/* Collects every setting but "device". It reads all of a checkpoint's files, unless their digests
 * are cached. */
MUST_CHECK bool batch_settings_collect(struct batch_settings *settings, const struct model *m,
                                       const struct service *service, struct error *err);
void batch_settings_set_device(struct batch_settings settings, bool is_gpu);
void batch_settings_close(struct batch_settings *settings);

#endif
