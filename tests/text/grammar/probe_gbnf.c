/* Usage: probe_gbnf GRAMMARS.json. For each string of the array it prints {"is_gbnf"}, with "lark"
 * or "error". */
#include <jansson.h>
#include <stdio.h>

#include "text/grammar/gbnf.h"

int main(int argc, char **argv)
{
    json_t *grammars = argc == 2 ? json_load_file(argv[1], JSON_ALLOW_NUL, NULL) : NULL;
    if (!grammars)
        return 1;
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(grammars); i++) {
        const json_t *grammar = json_array_get(grammars, i);
        struct span text = {json_string_value(grammar), json_string_length(grammar)};
        struct buffer lark = {0};
        struct error err;
        bool ok = gbnf_to_lark(&lark, text, &err);
        json_array_append_new(results,
                              json_pack("{s:b, s:s}", "is_gbnf", gbnf_is_its_form(text),
                                        ok ? "lark" : "error", ok ? lark.data : err.message));
        buffer_close(&lark);
    }
    json_dumpf(results, stdout, JSON_COMPACT);
    json_decref(results);
    json_decref(grammars);
    return 0;
}
