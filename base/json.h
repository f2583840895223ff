/* JSON as users bring it, on jansson.
 *
 * Every parsed number is a real, because files hold integers such as 10^30 that fit no integer
 * type. Read numbers with the getters here or json_number_value(), never json_integer_value(). */
#ifndef TRELLIS_BASE_JSON_H
#define TRELLIS_BASE_JSON_H

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"

/* Parses an object or an array. It may be in any form that encoding_to_utf8() takes, and may
 * follow title lines or stand in a Markdown fence. A repeated key is an error. Errors give `name`
 * and the line. */
MUST_CHECK bool json_parse(json_t **out, const char *bytes, size_t n, const char *name,
                           struct error *err);
MUST_CHECK bool json_read_file(json_t **out, const char *path, size_t max_bytes, struct error *err);

/* Parses like json_parse(), except that 1 stays an integer and 1.0 a real, for values that are
 * written out again. An integer past 64 bits is an error. */
MUST_CHECK bool json_parse_typed(json_t **out, const char *bytes, size_t n, const char *name,
                                 struct error *err);

/* Parses like json_parse(), but into an arena, which is quicker for a large file. The values live
 * as long as the arena: read them, and neither change nor release them. */
MUST_CHECK bool json_parse_in(const json_t **out, struct arena *arena, const char *bytes, size_t n,
                              const char *name, struct error *err);

/* The member, or NULL when it is absent or null, or when `object` is no object. */
json_t *json_member(const json_t *object, const char *key);

/* An optional member that is absent or null leaves *out as it was. */
enum json_need { JSON_OPTIONAL, JSON_REQUIRED };

/* The getters' errors name the key and the value; the caller adds the file. Strings are borrowed.
 */
MUST_CHECK bool json_get_i64(int64_t *out, const json_t *object, const char *key, int64_t min,
                             int64_t max, enum json_need need, struct error *err);
MUST_CHECK bool json_get_i32(int32_t *out, const json_t *object, const char *key, int32_t min,
                             int32_t max, enum json_need need, struct error *err);
MUST_CHECK bool json_get_double(double *out, const json_t *object, const char *key,
                                enum json_need need, struct error *err);
MUST_CHECK bool json_get_bool(bool *out, const json_t *object, const char *key, enum json_need need,
                              struct error *err);
MUST_CHECK bool json_get_string(const char **out, const json_t *object, const char *key,
                                enum json_need need, struct error *err);

/* False unless the value is a whole number in [min, max]. */
bool json_as_integer(int64_t *out, const json_t *value, int64_t min, int64_t max);

/* Whether the value is exactly this string. */
bool json_is_text(const json_t *value, const char *text);

/* Whether the key is in a list that ends with NULL. */
bool json_key_is_among(const char *key, const char *const *keys);

/* A value cut short for a message: printf("%s", json_brief(value).text). */
struct json_brief {
    char text[72];
};
struct json_brief json_brief(const json_t *value);

/* A string from any bytes, such as a path's. Each sequence that is not UTF-8 becomes U+FFFD. */
json_t *json_text(const char *bytes, size_t n);

json_t *json_from_ids(const int32_t *ids, int32_t n);

/* Appends the value's JSON text. `flags` are those of json_dumps(). */
void json_format(struct buffer *out, const json_t *value, size_t flags);

#endif
