#include "tests/text/folder.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/range.h"

bool folder_open_tokenizer(struct tokenizer **out, const char *folder, struct error *err)
{
    struct tokenizer_files files = {0};
    const struct {
        const char *name;
        struct buffer *bytes;
    } all[] = {{"tokenizer.json", &files.json},
               {"tokenizer.model", &files.model},
               {"vocab.json", &files.vocab},
               {"merges.txt", &files.merges},
               {"tokenizer_config.json", &files.config},
               {"special_tokens_map.json", &files.special_tokens},
               {"added_tokens.json", &files.added_tokens},
               {"config.json", &files.model_config}};
    bool ok = true;
    for (int32_t i = 0; ok && i < COUNT_OF(all); i++) {
        char *path = string_format("%s/%s", folder, all[i].name);
        ok = !path_exists(path) || file_read_all(all[i].bytes, path, SIZE_MAX, err);
        free(path);
    }
    ok = ok && tokenizer_open_files(out, &files, folder, err);
    for (int32_t i = 0; i < COUNT_OF(all); i++)
        buffer_close(all[i].bytes);
    return ok;
}
