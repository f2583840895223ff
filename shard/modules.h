/* Finds the format that a scheme's lists of modules (arch/scheme.h) give a matrix. */
#ifndef TRELLIS_SHARD_MODULES_H
#define TRELLIS_SHARD_MODULES_H

#include "arch/scheme.h"

struct module_matcher;

/* Borrows `modules`. Close the matcher after a failure too. */
MUST_CHECK bool module_matcher_open(struct module_matcher **out,
                                    const struct scheme_modules *modules, struct error *err);
void module_matcher_close(struct module_matcher *matcher);

/* Gives an index among the scheme's formats, or -1 for a matrix that is left alone. `tensor_name`
 * is the name in our table, and also matches under the prefixes of a multimodal checkpoint.
 *
 * A name matches any run of whole parts, so "self_attn" takes in all of that module's matrices, and
 * "gate" is not "gate_proj". A regular expression matches from the start. The ignored modules come
 * first, then the longest name, then globs and expressions in their order, and "Linear" last. */
MUST_CHECK bool module_matcher_find(int32_t *format, struct module_matcher *matcher,
                                    const char *tensor_name, struct error *err);

#endif
