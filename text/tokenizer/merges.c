#include "text/tokenizer/merges.h"

#include <stdlib.h>

#include "base/fan_out.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/range.h"
#include "text/tokenizer/steps.h"

enum { MAX_MERGES = 1 << 24, ENTRIES_PER_PIECE = 8192, INSERTS_AHEAD = 16 };

/* A file's list of merges, on its way from spellings to ids. */
struct listing {
    const json_t *entries;
    const struct vocabulary *vocabulary;
    struct merge *merges; /* [n] */
    int32_t n;
};

static uint64_t hash_of(int32_t left, int32_t right)
{
    return random_mix((uint64_t)left << 32 | (uint32_t)right);
}

struct merge *merges_find(const struct merges *merges, int32_t left, int32_t right)
{
    for (uint64_t i = hash_of(left, right);; i++) {
        struct merge *slot = &merges->slots[i & merges->slot_mask];
        if (!slot->priority || (slot->left == left && slot->right == right))
            return slot;
    }
}

static bool allocate(struct merges *merges, size_t n, struct error *err)
{
    if (n > MAX_MERGES)
        return error_input(err, "there are %zu merges, and the limit is %d", n, MAX_MERGES);
    uint32_t n_slots = 2;
    while (n_slots <= n + n / 2)
        n_slots *= 2;
    merges->slot_mask = n_slots - 1;
    merges->slots = memory_zeroed(n_slots, sizeof *merges->slots);
    return true;
}

static void insert(struct merges *merges, struct merge merge, struct span left, struct span right)
{
    *merges_find(merges, merge.left, merge.right) = merge;
    uint8_t last = (uint8_t)left.data[left.size - 1], first = (uint8_t)right.data[0];
    merges->seams[last][first / 64] |= (uint64_t)1 << first % 64;
}

static bool split_entry(struct span *left, struct span *right, const json_t *entry)
{
    if (json_is_string(entry)) {
        struct span both = span_of_json(entry);
        const char *space = memchr(both.data, ' ', both.size);
        if (!space)
            return false;
        *left = span_part(both, 0, (size_t)(space - both.data));
        *right = span_part(both, left->size + 1, both.size);
    } else if (json_array_size(entry) == 2) {
        *left = span_of_json(json_array_get(entry, 0));
        *right = span_of_json(json_array_get(entry, 1));
    }
    return left->size > 0 && right->size > 0;
}

static bool find_part(int32_t *id, const struct vocabulary *vocabulary, struct span spelling,
                      struct error *err)
{
    *id = vocabulary_find(vocabulary, spelling);
    return *id >= 0 || error_input(err, "%s is not in the vocabulary", span_brief(spelling).text);
}

static bool resolve_entry(struct merge *merge, const json_t *entry,
                          const struct vocabulary *vocabulary, struct buffer *joined,
                          struct error *err)
{
    struct span left = {0}, right = {0};
    if (!split_entry(&left, &right, entry))
        return error_input(err, "it must be \"a b\" or [\"a\", \"b\"]");
    buffer_truncate(joined, 0);
    span_append(joined, left);
    span_append(joined, right);
    return find_part(&merge->left, vocabulary, left, err) &&
           find_part(&merge->right, vocabulary, right, err) &&
           find_part(&merge->joined, vocabulary, span_of(joined), err);
}

static bool resolve_piece(int32_t index, void *context, struct error *err)
{
    const struct listing *l = context;
    struct buffer joined = {0};
    bool ok = true;
    int32_t end = min_i32((index + 1) * ENTRIES_PER_PIECE, l->n);
    for (int32_t i = index * ENTRIES_PER_PIECE; ok && i < end; i++) {
        const json_t *entry = json_array_get(l->entries, (size_t)i);
        l->merges[i].priority = i + 1;
        ok = resolve_entry(&l->merges[i], entry, l->vocabulary, &joined, err) ||
             error_prefix(err, "merge %s", json_brief(entry).text);
    }
    buffer_close(&joined);
    return ok;
}

/* A pair that is listed twice takes its later place, as in the tokenizers library. */
static void insert_all(struct merges *merges, const struct listing *l)
{
    const struct span *spellings = l->vocabulary->spellings;
    for (int32_t i = 0; i < l->n; i++) {
        struct merge merge = l->merges[i], later = l->merges[min_i32(i + INSERTS_AHEAD, l->n - 1)];
        __builtin_prefetch(&merges->slots[hash_of(later.left, later.right) & merges->slot_mask]);
        insert(merges, merge, spellings[merge.left], spellings[merge.right]);
    }
}

bool merges_read(struct merges *merges, const json_t *model, const struct vocabulary *vocabulary,
                 struct error *err)
{
    *merges = (struct merges){0};
    struct listing l = {.vocabulary = vocabulary};
    if (!step_get_array(&l.entries, model, "merges", err) ||
        !allocate(merges, json_array_size(l.entries), err))
        return false;
    l.n = (int32_t)json_array_size(l.entries);
    l.merges = memory_zeroed((size_t)l.n, sizeof *l.merges);
    bool ok = fan_out((int32_t)ceil_div(l.n, ENTRIES_PER_PIECE), resolve_piece, &l, err);
    if (ok)
        insert_all(merges, &l);
    free(l.merges);
    return ok;
}

/* Counts the ways to cut tokens in two, and inserts them once there is a table. */
static size_t derive_all(struct merges *merges, const struct vocabulary *vocabulary,
                         const int32_t *priorities)
{
    size_t n = 0;
    for (int32_t id = 0; id < vocabulary->size; id++) {
        if (!priorities[id])
            continue;
        struct span whole = vocabulary->spellings[id];
        for (size_t at = span_after(whole, 0); at < whole.size; at = span_after(whole, at)) {
            struct span left = span_part(whole, 0, at), right = span_part(whole, at, whole.size);
            struct merge merge = {vocabulary_find(vocabulary, left), -1, id, priorities[id]};
            if (merge.left >= 0 && priorities[merge.left])
                merge.right = vocabulary_find(vocabulary, right);
            if (merge.right < 0 || !priorities[merge.right])
                continue;
            n++;
            if (merges->slots)
                insert(merges, merge, left, right);
        }
    }
    return n;
}

bool merges_derive(struct merges *merges, const struct vocabulary *vocabulary,
                   const int32_t *priorities, struct error *err)
{
    *merges = (struct merges){0};
    if (!allocate(merges, derive_all(merges, vocabulary, priorities), err))
        return false;
    derive_all(merges, vocabulary, priorities);
    return true;
}

void merges_close(struct merges *merges)
{
    free(merges->slots);
    *merges = (struct merges){0};
}
