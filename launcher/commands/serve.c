/* serve: the OpenAI API over HTTP, from rank 0. The port is taken before anything slow happens. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/output.h"
#include "comm/stop.h"
#include "engine/start/model_text.h"
#include "launcher/commands.h"
#include "launcher/serving_layout.h"
#include "serve/http/listener.h"
#include "serve/http/server.h"
#include "serve/openai/tokenizer_info.h"
#include "serve/service.h"

struct serving {
    const struct options *options;
    struct access access;
    struct listener listener;
    struct atomic_file address_file;
    struct service service;
    struct server_settings settings;
};

/* Any user of the host can read a process's arguments, so each key is then wiped from them. */
static bool read_keys(struct access *access, const struct options *o, struct error *err)
{
    bool ok = true;
    for (int32_t i = 0; i < o->api_keys.n; i++) {
        char *key = (char *)o->api_keys.strings[i];
        ok = ok && access_add_keys(access, key, "--api-key", err);
        memset(key, '*', strlen(key));
    }
    return ok;
}

/* Removes any address that an earlier job left, which would send clients astray. */
static bool open_address_file(struct atomic_file *file, const char *path, struct error *err)
{
    if (!atomic_file_open(file, path, err))
        return false;
    if (file->temp_path)
        unlink(file->path);
    return true;
}

/* Removes the address, or clients would send their keys and prompts to whoever takes the port next.
 * A file that a later server has put in its place stays. */
static void close_address_file(struct atomic_file *file)
{
    struct stat own, found;
    if (file->path && fstat(file->fd, &own) == 0 && stat(file->path, &found) == 0 &&
        own.st_dev == found.st_dev && own.st_ino == found.st_ino)
        unlink(file->path);
    atomic_file_close(file);
}

static bool take_port(struct serving *s, struct error *err)
{
    const struct options *o = s->options;
    const char *keys = getenv("TRELLIS_API_KEY");
    if (keys && s->access.n_keys == 0 && !access_add_keys(&s->access, keys, "TRELLIS_API_KEY", err))
        return false;
    for (int32_t i = 0; i < o->allowed_origins.n; i++)
        if (!access_add_origins(&s->access, o->allowed_origins.strings[i], err))
            return false;
    if (!listener_open(&s->listener, o->host ? o->host : "127.0.0.1", o->port, err))
        return false;
    if (!s->listener.is_loopback && s->access.n_keys == 0)
        log_warning("%s is open to the network without a key; set --api-key or TRELLIS_API_KEY",
                    s->listener.url);
    return !o->address_file || open_address_file(&s->address_file, o->address_file, err);
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct serving *s = context;
    if (!service_open(&s->service, limits, job, &s->options->service, err) ||
        !tokenizer_info_read(&s->service, &job->model, err))
        return false;
    log_set_level(LOG_ERRORS); /* the job's own tokenizer has given the warnings */
    bool ok = model_open_tokenizer(&s->settings.second_encoder, job->model.source, true, err);
    log_set_level(s->options->quiet ? LOG_WARNINGS : LOG_EVERYTHING);
    return ok;
}

static struct layout_choice choose_layout(const struct job *job, struct rank_room room,
                                          void *context)
{
    const struct serving *s = context;
    return serving_layout_choose(job, room, &s->options->service, 0);
}

static bool announce(struct serving *s, const struct job *job, struct error *err)
{
    const struct options *o = s->options;
    const char *url = s->listener.url;
    struct engine_stats stats = engine_stats(&job->engine);
    log_info("serving %s at %s: %d sequences at once, and a cache of %lld tokens",
             s->service.model_name, url, (int)stats.max_running,
             (long long)stats.n_pages * PAGE_TOKENS);
    char *line = string_format("%s\n", url);
    bool ok = !o->address_file ||
              (file_write(s->address_file.fd, o->address_file, line, strlen(line), err) &&
               atomic_file_publish(&s->address_file, err));
    free(line);
    return ok && (!o->json || output_json(json_pack("{s:o, s:O}", "url", json_from_name(url),
                                                    "ranks", job->ranks),
                                          err));
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct serving *s = context;
    struct server *server = NULL;
    bool ok = server_open(&server, &s->settings, &job->engine, err) && announce(s, job, err) &&
              server_run(server, err);
    server_close(server);
    return ok;
}

static void on_interrupt(int number)
{
    (void)number;
    raise(SIGTERM);
}

/* A server that is given a name does not tell its clients the paths of its host. */
static const char *name_root(const struct options *o)
{
    return o->service.model_name && path_exists(o->job.model.name) ? o->service.model_name
                                                                   : o->job.model.name;
}

bool command_serve(const struct options *o, struct comm *comm, struct error *err)
{
    struct serving s = {.options = o,
                        .settings = {.service = &s.service,
                                     .listener = &s.listener,
                                     .access = &s.access,
                                     .model_root = name_root(o),
                                     .max_body_bytes = (size_t)o->max_body_mb << 20,
                                     .max_queue = o->max_queue,
                                     .client_timeout_s = o->client_timeout_s,
                                     .rank_timeout_s = o->timeout_s}};
    struct job_work work = {SERVICE_TEXT_USES, .prepare = prepare, .run = run, .context = &s,
                            .choose_layout = choose_layout};
    comm_relay_stops(comm);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART},
              NULL);
    bool ok =
        read_keys(&s.access, o, err) && (comm_self(comm)->world_rank != 0 || take_port(&s, err));
    ok = comm_agree(comm, ok, err) && job_run(&o->job, comm, &work, err);
    tokenizer_close(s.settings.second_encoder);
    service_close(&s.service);
    close_address_file(&s.address_file);
    access_close(&s.access);
    listener_close(&s.listener);
    return ok;
}
