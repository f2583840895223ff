#include "text/stop_strings.h"

#include <string.h>

bool stop_strings_scan(struct buffer *text, size_t *n_settled, const char *const *strings,
                       int32_t n_strings)
{
    size_t first_unsure = text->size;
    for (size_t at = *n_settled; at < text->size; at++) {
        for (int32_t i = 0; i < n_strings; i++) {
            size_t n = strlen(strings[i]), n_left = text->size - at;
            if (memcmp(text->data + at, strings[i], n < n_left ? n : n_left) != 0)
                continue;
            if (n <= n_left) {
                buffer_truncate(text, at);
                *n_settled = at;
                return true;
            }
            first_unsure = at < first_unsure ? at : first_unsure;
        }
    }
    *n_settled = first_unsure;
    return false;
}
