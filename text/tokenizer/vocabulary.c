#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/range.h"
#include "text/tokenizer/steps.h"

struct vocabulary_slot {
    uint32_t hash; /* 0 in a free slot */
    int32_t id;
};

static uint32_t hash_of(struct span text)
{
    uint64_t hash = 0xCBF29CE484222325U; /* FNV-1a */
    for (size_t i = 0; i < text.size; i++)
        hash = (hash ^ (uint8_t)text.data[i]) * 0x100000001B3U;
    return (uint32_t)random_mix(hash) | 1U << 31;
}

/* The slot that holds the spelling, or else the free one where it belongs. */
static struct vocabulary_slot *slot_for(const struct vocabulary *vocabulary, struct span spelling,
                                        uint32_t hash)
{
    for (uint32_t i = hash;; i++) {
        struct vocabulary_slot *slot = &vocabulary->slots[i & vocabulary->slot_mask];
        if (!slot->hash ||
            (slot->hash == hash && span_equal(vocabulary->spellings[slot->id], spelling)))
            return slot;
    }
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span spelling)
{
    const struct vocabulary_slot *slot = slot_for(vocabulary, spelling, hash_of(spelling));
    return slot->hash ? slot->id : -1;
}

/* Checks the ids, and makes room for all the tokens. */
static bool allocate(struct vocabulary *vocabulary, json_t *tokens, struct error *err)
{
    size_t n_bytes = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (tokens, key, value) {
        struct span spelling = {key, strlen(key)};
        int64_t id = 0;
        if (!json_as_integer(&id, value, 0, MAX_TOKEN_ID))
            return error_input(err, "the id of %s is %s, but must be a whole number from 0 to %d",
                               span_brief(spelling).text, json_brief(value).text, MAX_TOKEN_ID);
        vocabulary->size = max_i32(vocabulary->size, (int32_t)id + 1);
        n_bytes += spelling.size;
    }
    uint32_t n_slots = 2;
    while (n_slots < 2 * (uint32_t)vocabulary->size)
        n_slots *= 2;
    vocabulary->slot_mask = n_slots - 1;
    vocabulary->slots = memory_zeroed(n_slots, sizeof *vocabulary->slots);
    vocabulary->spellings = memory_zeroed((size_t)vocabulary->size, sizeof(struct span));
    vocabulary->bytes = memory_zeroed(n_bytes + 1, 1);
    return true;
}

bool vocabulary_read(struct vocabulary *vocabulary, const json_t *model, struct error *err)
{
    *vocabulary = (struct vocabulary){0};
    json_t *tokens = json_member(model, "vocab");
    if (json_object_size(tokens) == 0)
        return error_input(err, "\"vocab\" is %s, but must be an object that maps tokens to ids",
                           json_brief(tokens).text);
    if (!allocate(vocabulary, tokens, err))
        return false;
    char *unused = vocabulary->bytes;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (tokens, key, value) {
        int32_t id = (int32_t)json_number_value(value);
        struct span spelling = {unused, strlen(key)};
        unused = mempcpy(unused, key, spelling.size);
        if (vocabulary_has(vocabulary, id))
            return error_input(err, "%s and %s both have the id %d",
                               span_brief(vocabulary->spellings[id]).text,
                               span_brief(spelling).text, id);
        uint32_t hash = hash_of(spelling);
        *slot_for(vocabulary, spelling, hash) = (struct vocabulary_slot){hash, id};
        vocabulary->spellings[id] = spelling;
        vocabulary->n_tokens++;
    }
    return true;
}

void vocabulary_close(struct vocabulary *vocabulary)
{
    free(vocabulary->spellings);
    free(vocabulary->bytes);
    free(vocabulary->slots);
    *vocabulary = (struct vocabulary){0};
}
