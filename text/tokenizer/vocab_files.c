/* A vocab.json with its merges.txt, as the slow Qwen2 and GPT-2 tokenizers save them. */
#include "text/tokenizer/open.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/encoding.h"
#include "base/memory.h"

/* The byte-level alphabet has no blanks, so those around a line are an editor's. */
static bool read_merges(json_t *merges, const struct buffer *bytes, const char *folder,
                        struct error *err)
{
    char *path = string_format("%s/merges.txt", folder);
    struct buffer utf8 = {0};
    bool ok = encoding_to_utf8(&utf8, bytes->data, bytes->size, path, err);
    struct span text = span_of(&utf8);
    for (size_t at = 0, n = 0; ok && at < text.size; at += n + 1) {
        at += strspn(text.data + at, " \t");
        n = strcspn(text.data + at, "\r\n");
        struct span line = span_part(text, at, at + n);
        while (line.size > 0 && isblank((uint8_t)line.data[line.size - 1]))
            line.size--;
        if (line.size > 0 && !span_starts_with(line, (struct span){"#version", 8}))
            json_array_append_new(merges, json_stringn(line.data, line.size));
    }
    ok = ok && (json_array_size(merges) > 0 ||
                error_input(err, "%s lists no merges; copy or download it again", path));
    buffer_close(&utf8);
    free(path);
    return ok;
}

bool vocab_files_read(json_t **out, struct arena *arena, const struct tokenizer_files *files,
                      const struct tokenizer_config *config, const char *folder, struct error *err)
{
    if (!files->merges.data)
        return error_input(
            err, "%s has vocab.json but no merges.txt; add the one that came with it", folder);
    *out = tokenizer_class_steps(config);
    if (!*out)
        return error_input(err,
                           "%s/vocab.json does not say how to cut text into words; add the model's "
                           "tokenizer.json, or set \"tokenizer_class\" to Qwen2Tokenizer or "
                           "GPT2Tokenizer in %s",
                           folder, config->path);
    char *path = string_format("%s/vocab.json", folder);
    const json_t *vocab = NULL;
    json_t *merges = json_array();
    bool ok = json_parse_in(&vocab, arena, files->vocab.data, files->vocab.size, path, err) &&
              read_merges(merges, &files->merges, folder, err);
    if (ok)
        json_object_set_new(*out, "model",
                            json_pack("{s:O, s:O}", "vocab", vocab, "merges", merges));
    json_decref(merges);
    free(path);
    return ok;
}
