/* The "scaled" encoding of a manifest's entry, which spells out any quantised format. */
#include "shard/pack/manifest.h"

#include "base/json.h"
#include "base/tile.h"

static const char *const FACTORS[] = {
    [FACTOR_NONE] = "none", [FACTOR_MULTIPLIES] = "multiplies", [FACTOR_DIVIDES] = "divides"};

json_t *manifest_format_scaled(struct weight_format f)
{
    return json_pack("{s:s, s:s, s:s, s:i, s:i, s:b, s:s}", "encoding", SCALED_ENCODING, "dtype",
                     dtype_name(f.type), "scale_dtype", dtype_name(f.scale_type), "scale_rows",
                     f.rows_share_scales ? TILE_ROWS : 1, "scale_columns",
                     f.group_columns == WHOLE_ROW ? 0 : f.group_columns, "zero_points",
                     f.has_zero_points, "factor", FACTORS[f.factor]);
}

static bool refuse(const json_t *entry, const char *key, const char *wanted, struct error *err)
{
    return error_input(err, "\"%s\" is %s, but must be %s", key,
                       json_brief(json_member(entry, key)).text, wanted);
}

/* N_DTYPES if no type has that name. */
static enum dtype type_named(const json_t *name)
{
    enum dtype type = 0;
    while (type < N_DTYPES && !json_is_text(name, dtype_name(type)))
        type++;
    return type;
}

bool manifest_parse_scaled(struct weight_format *f, const json_t *entry, struct error *err)
{
    *f = (struct weight_format){type_named(json_member(entry, "dtype")),
                                type_named(json_member(entry, "scale_dtype")),
                                .has_column_order = json_member(entry, "column_order") != NULL};
    if (f->type == N_DTYPES || !dtype_is_quantized(f->type))
        return refuse(entry, "dtype", "\"int8\", \"int4\", \"fp8\" or \"fp4\"", err);
    if (f->scale_type == N_DTYPES)
        return refuse(entry, "scale_dtype", "a floating-point type", err);
    double n_rows = json_number_value(json_member(entry, "scale_rows"));
    if (n_rows != 1 && n_rows != TILE_ROWS)
        return refuse(entry, "scale_rows", "1 or 16", err);
    f->rows_share_scales = n_rows == TILE_ROWS;
    while (!json_is_text(json_member(entry, "factor"), FACTORS[f->factor]))
        if (++f->factor == COUNT_OF(FACTORS))
            return refuse(entry, "factor", "\"none\", \"multiplies\" or \"divides\"", err);
    if (!json_get_i32(&f->group_columns, entry, "scale_columns", 0, WHOLE_ROW, JSON_REQUIRED,
                      err) ||
        !json_get_bool(&f->has_zero_points, entry, "zero_points", JSON_REQUIRED, err))
        return false;
    f->group_columns = f->group_columns ? f->group_columns : WHOLE_ROW;
    const char *fault = weight_format_fault(*f);
    return !fault || error_input(err, "%s", fault);
}
