/* probe_hub NAME [NEEDS]: fetches a model and prints its folder. NEEDS has letters of "ctvw", for
 * config, tokenizer, vocabulary and weights, and defaults to "ctw". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "shard/hub/hub.h"

int main(int argc, char **argv)
{
    if (argc < 2)
        return 64;
    const char *letters = argc > 2 ? argv[2] : "ctw";
    unsigned needs =
        (strchr(letters, 'c') ? HUB_CONFIG : 0) | (strchr(letters, 't') ? HUB_TOKENIZER : 0) |
        (strchr(letters, 'v') ? HUB_VOCABULARY : 0) | (strchr(letters, 'w') ? HUB_WEIGHTS : 0);
    char *folder = NULL;
    struct error err;
    if (!hub_fetch(&folder, argv[1], needs, NULL, &err)) {
        log_error("%s", err.message);
        return (int)err.kind;
    }
    puts(folder);
    free(folder);
    return 0;
}
