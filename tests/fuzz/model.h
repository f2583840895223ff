/* What the targets that open models share. */
#ifndef TRELLIS_TESTS_FUZZ_MODEL_H
#define TRELLIS_TESTS_FUZZ_MODEL_H

#include "shard/source.h"
#include "tests/fuzz/fuzz.h"

/* Targets read no tensor of more values than this. */
enum { MAX_READ_VALUES = 1 << 18 };

/* Opens the config and the weights, and reads the end of every tensor. */
bool model_load(struct source *source, enum dtype quantization);

#endif
