#include "text/reply/schema.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/range.h"

/* A walk looks at no more schemas than this, and nests no deeper. */
enum { MAX_VISITS = 1000 };

/* Text of this size counts as one more node. */
enum { NODE_BYTES = 32 };

static const char *const combiners[] = {"anyOf", "oneOf", "allOf"};

/* The keywords whose values map names to schemas, and those whose values are no schemas. */
static const char *const maps[] = {"properties", "patternProperties", "dependentSchemas",
                                   "$defs",      "definitions",       NULL};
static const char *const data[] = {"const", "enum", "default", "examples", NULL};

/* Appends one step of a pointer, without its escapes, and gives what follows it. */
static const char *read_step(struct buffer *step, const char *p)
{
    for (; *p && *p != '/'; p++) {
        char byte = *p;
        if (byte == '%' && isxdigit((uint8_t)p[1]) && isxdigit((uint8_t)p[2])) {
            byte = (char)strtol((char[]){p[1], p[2], '\0'}, NULL, 16);
            p += 2;
        } else if (byte == '~' && (p[1] == '0' || p[1] == '1')) {
            byte = *++p == '0' ? '~' : '/';
        }
        buffer_append(step, &byte, 1);
    }
    return p;
}

json_t *schema_resolve(const json_t *root, const json_t *ref)
{
    const char *p = json_string_value(ref);
    if (!p || *p++ != '#')
        return NULL;
    json_t *at = (json_t *)root;
    while (at && *p == '/') {
        struct buffer step = {0};
        p = read_step(&step, p + 1);
        const char *key = span_of(&step).data;
        at = json_is_array(at) ? json_array_get(at, strtoul(key, NULL, 10))
                               : json_object_get(at, key);
        buffer_close(&step);
    }
    return *p ? NULL : at;
}

static unsigned kinds_of_type(const json_t *type)
{
    static const struct {
        const char *name;
        unsigned kinds;
    } types[] = {{"null", KIND_NULL},     {"boolean", KIND_TRUE | KIND_FALSE},
                 {"number", KIND_NUMBER}, {"integer", KIND_INTEGER},
                 {"string", KIND_STRING}, {"array", KIND_ARRAY},
                 {"object", KIND_OBJECT}};
    for (int32_t i = 0; i < COUNT_OF(types); i++)
        if (json_is_text(type, types[i].name))
            return types[i].kinds;
    return 0;
}

static unsigned kinds_of_value(const json_t *value)
{
    static const unsigned kinds[] = {
        [JSON_OBJECT] = KIND_OBJECT,   [JSON_ARRAY] = KIND_ARRAY, [JSON_STRING] = KIND_STRING,
        [JSON_INTEGER] = KIND_INTEGER, [JSON_REAL] = KIND_NUMBER, [JSON_TRUE] = KIND_TRUE,
        [JSON_FALSE] = KIND_FALSE,     [JSON_NULL] = KIND_NULL};
    return kinds[json_typeof(value)];
}

