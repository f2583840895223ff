/* Filters, tests, methods and global functions, and how arguments reach them. */
#ifndef TRELLIS_TEXT_JINJA_BUILTIN_H
#define TRELLIS_TEXT_JINJA_BUILTIN_H

#include "text/jinja/value.h"

enum { MAX_PARAMETERS = 4 };

struct arguments {
    struct value list;
    struct dict *named; /* NULL if there are none */
};

struct invocation {
    const struct builtin *builtin;
    struct value self; /* what is filtered or tested, or has the method */
    struct arguments raw;
    struct value at[MAX_PARAMETERS]; /* by parameter; none where not given */
    bool given[MAX_PARAMETERS];
};

/* `parameters` has names with spaces between. After a name, $ asks for a string, # for an integer,
 * and a final ? makes it optional and allows none. NULL takes any arguments, which are in `raw`.
 * `variant` tells apart builtins that share a function. A table ends with a NULL name. */
struct builtin {
    const char *name, *parameters;
    struct value (*run)(struct render *r, const struct invocation *in);
    int variant;
};

extern const struct builtin jinja_value_filters[], jinja_text_filters[], jinja_list_filters[],
    jinja_tests[], jinja_string_methods[], jinja_dict_methods[], jinja_list_methods[],
    jinja_loop_methods[], jinja_globals[];

/* Both look-ups give NULL for a name that we lack. */
const struct builtin *builtin_find(const struct builtin *table, struct value name);
const struct builtin *builtin_filter(struct value name);

struct value builtin_call(struct render *r, const struct builtin *builtin, struct value self,
                          struct arguments arguments);

/* Fails with: the <sort> "<name>" is not supported. */
struct value builtin_refuse(struct render *r, const char *sort, struct value name);

/* The variants and the functions that several tables share. */
enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };
enum { CASE_LOWER, CASE_UPPER, CASE_CAPITALIZE, CASE_TITLE_METHOD, CASE_TITLE_FILTER };
enum { CLASS_LOWER, CLASS_UPPER, CLASS_ALPHA, CLASS_DIGIT, CLASS_ALNUM, CLASS_SPACE };

struct value string_strip(struct render *r, struct value string, struct value set, int sides);
struct value string_replace(struct render *r, struct value string, struct value old,
                            struct value new, struct value count);
struct value string_lines(struct render *r, struct value string, bool keep_ends);
struct value string_change_case(struct render *r, struct value string, int change);
struct value string_format_percent(struct render *r, struct value s, struct value arguments);
struct value string_format_braces(struct render *r, const struct invocation *in);
struct value builtin_strip(struct render *r, const struct invocation *in);
struct value builtin_change_case(struct render *r, const struct invocation *in);
struct value builtin_is_of_class(struct render *r, const struct invocation *in);
struct value builtin_tojson(struct render *r, const struct invocation *in);

#endif
