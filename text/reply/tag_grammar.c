#include "text/reply/tag_grammar.h"

#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"
#include "text/grammar/grammar.h"
#include "text/reply/raw_string.h"
#include "text/reply/schema.h"

enum { MAX_SCHEMA_NODES = 200000, MAX_DEPTH = 100, MAX_GRAMMAR_BYTES = 4 << 20 };

struct compiler {
    struct lark *lark;
    char *const *patterns;
    struct function function;
    bool has_braces; /* containers are as in JSON, but with the row's keys and strings */
    bool nests;      /* containers are not JSON, so we compile them too */
    json_t *rules;   /* the rule of each container so far, by the address of its schema */
    int32_t depth;
    struct error *err;
};

/* One value, with what closes it. */
struct value {
    struct buffer choices;
    const char *key, *close;
    unsigned kinds; /* that the parser will allow */
    int32_t n_containers;
    bool has_string;
};

static bool refuse(const struct compiler *c, const char *keyword)
{
    return c->function.is_lenient ||
           error_field(c->err, "tools",
                       "has a function %.64s whose \"%s\" cannot be enforced, since this model "
                       "does not write arguments as JSON; remove it, or set \"strict\" to false",
                       c->function.name, keyword);
}

static bool fail(const struct compiler *c, const char *what, const char *detail)
{
    return error_field(c->err, "tools", "has a function %.64s %s%.100s", c->function.name, what,
                       detail);
}

/* Refuses each keyword that bears on one of the kinds, unless `known` has it between spaces. */
static bool check_keywords(const struct compiler *c, const json_t *schema, unsigned kinds,
                           const char *known)
{
    static const struct {
        unsigned kinds;
        const char *keywords[12];
    } groups[] = {
        {KIND_ANY,
         {"$ref", "$dynamicRef", "$recursiveRef", "anyOf", "oneOf", "allOf", "not", "if", "enum",
          "const"}},
        {KIND_NUMBER, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}},
        {KIND_STRING, {"minLength", "maxLength", "pattern", "format"}},
        {KIND_ARRAY,
         {"items", "minItems", "maxItems", "prefixItems", "contains", "uniqueItems",
          "unevaluatedItems"}},
        {KIND_OBJECT,
         {"properties", "required", "additionalProperties", "patternProperties", "propertyNames",
          "minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas",
          "unevaluatedProperties"}}};
    for (int32_t i = 0; i < COUNT_OF(groups); i++)
        for (const char *const *key = groups[i].keywords; kinds & groups[i].kinds && *key; key++) {
            char spaced[32];
            snprintf(spaced, sizeof spaced, " %s ", *key);
            if (json_object_get(schema, *key) && !strstr(known, spaced))
                return refuse(c, *key);
        }
    return true;
}

/* Past the limit on work it looks at nothing, and add_choices() then fails. */
static unsigned kinds_of(struct compiler *c, const json_t *schema)
{
    size_t *n_nodes = &c->lark->n_schema_nodes;
    return *n_nodes > MAX_SCHEMA_NODES ? KIND_ANY
                                       : schema_kinds(c->function.parameters, schema, n_nodes);
}

static bool add_choices(struct value *v, struct compiler *c, const json_t *schema, unsigned kinds);

/* Appends a key, unless that is an item's in braces, and its value. NULL stands for any key. */
static bool write_member(struct buffer *rule, struct compiler *c, const char *key, bool is_item,
                         const json_t *schema)
{
    unsigned kinds = kinds_of(c, schema);
    bool ok = true, is_split = c->patterns[TAG_OPEN_JSON];
    const char *joint = " (";
    for (enum slot slot = TAG_OPEN; ok && slot <= TAG_OPEN_JSON && c->patterns[slot]; slot++) {
        struct value v = {.key = key, .close = c->patterns[TAG_CLOSE], .kinds = kinds};
        unsigned own = !is_split ? kinds : kinds & (slot == TAG_OPEN ? KIND_STRING : ~KIND_STRING);
        ok = add_choices(&v, c, schema, own);
        if (ok && c->lark->syntax->calls->nests_tags && v.n_containers + v.has_string > 1)
            ok = refuse(c, json_member(schema, "type") ? "type" : "anyOf");
        if (v.choices.size > 0) {
            buffer_format(rule, "%s", joint);
            lark_pattern(rule, c->lark, is_item && c->has_braces ? NULL : c->patterns[slot], key);
            buffer_format(rule, " (%s)", v.choices.data);
            joint = " |";
        }
        buffer_close(&v.choices);
    }
    buffer_format(rule, ")");
    return ok &&
           (joint[1] == '|' || fail(c, "whose schema allows no value for ", key ? key : "a key"));
}

