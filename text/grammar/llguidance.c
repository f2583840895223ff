#include "text/grammar/llguidance.h"

#include <pthread.h>

#include "base/library.h"

#define REMEDY                                                                                     \
    "run scripts/setup, which fetches it, and install again, or add the folder of "                \
    "version " LLGUIDANCE_VERSION " to LD_LIBRARY_PATH"

struct llguidance llg;

static bool is_loaded;
static struct error problem;

static bool open_library(struct error *err)
{
    static const char WANTED[] = "llguidance@" LLGUIDANCE_VERSION " ";
    void *library = dlopen("libllguidance.so", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_input(
            err, "grammars need libllguidance.so, which cannot be loaded; " REMEDY " (%s)",
            dlerror());
#define FIND(name) library_find(&llg.name, library, "llg_" #name)
    bool ok = FIND(get_version) && strncmp(llg.get_version(), WANTED, strlen(WANTED)) == 0 &&
              FIND(new_tokenizer) && FIND(free_tokenizer) && FIND(constraint_init_set_defaults) &&
              FIND(new_matcher) && FIND(clone_matcher) && FIND(free_matcher) &&
              FIND(matcher_get_error) && FIND(matcher_compute_mask_into) &&
              FIND(matcher_consume_token) && FIND(matcher_validate_tokens) &&
              FIND(matcher_rollback) && FIND(matcher_is_accepting) && FIND(matcher_is_stopped);
#undef FIND
    return ok || error_input(err, "libllguidance.so is %s; " REMEDY,
                             llg.get_version ? llg.get_version() : "too old");
}

static void load_once(void)
{
    is_loaded = open_library(&problem);
}

bool llguidance_load(struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (!is_loaded)
        *err = problem;
    return is_loaded;
}
