#include "serve/batch/part.h"

#include <ctype.h>
#include <stdlib.h>

enum { MAX_PARTS = 1 << 20 };

/* Takes digits and then `ending` from the text, and gives their number, or else -1. */
static int64_t take_count(const char **text, char ending)
{
    char *end = NULL;
    int64_t count = strtoll(*text, &end, 10);
    if (!isdigit((unsigned char)**text) || *end != ending)
        return -1;
    *text = end + 1;
    return count;
}

bool batch_part_parse(struct batch_part *part, const char *text, struct error *err)
{
    const char *rest = text ? text : "1/1";
    int64_t k = take_count(&rest, '/'), n = k < 0 ? -1 : take_count(&rest, '\0');
    if (n < 1 || n > MAX_PARTS || k > n)
        return error_input(err,
                           "--part is \"%s\", but must be K/N, with K from 1 to N or from 0 to "
                           "N - 1, and N from 1 to %d",
                           text, MAX_PARTS);
    int64_t index = (k + n - 1) % n;
    *part = (struct batch_part){index * N_PLACES / n, (index + 1) * N_PLACES / n};
    return true;
}
