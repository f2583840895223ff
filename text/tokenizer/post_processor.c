#include "text/tokenizer/post_processor.h"

#include "text/tokenizer/steps.h"

enum { MAX_TEMPLATE_IDS = 256 };

struct reader {
    struct post_processor *post;
    int32_t n_ids;
    bool has_text; /* the template has reached the place of the text */
};

static bool read_special(struct reader *r, const json_t *item, const json_t *specials,
                         struct error *err)
{
    const char *name = "";
    if (!json_get_string(&name, item, "id", JSON_REQUIRED, err))
        return false;
    const json_t *ids = json_member(json_member(specials, name), "ids");
    if (!json_is_array(ids))
        return error_input(err, "\"special_tokens\" has no ids for %s",
                           json_brief(json_member(item, "id")).text);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        int64_t id = 0;
        if (!json_as_integer(&id, json_array_get(ids, i), 0, r->n_ids - 1))
            return error_input(err, "the id of %s is %s, but must be a whole number from 0 to %d",
                               json_brief(json_member(item, "id")).text,
                               json_brief(json_array_get(ids, i)).text, r->n_ids - 1);
        if (r->post->before.n + r->post->after.n == MAX_TEMPLATE_IDS)
            return error_input(err, "it adds more than the limit of %d ids", MAX_TEMPLATE_IDS);
        id_list_push(r->has_text ? &r->post->after : &r->post->before, (int32_t)id);
    }
    return true;
}

static bool read_template(struct reader *r, const json_t *json, struct error *err)
{
    static const char *const text_names[] = {"A", NULL};
    if (r->has_text)
        return error_input(err, "a second template is not supported");
    const json_t *items = NULL;
    bool ok = step_get_array(&items, json, "single", err);
    for (size_t i = 0; ok && i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        const json_t *special = json_member(item, "SpecialToken");
        const json_t *text = json_member(item, "Sequence");
        if (special) {
            ok = read_special(r, special, json_member(json, "special_tokens"), err);
        } else if (text && !r->has_text) {
            int32_t name = 0;
            ok = step_get_choice(&name, text, "id", text_names, JSON_REQUIRED, err);
            r->has_text = true;
        } else {
            ok = error_input(err, "\"single\" may hold special tokens and the text once, not %s",
                             json_brief(item).text);
        }
    }
    return ok && (r->has_text || error_input(err, "\"single\" has no place for the text"));
}

static bool read_step(void *section, const char *type, const json_t *json, struct error *err)
{
    if (strcmp(type, "TemplateProcessing") == 0)
        return read_template(section, json, err);
    if (strcmp(type, "ByteLevel") == 0)
        return true; /* it changes only offsets, which we do not report */
    return step_refuse("TemplateProcessing and ByteLevel", err);
}

bool post_processor_read(struct post_processor *post, const json_t *file, int32_t n_ids,
                         struct error *err)
{
    struct reader reader = {.post = post, .n_ids = n_ids};
    return steps_read(&reader, read_step, file, "post_processor", "processors", err);
}

bool post_processor_from_flags(struct post_processor *post, const struct tokenizer_config *config,
                               int32_t bos_id, int32_t eos_id, bool adds_bos_if_unset,
                               struct error *err)
{
    bool adds_bos = tokenizer_config_flag(config, "add_bos_token", adds_bos_if_unset);
    bool adds_eos = tokenizer_config_flag(config, "add_eos_token", false);
    const char *missing = adds_bos && bos_id < 0 ? "bos" : adds_eos && eos_id < 0 ? "eos" : NULL;
    if (missing)
        return error_input(err,
                           "\"add_%s_token\" is true in %s, but there is no such token; name it "
                           "there as \"%s_token\"",
                           missing, config->path, missing);
    if (adds_bos)
        id_list_push(&post->before, bos_id);
    if (adds_eos)
        id_list_push(&post->after, eos_id);
    return true;
}
