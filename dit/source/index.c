#include "dit/source/index.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "arch/config.h"
#include "shard/checkpoint/stored.h"

struct lookup {
    const struct dit_entry *entries;
    json_t *unmatched; /* name to index */
};

static bool find(const struct dit_entry **out, const struct lookup *lookup, const char *name,
                 struct error *err)
{
    const json_t *index = json_object_get(lookup->unmatched, name);
    if (!index)
        return error_input(err, "%s is missing", name);
    *out = &lookup->entries[json_integer_value(index)];
    return true;
}

static bool read_size(int32_t *size, const struct lookup *lookup, enum dit_role role, int32_t most,
                      struct error *err)
{
    const struct dit_entry *entry = NULL;
    if (!find(&entry, lookup, dit_tensor_of(&(struct dit_config){0}, role, 0).name, err))
        return false;
    *size = entry->n_rows;
    return *size <= most ||
           error_input(err, "%s has %d rows, and the limit is %d", entry->name, *size, most);
}

/* Counts by the highest block number, so that a block that is partly there is reported as such. */
static bool count_blocks(int32_t *n_blocks, const struct dit_entry *entries, int32_t n_entries,
                         struct error *err)
{
    static const char prefix[] = "blocks.";
    for (const struct dit_entry *entry = entries; entry < entries + n_entries; entry++) {
        if (strncmp(entry->name, prefix, strlen(prefix)) != 0)
            continue;
        long block = strtol(entry->name + strlen(prefix), NULL, 10);
        if (block >= MAX_LAYERS)
            return error_input(err, "%s is past the limit of %d blocks", entry->name, MAX_LAYERS);
        if (block >= *n_blocks)
            *n_blocks = (int32_t)block + 1;
    }
    return true;
}

static bool read_sizes(struct dit_config *c, const struct lookup *lookup, struct error *err)
{
    return read_size(&c->n_freqs, lookup, DIT_FREQS, MAX_WIDTH / 2, err) &&
           read_size(&c->dim, lookup, DIT_LATENT_IN, MAX_WIDTH, err) &&
           read_size(&c->ffn_dim, lookup, DIT_GATE, MAX_WIDTH, err) &&
           read_size(&c->n_tokens, lookup, DIT_POSITIONS, MAX_VOCAB, err) &&
           read_size(&c->latent_dim, lookup, DIT_LATENT_OUT, MAX_WIDTH, err) &&
           read_size(&c->cond_dim, lookup, DIT_NULL_COND, MAX_WIDTH, err);
}

/* The table of modulations may be stored with a row for each part. */
static bool check_shape(const struct dit_entry *entry, const struct dit_tensor *wanted,
                        struct error *err)
{
    bool by_parts = wanted->role == DIT_MOD_TABLE && entry->n_columns > 0;
    int32_t n_rows = by_parts ? wanted->n_parts : wanted->n_rows;
    int32_t n_columns = by_parts ? wanted->n_rows / wanted->n_parts : wanted->n_columns;
    if (entry->n_rows != n_rows || entry->n_columns != n_columns)
        return error_input(err, "%s has shape %s, but the other tensors imply %s", entry->name,
                           stored_shape_of(entry->n_rows, entry->n_columns).text,
                           stored_shape_of(n_rows, n_columns).text);
    return !by_parts || entry->is_row_major || error_input(err, "%s must be raw", entry->name);
}

static bool place_all(struct dit_entry *placed, const struct dit_config *config,
                      const struct lookup *lookup, struct error *err)
{
    for (int32_t i = 0; i < dit_tensor_count(config); i++) {
        struct dit_tensor wanted = dit_tensor_at(config, i);
        const struct dit_entry *entry = NULL;
        if (!find(&entry, lookup, wanted.name, err) || !check_shape(entry, &wanted, err))
            return false;
        placed[i] = *entry;
        json_object_del(lookup->unmatched, wanted.name);
    }
    return json_object_size(lookup->unmatched) == 0 ||
           error_input(err, "%s has no place in a LiTo DiT",
                       json_object_iter_key(json_object_iter(lookup->unmatched)));
}

bool dit_index_match(struct dit_config *config, struct dit_entry **placed, struct arena *arena,
                     const struct dit_entry *entries, int32_t n_entries, struct error *err)
{
    *config = (struct dit_config){0};
    struct lookup lookup = {entries, json_object()};
    for (int32_t i = 0; i < n_entries; i++)
        json_object_set_new(lookup.unmatched, entries[i].name, json_integer(i));
    bool ok = read_sizes(config, &lookup, err) &&
              count_blocks(&config->n_blocks, entries, n_entries, err);
    if (ok) {
        *placed = arena_take(arena, (size_t)dit_tensor_count(config), sizeof **placed);
        ok = place_all(*placed, config, &lookup, err);
    }
    json_decref(lookup.unmatched);
    return ok;
}
