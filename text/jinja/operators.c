/* Binary operators. Where Python's integers would grow past 64 bits, we refuse. */
#include <math.h>

#include "text/jinja/interpreter.h"

static struct value on_floats(struct render *r, enum operation op, double a, double b)
{
    if (op == DO_ADD || op == DO_SUBTRACT)
        return value_float(op == DO_ADD ? a + b : a - b);
    if (op == DO_MULTIPLY || op == DO_DIVIDE)
        return value_float(op == DO_MULTIPLY ? a * b : a / b);
    render_spend(r, 32);
    if (op == DO_POWER)
        return isfinite(pow(a, b)) ? value_float(pow(a, b))
                                   : render_fail(r, "%g ** %g is not a finite real number", a, b);
    double rest = fmod(a, b), quotient = round((a - rest) / b);
    bool wraps = rest != 0 && (rest < 0) != (b < 0);
    if (op == DO_REMAINDER)
        return value_float(wraps ? rest + b : copysign(rest, b));
    return value_float(copysign(quotient - wraps, a / b));
}

static bool power_overflows(int64_t *out, int64_t base, int64_t exponent)
{
    for (*out = 1; exponent > 0; exponent >>= 1)
        if (((exponent & 1) && __builtin_mul_overflow(*out, base, out)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static struct value on_integers(struct render *r, enum operation op, int64_t a, int64_t b)
{
    int64_t out = 0;
    bool overflows = false;
    if (op == DO_ADD) {
        overflows = __builtin_add_overflow(a, b, &out);
    } else if (op == DO_SUBTRACT) {
        overflows = __builtin_sub_overflow(a, b, &out);
    } else if (op == DO_MULTIPLY || (op == DO_FLOOR_DIVIDE && b == -1)) {
        overflows = __builtin_mul_overflow(a, b, &out);
    } else if (op == DO_POWER) {
        overflows = power_overflows(&out, a, b);
    } else if (b != -1 && b != 0) {
        bool wraps = a % b != 0 && (a < 0) != (b < 0);
        out = op == DO_REMAINDER ? a % b + (wraps ? b : 0) : a / b - wraps;
    }
    return overflows ? render_fail(r, "integers past 64 bits are not supported")
                     : value_integer(out);
}

static struct value on_numbers(struct render *r, enum operation op, struct value a, struct value b)
{
    if (op >= DO_DIVIDE && op <= DO_REMAINDER && value_real(b) == 0)
        return render_fail(r, "division by zero");
    if (value_is_whole(a) && value_is_whole(b) && op != DO_DIVIDE &&
        (op != DO_POWER || b.integer >= 0))
        return on_integers(r, op, a.integer, b.integer);
    return on_floats(r, op, value_real(a), value_real(b));
}

static bool can_be_joined(struct value v)
{
    return v.kind == KIND_STRING || v.kind == KIND_LIST || v.kind == KIND_TUPLE;
}

static struct value joined(struct render *r, struct value a, struct value b)
{
    if (a.kind == KIND_STRING)
        value_add_text(r, &a, b);
    else
        value_add_items(r, &a, b.items, b.n);
    return a;
}

/* Repeats by doubling, so that a huge count meets the limit on size at once. */
static struct value repeated(struct render *r, struct value v, int64_t count)
{
    struct value out = value_part(v, 0, count > 0 ? v.n : 0);
    for (int64_t done = 1; done < count && v.n > 0 && !r->failed; done *= 2) {
        int64_t more = count - done < done ? count - done : done;
        out = joined(r, out, value_part(out, 0, (size_t)more * v.n));
    }
    return out;
}

static bool compare(struct render *r, enum operation op, struct value a, struct value b)
{
    if (op == DO_EQUAL || op == DO_NOT_EQUAL)
        return value_equals(r, a, b) == (op == DO_EQUAL);
    if (op == DO_IN || op == DO_NOT_IN)
        return value_contains(r, b, a) == (op == DO_IN);
    int order = value_order(r, a, b);
    if (order == 0)
        return op == DO_LESS_EQUAL || op == DO_GREATER_EQUAL;
    return order == (op == DO_LESS || op == DO_LESS_EQUAL ? -1 : 1);
}

struct value value_operate(struct render *r, enum operation op, struct value a, struct value b)
{
    if (op >= DO_EQUAL)
        return value_boolean(compare(r, op, a, b));
    if (op == DO_JOIN) {
        a = value_to_string(r, a);
        a.is_markup = false;
        value_add_string(r, &a, b);
        return a;
    }
    if (value_is_number(a) && value_is_number(b))
        return on_numbers(r, op, a, b);
    if (op == DO_ADD && a.kind == b.kind && (a.is_markup || b.is_markup))
        return joined(r, value_escape(r, a), value_escape(r, b));
    if (op == DO_ADD && a.kind == b.kind && can_be_joined(a))
        return joined(r, a, b);
    if (op == DO_MULTIPLY && can_be_joined(a) && value_is_whole(b))
        return repeated(r, a, b.integer);
    if (op == DO_MULTIPLY && can_be_joined(b) && value_is_whole(a))
        return repeated(r, b, a.integer);
    if (op == DO_REMAINDER && a.kind == KIND_STRING)
        return string_format_percent(r, a, b);
    if (a.kind == KIND_UNDEFINED || b.kind == KIND_UNDEFINED)
        return value_misused(r, "compute with", a.kind == KIND_UNDEFINED ? a : b);
    return render_fail(r, "cannot apply %s to %s and %s", operation_symbols[op], value_type_name(a),
                       value_type_name(b));
}
