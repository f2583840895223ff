/* Small checkpoints whose weights follow a formula, and checks of a source against that formula. */
#ifndef TRELLIS_TESTS_SHARD_TOY_H
#define TRELLIS_TESTS_SHARD_TOY_H

#include "shard/source.h"

/* Always 2 layers, and 3 query heads of 12 on one KV head. */
struct toy {
    enum dtype type;
    int32_t dim, ffn_dim, vocab_size; /* 24, 72 and 40 when 0: each ends inside a tile or group */
    bool tied;
    int32_t n_files;   /* above 0: that many files and an index */
    const char *omit;  /* a tensor to leave out */
    const char *extra; /* a further tensor, which is a copy of the embedding */
    const char *odd;   /* a tensor stored as odd_type, whose last value is odd_value unless 0 */
    enum dtype odd_type;
    float odd_value;
};

/* Exact in bf16 and f16. The committed packs hold these values, so the formula is fixed. */
float toy_weight(int32_t tensor, int32_t row, int32_t column);

/* Writes the checkpoint at scratch_path(name), and returns that path. */
const char *toy_write(const char *name, struct toy toy);

struct opened {
    struct source *source;
    struct model_config config;
};

/* Leaves nothing to close on failure. */
bool toy_try_open(struct opened *model, const char *path, struct weight_options options,
                  struct error *err);
struct opened toy_open(const char *path, struct weight_options options);

/* Packs the model at `path` into scratch_path(name), and returns that path. */
const char *toy_pack(const char *name, const char *path, enum dtype quantization,
                     int64_t shard_bytes);

/* Opens a model and reads one rank's share inside a bracket, as a rank does. */
bool toy_load(const char *path, enum dtype quantization, struct layout layout, int32_t ordered_rank,
              struct error *err);

/* Reads a matrix's tiles and gives their weights, padding included. Release with free(). */
float *toy_decode(const struct opened *model, const struct tensor_spec *tensor, struct range tiles);

/* Every weight of the model must be the formula's: exactly, or for int8 to half a step. */
void toy_check_weights(const char *path, enum dtype quantization, enum dtype expected);

/* Edits of a scratch file, whose `name` is as for scratch_path(). */
void toy_replace_text(const char *name, const char *old, const char *new);
void toy_flip_byte(const char *name, int64_t offset);

/* A counter of /proc/self/io, such as "rchar". */
int64_t toy_io_counter(const char *name);

#endif
