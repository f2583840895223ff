/* Finds records by an address, which is the first member of each. A zeroed map is empty. */
#ifndef TRELLIS_ENGINE_REPLICAS_ADDRESS_MAP_H
#define TRELLIS_ENGINE_REPLICAS_ADDRESS_MAP_H

#include <search.h>
#include <string.h>

#include "base/memory.h"

struct address_map {
    void *root;
};

static inline int address_map_compare(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(void *));
}

static inline void *address_map_find(const struct address_map *map, const void *address)
{
    void **node = tfind(&address, &map->root, address_map_compare);
    return node ? *node : NULL;
}

static inline void address_map_add(struct address_map *map, void *record)
{
    memory_or_exit(tsearch(record, &map->root, address_map_compare));
}

static inline void address_map_remove(struct address_map *map, const void *record)
{
    tdelete(record, &map->root, address_map_compare);
}

static inline void address_map_close(struct address_map *map, void (*free_record)(void *record))
{
    tdestroy(map->root, free_record);
    map->root = NULL;
}

#endif
