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
    {"--max-tokens", FLAGS_CALIBRATE, INT32, AT(calibration_tokens), "N",
     "The most tokens of the text to use (65536)", 2, INT32_MAX},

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
    {"--kv-cache-dtype", FLAGS_LAYOUT, CHOICE, AT(kv_cache), "TYPE",
     "auto, fp8, bf16 or f16 (the model's 16-bit type)", .choices = kv_types},
    {"--kv-scales", FLAGS_LAYOUT, TEXT, AT(kv_scales), "FILE", "Scales for the cache; implies fp8",
     .alias = "--quantization-param-path"},
    {"--max-model-len", FLAGS_LAYOUT, INT32, AT(max_model_len), "N",
     "The context length (the model's)", 1, MAX_POSITIONS},
    {"--max-num-seqs", FLAGS_LAYOUT, INT32, AT(max_num_seqs), "N", "The most sequences at once",
     1, MAX_SEQS},
    {"--max-num-batched-tokens", FLAGS_LAYOUT, INT32, AT(max_num_batched_tokens), "N",
     "The most tokens in a step (512, or 2048 on GPUs; a quarter in a pipeline)", 1, 1 << 20},
    {"--timeout", FLAGS_LAYOUT, REAL, AT(timeout_s), "SECONDS",
     "How long a rank waits for a silent peer (300)", 1e-3, 1e9},

    {"--load-format", FLAGS_SOURCE, CHOICE, AT(dummy_weights), "auto|dummy",
     "dummy makes random weights from the config alone", .choices = load_formats},

    {"--json", FLAGS_ALWAYS, SWITCH, AT(json), NULL, "Print the result as one JSON object"},
    {"--quiet", FLAGS_ALWAYS, SWITCH, AT(quiet), NULL, "Log only warnings and errors", .alias = "-q"},
    {"--help", FLAGS_ALWAYS, SWITCH, AT(help), NULL, "Print this text", .alias = "-h"},
    {"--version", FLAGS_ALWAYS, SWITCH, AT(version), NULL, "Print the versions"},
    {0},
};
/* clang-format on */
