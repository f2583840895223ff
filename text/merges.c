#include "text/merges.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "text/steps.h"

enum { MAX_MERGES = 1 << 24 };

static struct merge *slot_for(const struct merges *merges, int32_t left, int32_t right)
{
    for (uint64_t i = random_mix((uint64_t)left << 32 | (uint32_t)right);; i++) {
        struct merge *slot = &merges->slots[i & merges->slot_mask];
        if (!slot->priority || (slot->left == left && slot->right == right))
            return slot;
    }
}

const struct merge *merges_find(const struct merges *merges, int32_t left, int32_t right)
{
    return slot_for(merges, left, right);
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
    *slot_for(merges, merge.left, merge.right) = merge;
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

/* A pair that is listed twice takes its later place, as in the tokenizers library. */
static bool add_entry(struct merges *merges, const json_t *entry, int32_t priority,
                      const struct vocabulary *vocabulary, struct buffer *joined, struct error *err)
{
    struct span left = {0}, right = {0};
    if (!split_entry(&left, &right, entry))
        return error_input(err, "it must be \"a b\" or [\"a\", \"b\"]");
    buffer_truncate(joined, 0);
    span_append(joined, left);
    span_append(joined, right);
    struct merge merge = {.priority = priority};
    if (!find_part(&merge.left, vocabulary, left, err) ||
        !find_part(&merge.right, vocabulary, right, err) ||
        !find_part(&merge.joined, vocabulary, span_of(joined), err))
        return false;
    insert(merges, merge, left, right);
    return true;
}

bool merges_read(struct merges *merges, const json_t *model, const struct vocabulary *vocabulary,
                 struct error *err)
{
    *merges = (struct merges){0};
    const json_t *list = NULL;
    if (!step_get_array(&list, model, "merges", err))
        return false;
    size_t n = json_array_size(list);
    if (!allocate(merges, n, err))
        return false;

    struct buffer joined = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < n; i++) {
        const json_t *entry = json_array_get(list, i);
        ok = add_entry(merges, entry, (int32_t)i + 1, vocabulary, &joined, err);
        if (!ok)
            error_prefix(err, "merge %s", json_brief(entry).text);
    }
    buffer_close(&joined);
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
