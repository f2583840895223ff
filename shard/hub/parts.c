#include "shard/hub/parts.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"
#include "shard/checkpoint/files.h"
#include "shard/source.h"

/* A SPARE file is one that this command does not read. It is downloaded for the next, which may
 * run offline. */
enum demand { REQUIRED, OPTIONAL, SPARE };

struct walk {
    const struct hub_snapshot *snapshot;
    struct hub_gaps *gaps;
    struct error *err;
};

void hub_gaps_close(struct hub_gaps *gaps)
{
    buffer_close(&gaps->missing);
    buffer_close(&gaps->doubtful);
}

static void list_add(struct buffer *list, const char *item)
{
    enum { MAX_LIST_BYTES = 300 }; /* leaves room in a message for the remedy */
    if (list->size < MAX_LIST_BYTES)
        buffer_format(list, "%s%s", list->size > 0 ? ", " : "", item);
    else if (!name_ends_with(list->data, " and more"))
        buffer_format(list, " and more");
}

static bool refuse_absent(const struct walk *w, const char *name)
{
    return error_input(w->err,
                       "it has no %s at commit %s; name a whole model in the format of the "
                       "transformers library (GGUF is not supported)",
                       name, w->snapshot->commit.text);
}

static bool seek(enum hub_presence *found, const struct walk *w, const char *name,
                 enum demand demand)
{
    if (!hub_snapshot_obtain(found, w->snapshot, name, w->err))
        return false;
    if (*found == HUB_ABSENT && demand == REQUIRED)
        return refuse_absent(w, name);
    if (*found == HUB_UNKNOWN && demand != SPARE) {
        bool exists = demand == REQUIRED || w->snapshot->tree;
        list_add(exists ? &w->gaps->missing : &w->gaps->doubtful, name);
    }
    return true;
}

static bool want(const struct walk *w, const char *name, enum demand demand)
{
    enum hub_presence found;
    return seek(&found, w, name, demand);
}

static bool is_cached(const struct walk *w, const char *name)
{
    return hub_cache_has(w->snapshot->cache, w->snapshot->commit.text, name);
}

/* Of files that can each serve, the first that the model has counts, so those before it must be
 * known to be absent. *chosen is its place, n if the model has none, or -1 if the cache has none.
 */
static bool choose(int32_t *chosen, const struct walk *w, const char *const *names, int32_t n)
{
    const char *unknown = NULL;
    for (*chosen = 0; *chosen < n; ++*chosen) {
        enum hub_presence found;
        if (!seek(&found, w, names[*chosen], SPARE))
            return false;
        if (found == HUB_PRESENT)
            return !unknown || want(w, unknown, OPTIONAL);
        if (found == HUB_UNKNOWN && !unknown)
            unknown = names[*chosen];
    }
    *chosen = unknown ? -1 : n;
    return !unknown || want(w, unknown, REQUIRED);
}

/* A tokenizer_config.json that lists the added tokens takes the place of the two older files,
 * except that a chat template may get a token's name from the map. */
static bool want_token_lists(const struct walk *w, enum demand for_templates)
{
    char *path = string_format("%s/tokenizer_config.json", w->snapshot->folder);
    json_t *config = NULL;
    struct error ignored; /* whoever opens the tokenizer reports it */
    bool is_recent = json_read_file(&config, path, MAX_SMALL_FILE_BYTES, &ignored) &&
                     json_member(config, "added_tokens_decoder");
    json_decref(config);
    free(path);
    return want(w, "special_tokens_map.json", is_recent ? for_templates : OPTIONAL) &&
           want(w, "added_tokens.json", is_recent ? SPARE : OPTIONAL);
}

static bool want_vocabulary(const struct walk *w)
{
    enum { JSON, SENTENCEPIECE, MERGES, N_FORMS };
    static const char *const forms[N_FORMS] = {"tokenizer.json", "tokenizer.model", "vocab.json"};
    int32_t form;
    if (!choose(&form, w, forms, N_FORMS))
        return false;
    if (form == N_FORMS)
        return error_input(
            w->err, "it has no tokenizer.json, tokenizer.model or vocab.json, and other "
                    "kinds, such as tekken.json, are not supported; name a copy that has one");
    return (form != JSON || want(w, "tokenizer.model", SPARE)) &&
           (form != MERGES || want(w, "merges.txt", REQUIRED)) &&
           want(w, "tokenizer_config.json", OPTIONAL);
}

/* transformers never reads chat_template.json for a tokenizer, and takes the template for tools
 * from the hub's list of its folder, so it notes the absence of neither. We ask for the JSON file
 * first: a cache that has notes, but no word on that file, is as transformers left it. */
static bool want_templates(const struct walk *w, enum demand demand)
{
    static const char json_name[] = "chat_template.json";
    const struct hub_snapshot *s = w->snapshot;
    enum hub_presence json, jinja;
    if (!seek(&json, w, json_name, SPARE) || !seek(&jinja, w, "chat_template.jinja", demand))
        return false;
    if (json == HUB_UNKNOWN && !s->tree && hub_cache_has_notes(s->cache, s->commit.text))
        return true;
    return (json != HUB_UNKNOWN || jinja == HUB_PRESENT || want(w, json_name, demand)) &&
           want(w, TOOL_TEMPLATE_PLACE, demand);
}

