#include "launcher/flags.h"

#include "comm/transport.h"
#include "shard/source.h"

enum { MAX_SEQS = 1 << 16 };

const struct options default_options = {
    .max_tokens = 128,
    .temperature = -1,
    .top_p = -1,
    .top_k = -1,
    .calibration_tokens = 65536,
    .steps = 20,
    .cfg_scale = 3,
    .t_start = 1e-4,
    .latent_mean = 0.0661,
    .latent_std = 1.6464,
    .bits = 8,
    .shard_mb = 512,
    .prefill = 512,
    .decode = 128,
    .seqs = 1,
    .repeats = 5,
    .gpu_memory_utilization = 0.9,
    .timeout_s = 300,
};

static const struct choice bits[] = {{"8", 8}, {"16", 16}, {0}};
static const struct choice devices[] = {
    {"auto", DEVICE_AUTO}, {"cpu", DEVICE_CPU}, {"cuda", DEVICE_CUDA}, {0}};
static const struct choice transports[] = {{"auto", TRANSPORT_AUTO},
                                           {"nccl", TRANSPORT_NCCL},
                                           {"shm", TRANSPORT_SHM},
                                           {"mpi", TRANSPORT_MPI},
                                           {0}};
static const struct choice quantizations[] = {
    {"none", QUANTIZE_NONE}, {"int8", QUANTIZE_INT8}, {0}};
static const struct choice kv_types[] = {
    {"auto", KV_AUTO},     {"fp8", KV_FP8}, {"fp8_e4m3", KV_FP8}, {"bf16", KV_BF16},
    {"bfloat16", KV_BF16}, {"f16", KV_F16}, {"float16", KV_F16},  {0}};
static const struct choice scale_forms[] = {{"separate", false}, {"single", true}, {0}};
static const struct choice latent_types[] = {{"auto", LATENT_AUTO},
                                             {"16", LATENT_16_BIT},
                                             {"fp8", LATENT_FP8},
                                             {"mixed", LATENT_MIXED},
                                             {0}};
static const struct choice factor_methods[] = {{"weighted", false}, {"svd", true}, {0}};
static const struct choice frequencies[] = {{"stored", false}, {"exact", true}, {0}};
static const struct choice load_formats[] = {{"auto", false}, {"dummy", true}, {0}};

#define AT(field) .offset = offsetof(struct options, field)

