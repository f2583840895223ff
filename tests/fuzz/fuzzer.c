/* libFuzzer's entry points, for scripts/fuzz. $FUZZ_TARGET names the target, and without it the
 * targets are listed. The seeds are written into the folder $FUZZ_SEEDS, if that is set. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/file.h"
#include "tests/fuzz/mutate.h"

/* In processor time, which a busy machine does not stretch. */
enum { SLOW_SECONDS = 2, MAX_WORD_BYTES = 40 };

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned int seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

static const struct target *target;
static struct mutator mutator;

/* The short string literals with no spaces or escapes: keys, names and operators. */
static void add_literals(struct corpus *words, const char *code)
{
    for (const char *at = code; (at = strchr(at, '"'));) {
        size_t n = strcspn(++at, "\" \\\n");
        if (n == 0 || n > MAX_WORD_BYTES || at[n] != '"' || *at == ',')
            continue;
        corpus_add(words, (struct span){at, n});
        at += n + 1;
    }
}

static void write_seeds(const char *folder)
{
    for (int32_t i = 0; i < mutator.seeds.n; i++) {
        struct error err;
        const struct buffer *seed = &mutator.seeds.items[i];
        char *path = string_format("%s/seed-%d", folder, i);
        EXPECT_OK(file_replace(path, seed->data, seed->size, &err), &err);
        free(path);
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    const char *name = getenv("FUZZ_TARGET"), *folder = getenv("FUZZ_SEEDS");
    if (!name) {
        for (int32_t i = 0; target_at(i); i++)
            puts(target_at(i)->name);
        exit(0);
    }
    target = target_start(name);
    mutator.seeds = target_seeds(target);
    if (folder)
        write_seeds(folder);
    struct corpus sources = {0};
    corpus_add_files(&sources, target->sources);
    EXPECT(sources.n > 0);
    for (int32_t i = 0; i < sources.n; i++)
        add_literals(&mutator.words, sources.items[i].data);
    corpus_close(&sources);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    clock_t start = clock();
    target->run((struct span){(const char *)data, size});
    EXPECT(clock() - start < SLOW_SECONDS * CLOCKS_PER_SEC);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned int seed)
{
    mutator.seed = seed;
    mutator.n_drawn = 0;
    struct buffer input = buffer_of((struct span){(const char *)data, size});
    bool changed = mutator_draw(&mutator, 10) > 0 && mutate_json(&input, &mutator);
    if (!changed && mutator_draw(&mutator, 2) == 0) {
        mutate_bytes(&input, &mutator);
        changed = true;
    }
    if (changed && input.size <= max_size)
        memcpy(data, input.data, size = input.size);
    else
        size = LLVMFuzzerMutate(data, size, max_size);
    buffer_close(&input);
    return size;
}
