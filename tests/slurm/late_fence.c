/* Preloaded into a job, this makes rank 1 learn late that MPI_Init()'s first fence has ended, as it
 * may on a busy host. Open MPI polls the network meanwhile. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/library.h"

typedef void on_fence_end(int status, void *context);
typedef int start_fence(const void *processes, size_t n_processes, const void *info, size_t n_info,
                        on_fence_end *on_end, void *context);

start_fence PMIx_Fence_nb;

static on_fence_end *held_back;
static int held_status;

static void *tell_late(void *context)
{
    fputs("the fence ends late\n", stderr);
    sleep(2);
    held_back(held_status, context);
    return NULL;
}

/* PMIx's own thread must stay free, since a rank needs it to accept a connection. */
static void end_late(int status, void *context)
{
    held_status = status;
    pthread_t thread;
    if (pthread_create(&thread, NULL, tell_late, context) != 0)
        abort();
    pthread_detach(thread);
}

int PMIx_Fence_nb(const void *processes, size_t n_processes, const void *info, size_t n_info,
                  on_fence_end *on_end, void *context)
{
    start_fence *start;
    if (!library_find(&start, dlopen("libpmix.so.2", RTLD_LAZY), "PMIx_Fence_nb"))
        abort();
    const char *rank = getenv("PMIX_RANK");
    if (!held_back && rank && strcmp(rank, "1") == 0) {
        held_back = on_end;
        on_end = end_late;
    }
    return start(processes, n_processes, info, n_info, on_end, context);
}
