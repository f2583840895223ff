#include "shard/checkpoint/names.h"

#include <string.h>

#include "base/buffer.h"
#include "base/range.h"
#include "shard/model_files.h"

/* torch.compile, DistributedDataParallel, FSDP, activation checkpointing, PEFT and TRL each hold
 * the module that they wrap as a member, whose name then shows in the state_dict(). */
static const char *const WRAPPERS[] = {
    "_orig_mod.",  "module.",     "_fsdp_wrapped_module.", "_checkpoint_wrapped_module.",
    "base_model.", "base_layer.", "pretrained_model.",     "model.",
};

static bool starts_with(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

static bool is_wrapper(const char *part)
{
    for (int32_t i = 0; i < COUNT_OF(WRAPPERS); i++)
        if (starts_with(part, WRAPPERS[i]))
            return true;
    return false;
}

/* "model." is taken off like a wrapper and put back, as a model saved without its head lacks it. */
char *checkpoint_plain_name(const char *stored_name, const struct model_config *config)
{
    const char *part = stored_name;
    while (is_wrapper(part))
        part = strchr(part, '.') + 1;
    struct buffer name = {0};
    buffer_format(&name, "%s", starts_with(part, "lm_head.") ? "" : "model.");
    for (const char *dot; (dot = strchr(part, '.')); part = dot + 1)
        if (config->experts.mixtral_names && starts_with(part, "mlp."))
            buffer_format(&name, "block_sparse_moe.");
        else if (!is_wrapper(part))
            buffer_append(&name, part, (size_t)(dot + 1 - part));
    buffer_format(&name, "%s", part);
    return name.data;
}

/* RoPE's tables, which we compute, and the value head that TRL trains beside the model's own. */
bool checkpoint_is_harmless(const char *name)
{
    static const char *const suffixes[] = {
        ".rotary_emb.inv_freq",   ".rotary_emb.original_inv_freq", ".rotary_emb.cos_cached",
        ".rotary_emb.sin_cached", ".v_head.summary.weight",        ".v_head.summary.bias"};
    for (int32_t i = 0; i < COUNT_OF(suffixes); i++)
        if (name_ends_with(name, suffixes[i]))
            return true;
    return false;
}

const char *checkpoint_stray_cause(const char *name)
{
    static const char *const adapter_parts[] = {".lora_", ".ia3_", ".modules_to_save.",
                                                ".original_module.", ".token_adapter."};
    for (int32_t i = 0; i < COUNT_OF(adapter_parts); i++)
        if (strstr(name, adapter_parts[i]))
            return "belongs to a PEFT adapter that is not merged; save what the model's "
                   "merge_and_unload() returns";
    if (starts_with(name, "model.score.") || starts_with(name, "model.qa_outputs."))
        return "is the head of a classifier or reward model, which is not supported; use a model "
               "saved for causal generation";
    if (strstr(name, ".attention.wq.") || strstr(name, ".attention.wk.") ||
        starts_with(name, "model.tok_embeddings."))
        return "is a name of Meta's or Mistral's own layout, which is not supported; use the "
               "model's release for transformers";
    return NULL;
}
