/* The tiny model of model/builtin/, which is linked into the program. */
#ifndef TRELLIS_MODEL_BUILTIN_H
#define TRELLIS_MODEL_BUILTIN_H

#include "shard/source.h"

#define BUILTIN_NAME "builtin"

struct source *builtin_open(void);

#endif
