/* How the libraries that quantise lay a matrix out in tensors: codes, and beside them scales, zero
 * points, each column's group and a global scale. The tensors tell which layout a matrix has, and
 * the config adds what they cannot. */
#ifndef TRELLIS_SHARD_CHECKPOINT_LAYOUTS_H
#define TRELLIS_SHARD_CHECKPOINT_LAYOUTS_H

#include "arch/tensors.h"
#include "base/arena.h"
#include "base/weight_format.h"
#include "shard/checkpoint/placed.h"

enum weight_part { PART_VALUES, PART_SCALES, PART_ZEROS, PART_GROUPS, PART_FACTOR, N_PARTS };

/* What follows a module's name and a dot. */
struct part_name {
    const char *suffix;
    enum weight_part part;
    enum weight_factor factor;
};

/* NULL for a suffix that no layout has. */
const struct part_name *layout_find_part(const char *suffix);

struct file_layout {
    const char *suffix, *type_name; /* of the codes */
    enum scheme_code code;
    int32_t n_in_item;         /* codes in a stored number, from its lowest bits up */
    enum scheme_method method; /* the only one that writes it, or METHOD_NONE */
    bool is_transposed;        /* all its tensors have the matrix's rows last */

    /* A stored number holds a column's codes for eight rows, and not a row's for several columns.
     * It has the even rows first, and so have those of the zero points. */
    bool packs_rows;
};

/* Blocks that start again at each KV head, and run through its keys and on into its values. The
 * scales of those that start among the keys lie with the keys. */
struct head_blocks {
    const struct placed_weight *keys, *values; /* NULL for blocks that follow the matrix */
    int32_t key_rows, value_rows;              /* of one head */
};

struct placed_weight {
    struct placed_tensor parts[N_PARTS]; /* zeroed where absent */
    const struct part_name *names[N_PARTS];

    /* The rest stays zeroed for a tensor of floats. */
    struct head_blocks heads;
    const struct file_layout *layout;
    int32_t n_columns;
    int32_t block_rows;          /* that share a scale, with WHOLE_ROW for all */
    struct weight_format format; /* as stored, so its groups may be of any size */
    int32_t zero_offset;         /* what to add to a stored zero point for the code of a 0 */
};

static inline const struct stored_tensor *weight_part(const struct placed_weight *weight,
                                                      enum weight_part part)
{
    return weight->parts[part].stored;
}

/* Notes that a layer's keys and values have such blocks, if only that explains the shapes of their
 * scales. It comes before layout_match(). */
void layout_find_head_blocks(struct placed_weight *keys, struct placed_weight *values,
                             const struct model_config *config, const struct layer_spec *layer);

/* Checks that the parts make up a matrix of the wanted shape, and describes it. Transposed parts
 * are replaced by views, from the arena, that have the matrix's rows first. */
MUST_CHECK bool layout_match(struct placed_weight *weight, struct arena *arena,
                             const struct tensor_spec *wanted,
                             const struct checkpoint_scheme *scheme, struct error *err);

#endif