static unsigned kinds_of_list(const json_t *list, unsigned (*kinds_of)(const json_t *item))
{
    unsigned kinds = !list ? KIND_ANY : json_is_array(list) ? 0 : kinds_of(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        kinds |= kinds_of(json_array_get(list, i));
    return kinds;
}

/* The further visits that its long members count as. */
static int weight_of(const json_t *schema)
{
    size_t n = json_array_size(json_member(schema, "enum")) +
               json_array_size(json_member(schema, "type")) +
               json_string_length(json_member(schema, "$ref"));
    return (int)(n / NODE_BYTES);
}

static unsigned walk_kinds(const json_t *root, const json_t *schema, int *n_visits)
{
    if (!json_is_object(schema) || ++*n_visits > MAX_VISITS)
        return json_is_false(schema) ? 0 : KIND_ANY;
    const json_t *constant = json_object_get(schema, "const");
    *n_visits += weight_of(schema);
    unsigned kinds = kinds_of_list(json_member(schema, "type"), kinds_of_type) &
                     kinds_of_list(json_member(schema, "enum"), kinds_of_value) &
                     (constant ? kinds_of_value(constant) : KIND_ANY) &
                     walk_kinds(root, schema_resolve(root, json_member(schema, "$ref")), n_visits);
    for (int32_t k = 0; k < COUNT_OF(combiners); k++) {
        const json_t *list = json_member(schema, combiners[k]);
        unsigned some = list ? 0 : KIND_ANY, all = KIND_ANY;
        for (size_t i = 0; i < json_array_size(list); i++) {
            if (*n_visits > MAX_VISITS)
                return kinds;
            ++*n_visits;
            unsigned own = walk_kinds(root, json_array_get(list, i), n_visits);
            some |= own;
            all &= own;
        }
        kinds &= strcmp(combiners[k], "allOf") == 0 ? all : some;
    }
    return kinds;
}

unsigned schema_kinds(const json_t *root, const json_t *schema, size_t *n_nodes)
{
    int n_visits = 0;
    unsigned kinds = walk_kinds(root, schema, &n_visits);
    if (n_nodes)
        *n_nodes += (size_t)n_visits;
    return kinds;
}

static const json_t *walk_to_child(const json_t *root, const json_t *schema, struct span key,
                                   int *n_visits)
{
    if (!json_is_object(schema) || ++*n_visits > MAX_VISITS)
        return NULL;
    *n_visits += weight_of(schema);
    const json_t *found =
        key.data ? json_object_getn(json_member(schema, "properties"), key.data, key.size)
                 : json_member(schema, "items");
    if (!found)
        found =
            walk_to_child(root, schema_resolve(root, json_member(schema, "$ref")), key, n_visits);
    for (int32_t k = 0; k < COUNT_OF(combiners); k++) {
        const json_t *list = json_member(schema, combiners[k]);
        for (size_t i = 0; !found && i < json_array_size(list) && ++*n_visits < MAX_VISITS; i++)
            found = walk_to_child(root, json_array_get(list, i), key, n_visits);
    }
    const json_t *other = key.data ? json_member(schema, "additionalProperties") : NULL;
    return found ? found : json_is_object(other) ? other : NULL;
}

const json_t *schema_child(const json_t *root, const json_t *schema, struct span key)
{
    return walk_to_child(root, schema, key, &(int){0});
}

struct mover {
    const json_t *root;
    json_t *places;  /* maps each "$ref" to its place in `targets` */
    json_t *targets; /* in the order that they were met */
    size_t n_nodes;
};

static json_t *copy_schema(struct mover *m, const json_t *schema);

static json_t *copy_keyword(struct mover *m, const char *key, json_t *value)
{
    json_t *target = strcmp(key, "$ref") == 0 ? schema_resolve(m->root, value) : NULL;
    if (target) {
        const char *ref = json_string_value(value);
        if (!json_object_get(m->places, ref)) {
            json_object_set_new(m->places, ref,
                                json_sprintf("#/$defs/%zu", json_array_size(m->targets)));
            json_array_append(m->targets, target);
        }
        return json_copy(json_object_get(m->places, ref));
    }
    if (json_key_is_among(key, data)) {
        m->n_nodes += json_dumpb(value, NULL, 0, JSON_ENCODE_ANY) / NODE_BYTES;
        return json_deep_copy(value);
    }
    if (!json_key_is_among(key, maps) || !json_is_object(value))
        return copy_schema(m, value);
    json_t *copy = json_object(), *member;
    json_object_foreach (value, key, member)
        json_object_set_new(copy, key, copy_schema(m, member));
    return copy;
}

static json_t *copy_schema(struct mover *m, const json_t *schema)
{
    static const char *const dropped[] = {"$defs", "definitions", "$id", "description", NULL};
    m->n_nodes += 1 + json_string_length(schema) / NODE_BYTES;
    if (!json_is_object(schema) && !json_is_array(schema))
        return json_deep_copy(schema);
    json_t *copy = json_is_array(schema) ? json_array() : json_object(), *value;
    for (size_t i = 0; i < json_array_size(schema); i++)
        json_array_append_new(copy, copy_schema(m, json_array_get(schema, i)));
    const char *key;
    json_object_foreach ((json_t *)schema, key, value)
        if (!json_key_is_among(key, dropped))
            json_object_set_new(copy, key, copy_keyword(m, key, value));
    return copy;
}

json_t *schema_extract(const json_t *root, const json_t *schema, size_t *n_nodes)
{
    struct mover m = {root, json_object(), json_array()};
    json_t *copy = json_is_object(schema) ? copy_schema(&m, schema) : json_object();
    json_t *definitions = json_object();
    for (size_t i = 0; i < json_array_size(m.targets); i++) {
        char key[24];
        snprintf(key, sizeof key, "%zu", i);
        json_object_set_new(definitions, key, copy_schema(&m, json_array_get(m.targets, i)));
    }
    json_object_set_new(copy, "$defs", definitions);
    json_decref(m.places);
    json_decref(m.targets);
    *n_nodes += m.n_nodes;
    return copy;
}
