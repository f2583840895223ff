/* Python's values, as a template sees them. Only namespaces, generators and loops ever change. */
#ifndef TRELLIS_TEXT_JINJA_VALUE_H
#define TRELLIS_TEXT_JINJA_VALUE_H

#include "text/jinja/render.h"

enum __attribute__((packed)) value_kind {
    KIND_UNDEFINED, /* `bytes` is the missing name, if there is one */
    KIND_NONE,
    KIND_BOOLEAN,
    KIND_INTEGER,
    KIND_FLOAT,
    KIND_STRING, /* valid UTF-8, with no NUL after it */
    KIND_LIST,
    KIND_TUPLE,
    KIND_RANGE,
    KIND_VIEW,      /* a dict's keys(), values() or items() */
    KIND_GENERATOR, /* what map, select and their kin give: always true, and read once */
    KIND_DICT,
    KIND_NAMESPACE,
    KIND_LOOP,
    KIND_MACRO,
    KIND_FUNCTION,
};

struct value {
    enum value_kind kind;
    bool is_markup; /* a string from `safe` or `escape`, which escapes what is added to it */
    int32_t origin; /* as in struct jinja_run; a string that has a room keeps its origins there */
    size_t n;       /* bytes or items */
    union {
        int64_t integer;
        double real;
        const char *bytes;
        const struct value *items;
        struct value *unread; /* of a generator: a list */
        struct dict *dict;
        struct loop *loop;
        const struct node *macro;
        const struct builtin *function;
    };
    union {
        struct room *room;        /* where a string or a list may grow */
        const struct value *self; /* of a method */
        struct scope *scope;      /* in which a macro was defined */
    };
};

/* The head of a block, whose bytes follow it. A value that ends at `end` may grow in place, as no
 * copy sees past its own length. This keeps `set ns.text = ns.text + more` linear. */
struct room {
    char *end, *limit;
    struct origin_change *changes; /* in order; the bytes before the first are the template's */
    uint32_t n_changes, max_changes;
};

/* Keys and values are lists, in the order of insertion. */
struct dict {
    struct value keys, values;
    uint32_t *slots; /* a hash table of positions plus one */
    size_t n_slots;
};

/* For `return render_fail(r, ...)`: records the failure and yields an undefined value. */
#define render_fail(r, ...) (render_error(r, __VA_ARGS__), value_undefined())

/* A string cut short for a message: printf("%s", value_brief(v).text). */
struct value_brief {
    char text[400];
};
struct value_brief value_brief(struct value string);

struct value value_undefined(void);
struct value value_missing(struct value name);
struct value value_none(void);
struct value value_boolean(bool truth);
struct value value_integer(int64_t integer);
struct value value_float(double real);
struct value value_string(const char *bytes, size_t n); /* borrows */
struct value value_word(const char *text);              /* borrows */
struct value value_list(void);
struct value value_pair(struct render *r, struct value first, struct value second);
struct value value_generator(struct render *r, struct value list);
struct value value_dict(struct render *r);
struct value value_from_input(struct render *r, const struct jinja_input *input); /* borrows */

/* Each value_add_ function lengthens one value in amortised constant time, and leaves its copies as
 * they were. A string that is added keeps its origins; words count as the template's own. */
void value_add_text(struct render *r, struct value *string, struct value more);
void value_add_from(struct render *r, struct value *string, const char *text, int32_t origin);
void value_add_word(struct render *r, struct value *string, const char *text);
void value_add_items(struct render *r, struct value *list, const struct value *items, size_t n);
void value_add_item(struct render *r, struct value *list, struct value item);

/* Bytes [begin, end) of a string or those items of a list, without a copy. */
struct value value_part(struct value whole, size_t begin, size_t end);

bool value_is_whole(struct value v);  /* a boolean or an integer */
bool value_is_number(struct value v); /* a boolean, an integer or a float */
bool value_has_items(struct value v); /* a list, tuple, range or view */
bool value_is_word(struct value v, const char *text);
bool value_is_true(struct value v);
double value_real(struct value number);
const char *value_type_name(struct value v);

/* Fails with "cannot <action> <type>", or with the name of what is undefined. */
struct value value_misused(struct render *r, const char *action, struct value v);

/* A list of what a loop over the value would visit. */
struct value value_iterate(struct render *r, struct value v);
struct value value_reverse(struct render *r, struct value list);

/* origin.c. The origin of a string's byte; *end, if wanted, is where its run ends. */
int32_t origin_at(struct value string, size_t at, size_t *end);

/* Records that the bytes at `place`, the last in the room, are a copy of `string`. */
void origin_copy(struct render *r, struct room *room, const char *place, struct value string);

/* dict.c. A key's value, or NULL. The pointer lasts until the dict next changes. */
const struct value *dict_find(struct render *r, const struct dict *dict, struct value key);
void dict_set(struct render *r, struct dict *dict, struct value key, struct value value);
void dict_clear(struct dict *dict); /* only for a scope, whose lists have no copies */
struct value dict_pairs(struct render *r, const struct dict *dict);

/* compare.c. An order is -1, 0, 1 or, with a NaN, UNORDERED. */
enum { UNORDERED = 2 };
bool value_equals(struct render *r, struct value a, struct value b);
int value_order(struct render *r, struct value a, struct value b);
bool value_contains(struct render *r, struct value whole, struct value part);
struct value value_sort(struct render *r, struct value items, struct value keys, bool reverse);

/* print.c: Python's str() and repr(), and HTML escaping. */
struct value value_to_string(struct render *r, struct value v);
void value_add_string(struct render *r, struct value *out, struct value v);
void value_add_repr(struct render *r, struct value *out, struct value v);
struct value value_escape(struct render *r, struct value v);

#endif
