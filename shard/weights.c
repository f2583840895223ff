#include "shard/weights.h"

#include <stdlib.h>

void weights_close(struct weights *weights)
{
    if (weights && weights->ops->release)
        weights->ops->release(weights);
    free(weights);
}
