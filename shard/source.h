/* A model wherever it lies: a pack, a Hugging Face checkpoint, or files held in memory.
 *
 * Whatever the source, matrices come out as tiles (base/tile.h), and a checkpoint that is quantised
 * while loading gives the same bytes as its pack. Nothing here communicates. Not thread-safe. */
#ifndef TRELLIS_SHARD_SOURCE_H
#define TRELLIS_SHARD_SOURCE_H

#include <stddef.h>
#include <stdint.h>

#include "arch/config.h"
#include "arch/tensors.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/range.h"
#include "base/sha256.h"
#include "shard/model_files.h"
#include "shard/plan.h"
#include "shard/weights.h"

struct pack;
struct source;

/* `path` is a pack's folder or manifest, or a checkpoint's folder or config.json. Only a manifest
 * is read here, so a folder with just a tokenizer or just a config opens too. */
MUST_CHECK bool source_open(struct source **out, const char *path, struct error *err);

/* A checkpoint whose files are borrowed for the life of the source. */
struct source *source_open_memory(const char *name, const struct memory_file *files,
                                  int32_t n_files);

void source_close(struct source *source);

/* Passes over the keys of the model's configs that we do not implement, as if they were absent.
 * Removing them is no remedy for a pack or a batch's output, which hold the files' digests. */
void source_ignore_unsupported(struct source *source);
const struct model_files *source_files(const struct source *source);

/* The folder, or the name given to source_open_memory(), for messages. */
const char *source_name(const struct source *source);
bool source_is_pack(const struct source *source);

/* The folder, or NULL for files in memory; and the pack, or NULL for a checkpoint. */
const char *source_folder(const struct source *source);
struct pack *source_pack(struct source *source);

/* The chat template for conversations with tools: its name in a pack, and its place in a
 * checkpoint. source_read_file() takes the first for both. */
#define TOOL_TEMPLATE_FILE "chat_template_tool_use.jinja"
#define TOOL_TEMPLATE_PLACE "additional_chat_templates/tool_use.jinja"

/* Reads a small file such as tokenizer.json, which a pack must list with its digest. A file that
 * the model lacks is no error, and leaves out->data NULL. `out` is overwritten. */
MUST_CHECK bool source_read_file(struct buffer *out, struct source *source, const char *name,
                                 struct error *err);

/* config.json, with generation_config.json and ModelOpt's file if there are any. */
MUST_CHECK bool source_read_config(struct model_config *config, struct source *source,
                                   struct error *err);

/* The lists of the config's scheme, for which a struct model_config has no room. `modules` starts
 * zeroed, and must be closed even after a failure. */
MUST_CHECK bool source_read_modules(struct scheme_modules *modules, struct source *source,
                                    struct error *err);

struct weight_options {
    enum dtype quantization; /* a quantised pack takes its own, or none */
    bool dummy;        /* seeded random weights, the same on any layout, in the declared formats */
    bool plan_only;    /* a checkpoint without weights, or a manifest without shards, will do */
    bool defers_tying; /* the caller compares a spare head, or leaves it untied */
};

/* Indexes the weights and checks that every tensor of the config is there, with its shape and
 * inside its file. Opens none of a pack's shards. Logs when f32 is narrowed. All that follows needs
 * this call first.
 *
 * A checkpoint may store a spare head although its config ties it. Unless that equals the
 * embedding it is used, and `config` is untied. The comparison apart, only headers are read. */
MUST_CHECK bool source_open_weights(struct source *source, struct model_config *config,
                                    struct weight_options options, struct error *err);

/* Ranks may share the comparison of a spare head with the embedding, a part each, and tie the head
 * if all find it the same. Without a spare head, *same is false. */
MUST_CHECK bool source_compare_head(bool *same, struct source *source, int32_t part,
                                    int32_t n_parts, struct error *err);
void source_tie_head(struct source *source, struct model_config *config);

/* The code of the first layer's queries, which is what the model was converted to, if it was. */
enum dtype source_matrix_type(const struct source *source);

/* The name that reports give the weights: the formats of the layers' matrices, routers apart, with
 * those that hold the most weights first. Examples are "int8" and "mxfp4 + bf16". */
struct formats_name {
    char text[128];
};
struct formats_name source_formats_name(const struct source *source);

/* The format in which this matrix comes out. Each has its own, but those that run as one product
 * (role_product()) have the same. */
struct weight_format source_tensor_type(const struct source *source,
                                        const struct tensor_spec *tensor);

/* The 16-bit type that suits the model's range: bf16 if its matrices were bf16 before any
 * quantising, else f16. The same for a checkpoint and for its packs. */
enum dtype source_half_type(const struct source *source);

/* With source_matrix_type(), this identifies the weights that come out of a pack. */
struct digest source_pack_digest(const struct source *source);

/* A digest that is equal on two hosts that see the same model, whatever its path. For a pack it
 * covers every byte; for a checkpoint, the config and the tensor headers. Both cover each matrix's
 * format. */
struct digest source_identity(const struct source *source);

/* The bytes that a rank holds in memory: whole tiles, their scales, each product's column order,
 * and vectors as f32. */
int64_t source_share_bytes(const struct source *source, const struct plan *plan);

/* Appends to `names`, a JSON array, the weight files that the rank reads, each once. Those that
 * hold only scales and the like come last. */
void source_share_files(json_t *names, const struct source *source, const struct plan *plan);

/* Brackets the reads of a rank's share. A pack's bytes are checked against their digests as they
 * are read, unless a stamp in the user's cache shows that this share of these very files passed
 * before; source_end_share() leaves that stamp if all of the share was read and passed, so it may
 * follow a failure. Reads outside a bracket, or outside the share, are always checked. */
MUST_CHECK bool source_begin_share(struct source *source, const struct plan *plan,
                                   struct error *err);
void source_end_share(struct source *source);

/* Reads only the bytes of these tiles, into a run of the tensor's format and width. */
MUST_CHECK bool source_read_tiles(struct tile_run out, struct source *source,
                                  const struct tensor_spec *tensor, struct range tiles,
                                  struct error *err);

/* For a matrix whose format has_column_order: out[j] is the column of the input that the tiles'
 * column j reads. It is a permutation of [0, n_columns), and the same for all the matrices of one
 * product in one expert. */
MUST_CHECK bool source_read_column_order(int32_t *out, struct source *source,
                                         const struct tensor_spec *tensor, struct error *err);

MUST_CHECK bool source_read_vector(float *out, struct source *source,
                                   const struct tensor_spec *tensor, struct error *err);

/* Reads a norm's weight as the gain that it stands for. */
MUST_CHECK bool source_read_gain(float *out, struct source *source,
                                 const struct tensor_spec *tensor, struct error *err);

/* Reads a vector in the type in which it is stored. `out` has room for f32. */
MUST_CHECK bool source_read_stored_vector(void *out, enum dtype *type, struct source *source,
                                          const struct tensor_spec *tensor, struct error *err);

#endif
