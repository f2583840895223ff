/* fuzz_replay                 runs every target on its seeds, and on seeded mutations of them
 * fuzz_replay TARGET          the same for one target
 * fuzz_replay TARGET FILE...  runs it on these files
 *
 * After a failure, the input is in the file fuzz-input-<target> of the current folder. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/fuzz/mutate.h"

/* On a copy with nothing after it, so that AddressSanitizer sees a read past its end. */
static bool run_exact(const struct target *target, struct span input)
{
    char *copy = memory_zeroed(input.size + (input.size == 0), 1);
    memcpy(copy, input.data, input.size);
    bool taken = target->run((struct span){copy, input.size});
    free(copy);
    return taken;
}

static bool run_recorded(const struct target *target, struct span input, int fd)
{
    EXPECT(pwrite(fd, input.data, input.size, 0) == (ssize_t)input.size);
    EXPECT(ftruncate(fd, (off_t)input.size) == 0);
    return run_exact(target, input);
}

static void run_seeded(const struct target *target)
{
    char *record = string_format("fuzz-input-%s", target->name);
    int fd = open(record, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    struct mutator m = {.seeds = target_seeds(target)};
    printf("%s: %d seeds, ", target->name, m.seeds.n);
    fflush(stdout);
    for (int32_t i = 0; i < m.seeds.n; i++)
        run_recorded(target, span_of(&m.seeds.items[i]), fd);
    int32_t n_taken = 0;
    for (int32_t i = 0; i < target->n_mutations; i++) {
        struct buffer input = buffer_of(span_of(&m.seeds.items[i % m.seeds.n]));
        if (mutator_draw(&m, 8) == 0 || !mutate_json(&input, &m))
            do
                mutate_bytes(&input, &m);
            while (mutator_draw(&m, 3) == 0);
        n_taken += run_recorded(target, span_of(&input), fd);
        buffer_close(&input);
    }
    printf("%d of %d mutations accepted\n", n_taken, target->n_mutations);
    fflush(stdout);

    /* Otherwise the target's properties went untested. */
    EXPECT(n_taken > 0 && n_taken < target->n_mutations);
    corpus_close(&m.seeds);
    close(fd);
    unlink(record);
    free(record);
}

int main(int argc, char **argv)
{
    for (int32_t i = 0; argc == 1 && target_at(i); i++)
        run_seeded(target_start(target_at(i)->name));
    if (argc == 2)
        run_seeded(target_start(argv[1]));
    for (int i = 2; i < argc; i++) {
        struct error err;
        struct buffer input = {0};
        EXPECT_OK(file_read_all(&input, argv[i], MAX_TEXT_BYTES, &err), &err);
        bool taken = run_exact(target_start(argv[1]), span_of(&input));
        printf("%s: %s\n", argv[i], taken ? "accepted" : "refused");
        buffer_close(&input);
    }
    return 0;
}
