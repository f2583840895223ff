#include "text/tokenizer/steps.h"

struct walk {
    void *section;
    step_reader *read;
    const char *list_key;
    int32_t n_steps;
};

static bool walk_step(struct walk *walk, const json_t *step, struct error *err)
{
    if (!json_is_object(step))
        return error_input(err, "a step is %s, but must be an object", json_brief(step).text);
    const char *type = "";
    if (!json_get_string(&type, step, "type", JSON_REQUIRED, err))
        return false;
    if (strcmp(type, "Sequence") == 0) {
        const json_t *list = NULL;
        bool ok = step_get_array(&list, step, walk->list_key, err);
        for (size_t i = 0; ok && i < json_array_size(list); i++)
            ok = walk_step(walk, json_array_get(list, i), err);
        return ok;
    }
    if (walk->n_steps++ == MAX_STEPS)
        return error_input(err, "there are more than %d steps", MAX_STEPS);
    return walk->read(walk->section, type, step, err) ||
           error_prefix(err, "step %s", json_brief(json_member(step, "type")).text);
}

bool steps_read(void *section, step_reader *read, const json_t *file, const char *key,
                const char *list_key, struct error *err)
{
    const json_t *step = json_member(file, key);
    struct walk walk = {section, read, list_key, 0};
    return !step || walk_step(&walk, step, err) || error_prefix(err, "%s", key);
}

bool step_refuse(const char *supported, struct error *err)
{
    return error_input(err, "not supported; the supported steps are Sequence, %s; " RUN_ON_IDS,
                       supported);
}

bool step_get_text(struct span *out, const json_t *step, const char *key, struct error *err)
{
    const json_t *value = json_member(step, key);
    if (!json_is_string(value))
        return error_input(err, "\"%s\" is %s, but must be a string", key, json_brief(value).text);
    *out = span_of_json(value);
    return true;
}

bool step_get_character(struct span *out, const json_t *step, const char *key, struct error *err)
{
    return step_get_text(out, step, key, err) &&
           ((out->size > 0 && span_after(*out, 0) == out->size) ||
            error_input(err, "\"%s\" is %s, but must be one character", key,
                        span_brief(*out).text));
}

bool step_get_array(const json_t **out, const json_t *step, const char *key, struct error *err)
{
    *out = json_member(step, key);
    return json_is_array(*out) ||
           error_input(err, "\"%s\" is %s, but must be an array", key, json_brief(*out).text);
}

bool step_get_choice(int32_t *out, const json_t *step, const char *key, const char *const *names,
                     enum json_need need, struct error *err)
{
    const char *name = NULL;
    if (!json_get_string(&name, step, key, need, err))
        return false;
    if (!name)
        return true;
    for (int32_t i = 0; names[i]; i++)
        if (strcmp(name, names[i]) == 0) {
            *out = i;
            return true;
        }
    struct buffer list = {0};
    for (int32_t i = 0; names[i]; i++)
        buffer_format(&list, "%s%s", i ? ", " : "", names[i]);
    error_fill(err, ERROR_INPUT, "\"%s\" is %s, which is not supported; the choices are: %s", key,
               json_brief(json_member(step, key)).text, list.data);
    buffer_close(&list);
    return false;
}

bool step_get_prepend_scheme(enum prepend_scheme *out, const json_t *step, struct error *err)
{
    static const char *const names[] = {"always", "first", "never", NULL};
    bool add_prefix_space = true; /* all that older files have */
    int32_t scheme = PREPEND_ALWAYS;
    bool ok = json_get_bool(&add_prefix_space, step, "add_prefix_space", JSON_OPTIONAL, err) &&
              step_get_choice(&scheme, step, "prepend_scheme", names, JSON_OPTIONAL, err);
    *out = add_prefix_space ? (enum prepend_scheme)scheme : PREPEND_NEVER;
    return ok;
}

struct json_brief span_brief(struct span text)
{
    json_t *string = json_text(text.data, text.size);
    struct json_brief brief = json_brief(string);
    json_decref(string);
    return brief;
}
