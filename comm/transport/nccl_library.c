#include "comm/transport/nccl_library.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/library.h"

struct nccl_library nccl;

bool nccl_library_load(struct error *err)
{
    /* NCCL logs to standard output, which is for results. It empties the file that it is given,
     * so a standard error that is a file cannot take the log. */
    struct stat status;
    bool is_file = fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode);
    setenv("NCCL_DEBUG_FILE", is_file ? "nccl-%h-%p.log" : "/dev/stderr", 0);
    /* Buffers that a capture registers with the network can hang a graph of small and large
     * messages. Those of a decoding step gain little from it. */
    setenv("NCCL_GRAPH_REGISTER", "0", 0);
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_input(err, "NCCL cannot be loaded (%s); add its folder to LD_LIBRARY_PATH",
                           dlerror());
    const char *missing = NULL;
#define FIND(function)                                                                             \
    if (!library_find(&nccl.function, library, SYMBOL_OF(function)))                               \
        missing = SYMBOL_OF(function);
    NCCL_FUNCTIONS(FIND)
#undef FIND
    if (nccl.ncclGetVersion)
        nccl.ncclGetVersion(&nccl.version);
    /* Before 2.22, ncclCommAbort ignores groups, so one abort can wait for ever behind a kernel of
     * the rank's other communicator. */
    if (nccl.version < NCCL_VERSION(2, 22, 0))
        return error_input(err, "NCCL is too old (version code %d); install 2.22 or later",
                           nccl.version);
    return !missing || error_input(err, "libnccl.so.2 lacks %s; install NCCL again", missing);
}

bool nccl_accepted(ncclResult_t result, const char *what, struct error *err)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return true;
    /* NCCL keeps one last message for the process, and ignores the communicator. */
    const char *detail = nccl.ncclGetLastError(NULL);
    int n_detail = detail ? (int)strcspn(detail, "\n") : 0;
    return error_runtime(err,
                         "%s failed: %s%s%.*s; NCCL_DEBUG=INFO shows more, and --transport mpi "
                         "does without NCCL",
                         what, nccl.ncclGetErrorString(result), n_detail > 0 ? ": " : "", n_detail,
                         detail ? detail : "");
}
