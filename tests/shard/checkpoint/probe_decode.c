/* probe_decode MODEL FOLDER: writes each matrix's weights to FOLDER/NAME as f32, with its columns
 * in the checkpoint's order, and prints its name, its format and its bytes in memory. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "shard/matrix_rows.h"
#include "tests/shard/toy.h"
#include "tests/support/check.h"

static char **arguments;

static void write_matrix(struct source *source, const struct tensor_spec *tensor)
{
    struct weight_format format = source_tensor_type(source, tensor);
    size_t n = (size_t)tensor->n_rows * (size_t)tensor->n_columns;
    float *values = memory_zeroed(n, sizeof *values);
    struct error err;
    int32_t cut = tensor->n_rows / 2 + 1; /* as if on two ranks */
    REQUIRE_OK(matrix_read_rows(values, source, tensor, (struct range){0, cut}, &err) &&
                   matrix_read_rows(values + cut * tensor->n_columns, source, tensor,
                                    (struct range){cut, tensor->n_rows}, &err),
               &err);
    char *path = string_format("%s/%s", arguments[2], tensor->name);
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(values, sizeof *values, n, file) == n && fclose(file) == 0);
    printf("%s\t%s\t%" PRId64 "\n", tensor->name, weight_format_name(format).text,
           tiling_held_bytes(format, tensor->n_rows, tensor->n_columns));
    free(path);
    free(values);
}

static void write_matrices(void)
{
    struct opened model = toy_open(arguments[1], (struct weight_options){0});
    for (int32_t i = 0; i < tensor_count(&model.config); i++) {
        struct tensor_spec tensor = tensor_at(&model.config, i);
        if (tensor.n_columns > 0)
            write_matrix(model.source, &tensor);
    }
    source_close(model.source);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        log_error("usage: probe_decode MODEL FOLDER");
        return ERROR_INPUT;
    }
    arguments = argv;
    return tests_run(__FILE__, &(struct test)TEST(write_matrices), 1);
}
