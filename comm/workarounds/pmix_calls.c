#include "comm/workarounds/pmix_calls.h"

#include <dlfcn.h>
#include <stdint.h>

#include "base/library.h"

/* pmix_info_t, as the PMIx standard lays it out. */
struct info {
    char key[512];
    uint32_t directives;
    struct {
        uint16_t type;
        union {
            bool flag;
            void *largest[3];
        } data;
    } value;
};

enum { TYPE_BOOL = 1 };

/* `function` points to a function pointer. */
static bool find(const char *name, void *function)
{
    void *library = dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
    return library && library_find(function, library, name);
}

bool pmix_calls_abort(int exit_code)
{
    int (*abort_job)(int status, const char *message, void *processes, size_t n_processes);
    return find("PMIx_Abort", &abort_job) && abort_job(exit_code, "", NULL, 0) == 0;
}

/* Slurm sends a fence with data round a ring of the hosts, and one without through a tree. In a job
 * with fewer hosts than its TreeWidth, that tree may have no edges, so that no host waits. */
void pmix_calls_barrier(void)
{
    int (*fence)(const void *processes, size_t n_processes, const struct info *info, size_t n_info);
    const struct info with_data = {.key = "pmix.collect", .value = {TYPE_BOOL, {.flag = true}}};
    if (find("PMIx_Fence", &fence))
        fence(NULL, 0, &with_data, 1);
}
