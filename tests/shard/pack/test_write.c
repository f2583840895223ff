/* Writing packs: the same bytes every time, and nothing lost or left half done. */
#include <glob.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "shard/pack/verify.h"
#include "tests/shard/toy.h"
#include "tests/support/check.h"

static bool write_pack(const char *out, const char *model_name, bool overwrite, struct error *err)
{
    struct opened model = toy_open(scratch_path(model_name), (struct weight_options){0});
    struct pack_summary summary;
    bool ok = pack_write(&summary, scratch_path(out), model.source, &model.config, 1 << 20,
                         overwrite, err);
    source_close(model.source);
    return ok;
}

static size_t count_paths(const char *pattern)
{
    glob_t found = {0};
    size_t n = glob(scratch_path(pattern), 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return n;
}

/* A manifest that verifies stands for every byte of its pack. */
static bool same_pack(const char *left, const char *right)
{
    const char *paths[] = {left, right};
    struct digest identities[2];
    for (int32_t i = 0; i < 2; i++) {
        struct pack_summary summary;
        struct error err;
        struct opened model = toy_open(paths[i], (struct weight_options){0});
        REQUIRE_OK(pack_verify(&summary, paths[i], &err), &err);
        identities[i] = source_identity(model.source);
        source_close(model.source);
    }
    return digest_equal(identities[0], identities[1]);
}

static void test_every_route_to_a_pack_gives_the_same_bytes(void)
{
    for (enum dtype type = DTYPE_F16; type <= DTYPE_BF16; type++) {
        folder_remove(scratch_path("out"));
        const char *model = toy_write(
            "m", (struct toy){.type = type, .dim = 200, .vocab_size = 3001, .tied = true});
        const char *half = toy_pack("out/half", model, QUANTIZE_NONE, 50000);
        const char *int8 = toy_pack("out/int8", model, DTYPE_INT8, 50000);
        toy_check_weights(half, QUANTIZE_NONE, type);
        toy_check_weights(int8, QUANTIZE_NONE, DTYPE_INT8);
        CHECK(same_pack(half, toy_pack("out/a", half, QUANTIZE_NONE, 50000)));
        CHECK(same_pack(int8, toy_pack("out/b", half, DTYPE_INT8, 50000)));
        CHECK(same_pack(int8, toy_pack("out/c", int8, DTYPE_INT8, 50000)));
        CHECK(!same_pack(int8, half));
    }
}

static void test_small_files_travel_with_the_pack(void)
{
    const char *model = toy_write("m", (struct toy){0});
    scratch_file("m/tokenizer.model", "a\0\xFF", 3);
    scratch_text("m/README.md", "not part of the model");
    struct opened pack =
        toy_open(toy_pack("p", model, DTYPE_INT8, 1 << 20), (struct weight_options){0});
    struct buffer file;
    struct error err;
    REQUIRE_OK(source_read_file(&file, pack.source, "tokenizer.model", &err), &err);
    CHECK(file.size == 3 && memcmp(file.data, "a\0\xFF", 3) == 0);
    buffer_close(&file);
    CHECK(source_read_file(&file, pack.source, "tokenizer.json", &err) && !file.data);
    CHECK(count_paths("p/*") == 5);
    toy_flip_byte("p/tokenizer.model", 0);
    CHECK_REFUSED(source_read_file(&file, pack.source, "tokenizer.model", &err), &err,
                  "tokenizer.model", "SHA-256");
    source_close(pack.source);
}

static void test_the_folder_may_be_new_empty_or_a_link(void)
{
    toy_write("m", (struct toy){0});
    struct error err;
    REQUIRE(folder_make(scratch_path("empty"), &err) && folder_make(scratch_path("real"), &err));
    REQUIRE(symlink("real", scratch_path("link")) == 0);
    static const char *const names[][2] = {
        {"new/deep//", "new/deep"}, {"empty/.", "empty"}, {"link/", "real"}};
    for (int32_t i = 0; i < COUNT_OF(names); i++) {
        REQUIRE_OK(write_pack(names[i][0], "m", false, &err), &err);
        toy_check_weights(scratch_path(names[i][1]), QUANTIZE_NONE, DTYPE_F16);
    }
    CHECK(count_paths("*partial*") + count_paths("*/*partial*") == 0);
}

static void test_only_a_pack_is_overwritten_and_only_on_request(void)
{
    toy_pack("p", toy_write("m", (struct toy){0}), DTYPE_INT8, 1);
    toy_write("other", (struct toy){0});
    struct error err;
    CHECK_REFUSED(write_pack("p", "m", false, &err), &err, "already holds a pack", "--overwrite");
    CHECK_REFUSED(write_pack("p/", "p", true, &err), &err, "the model being packed");
    CHECK_REFUSED(write_pack("m/../m", "m", true, &err), &err, "the model being packed");
    CHECK_REFUSED(write_pack("other", "m", true, &err), &err, "other holds", "empty folder");
    CHECK_REFUSED(write_pack("m/config.json", "m", true, &err), &err, "Not a directory");
    CHECK(count_paths("other/*") == 3 && count_paths("m/*") == 3);

    const char *added = scratch_text("p/tokenizer.json", "added by the user");
    CHECK_REFUSED(write_pack("p", "m", true, &err), &err, "tokenizer.json");
    REQUIRE(unlink(added) == 0);
    toy_check_weights(scratch_path("p"), QUANTIZE_NONE, DTYPE_INT8);

    REQUIRE_OK(write_pack("p", "m", true, &err), &err);
    toy_check_weights(scratch_path("p"), QUANTIZE_NONE, DTYPE_F16);
    CHECK(count_paths("p/*") == 4 && count_paths("p.*") == 0);
}

static void test_a_failure_leaves_the_earlier_pack_and_no_temporary_copy(void)
{
    toy_pack("p", toy_write("m", (struct toy){0}), DTYPE_INT8, 1 << 20);
    toy_write("bad", (struct toy){.odd = "lm_head.weight", .odd_value = NAN});
    struct error err;
    CHECK_REFUSED(write_pack("p", "bad", true, &err), &err, "lm_head.weight", "NaN");

    /* A limit on file sizes fails a write as a full disk does. */
    struct rlimit before;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &before) == 0);
    signal(SIGXFSZ, SIG_IGN);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){20000, before.rlim_max}) == 0);
    bool ok = write_pack("p", "m", true, &err);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &before) == 0);
    CHECK(!ok && err.kind == ERROR_RUNTIME && strstr(err.message, "stage-000.bin"));

    CHECK(count_paths("p.*") == 0);
    toy_check_weights(scratch_path("p"), QUANTIZE_NONE, DTYPE_INT8);
}

static void die(int signal_number)
{
    (void)signal_number;
    raise(SIGKILL);
}

static void test_a_kill_leaves_no_pack_and_the_next_run_clears_the_temporary_copy(void)
{
    toy_write("m", (struct toy){0});
    struct error err;
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        signal(SIGXFSZ, die);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){20000, 20000});
        _Exit(write_pack("p", "m", false, &err));
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    CHECK(count_paths("p") == 0 && count_paths("p.partial-*/stage-000.bin") == 1);
    REQUIRE_OK(write_pack("p", "m", false, &err), &err);
    CHECK(count_paths("p") == 1 && count_paths("p.*") == 0);
}

TEST_MAIN(TEST(test_every_route_to_a_pack_gives_the_same_bytes),
          TEST(test_small_files_travel_with_the_pack),
          TEST(test_the_folder_may_be_new_empty_or_a_link),
          TEST(test_only_a_pack_is_overwritten_and_only_on_request),
          TEST(test_a_failure_leaves_the_earlier_pack_and_no_temporary_copy),
          TEST(test_a_kill_leaves_no_pack_and_the_next_run_clears_the_temporary_copy))
