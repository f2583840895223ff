/* The PyTorch reader on damaged files: it refuses them, or lists tensors that can be read. */
#include <stdlib.h>

#include "base/file.h"
#include "base/random.h"
#include "shard/torch/file.h"
#include "tests/support/check.h"

/* Reading outside the file fails an assertion. */
static bool list_and_read(const struct buffer *bytes, size_t n)
{
    struct file_view file = {.path = "file", .size = (int64_t)n, .bytes = bytes->data};
    struct arena arena = {0};
    struct stored_list list;
    struct error err = {0};
    bool ok = torch_file_list(&list, &arena, &file, &err);
    CHECK_MSG(ok || err.kind == ERROR_INPUT, "%s", err.message);
    for (int32_t i = 0; ok && i < list.n_tensors; i++) {
        const struct stored_tensor *tensor = &list.tensors[i];
        int64_t count = stored_count(tensor);
        if (count == 0 || count > 1 << 16)
            continue;
        struct range rows = {0, (int32_t)(count / stored_columns(tensor))};
        CHECK(stored_read_rows(arena_take(&arena, (size_t)count, 4), tensor, &file, rows, &err));
    }
    arena_close(&arena);
    return ok;
}

static void check_file(const char *name)
{
    struct buffer bytes = {0};
    struct error err;
    REQUIRE_OK(file_read_all(&bytes, fixture_path(name), SIZE_MAX, &err), &err);
    CHECK(list_and_read(&bytes, bytes.size));
    for (size_t n = 0; n < bytes.size; n += 97)
        CHECK_MSG(!list_and_read(&bytes, n), "%zu bytes of %s passed", n, name);

    /* The pickle opens the file, and the ZIP directory ends it. */
    int32_t n_refused = 0;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        uint64_t random = random_mix(seed);
        size_t at = seed % 4 ? random % 2500 : bytes.size - 1 - random % 1000;
        char old = bytes.data[at];
        bytes.data[at] = (char)(random >> 32);
        n_refused += !list_and_read(&bytes, bytes.size);
        bytes.data[at] = old;
    }
    CHECK(n_refused > 200);
    buffer_close(&bytes);
}

static void test_a_damaged_archive(void)
{
    check_file("fixtures/files/views.bin");
}

static void test_a_damaged_file_of_the_old_form(void)
{
    check_file("fixtures/files/old.bin");
}

TEST_MAIN(TEST(test_a_damaged_archive), TEST(test_a_damaged_file_of_the_old_form))
