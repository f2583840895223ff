/* What the settings that transformers gives to a tokenizer's class change in its tokenizer.json.
 *
 * transformers 5 builds a class's steps afresh, and so forgets those that the model was trained
 * with. Here a setting that the config states outranks the file, and the file decides the rest. */
#include "text/tokenizer/open.h"

/* These patterns belong to the classes, so a model's files need not hold them. */
#define BLANKS "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
static const char qwen2_words[] = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|" LEAD "\\p{L}+|\\p{N}|"
                                  " ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" BLANKS;
static const char tekken_words[] = LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}|"
                                              " ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" BLANKS;

static json_t *split_step(const char *regex)
{
    return json_pack("{s:s, s:{s:s}, s:s}", "type", "Split", "pattern", "Regex", regex, "behavior",
                     "Isolated");
}

json_t *space_mark_decoder(bool has_prefix)
{
    return json_pack("{s:s, s:[{s:s, s:{s:s}, s:s}, {s:s}, {s:s}, {s:s, s:s, s:i, s:i}]}", "type",
                     "Sequence", "decoders", "type", "Replace", "pattern", "String", SPACE_MARK,
                     "content", " ", "type", "ByteFallback", "type", "Fuse", "type", "Strip",
                     "content", " ", "start", has_prefix, "stop", 0);
}

/* What a file does with spaces, if it does nothing else before merging. */
struct marking {
    bool marks_spaces, has_prepend;
    enum prepend_scheme scheme;
};

static bool read_marking(void *section, const char *type, const json_t *step, struct error *err)
{
    struct marking *marking = section;
    if (strcmp(type, "Prepend") == 0) {
        marking->scheme = PREPEND_ALWAYS;
        marking->has_prepend = true;
        return json_is_text(json_member(step, "prepend"), SPACE_MARK);
    }
    marking->marks_spaces = true;
    if (strcmp(type, "Metaspace") == 0)
        return json_is_text(json_member(step, "replacement"), SPACE_MARK) &&
               step_get_prepend_scheme(&marking->scheme, step, err);
    return strcmp(type, "Replace") == 0 &&
           json_is_text(json_member(json_member(step, "pattern"), "String"), " ") &&
           json_is_text(json_member(step, "content"), SPACE_MARK);
}

static void set_space_marks(json_t *file, const json_t *legacy, const json_t *add_prefix_space)
{
    struct marking own = {.scheme = PREPEND_NEVER};
    struct error other_steps = {0};
    if (!steps_read(&own, read_marking, file, "normalizer", "normalizers", &other_steps) ||
        !steps_read(&own, read_marking, file, "pre_tokenizer", "pretokenizers", &other_steps) ||
        !own.marks_spaces)
        return;
    bool adds = add_prefix_space ? json_is_true(add_prefix_space) : own.scheme != PREPEND_NEVER;
    bool always = legacy ? json_is_true(legacy) : own.scheme == PREPEND_ALWAYS;
    const char *scheme = !adds ? "never" : always ? "always" : "first";
    json_object_del(file, "normalizer");
    json_object_set_new(file, "pre_tokenizer",
                        json_pack("{s:s, s:s, s:s, s:b, s:b}", "type", "Metaspace", "replacement",
                                  SPACE_MARK, "prepend_scheme", scheme, "split", false,
                                  KEEPS_LEADING_SPACE, own.has_prepend));
    json_object_set_new(file, "decoder", space_mark_decoder(adds));
}

/* Gives the file a copy of its pre-tokeniser, and returns the first step of this type in it. */
static json_t *step_to_change(json_t *file, const char *type)
{
    json_t *section = json_deep_copy(json_member(file, "pre_tokenizer")), *step = NULL;
    json_object_set_new(file, "pre_tokenizer", section);
    size_t i = 0;
    json_array_foreach (json_member(section, "pretokenizers"), i, step)
        if (json_is_text(json_member(step, "type"), type))
            return step;
    return json_is_text(json_member(section, "type"), type) ? section : NULL;
}

void tokenizer_class_apply(json_t *file, const struct tokenizer_config *config)
{
    json_t *legacy = json_member(config->settings, "legacy");
    json_t *add_prefix_space = json_member(config->settings, "add_prefix_space");
    switch (config->kind) {
    case CLASS_LLAMA:
        set_space_marks(file, legacy, add_prefix_space);
        break;
    case CLASS_QWEN2:
    case CLASS_GPT2:
        if (add_prefix_space)
            json_object_set(step_to_change(file, "ByteLevel"), "add_prefix_space",
                            add_prefix_space);
        break;
    case CLASS_MISTRAL:
        if (json_is_true(json_member(config->settings, "fix_mistral_regex")))
            json_object_update_new(step_to_change(file, "Split"), split_step(tekken_words));
        break;
    case CLASS_GENERIC:
        break;
    }
}

json_t *tokenizer_class_steps(const struct tokenizer_config *config)
{
    bool is_qwen2 = config->kind == CLASS_QWEN2;
    if (!is_qwen2 && config->kind != CLASS_GPT2)
        return NULL;
    json_t *normalizer = is_qwen2 ? json_pack("{s:s}", "type", "NFC") : NULL;
    return json_pack("{s:o*, s:{s:s, s:[o*, {s:s, s:b, s:b}]}, s:{s:s}}", "normalizer", normalizer,
                     "pre_tokenizer", "type", "Sequence", "pretokenizers",
                     is_qwen2 ? split_step(qwen2_words) : NULL, "type", "ByteLevel",
                     "add_prefix_space", false, "use_regex", !is_qwen2, "decoder", "type",
                     "ByteLevel");
}

const char *tokenizer_class_token(const struct tokenizer_config *config, const char *key)
{
    bool is_bos = strcmp(key, "bos_token") == 0, is_eos = strcmp(key, "eos_token") == 0;
    if (config->kind == CLASS_LLAMA)
        return is_bos ? "<s>" : is_eos ? "</s>" : "<unk>";
    bool has_it = config->kind == CLASS_GPT2 || (config->kind == CLASS_QWEN2 && !is_bos);
    return has_it ? "<|endoftext|>" : NULL;
}
