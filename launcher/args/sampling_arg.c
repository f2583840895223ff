#include "launcher/args/sampling_arg.h"

struct sampling sampling_over_model(const struct generation_config *g, const struct options *o)
{
    struct sampling s = g->sampling;
    bool samples = g->do_sample || o->top_p >= 0 || o->top_k >= 0 || o->min_p >= 0;
    s.temperature = o->temperature >= 0 ? o->temperature : samples ? s.temperature : 0;
    s.top_p = o->top_p >= 0 ? o->top_p : s.top_p;
    s.top_k = o->top_k >= 0 ? o->top_k : s.top_k;
    s.min_p = o->min_p >= 0 ? o->min_p : s.min_p;
    s.seed = (uint64_t)o->seed;
    return s;
}

struct sampling sampling_of_flags(const struct options *o)
{
    return sampling_over_model(&(struct generation_config){{.temperature = 1, .top_p = 1}}, o);
}
