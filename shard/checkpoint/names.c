#include "shard/checkpoint/names.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "arch/family.h"
#include "base/buffer.h"
#include "base/range.h"
#include "shard/model_files.h"

/* torch.compile, DistributedDataParallel, FSDP, activation checkpointing, PEFT and TRL each hold
 * the module that they wrap as a member, whose name then shows in the state_dict(). Some quantisers
 * put Gemma 4's experts inside "moe.". Only the first part of an entry is taken off. */
static const char *const WRAPPERS[] = {
    "_orig_mod.",   "module.",     "_fsdp_wrapped_module.", "_checkpoint_wrapped_module.",
    "base_model.",  "base_layer.", "pretrained_model.",     "model.",
    "moe.experts.",
};

const char *name_after(const char *name, const char *prefix)
{
    return name && strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

const char *name_in_layer(long *layer, const char *name)
{
    const char *number = name_after(name, "model.layers.");
    char *rest = NULL;
    if (number && isdigit((unsigned char)*number))
        *layer = strtol(number, &rest, 10);
    return name_after(rest, ".");
}

static bool is_wrapper(const char *part)
{
    for (int32_t i = 0; i < COUNT_OF(WRAPPERS); i++)
        if (name_after(part, WRAPPERS[i]))
            return true;
    return false;
}

/* "model." is taken off like a wrapper and put back, as a model saved without its head lacks it. */
char *checkpoint_plain_name(const char *stored_name, const struct model_config *config)
{
    const struct family *family = family_find(config->model_type);
    const char *part = stored_name, *renamed = family->renamed.stored;
    struct buffer name = {0};
    for (const char *dot; (dot = strchr(part, '.')); part = dot + 1)
        if (renamed && name_after(part, renamed))
            buffer_format(&name, "%s", family->renamed.ours);
        else if (!is_wrapper(part))
            buffer_append(&name, part, (size_t)(dot + 1 - part));
    buffer_format(&name, "%s", part);
    char *plain =
        string_format("%s%s", name_after(name.data, "lm_head.") ? "" : "model.", name.data);
    buffer_close(&name);
    return plain;
}

/* The config gives the shapes, and we narrow activations and the cache in our own way. */
static bool is_quantizer_setting(const char *name)
{
    static const char *const endings[] = {
        ".weight_shape",       "_proj_shape",       ".input_scale",     ".input_scale_ub",
        ".input_global_scale", ".input_zero_point", "activation_scale", ".self_attn.q_scale",
        ".k_proj.k_bias",      ".v_proj.v_bias"};
    for (int32_t i = 0; i < COUNT_OF(endings); i++)
        if (name_ends_with(name, endings[i]))
            return true;
    return false;
}

/* RoPE's tables, which we compute, the value head that TRL trains beside the model's own, the
 * parts of a multimodal model that text never passes through, and multi-token prediction. */
bool checkpoint_is_harmless(const char *name, const struct model_config *config)
{
    for (const char *const *module = family_find(config->model_type)->other_modules; *module;
         module++)
        if (name_after(name, *module))
            return true;
    if (name_after(name, "model.mtp."))
        return true;
    static const char *const suffixes[] = {
        ".rotary_emb.inv_freq",   ".rotary_emb.original_inv_freq", ".rotary_emb.cos_cached",
        ".rotary_emb.sin_cached", ".v_head.summary.weight",        ".v_head.summary.bias"};
    for (int32_t i = 0; i < COUNT_OF(suffixes); i++)
        if (name_ends_with(name, suffixes[i]))
            return true;
    return config->scheme.method != METHOD_NONE && is_quantizer_setting(name);
}

const char *checkpoint_stray_cause(const char *name)
{
    static const char *const adapter_parts[] = {".lora_", ".ia3_", ".modules_to_save.",
                                                ".original_module.", ".token_adapter."};
    for (int32_t i = 0; i < COUNT_OF(adapter_parts); i++)
        if (strstr(name, adapter_parts[i]))
            return "belongs to a PEFT adapter that is not merged; save what the model's "
                   "merge_and_unload() returns";
    if (name_after(name, "model.score.") || name_after(name, "model.qa_outputs."))
        return "is the head of a classifier or reward model, which is not supported; use a model "
               "saved for causal generation";
    if (strstr(name, ".attention.wq.") || strstr(name, ".attention.wk.") ||
        name_after(name, "model.tok_embeddings."))
        return "is a name of Meta's or Mistral's own layout, which is not supported; use the "
               "model's release for transformers";
    return NULL;
}
