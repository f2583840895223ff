/* probe_pack MODEL OUT BITS SHARD_BYTES: writes a pack. MODEL may be "toy", which is how the packs
 * under tests/fixtures were made, with shards of 32768 bytes. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "shard/pack/from_source.h"
#include "tests/shard/toy.h"
#include "tests/support/check.h"

static char **arguments;

static void write_pack(void)
{
    const char *path = arguments[1];
    if (strcmp(path, "toy") == 0)
        path = toy_write("toy", (struct toy){.type = DTYPE_BF16, .tied = true});
    bool int8 = strcmp(arguments[3], "8") == 0;
    struct opened model =
        toy_open(path, (struct weight_options){.quantization = int8 ? DTYPE_INT8 : QUANTIZE_NONE});
    struct pack_summary summary;
    struct error err;
    REQUIRE_OK(pack_write(&summary, arguments[2], model.source, &model.config,
                          strtoll(arguments[4], NULL, 10), false, &err),
               &err);
    source_close(model.source);
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        log_error("usage: probe_pack MODEL OUT BITS SHARD_BYTES");
        return ERROR_INPUT;
    }
    arguments = argv;
    return tests_run(__FILE__, &(struct test)TEST(write_pack), 1);
}
