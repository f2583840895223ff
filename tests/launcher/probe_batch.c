/* Usage: probe_batch PROMPTS generate MODEL --logits-out FOLDER [FLAGS]
 *
 * generate, for many sequences at once. PROMPTS is a JSON array of arrays of ids. Sequence i writes
 * its logits to FOLDER/i.npy, and never stops early. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/npy.h"
#include "engine/start/job.h"
#include "launcher/options.h"

enum { MAX_PROMPTS = 64 };

struct member {
    struct id_list prompt;
    struct request request;
    struct npy_writer logits_file;
};

struct crowd {
    const struct options *options;
    const char *prompts;
    int32_t n;
    struct member members[MAX_PROMPTS];
};

static bool write_logits(struct request *r, int32_t position, const float *logits,
                         struct error *err)
{
    (void)position;
    return npy_add_row(r->context, logits, err);
}

static bool add_member(struct crowd *crowd, const json_t *ids, const struct job *job,
                       struct error *err)
{
    char *path = string_format("%s/%d.npy", crowd->options->logits_out, crowd->n);
    struct member *m = &crowd->members[crowd->n++];
    for (size_t i = 0; i < json_array_size(ids); i++)
        id_list_push(&m->prompt, (int32_t)json_number_value(json_array_get(ids, i)));
    m->request = (struct request){m->prompt.ids, m->prompt.n, crowd->options->max_tokens,
                                  .on_logits = write_logits, .context = &m->logits_file};
    m->request.sampling = sampling_of_flags(crowd->options);
    bool ok = npy_open(&m->logits_file, path, job->model.config.vocab_size, err);
    free(path);
    return ok;
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct crowd *crowd = context;
    json_t *prompts = NULL;
    bool ok = json_parse(&prompts, crowd->prompts, strlen(crowd->prompts), "PROMPTS", err) &&
              (json_array_size(prompts) <= MAX_PROMPTS || error_input(err, "too many prompts"));
    int32_t longest = 0;
    for (size_t i = 0; ok && i < json_array_size(prompts); i++) {
        ok = add_member(crowd, json_array_get(prompts, i), job, err);
        longest = max_i32(longest, crowd->members[i].prompt.n + crowd->options->max_tokens);
    }
    json_decref(prompts);
    ok = ok && job_limits(limits, job->settings, job->layout, crowd->n, longest, err);
    limits->prompt_logits = limits->whole_logits = true;
    return ok;
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct crowd *crowd = context;
    bool ok = true;
    for (int32_t i = 0; ok && i < crowd->n; i++)
        ok = engine_add(&job->engine, &crowd->members[i].request, err);
    ok = ok && engine_run(&job->engine, err);
    for (int32_t i = 0; ok && i < crowd->n; i++)
        ok = npy_publish(&crowd->members[i].logits_file, err);
    return ok;
}

int main(int argc, char **argv)
{
    struct error err;
    struct comm *comm = NULL;
    static struct options options;
    if (argc < 3)
        return EXIT_FAILURE;
    bool ok = options_parse(&options, argv + 2, &err);
    if (!comm_open(&comm, options.timeout_s, &err))
        return EXIT_FAILURE;
    log_set_level(LOG_ERRORS);
    static struct crowd crowd;
    crowd.options = &options;
    crowd.prompts = argv[1];
    struct job_work work = {.prepare = prepare, .run = run, .context = &crowd};
    ok = comm_agree(comm, ok && job_run(&options.job, comm, &work, &err), &err);
    if (!ok)
        log_error("%s", err.message);
    for (struct member *m = crowd.members; m < crowd.members + crowd.n; m++) {
        npy_close(&m->logits_file);
        request_close(&m->request);
        id_list_close(&m->prompt);
    }
    comm_close(comm);
    return ok ? EXIT_SUCCESS : (int)err.kind;
}
