#include "model/builtin.h"

/* The assembler copies the file in. */
#define EMBED(symbol, file)                                                                        \
    __asm__(".pushsection .rodata\n.balign 64\n" #symbol ":\n.incbin \"" BUILTIN_FOLDER file       \
            "\"\n" #symbol "_end:\n.popsection");                                                  \
    extern const char symbol[] __attribute__((visibility("hidden"))),                              \
        symbol##_end[] __attribute__((visibility("hidden")))

#define EMBEDDED(symbol, file)                                                                     \
    (struct memory_file)                                                                           \
    {                                                                                              \
        file, symbol, (uintptr_t)symbol##_end - (uintptr_t)(symbol)                                \
    }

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
