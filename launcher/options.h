/* The command line. docs/reference/commands.md describes every flag. */
#ifndef TRELLIS_LAUNCHER_OPTIONS_H
#define TRELLIS_LAUNCHER_OPTIONS_H

#include <stdint.h>

#include "base/error.h"
#include "shard/plan.h"

enum { MAX_REPEATS = 32, MAX_RANKS = 1 << 16 };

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
    FLAGS_MODEL = FLAGS_LAYOUT | FLAGS_CACHE | FLAGS_SOURCE | FLAGS_CONFIG,
};

enum device_choice { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA };
enum kv_choice { KV_AUTO, KV_FP8, KV_BF16, KV_F16 };
enum latent_choice { LATENT_AUTO, LATENT_16_BIT, LATENT_FP8, LATENT_MIXED };

/* The values of a flag that may be repeated. */
struct text_list {
    const char *strings[MAX_REPEATS];
    int32_t n;
};

/* Strings point into argv. Where a comment gives no default, 0 or NULL means "not given". */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is one, ordered for reading */
struct options {
    const struct command *command;
    const char *model, *out;
    bool help, version, json, quiet;

    const char *prompt, *prompt_file, *prompt_ids;
    bool no_bos, chat;
    const char *system, *messages, *chat_template;

    int32_t max_tokens;
    bool has_max_tokens;
    double temperature, top_p, min_p; /* -1 when not given, as is top_k */
    int32_t top_k;
    int64_t seed;
    struct text_list stop;
    bool ignore_eos, echo;
    int32_t no_generation_config;
    const char *logits_out;

    const char *text;
    int32_t context, max_windows;

    const char *kv_scales_out;
    int32_t one_scale, calibration_tokens;
    const char *low_rank_out, *ranks_from;
    double keep_k, keep_v;
    int32_t v_group_heads;
    int32_t latent_type; /* enum latent_choice */
    int32_t plain_svd;

    const char *cond, *noise, *output, *method;
    int32_t steps;
    double cfg_scale, t_start, latent_mean, latent_std;
    int32_t exact_frequencies;
    int32_t n_heads;
    const char *byte_layout;

    bool no_prefix_cache;
    int32_t kv_cache_tokens;
    const char *input, *part;
    double drain_s;
    const char *host, *served_model_name, *address_file;
    struct text_list api_keys, allowed_origins;
    int32_t port, max_body_mb, max_queue;
    double client_timeout_s;

    int32_t bits, shard_mb;
    bool overwrite;

    int32_t n_ranks, ranks_per_host;
    double rank_memory_gib;
    const char *hardware, *hardware_out;

    int32_t prefill, decode, seqs, depth, repeats, warm_up;
    const char *by_position, *compare, *plot;
    bool scaling, profile;
    const char *layouts;

    struct layout layout;
    int32_t device;       /* enum device_choice */
    int32_t transport;    /* enum transport */
    int32_t quantization; /* enum quantization */
    int32_t kv_cache;     /* enum kv_choice */
    int32_t dummy_weights;
    bool ignores_unsupported;
    int32_t n_threads;
    const char *cpu_isa, *kv_scales, *kv_low_rank, *kv_profile;
    int32_t max_model_len, max_num_seqs, max_num_batched_tokens;
    bool no_cuda_graphs, allow_mixed_gpus;
    double gpu_memory_utilization;
    double timeout_s;
};

/* `words` are the arguments after the program's name, and end with NULL. */
MUST_CHECK bool options_parse(struct options *o, char **words, struct error *err);

/* To standard output: the command's flags, or the list of commands. */
void options_print_help(const struct command *command);

#endif