/* Appends from `least` to `most` members, or more if `most` is -1. */
static bool write_repeated(struct buffer *rule, struct compiler *c, bool is_array,
                           const json_t *schema, int32_t least, int32_t most)
{
    if (most == 0 || (least == 0 && json_is_false(schema)))
        return true;
    struct buffer member = {0};
    bool ok = write_member(&member, c, is_array ? ITEM_KEY : NULL, is_array, schema);
    int32_t n = lark_define(c->lark, &member);
    buffer_format(rule, " (r%d", n);
    if (most != 1) {
        buffer_format(rule, " (%s r%d){%d,",
                      c->has_braces ? "\",\""
                      : c->nests    ? ""
                                    : "GAP?",
                      n, max_i32(least - 1, 0));
        buffer_format(rule, most < 0 ? "}" : "%d}", most - 1);
    }
    buffer_format(rule, least > 0 ? ")" : ")?");
    return ok;
}

static bool write_array(struct buffer *rule, struct compiler *c, const json_t *schema)
{
    const json_t *items = json_member(schema, "items");
    int32_t least = 0, most = -1;
    return check_keywords(c, schema, KIND_ARRAY, " items minItems maxItems ") &&
           (!json_is_array(items) || refuse(c, "items")) &&
           (json_get_i32(&least, schema, "minItems", 0, INT32_MAX, JSON_OPTIONAL, c->err) ||
            refuse(c, "minItems")) &&
           (json_get_i32(&most, schema, "maxItems", least, INT32_MAX, JSON_OPTIONAL, c->err) ||
            refuse(c, "maxItems")) &&
           write_repeated(rule, c, true, items, least, most);
}

static bool check_key(const struct compiler *c, const char *key)
{
    char stop = strstr(c->patterns[TAG_OPEN], KEY)[1];
    bool is_read_back = *key && !strchr(key, stop) && strlen(key) <= MAX_KEY_BYTES &&
                        !(c->nests && strchr(" \t\r\n/}\"", *key));
    return is_read_back || fail(c, "with a key that this model's tags cannot hold: ", key);
}

static int compare_keys(const void *a, const void *b)
{
    const char *left = *(const char *const *)a, *right = *(const char *const *)b;
    return strcasecmp(left, right) ? strcasecmp(left, right) : strcmp(left, right);
}

/* Members stand in the schema's order, except that the template with braces sorts them. Working
 * back from the last, `first` is the rule for the rest with no member before it, and `later` is the
 * rule for the rest after one. `members` maps each key to its schema. */
static bool write_named(struct buffer *rule, struct compiler *c, json_t *members,
                        const json_t *required)
{
    const char **keys = memory_zeroed(json_object_size(members), sizeof *keys), *key;
    const json_t *schema;
    size_t n = 0;
    json_object_foreach (members, key, schema)
        if (json_object_get(required, key) || kinds_of(c, schema))
            keys[n++] = key;
    if (c->has_braces)
        qsort((void *)keys, n, sizeof *keys, compare_keys);
    const char *joint = c->has_braces ? "\",\"" : c->nests ? "" : "GAP?";
    struct buffer body = {0};
    int32_t first = lark_define(c->lark, &body), later = first;
    bool ok = true;
    while (ok && n-- > 0) {
        bool is_optional = !json_object_get(required, keys[n]);
        ok = check_key(c, keys[n]) &&
             write_member(&body, c, keys[n], false, json_object_get(members, keys[n]));
        int32_t member = lark_define(c->lark, &body);
        buffer_format(&body, is_optional ? "r%d r%d | r%d" : "r%d r%d", member, later, first);
        first = lark_define(c->lark, &body);
        buffer_format(&body, "(%s r%d)%s r%d", joint, member, is_optional ? "?" : "", later);
        later = lark_define(c->lark, &body);
    }
    buffer_format(rule, " r%d", first);
    free((void *)keys);
    return ok;
}

