/* The command line. docs/reference/commands.md describes every flag. */
#ifndef TRELLIS_LAUNCHER_OPTIONS_H
#define TRELLIS_LAUNCHER_OPTIONS_H

#include <stdint.h>

#include "base/error.h"
#include "calibrate/calibrate.h"
#include "dit/settings.h"
#include "dit/source/source.h"
#include "perf/bench/bench.h"
#include "perf/estimate/cluster.h"
#include "serve/service.h"

enum { MAX_REPEATS = 32 };

/* A command takes the flags of the groups that it lists. */
enum flag_group {
    FLAGS_ALWAYS = 1 << 0,
    FLAGS_PROMPT = 1 << 1,
    FLAGS_GENERATE = 1 << 2,
    FLAGS_WINDOWS = 1 << 3,
    FLAGS_PACK = 1 << 4,
    FLAGS_PLAN = 1 << 5,
    FLAGS_BENCH = 1 << 6,
    FLAGS_LAYOUT = 1 << 7,
    FLAGS_SOURCE = 1 << 8,
    FLAGS_CALIBRATE = 1 << 9,
    FLAGS_CACHE = 1 << 10,
    FLAGS_DENOISE = 1 << 11,
    FLAGS_DIT = 1 << 12,
    FLAGS_REQUESTS = 1 << 13,
    FLAGS_BATCH = 1 << 14,
    FLAGS_SERVE = 1 << 15,
    FLAGS_WORKLOAD = 1 << 16,
    FLAGS_PROFILE = 1 << 17,
    FLAGS_DOCTOR = 1 << 18,
    FLAGS_SAMPLING = 1 << 19,
    FLAGS_CONFIG = 1 << 20,
    FLAGS_STEPS = 1 << 21,
    FLAGS_MODEL = FLAGS_LAYOUT | FLAGS_CACHE | FLAGS_SOURCE | FLAGS_CONFIG,
};

/* The values of a flag that may be repeated. */
struct text_list {
    const char *strings[MAX_REPEATS];
    int32_t n;
};

/* Strings point into argv. Where a comment gives no default, 0 or NULL means "not given". */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is one, ordered for reading */
struct options {
    const struct command *command;
    struct job_settings job;
    const char *out;
    bool help, version, json, quiet;

    const char *prompt, *prompt_file, *prompt_ids;
    bool no_bos, chat;
    const char *system, *messages;

    int32_t max_tokens;
    bool has_max_tokens;
    double temperature, top_p, min_p; /* -1 when not given, as is top_k */
    int32_t top_k;
    int64_t seed;
    struct text_list stop;
    bool ignore_eos, echo;
    const char *logits_out;
    const char *json_schema, *response_format, *structured_outputs;

    struct window_settings windows;
    struct calibration_settings calibration;

    struct denoise_settings denoise;
    struct dit_options dit;

    struct service_settings service;
    bool auto_tool_choice; /* always on, and taken only for the sake of vLLM's command lines */
    const char *input, *output, *part;
    double drain_s;
    const char *host, *address_file;
    struct text_list api_keys, allowed_origins;
    int32_t port, max_body_mb, max_queue;
    double client_timeout_s;

    int32_t bits, shard_mb; /* bits is 0 unless given */
    bool overwrite;

    struct cluster_settings cluster;
    struct workload workload;
    struct bench_settings bench;
    const char *hardware_out;
    bool profile;

    double timeout_s;
};

/* `words` are the arguments after the program's name, and end with NULL. */
MUST_CHECK bool options_parse(struct options *o, char **words, struct error *err);

/* Prints the command's flags, or the list of commands, to standard output. */
void options_print_help(const struct command *command);

/* Sampling is greedy unless a flag asks otherwise. The model's settings are not used. */
struct sampling sampling_of_flags(const struct options *o);

/* Sampling is greedy unless the model sets do_sample or a flag asks otherwise. Borrows from `g`. */
struct sampling sampling_over_model(const struct generation_config *g, const struct options *o);

#endif
