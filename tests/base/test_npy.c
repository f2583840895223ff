/* .npy headers as other writers spell them, and as damage leaves them. */
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/npy.h"
#include "tests/support/check.h"

static const float VALUES[] = {1, 2, 3, 4, 5, 6};
static struct error err;

/* Reads the first n_kept bytes of a file from a block of just that size. */
static bool reads_part(const char *header, size_t n_kept)
{
    struct buffer file = {0};
    uint16_t length = (uint16_t)strlen(header);
    buffer_append(&file, "\x93NUMPY\x01", 8);
    buffer_append(&file, &length, sizeof length);
    buffer_append(&file, header, length);
    buffer_append(&file, VALUES, sizeof VALUES);
    size_t n = n_kept < file.size ? n_kept : file.size;
    void *bytes = memcpy(memory_zeroed(n, 1), file.data, n);
    struct array array;
    struct f32_matrix m = {0};
    bool ok = npy_parse(&array, bytes, n, &err) && array_to_matrix(&m, &array, &err);
    CHECK(!ok || (m.n_rows == 2 && m.n_columns == 3 && m.values[1] == 2 && m.values[5] == 6));
    free(m.values);
    free(bytes);
    buffer_close(&file);
    return ok;
}

static bool reads(const char *header)
{
    return reads_part(header, SIZE_MAX);
}

#define WITH_SHAPE(shape) "{'descr': '<f4', 'fortran_order': False, 'shape': " shape "}"

static void test_keys_may_come_in_any_order_and_spelling(void)
{
    CHECK(reads(WITH_SHAPE("(2, 3), ")));
    CHECK(reads("{\"shape\":(1,2,3,),\"fortran_order\" :False,\"descr\":\"<f4\"}  \n"));
}

static void test_every_cut_of_a_file_is_refused(void)
{
    const char *header = WITH_SHAPE("(2, 3)");
    for (size_t n = 1; n < 10 + strlen(header) + sizeof VALUES; n++)
        CHECK_MSG(!reads_part(header, n), "%zu bytes were accepted", n);
}

static void test_impossible_shapes_are_refused(void)
{
    CHECK_REFUSED(reads(WITH_SHAPE("(2, 2)")), &err, "24 bytes", "needs 16");
    CHECK_REFUSED(reads(WITH_SHAPE("(-2, -3)")), &err, "shape");
    CHECK_REFUSED(reads(WITH_SHAPE("(2, 3")), &err, "shape");
    CHECK_REFUSED(reads(WITH_SHAPE("(1, 1, 1, 1, 1, 1, 1, 2, 3)")), &err, "8 axes");
    CHECK_REFUSED(reads(WITH_SHAPE("(4611686018427387910, 99999999999999999999)")), &err,
                  "1.0 GiB");
}

static void test_other_types_are_refused(void)
{
    CHECK_REFUSED(reads("{'descr': '|O', 'fortran_order': False, 'shape': (2, 3)}"), &err, "|O");
    CHECK_REFUSED(reads("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (2, 3)}"), &err,
                  "float32");
    CHECK_REFUSED(reads("{'fortran_order': False, 'shape': (2, 3), 'descr"), &err, "header");
}

TEST_MAIN(TEST(test_keys_may_come_in_any_order_and_spelling),
          TEST(test_every_cut_of_a_file_is_refused), TEST(test_impossible_shapes_are_refused),
          TEST(test_other_types_are_refused))