/* An object that names members gets no others. */
static bool write_object(struct buffer *rule, struct compiler *c, const json_t *schema)
{
    json_t *properties = json_member(schema, "properties");
    json_t *other = json_member(schema, "additionalProperties");
    json_t *members = json_object(), *required = json_object();
    const json_t *list = json_member(schema, "required");
    json_object_update(members, properties);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *key = json_string_value(json_array_get(list, i));
        json_object_set(required, key, json_true());
        if (!json_object_get(members, key))
            json_object_set(members, key, other ? other : json_true());
    }
    bool ok =
        check_keywords(c, schema, KIND_OBJECT, " properties required additionalProperties ") &&
        (!list || json_is_array(list) || refuse(c, "required"));
    if (ok && json_object_size(members) > 0)
        ok = write_named(rule, c, members, required);
    else if (ok && (other || !properties))
        ok = write_repeated(rule, c, false, other, 0, -1);
    json_decref(members);
    json_decref(required);
    return ok;
}

/* The rule is named before it is written, since a container may hold itself. */
static bool write_container(struct buffer *rule, struct compiler *c, const json_t *schema,
                            bool is_array)
{
    char address[32];
    snprintf(address, sizeof address, "%p %d", (const void *)schema, is_array);
    const json_t *known = json_object_get(c->rules, address);
    int32_t n = known ? (int32_t)json_integer_value(known) : c->lark->n_names++;
    buffer_format(rule,
                  !c->has_braces ? " r%d"
                  : is_array     ? " \"[\" r%d \"]\""
                                 : " \"{\" r%d \"}\"",
                  n);
    if (known)
        return true;
    json_object_set_new(c->rules, address, json_integer(n));
    struct buffer body = {0};
    bool ok = is_array ? write_array(&body, c, schema) : write_object(&body, c, schema);
    buffer_format(&c->lark->text, "r%d: \"\"%s\n", n, span_of(&body).data);
    buffer_close(&body);
    return ok;
}

static struct buffer *begin_choice(struct value *v)
{
    buffer_append(&v->choices, " |", v->choices.size > 0 ? 2 : 0);
    return &v->choices;
}

/* llguidance enforces the schema, or refuses it. */
static void add_json(struct value *v, struct compiler *c, const json_t *schema, unsigned kinds)
{
    static const struct {
        unsigned kind;
        const char *type;
    } types[] = {{KIND_INTEGER, "integer"},
                 {KIND_FRACTION, "number"},
                 {KIND_ARRAY, "array"},
                 {KIND_OBJECT, "object"}};
    json_t *alone = schema_extract(c->function.parameters, schema, &c->lark->n_schema_nodes);
    json_t *allowed = json_array();
    for (int32_t i = 0; i < COUNT_OF(types); i++)
        if (kinds & types[i].kind)
            json_array_append_new(allowed, json_string(types[i].type));
    json_object_set_new(alone, "type", allowed);
    struct schema_options options = {c->function.is_lenient, kinds & KIND_CONTAINER ? NULL : ""};
    lark_subgrammar(begin_choice(v), c->lark, grammar_of_schema(alone, options));
    lark_pattern(&v->choices, c->lark, v->close, v->key);
    json_decref(alone);
}

static bool add_string(struct value *v, struct compiler *c, const json_t *schema)
{
    const char *quote = c->patterns[STRING_QUOTE];
    struct buffer text = {0};
    const char *failed = raw_string_write(&text, c->lark, schema, v->kinds);
    lark_pattern(begin_choice(v), c->lark, quote, NULL);
    lark_text_until(&v->choices, c->lark, text.data, json_member(schema, "maxLength"),
                    quote ? quote : v->close, v->key);
    buffer_close(&text);
    return !failed || refuse(c, failed);
}

