#include "engine/start/model_together.h"

#include <string.h>

bool model_open_together(struct model *m, struct comm *comm, unsigned hub_needs, unsigned text_uses,
                         struct error *err)
{
    const char *name = m->settings->name;
    hub_needs |= HUB_CONFIG | (m->settings->dummy_weights ? 0 : HUB_WEIGHTS);
    struct buffer location = {0};
    if (!comm_agree(comm,
                    comm_self(comm)->world_rank != 0 ||
                        model_locate(&location, m, hub_needs, text_uses, err),
                    err))
        return false;
    comm_share(comm, &location);
    bool downloaded = hub_is_name(name) && strcmp(location.data, name) != 0;
    bool ok = model_open_source(m, downloaded ? location.data : name, err);
    if (!ok && downloaded)
        error_advise(err, "set HF_HUB_CACHE to a folder that every host shares");
    else if (!ok && comm_self(comm)->host > 0)
        error_advise(err,
                     "every host needs the model at this path, in a shared folder or as a copy");
    buffer_close(&location);
    return comm_agree(comm, ok && model_configure(m, false, err), err);
}

bool model_tie_equal_head(struct model *m, struct comm *comm, struct error *err)
{
    bool same = false, ok = source_compare_head(&same, m->source, comm_self(comm)->world_rank,
                                                comm_size(comm), err);
    if (!comm_agree(comm, ok, err))
        return false;
    if (comm_least(comm, same))
        source_tie_head(m->source, &m->config);
    return true;
}
