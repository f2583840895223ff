/* plan --hardware: every layout's fit and estimated speed, and which to choose. */
#ifndef TRELLIS_PERF_ESTIMATE_LAYOUTS_H
#define TRELLIS_PERF_ESTIMATE_LAYOUTS_H

#include "engine/start/model.h"
#include "perf/estimate/cluster.h"
#include "perf/estimate/pipeline.h"

/* The caller sets the first two members, and frees `layouts` even after a failure. */
struct estimates {
    const struct cluster *cluster; /* with hardware */
    struct workload work;

    struct layout_estimate {
        struct layout layout;
        struct memory_fit fit;
        struct estimate time;
    } * layouts; /* by rising dp, and then pp */
    int32_t n_layouts;
};

/* Leaves out layouts with more replicas than sequences, unless the settings ask for so many. */
MUST_CHECK bool estimates_make(struct estimates *e, const struct model *m,
                               const struct job_settings *job, struct error *err);

json_t *estimates_to_json(const struct estimates *e);
void estimates_print(const struct estimates *e);

#endif