/* The schema combines no others. */
static bool add_plain(struct value *v, struct compiler *c, const json_t *schema, unsigned kinds)
{
    static const char *const words[][2] = {{"null", "None"}, {"true", "True"}, {"false", "False"}};
    unsigned of_json = kinds & (c->nests ? KIND_NUMBER : KIND_NUMBER | KIND_CONTAINER);
    bool ok = check_keywords(c, schema, kinds & ~(KIND_NUMBER | KIND_CONTAINER),
                             " enum const minLength maxLength pattern format ");
    for (int32_t i = 0; i < COUNT_OF(words); i++)
        if (kinds & KIND_NULL << i) {
            buffer_format(begin_choice(v), " (\"%s\" | \"%s\")", words[i][0],
                          words[i][c->lark->syntax->calls->has_python_words]);
            lark_pattern(&v->choices, c->lark, v->close, v->key);
        }
    if (ok && of_json)
        add_json(v, c, schema, of_json);
    ok = ok && (!(kinds & KIND_STRING) || add_string(v, c, schema));
    v->has_string |= kinds & KIND_STRING && kinds != KIND_ANY;
    for (unsigned kind = KIND_ARRAY; ok && c->nests && kind <= KIND_OBJECT; kind *= 2)
        if (kinds & kind) {
            v->n_containers += kinds != KIND_ANY;
            ok = write_container(begin_choice(v), c, schema, kind == KIND_ARRAY);
            lark_pattern(&v->choices, c->lark, v->close, v->key);
        }
    return ok;
}

/* Follows each "$ref", and each "allOf" of one schema, to a schema that is neither. */
static bool follow(const json_t **schema, struct compiler *c, unsigned kinds)
{
    for (int32_t n = 0; n < MAX_DEPTH; n++) {
        const json_t *ref = json_member(*schema, "$ref"), *all = json_member(*schema, "allOf");
        if (!ref && json_array_size(all) != 1)
            return true;
        if (!check_keywords(c, *schema, kinds, ref ? " $ref " : " allOf "))
            return false;
        *schema = ref ? schema_resolve(c->function.parameters, ref) : json_array_get(all, 0);
        if (!*schema)
            return fail(c, "with a \"$ref\" that leads nowhere: ", json_brief(ref).text);
    }
    return fail(c, "with a \"$ref\" that leads only to itself", "");
}

static bool add_choices(struct value *v, struct compiler *c, const json_t *schema, unsigned kinds)
{
    c->lark->n_schema_nodes += 1 + json_array_size(json_member(schema, "enum"));
    if (c->lark->n_schema_nodes > MAX_SCHEMA_NODES ||
        c->lark->text.size + v->choices.size > MAX_GRAMMAR_BYTES || c->depth == MAX_DEPTH)
        return fail(c, "whose schema is too large or too deep once each \"$ref\" is followed", "");
    kinds &= kinds_of(c, schema);
    if (kinds && !c->nests && !(kinds & ~(KIND_NUMBER | KIND_CONTAINER))) {
        add_json(v, c, schema, kinds);
        return true;
    }
    if (!kinds || !follow(&schema, c, kinds))
        return !kinds;
    const json_t *any = json_member(schema, "anyOf");
    if (!any && c->function.is_lenient)
        any = json_member(schema, "oneOf");
    c->depth++;
    bool ok = any ? check_keywords(c, schema, kinds, " anyOf ") : add_plain(v, c, schema, kinds);
    for (size_t i = 0; ok && i < json_array_size(any); i++)
        ok = add_choices(v, c, json_array_get(any, i), kinds);
    c->depth--;
    return ok;
}

bool tag_grammar_write(struct buffer *rule, struct lark *l, struct function function,
                       struct error *err)
{
    bool has_braces = l->syntax->patterns[STRING_QUOTE];
    struct compiler c = {l,
                         l->syntax->patterns,
                         function,
                         has_braces,
                         has_braces || l->syntax->calls->nests_tags,
                         json_object(),
                         .err = err};
    const json_t *schema = function.parameters;
    buffer_format(rule, has_braces ? " " : " GAP?");
    bool ok = follow(&schema, &c, KIND_OBJECT) && write_container(rule, &c, schema, false);
    buffer_format(rule, has_braces ? " " : " GAP?");
    lark_pattern(rule, l, c.patterns[TAGS_END], NULL);
    json_decref(c.rules);
    return ok;
}
