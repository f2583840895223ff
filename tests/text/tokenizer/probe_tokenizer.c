/* Usage: probe_tokenizer FOLDER TEXTS.json. Prints the EOS id, and for each text its ids and what
 * they decode to with and without special tokens. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "tests/text/folder.h"
#include "text/detokenizer.h"

static json_t *decode(const struct tokenizer *tokenizer, const struct id_list *ids,
                      bool keep_special)
{
    struct buffer text = {0};
    detokenize(&text, tokenizer, ids, keep_special);
    json_t *string = json_text(text.data, text.size);
    buffer_close(&text);
    return string;
}

static json_t *answer(struct tokenizer *tokenizer, const json_t *text)
{
    struct error err;
    struct id_list ids = {0};
    bool ok = tokenizer_encode(&ids, tokenizer, json_string_value(text), json_string_length(text),
                               true, &err);
    json_t *reply =
        ok ? json_pack("{s:o, s:o, s:o}", "ids", json_from_ids(ids.ids, ids.n), "text",
                       decode(tokenizer, &ids, true), "reply", decode(tokenizer, &ids, false))
           : json_pack("{s:s}", "error", err.message);
    id_list_close(&ids);
    return reply;
}

int main(int argc, char **argv)
{
    struct error err = {.message = "give a folder and a file of texts"};
    struct tokenizer *tokenizer = NULL;
    json_t *texts = NULL, *results = json_array();
    bool ok = argc == 3 && folder_open_tokenizer(&tokenizer, argv[1], &err) &&
              json_read_file(&texts, argv[2], SIZE_MAX, &err);
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(results, answer(tokenizer, json_array_get(texts, i)));
    json_t *all = json_pack("{s:i, s:o}", "eos_id", ok ? tokenizer_eos_id(tokenizer) : -1,
                            "results", results);
    if (ok)
        json_dumpf(all, stdout, JSON_ENSURE_ASCII);
    else
        fprintf(stderr, "%s\n", err.message);
    json_decref(all);
    json_decref(texts);
    tokenizer_close(tokenizer);
    return ok ? 0 : 1;
}
