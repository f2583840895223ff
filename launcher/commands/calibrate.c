/* calibrate: checks that the flags agree, and hands over to the part that they ask for. */
#include "calibrate/calibrate.h"
#include "launcher/commands.h"

static const char *flag_for_widths(const struct calibration_settings *o)
{
    return o->keep_k > 0      ? "--keep-k"
           : o->keep_v > 0    ? "--keep-v"
           : o->v_group_heads ? "--v-group-heads"
                              : NULL;
}

static const char *flag_for_low_rank(const struct calibration_settings *o)
{
    return o->ranks_from    ? "--ranks-from"
           : o->latent_type ? "--latent-dtype"
           : o->plain_svd   ? "--low-rank-method"
                            : flag_for_widths(o);
}

static bool check_flags(const struct calibration_settings *o, const struct model_settings *m,
                        struct error *err)
{
    if (!o->low_rank_out && flag_for_low_rank(o))
        return error_input(err, "%s shapes a low-rank profile; give --low-rank-out FILE too",
                           flag_for_low_rank(o));
    if (!o->low_rank_out && !o->kv_scales_out)
        return error_input(
            err, "there is nothing to write; give --kv-scales-out FILE or --low-rank-out FILE");
    if (o->one_scale && !o->kv_scales_out)
        return error_input(err,
                           "--kv-scales-format shapes a scale file; give --kv-scales-out FILE too");
    if (m->kv_low_rank)
        return error_input(err,
                           "calibrate measures with a dense cache; drop --kv-low-rank, or give "
                           "the profile to --ranks-from");
    if (m->kv_profile && !o->ranks_from)
        return error_input(err,
                           "--kv-profile picks from a file of profiles; give --ranks-from too");
    if (o->ranks_from && flag_for_widths(o))
        return error_input(err, "--ranks-from gives every width and group; drop %s",
                           flag_for_widths(o));
    if (o->low_rank_out && m->dummy_weights)
        return error_input(err, "random weights run with any profile, and need no factors; drop "
                                "--load-format dummy");
    if (o->low_rank_out && m->kv_scales && (m->kv_cache == KV_BF16 || m->kv_cache == KV_F16))
        return error_input(err,
                           "%s holds fp8 scales, but --kv-cache-dtype asks for 16 bits; drop "
                           "one of them",
                           m->kv_scales);
    return true;
}

bool command_calibrate(const struct options *o, struct comm *comm, struct error *err)
{
    struct calibration_request request = {&o->job, &o->windows, &o->calibration, o->json};
    if (o->calibration.low_rank_out && o->job.layout.dp > 1)
        return error_input(err, "--low-rank-out passes the text through one copy of the model, "
                                "layer by layer, so replicas cannot help; drop --dp");
    return check_flags(&o->calibration, &o->job.model, err) &&
           (o->calibration.low_rank_out ? calibrate_low_rank(&request, comm, err)
                                        : calibrate_scales(&request, comm, err));
}