static bool is_file_name(const json_t *value, const char *suffix)
{
    const char *name = json_string_value(value);
    return name && strlen(name) == json_string_length(value) && hub_is_safe_path(name) &&
           name_ends_with(name, suffix);
}

/* Fills `shards` with one key for each file. */
static bool list_shards(json_t *shards, const json_t *index, const char *index_file,
                        const struct weight_format *format, struct error *err)
{
    json_t *map = json_member(index, "weight_map"), *value = NULL;
    if (json_object_size(map) == 0)
        return error_input(err, "%s lists no tensors in a \"weight_map\"", index_file);
    const char *tensor = NULL;
    json_object_foreach (map, tensor, value) {
        if (!is_file_name(value, format->suffix))
            return error_input(err, "%s lists %s, which is not a %s file inside the model",
                               index_file, json_brief(value).text, format->name);
        json_object_set_new(shards, json_string_value(value), json_null());
    }
    return true;
}

static bool want_shards(const struct walk *w, const char *index_file,
                        const struct weight_format *format)
{
    char *path = string_format("%s/%s", w->snapshot->folder, index_file);
    json_t *index = NULL, *shards = json_object();
    bool ok = json_read_file(&index, path, MAX_SMALL_FILE_BYTES, w->err) &&
              list_shards(shards, index, index_file, format, w->err);
    for (void *at = json_object_iter(shards); ok && at; at = json_object_iter_next(shards, at))
        ok = want(w, json_object_iter_key(at), REQUIRED);
    json_decref(shards);
    json_decref(index);
    free(path);
    return ok;
}

static bool want_usual_weights(const struct walk *w)
{
    const char *names[2 * N_WEIGHT_FORMATS];
    for (int32_t i = 0; i < COUNT_OF(names); i++)
        names[i] =
            i % 2 == 0 ? weight_formats[i / 2].single_file : weight_formats[i / 2].index_file;
    int32_t chosen;
    if (!choose(&chosen, w, names, COUNT_OF(names)))
        return false;
    if (chosen == COUNT_OF(names))
        return error_input(
            w->err,
            "it has no weights as %s, %s or an index of either, and other kinds, "
            "such as GGUF, are not supported; name a copy or a revision that has them",
            weight_formats[0].single_file, weight_formats[1].single_file);
    return chosen < 0 || chosen % 2 == 0 ||
           want_shards(w, names[chosen], &weight_formats[chosen / 2]);
}

static bool want_named_weights(const struct walk *w, const char *name)
{
    if (!hub_is_safe_path(name))
        return error_input(w->err, "config.json names its weights with characters that are not "
                                   "supported on the hub; download the model, and name its folder");
    bool is_index = name_ends_with(name, ".index.json");
    return want(w, name, REQUIRED) &&
           (!is_index || !is_cached(w, name) || want_shards(w, name, &weight_formats[0]));
}

static bool want_weights(const struct walk *w)
{
    char *named = NULL;
    bool ok = checkpoint_named_file(&named, &(struct model_files){w->snapshot->folder}, w->err) &&
              (named ? want_named_weights(w, named) : want_usual_weights(w));
    free(named);
    return ok;
}

/* transformers looks for an adapter only when PEFT is installed, and otherwise runs the weights
 * as they are. So does a run that cannot ask, unless the cache shows that there is one. */
static bool check_no_adapter(const struct walk *w)
{
    enum hub_presence found;
    if (!seek(&found, w, ADAPTER_CONFIG_FILE, SPARE))
        return false;
    return (found != HUB_PRESENT && !json_object_get(w->snapshot->tree, ADAPTER_CONFIG_FILE)) ||
           error_input(w->err,
                       "it has " ADAPTER_CONFIG_FILE ", and adapters are not applied; load it "
                       "with PEFT and save what merge_and_unload() returns in a new folder, or, if "
                       "it also has whole weights, download it to a folder without that file");
}

/* The config names the tokenizer's class too. */
static bool want_config(const struct walk *w, unsigned needs)
{
    if (!(needs & HUB_CONFIG))
        return want(w, "config.json", OPTIONAL);
    enum hub_presence found;
    return seek(&found, w, "config.json", SPARE) &&
           ((found != HUB_ABSENT && !(needs & HUB_WEIGHTS)) || check_no_adapter(w)) &&
           want(w, "config.json", REQUIRED) && want(w, "generation_config.json", OPTIONAL);
}

static bool passes(const struct walk *w, const struct hub_check *check, enum hub_need arrived)
{
    return !check || check->accepts(w->snapshot->folder, arrived, check->context, w->err);
}

bool hub_parts_obtain(struct hub_gaps *gaps, const struct hub_snapshot *snapshot, unsigned needs,
                      const struct hub_check *check, struct error *err)
{
    const struct walk *w = &(struct walk){snapshot, gaps, err};
    check = needs & HUB_WEIGHTS ? check : NULL;
    if (!want_config(w, needs) || !passes(w, check, HUB_CONFIG))
        return false;
    enum demand templates = needs & HUB_TEMPLATES ? OPTIONAL : SPARE;
    if ((needs & HUB_VOCABULARY) &&
        !(want_vocabulary(w) && want_token_lists(w, templates) && want_templates(w, templates) &&
          passes(w, check, HUB_VOCABULARY)))
        return false;
    return !(needs & HUB_WEIGHTS) || want_weights(w);
}