/* clang-format off */
const struct flag flags[] = {
    {"--prompt", FLAGS_PROMPT, TEXT, AT(prompt), "TEXT", "The prompt"},
    {"--prompt-file", FLAGS_PROMPT, TEXT, AT(prompt_file), "FILE",
     "The prompt, from a file; - is standard input"},
    {"--prompt-ids", FLAGS_PROMPT, TEXT, AT(prompt_ids), "1,2,3",
     "The prompt as token ids, to which nothing is added"},
    {"--no-bos", FLAGS_PROMPT, SWITCH, AT(no_bos), NULL, "Add no special tokens to a text"},
    {"--chat", FLAGS_PROMPT, SWITCH, AT(chat), NULL, "Send the prompt as a user's message"},
    {"--system", FLAGS_PROMPT, TEXT, AT(system), "TEXT", "A system message; implies --chat"},
    {"--messages", FLAGS_PROMPT, TEXT, AT(messages), "FILE",
     "A conversation as a JSON array, in place of a prompt"},
    {"--chat-template", FLAGS_PROMPT, TEXT, AT(chat_template), "FILE",
     "A Jinja template (the model's); implies --chat"},

    {"--max-tokens", FLAGS_GENERATE, INT32, AT(max_tokens), "N",
     "The most tokens to generate (128)", 0, INT32_MAX},
    {"--temperature", FLAGS_GENERATE, REAL, AT(temperature), "X",
     "0 is greedy (the model's own setting, else 0)", 0, 1e6},
    {"--top-p", FLAGS_GENERATE, REAL, AT(top_p), "X",
     "Sample from the likeliest tokens with this much probability", 1e-9, 1},
    {"--top-k", FLAGS_GENERATE, INT32, AT(top_k), "N",
     "Sample from this many of the likeliest tokens; 0 is all", 0, INT32_MAX},
    {"--seed", FLAGS_GENERATE, INT64, AT(seed), "N", "The seed for sampling (0)", -0x1p63, 0x1p63},
    {"--stop", FLAGS_GENERATE, STOPS, AT(stop), "TEXT", "End before this text; may be repeated"},
    {"--ignore-eos", FLAGS_GENERATE, SWITCH, AT(ignore_eos), NULL, "Go on past the stop tokens"},
    {"--echo", FLAGS_GENERATE, SWITCH, AT(echo), NULL, "Print the prompt before its continuation"},
    {"--logits-out", FLAGS_GENERATE, TEXT, AT(logits_out), "FILE",
     "Write the logits of every token fed, as .npy"},

    {"--text", FLAGS_WINDOWS, TEXT, AT(text), "FILE", "The text; - is standard input"},
    {"--context", FLAGS_WINDOWS, INT32, AT(context), "N",
     "Tokens in a window (1024, or the model's context if less)", 2, MAX_POSITIONS},
    {"--max-windows", FLAGS_WINDOWS, INT32, AT(max_windows), "N",
     "Take only the first windows", 1, INT32_MAX},

    {"--kv-scales-out", FLAGS_CALIBRATE, TEXT, AT(kv_scales_out), "FILE",
     "Where to write fp8 scales"},
    {"--kv-scales-format", FLAGS_CALIBRATE, CHOICE, AT(one_scale), "FORM",
     "separate for K and V, or single as vLLM and SGLang read", .choices = scale_forms},
    {"--low-rank-out", FLAGS_CALIBRATE, TEXT, AT(low_rank_out), "FILE",
     "Where to write a low-rank profile; its factors go beside it"},
    {"--keep-k", FLAGS_CALIBRATE, REAL, AT(keep_k), "X",
     "The share of the keys' width to keep; 1 is dense (0.5)", 1e-6, 1},
    {"--keep-v", FLAGS_CALIBRATE, REAL, AT(keep_v), "X", "Likewise for values (1)", 1e-6, 1},
    {"--v-group-heads", FLAGS_CALIBRATE, INT32, AT(v_group_heads), "N",
     "KV heads whose values share a latent (1)", 1, MAX_HEADS},
    {"--latent-dtype", FLAGS_CALIBRATE, CHOICE, AT(latent_type), "TYPE",
     "16, fp8 or mixed (fp8, or what --ranks-from lists)", .choices = latent_types},
    {"--ranks-from", FLAGS_CALIBRATE, TEXT, AT(ranks_from), "FILE",
     "Take the widths from this profile"},
    {"--low-rank-method", FLAGS_CALIBRATE, CHOICE, AT(plain_svd), "NAME",
     "weighted, or svd for a plain SVD of the weights", .choices = factor_methods},
    {"--max-tokens", FLAGS_CALIBRATE, INT32, AT(calibration_tokens), "N",
     "The most tokens of the text to use (65536)", 2, INT32_MAX},

    {"--cond", FLAGS_DENOISE, TEXT, AT(cond), "FILE",
     "The condition tokens, as .npy or FILE.safetensors:NAME"},
    {"--output", FLAGS_DENOISE, TEXT, AT(output), "FILE", "Where to write the latent, as .npy",
     .alias = "-o"},
    {"--noise", FLAGS_DENOISE, TEXT, AT(noise), "FILE", "The starting noise (made from --seed)"},
    {"--seed", FLAGS_DENOISE, INT64, AT(seed), "N", "The seed of the noise (0)", -0x1p63, 0x1p63},
    {"--method", FLAGS_DENOISE, TEXT, AT(method), "NAME", "euler, heun or heun_A (heun)"},
    {"--steps", FLAGS_DENOISE, INT32, AT(steps), "N", "Points on the time grid (20)", 2, 1 << 20},
    {"--cfg-scale", FLAGS_DENOISE, REAL, AT(cfg_scale), "X", "Guidance; 1 or less is none (3)",
     0, 1e6},
    {"--t-start", FLAGS_DENOISE, REAL, AT(t_start), "X", "The uniform grid's first time (1e-4)",
     0, 0.999},
    {"--latent-mean", FLAGS_DENOISE, REAL, AT(latent_mean), "X", "Added to the result (0.0661)",
     -1e30, 1e30},
    {"--latent-std", FLAGS_DENOISE, REAL, AT(latent_std), "X", "Multiplies the result (1.6464)",
     1e-30, 1e30},
    {"--frequencies", FLAGS_DENOISE, CHOICE, AT(exact_frequencies), "stored|exact",
     "The time embedding's: the model's f16, or recomputed in f32", .choices = frequencies},

    {"--heads", FLAGS_DIT, INT32, AT(n_heads), "N", "A DiT's attention heads (as stored, else 16)",
     1, MAX_HEADS},
    {"--layout", FLAGS_DIT, TEXT, AT(byte_layout), "NAME",
     "The byte order of a trellis-webgpu-pack (detected)"},

    {"--bits", FLAGS_PACK, CHOICE, AT(bits), "8|16", "Bits a weight (8)", .choices = bits},
    {"--shard-mb", FLAGS_PACK, INT32, AT(shard_mb), "N", "The size of a shard in MiB (512)",
     1, 1 << 20},
    {"--overwrite", FLAGS_PACK, SWITCH, AT(overwrite), NULL, "Replace a pack that is at OUT"},

    {"--ranks", FLAGS_PLAN, INT32, AT(n_ranks), "N", "The number of ranks", 1, MAX_RANKS},
    {"--ranks-per-host", FLAGS_PLAN, INT32, AT(ranks_per_host), "N",
     "How many share a host (all)", 1, MAX_RANKS},
    {"--rank-memory-gib", FLAGS_PLAN, REAL, AT(rank_memory_gib), "X",
     "A rank's memory (its share of what is free here)", 1e-6, 1e6},

    {"--prefill", FLAGS_BENCH, INT32, AT(prefill), "N", "Prompt tokens a sequence; 0 skips (512)",
     0, 1 << 24},
    {"--decode", FLAGS_BENCH, INT32, AT(decode), "N", "Decode steps; 0 skips (128)", 0, 1 << 24},
    {"--seqs", FLAGS_BENCH, INT32, AT(seqs), "N", "Sequences at once (1)", 1, MAX_SEQS},
    {"--depth", FLAGS_BENCH, INT32, AT(depth), "N", "Tokens already in the cache (0)", 0, 1 << 24},
    {"--repeats", FLAGS_BENCH, INT32, AT(repeats), "N", "Timed runs (5)", 1, 1000},
    {"--by-position", FLAGS_BENCH, TEXT, AT(by_position), "FILE",
     "Write decode attention's milliseconds at each position"},
    {"--compare", FLAGS_BENCH, TEXT, AT(compare), "FILE", "Read such a curve, and name its steps"},
    {"--plot", FLAGS_BENCH, TEXT, AT(plot), "FILE", "Draw the curves with gnuplot, as .png or .svg"},

    {"--tp", FLAGS_LAYOUT, INT32, AT(layout.tp), "N", "Ranks that share each layer (those of a host)",
     1, MAX_RANKS, .alias = "--tensor-parallel-size"},
    {"--pp", FLAGS_LAYOUT, INT32, AT(layout.pp), "N", "Pipeline stages (the rank count over --tp)",
     1, MAX_RANKS, .alias = "--pipeline-parallel-size"},
    {"--device", FLAGS_LAYOUT, CHOICE, AT(device), "auto|cpu|cuda", "The back end",
     .choices = devices},
    {"--threads", FLAGS_LAYOUT, INT32, AT(n_threads), "N", "Threads a rank (its share of the cores)",
     1, 1024},
    {"--cpu-isa", FLAGS_LAYOUT, TEXT, AT(cpu_isa), "NAME",
     "portable, avx2, avx512 or avx512-bf16 (the best there is)"},
    {"--transport", FLAGS_LAYOUT, CHOICE, AT(transport), "auto|nccl|shm|mpi",
     "How activations travel (NCCL between GPUs, else shm inside a host)", .choices = transports},
    {"--gpu-memory-utilization", FLAGS_LAYOUT, REAL, AT(gpu_memory_utilization), "X",
     "The share of a GPU's memory that the job may take (0.9)", 1e-9, 1},
    {"--no-cuda-graphs", FLAGS_LAYOUT, SWITCH, AT(no_cuda_graphs), NULL,
     "Launch decode steps kernel by kernel", .alias = "--enforce-eager"},
    {"--quantization", FLAGS_LAYOUT, CHOICE, AT(quantization), "int8",
     "Quantise a checkpoint while loading", .choices = quantizations},
    {"--timeout", FLAGS_LAYOUT, REAL, AT(timeout_s), "SECONDS",
     "How long a rank waits for a silent peer (300)", 1e-3, 1e9},

    {"--kv-cache-dtype", FLAGS_CACHE, CHOICE, AT(kv_cache), "TYPE",
     "auto, fp8, bf16 or f16 (the model's 16-bit type)", .choices = kv_types},
    {"--kv-scales", FLAGS_CACHE, TEXT, AT(kv_scales), "FILE", "Scales for the cache; implies fp8",
     .alias = "--quantization-param-path"},
    {"--kv-low-rank", FLAGS_CACHE, TEXT, AT(kv_low_rank), "FILE",
     "Cache latents, as this file of profiles says"},
    {"--kv-profile", FLAGS_CACHE, TEXT, AT(kv_profile), "NAME",
     "Which of its profiles (the active one)"},
    {"--max-model-len", FLAGS_CACHE, INT32, AT(max_model_len), "N",
     "The context length (the model's)", 1, MAX_POSITIONS},
    {"--max-num-seqs", FLAGS_CACHE, INT32, AT(max_num_seqs), "N", "The most sequences at once",
     1, MAX_SEQS},
    {"--max-num-batched-tokens", FLAGS_CACHE, INT32, AT(max_num_batched_tokens), "N",
     "The most tokens in a step (512, or 2048 on GPUs; a quarter in a pipeline)", 1, 1 << 20},

    {"--load-format", FLAGS_SOURCE, CHOICE, AT(dummy_weights), "auto|dummy",
     "dummy makes random weights from the config alone", .choices = load_formats},

    {"--json", FLAGS_ALWAYS, SWITCH, AT(json), NULL, "Print the result as one JSON object"},
    {"--quiet", FLAGS_ALWAYS, SWITCH, AT(quiet), NULL, "Log only warnings and errors", .alias = "-q"},
    {"--help", FLAGS_ALWAYS, SWITCH, AT(help), NULL, "Print this text", .alias = "-h"},
    {"--version", FLAGS_ALWAYS, SWITCH, AT(version), NULL, "Print the versions"},
    {0},
};
/* clang-format on */
