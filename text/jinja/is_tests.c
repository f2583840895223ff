/* Jinja's tests, which follow the word `is`. */
#include "text/jinja/interpreter.h"

#define ONLY(kind) (1 << (kind))
#define FROM_TO(first, last) ((2 << (last)) - (1 << (first)))

/* Jinja's undefined value has a length and items, and can be called, if only to fail. */
enum {
    SEQUENCES = ONLY(KIND_UNDEFINED) | FROM_TO(KIND_STRING, KIND_RANGE) | ONLY(KIND_DICT),
    ITERABLES = ONLY(KIND_UNDEFINED) | FROM_TO(KIND_STRING, KIND_DICT) | ONLY(KIND_LOOP),
    CALLABLES = ONLY(KIND_UNDEFINED) | FROM_TO(KIND_LOOP, KIND_FUNCTION),
};

static struct value is_of_kind(struct render *r, const struct invocation *in)
{
    (void)r;
    return value_boolean(in->builtin->variant & ONLY(in->self.kind));
}

static struct value is_truth(struct render *r, const struct invocation *in)
{
    (void)r;
    return value_boolean(in->self.kind == KIND_BOOLEAN && in->self.integer == in->builtin->variant);
}

static struct value leaves_remainder(struct render *r, const struct invocation *in)
{
    struct value rest =
        value_operate(r, DO_REMAINDER, in->self, in->given[0] ? in->at[0] : value_integer(2));
    return value_boolean(value_equals(r, rest, value_integer(in->builtin->variant)));
}

static struct value compares(struct render *r, const struct invocation *in)
{
    return value_operate(r, (enum operation)in->builtin->variant, in->self, in->at[0]);
}

/* Python's identity is well defined only for some values. */
static struct value is_same(struct render *r, const struct invocation *in)
{
    struct value a = in->self, b = in->at[0];
    if (a.kind != b.kind)
        return value_boolean(false);
    if (a.kind != KIND_NONE && a.kind != KIND_BOOLEAN)
        return render_fail(r, "the test \"sameas\" is not supported for %s", value_type_name(a));
    return value_boolean(value_equals(r, a, b));
}

const struct builtin jinja_tests[] = {
    {"defined", "", is_of_kind, ~ONLY(KIND_UNDEFINED)},
    {"undefined", "", is_of_kind, ONLY(KIND_UNDEFINED)},
    {"none", "", is_of_kind, ONLY(KIND_NONE)},
    {"boolean", "", is_of_kind, ONLY(KIND_BOOLEAN)},
    {"integer", "", is_of_kind, ONLY(KIND_INTEGER)},
    {"float", "", is_of_kind, ONLY(KIND_FLOAT)},
    {"number", "", is_of_kind, FROM_TO(KIND_BOOLEAN, KIND_FLOAT)},
    {"string", "", is_of_kind, ONLY(KIND_STRING)},
    {"mapping", "", is_of_kind, ONLY(KIND_DICT)},
    {"sequence", "", is_of_kind, SEQUENCES},
    {"iterable", "", is_of_kind, ITERABLES},
    {"callable", "", is_of_kind, CALLABLES},
    {"true", "", is_truth, true},
    {"false", "", is_truth, false},
    {"even", "", leaves_remainder, 0},
    {"odd", "", leaves_remainder, 1},
    {"divisibleby", "num", leaves_remainder, 0},
    {"lower", "", builtin_is_of_class, CLASS_LOWER},
    {"upper", "", builtin_is_of_class, CLASS_UPPER},
    {"sameas", "other", is_same},
    {"in", "seq", compares, DO_IN},
    {"==", "other", compares, DO_EQUAL},
    {"eq", "other", compares, DO_EQUAL},
    {"equalto", "other", compares, DO_EQUAL},
    {"!=", "other", compares, DO_NOT_EQUAL},
    {"ne", "other", compares, DO_NOT_EQUAL},
    {"<", "other", compares, DO_LESS},
    {"lt", "other", compares, DO_LESS},
    {"lessthan", "other", compares, DO_LESS},
    {"<=", "other", compares, DO_LESS_EQUAL},
    {"le", "other", compares, DO_LESS_EQUAL},
    {">", "other", compares, DO_GREATER},
    {"gt", "other", compares, DO_GREATER},
    {"greaterthan", "other", compares, DO_GREATER},
    {">=", "other", compares, DO_GREATER_EQUAL},
    {"ge", "other", compares, DO_GREATER_EQUAL},
    {NULL},
};
