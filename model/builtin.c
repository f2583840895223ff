#include "model/builtin.h"

#include "base/embed.h"

#define EMBED(symbol, file) EMBED_FILE(symbol, BUILTIN_FOLDER file)
#define EMBEDDED(symbol, file) ((struct memory_file){file, symbol, EMBEDDED_BYTES(symbol)})

EMBED(builtin_config, "config.json");
EMBED(builtin_generation, "generation_config.json");
EMBED(builtin_tokenizer, "tokenizer.json");
EMBED(builtin_tokenizer_config, "tokenizer_config.json");
EMBED(builtin_weights, "model.safetensors");

struct source *builtin_open(void)
{
    static struct memory_file files[5];
    files[0] = EMBEDDED(builtin_config, "config.json");
    files[1] = EMBEDDED(builtin_generation, "generation_config.json");
    files[2] = EMBEDDED(builtin_tokenizer, "tokenizer.json");
    files[3] = EMBEDDED(builtin_tokenizer_config, "tokenizer_config.json");
    files[4] = EMBEDDED(builtin_weights, "model.safetensors");
    return source_open_memory(BUILTIN_NAME, files, COUNT_OF(files));
}
