/* calibrate: checks that the flags agree, and hands over to the part that they ask for. */
#include "calibrate/calibrate.h"
#include "launcher/commands.h"

static const char *flag_for_widths(const struct options *o)
{
    return o->calibration.keep_k > 0      ? "--keep-k"
           : o->calibration.keep_v > 0    ? "--keep-v"
           : o->calibration.v_group_heads ? "--v-group-heads"
                                          : NULL;
}

static const char *flag_for_low_rank(const struct options *o)
{
    return o->calibration.ranks_from    ? "--ranks-from"
           : o->calibration.latent_type ? "--latent-dtype"
           : o->calibration.plain_svd   ? "--low-rank-method"
                                        : flag_for_widths(o);
}

static bool check_flags(const struct options *o, struct error *err)
{
    if (!o->calibration.low_rank_out && flag_for_low_rank(o))
        return error_input(err, "%s shapes a low-rank profile; give --low-rank-out FILE too",
                           flag_for_low_rank(o));
    if (!o->calibration.low_rank_out && !o->calibration.kv_scales_out)
        return error_input(
            err, "there is nothing to write; give --kv-scales-out FILE or --low-rank-out FILE");
    if (o->calibration.one_scale && !o->calibration.kv_scales_out)
        return error_input(err,
                           "--kv-scales-format shapes a scale file; give --kv-scales-out FILE too");
    if (o->job.model.kv_low_rank)
        return error_input(err,
                           "calibrate measures with a dense cache; drop --kv-low-rank, or give "
                           "the profile to --ranks-from");
    if (o->job.model.kv_profile && !o->calibration.ranks_from)
        return error_input(err,
                           "--kv-profile picks from a file of profiles; give --ranks-from too");
    if (o->calibration.ranks_from && flag_for_widths(o))
        return error_input(err, "--ranks-from gives every width and group; drop %s",
                           flag_for_widths(o));
    if (o->calibration.low_rank_out && o->job.model.dummy_weights)
        return error_input(err, "random weights run with any profile, and need no factors; drop "
                                "--load-format dummy");
    if (o->calibration.low_rank_out && o->job.model.kv_scales &&
        (o->job.model.kv_cache == KV_BF16 || o->job.model.kv_cache == KV_F16))
        return error_input(err,
                           "%s holds fp8 scales, but --kv-cache-dtype asks for 16 bits; drop "
                           "one of them",
                           o->job.model.kv_scales);
    return true;
}

bool command_calibrate(const struct options *o, struct comm *comm, struct error *err)
{
    struct calibration_request request = {&o->job, &o->windows, &o->calibration, o->json};
    return check_flags(o, err) &&
           (o->calibration.low_rank_out ? calibrate_low_rank(&request, comm, err)
                                        : calibrate_scales(&request, comm, err));
}
