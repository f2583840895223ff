#include "launcher/sameness.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "launcher/device.h"

bool sameness_of_launch(struct comm *comm, const struct options *o, const void *settings, size_t n,
                        struct error *err)
{
    char *build = string_format("%s %d %s", TRELLIS_VERSION, ARITHMETIC_VERSION, device_features());
    struct digest build_digest = sha256_of(build, strlen(build));
    free(build);
    int32_t device[] = {o->transport, o->device, o->no_cuda_graphs};
    struct sha256 hash = {0};
    sha256_add(&hash, device, sizeof device);
    sha256_add(&hash, settings, n);
    struct digest flags_digest = sha256_finish(&hash);
    return comm_agree_on(comm, build_digest, "version of trellis-dist", err) &&
           comm_agree_on(comm, flags_digest, "command line", err);
}
