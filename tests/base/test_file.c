#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/npy.h"
#include "tests/support/check.h"

static struct error err;

static int32_t count_scratch_files(void)
{
    DIR *folder = opendir(scratch_path("."));
    REQUIRE(folder != NULL);
    int32_t n = 0;
    while (readdir(folder))
        n++;
    closedir(folder);
    return n - 2;
}

static bool holds(const char *path, const char *text)
{
    struct buffer bytes = {0};
    bool ok = file_read_all(&bytes, path, 100, &err) && strcmp(bytes.data, text) == 0;
    buffer_close(&bytes);
    return ok;
}

static void test_a_temporary_copy_replaces_its_file_only_when_published(void)
{
    const char *path = scratch_text("out", "old");
    for (int32_t publishes = 0; publishes < 2; publishes++) {
        struct atomic_file temp;
        REQUIRE_OK(atomic_file_open(&temp, path, &err) && file_write(temp.fd, path, "new", 3, &err),
                   &err);
        CHECK(holds(path, "old"));
        CHECK(!publishes || atomic_file_publish(&temp, &err));
        atomic_file_close(&temp);
        CHECK(holds(path, publishes ? "new" : "old"));
        CHECK(count_scratch_files() == 1);
    }
}

static void test_a_temporary_copy_is_written_through_a_link(void)
{
    const char *path = scratch_text("far/out", "old");
    REQUIRE(symlink("far/out", scratch_path("link")) == 0);
    CHECK(file_replace(scratch_path("link"), "new", 3, &err) && holds(path, "new"));
    CHECK(path_is_same_file(scratch_path("link"), path));
}

static void test_a_temporary_copy_that_cannot_be_published_is_refused_at_the_start(void)
{
    struct atomic_file temp;
    REQUIRE(mkfifo(scratch_path("pipe"), 0600) == 0);
    CHECK_REFUSED(atomic_file_open(&temp, scratch_path("pipe"), &err), &err, "not a regular file");
    CHECK_REFUSED(atomic_file_open(&temp, scratch_path("."), &err), &err, "not a regular file");
    CHECK_REFUSED(atomic_file_open(&temp, scratch_path("no/out"), &err), &err, "no/out", "folder");
    REQUIRE(symlink("absent", scratch_path("link")) == 0);
    CHECK_REFUSED(atomic_file_open(&temp, scratch_path("link"), &err), &err, "broken link");
    atomic_file_close(&temp);
}

static void test_reads_refuse_what_is_too_long_too_short_or_might_block(void)
{
    const char *path = scratch_text("ten", "0123456789");
    struct buffer bytes = {0};
    CHECK_REFUSED(file_read_all(&bytes, path, 9, &err), &err, path, "limit of 9 B");
    CHECK_REFUSED(file_read_all(&bytes, scratch_path("."), 9, &err), &err, "directory");
    buffer_close(&bytes);

    int fd = -1;
    int64_t size = 0;
    char four[4];
    REQUIRE_OK(file_open_regular(&fd, &size, path, &err), &err);
    CHECK(size == 10 && file_read_at(four, fd, path, 6, 4, &err) && memcmp(four, "6789", 4) == 0);
    CHECK_REFUSED(file_read_at(four, fd, path, 7, 4, &err), &err, path, "before byte 11");
    close(fd);
    REQUIRE(mkfifo(scratch_path("pipe"), 0600) == 0);
    CHECK_REFUSED(file_open_regular(&fd, &size, scratch_path("pipe"), &err), &err, "regular");
}

static void test_names_that_leave_their_folder_are_known(void)
{
    static const char *const inside[] = {"a", "a/b", "..a", "a..", "...", ".a/b"};
    static const char *const outside[] = {"", ".", "..", "/a", "a/", "a//b", "a/../b", "./a"};
    for (int32_t i = 0; i < COUNT_OF(inside); i++)
        CHECK_MSG(path_stays_inside(inside[i]), "%s", inside[i]);
    for (int32_t i = 0; i < COUNT_OF(outside); i++)
        CHECK_MSG(!path_stays_inside(outside[i]), "%s", outside[i]);
}

static void test_an_npy_file_counts_its_rows_and_appears_whole(void)
{
    static const char header[] =
        "\x93NUMPY\1\0\x76\0{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2)}  ";
    static const float rows[3][2] = {{1, 2}, {3, 4}, {5, -6}};
    const char *path = scratch_path("a.npy");
    struct npy_writer npy;
    REQUIRE_OK(npy_open(&npy, path, 2, &err), &err);
    for (int32_t i = 0; i < 3; i++)
        CHECK(npy_add_row(&npy, rows[i], &err));
    CHECK(!path_exists(path) && npy_publish(&npy, &err));
    npy_close(&npy);

    struct buffer bytes = {0};
    REQUIRE(file_read_all(&bytes, path, 1000, &err) && bytes.size == 128 + sizeof rows);
    CHECK(memcmp(bytes.data, header, sizeof header - 1) == 0 && bytes.data[127] == '\n');
    CHECK(memcmp(bytes.data + 128, (const char *)rows, sizeof rows) == 0);
    buffer_close(&bytes);
}

TEST_MAIN(TEST(test_a_temporary_copy_replaces_its_file_only_when_published),
          TEST(test_a_temporary_copy_is_written_through_a_link),
          TEST(test_a_temporary_copy_that_cannot_be_published_is_refused_at_the_start),
          TEST(test_reads_refuse_what_is_too_long_too_short_or_might_block),
          TEST(test_names_that_leave_their_folder_are_known),
          TEST(test_an_npy_file_counts_its_rows_and_appears_whole))
