#include "shard/hub/parts.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "shard/checkpoint/files.h"
#include "shard/hub/preview.h"
#include "shard/source.h"

/* A SPARE file is one that this command does not read. It is downloaded for the next, which may
 * run offline. */
enum demand { REQUIRED, OPTIONAL, SPARE };

struct walk {
    const struct hub_snapshot *snapshot;
    struct model_files files; /* the snapshot's folder */
    struct hub_gaps *gaps;
    struct error *err;
    bool previews;
};

static void list_add(const char **list, struct arena *arena, const char *item)
{
    enum { MAX_LIST_BYTES = 300 }; /* leaves room in a message for the remedy */
    if (!*list || strlen(*list) < MAX_LIST_BYTES)
        *list = hub_format(arena, "%s%s%s", *list ? *list : "", *list ? ", " : "", item);
    else if (!name_ends_with(*list, " and more"))
        *list = hub_format(arena, "%s and more", *list);
}

static bool seek(enum hub_presence *found, const struct walk *w, const char *name,
                 enum demand demand)
{
    if (!hub_snapshot_obtain(found, w->snapshot, name, w->err))
        return false;
    if (*found == HUB_ABSENT && demand == REQUIRED)
        return error_input(w->err,
                           "it has no %s at commit %s; name a whole model in the format of the "
                           "transformers library (GGUF is not supported)",
                           name, w->snapshot->commit.text);
    if (*found == HUB_UNKNOWN && demand != SPARE) {
        bool exists = demand == REQUIRED || w->snapshot->tree;
        list_add(exists ? &w->gaps->missing : &w->gaps->doubtful, w->snapshot->cache->arena, name);
    }
    return true;
}

static bool want(const struct walk *w, const char *name, enum demand demand)
{
    enum hub_presence found;
    return seek(&found, w, name, demand);
}

/* Chooses among files that can each serve. The first that the model has counts, so those before it
 * must be known to be absent. *chosen is its place, n if the model has none, or -1 if the cache has
 * none. */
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
    json_t *config = NULL;
    struct error ignored; /* whoever opens the tokenizer reports it */
    bool is_recent = model_files_read_json(&config, &w->files, "tokenizer_config.json", &ignored) &&
                     json_member(config, "added_tokens_decoder");
    json_decref(config);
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
    if (json == HUB_UNKNOWN && !s->tree &&
        hub_cache_knows_absent(s->cache, HUB_SAID_SO, s->commit.text, ""))
        return true;
    return (json != HUB_UNKNOWN || jinja == HUB_PRESENT || want(w, json_name, demand)) &&
           want(w, TOOL_TEMPLATE_PLACE, demand);
}

static bool passes_preview(const struct walk *w, const struct checkpoint_files *listing)
{
    return !w->previews || hub_preview_check(w->snapshot, listing, w->err);
}

/* A lone weight file is its own entry file, which is downloaded as soon as it is sought. */
static bool passes_preview_alone(const struct walk *w, const char *name)
{
    if (name_ends_with(name, ".index.json"))
        return true;
    struct checkpoint_files listing;
    bool ok =
        checkpoint_files_list(&listing, &w->files, name, w->err) && passes_preview(w, &listing);
    checkpoint_files_close(&listing);
    return ok;
}

/* Obtains the files that an entry file lists, once all of their names have been checked. */
static bool want_shards(const struct walk *w, const char *entry_file)
{
    struct checkpoint_files listing;
    bool ok = checkpoint_files_list(&listing, &w->files, entry_file, w->err);
    const char *tensor, *name;
    json_t *value;
    json_object_foreach (listing.weight_map, tensor, value) {
        name = json_string_value(value);
        if (ok && !(hub_is_safe_path(name) && name_ends_with(name, listing.format->suffix)))
            ok = error_input(w->err, "%s lists %s, which is not a %s file inside the model",
                             entry_file, json_brief(value).text, listing.format->name);
    }
    ok = ok && (!listing.weight_map || passes_preview(w, &listing));
    json_object_foreach (listing.names, name, value)
        ok = ok && want(w, name, REQUIRED);
    checkpoint_files_close(&listing);
    return ok;
}

static bool want_usual_weights(const struct walk *w)
{
    int32_t chosen;
    if (!passes_preview_alone(w, ENTRY_FILES[0]) || !choose(&chosen, w, ENTRY_FILES, N_ENTRY_FILES))
        return false;
    if (chosen == N_ENTRY_FILES)
        return error_input(w->err, "it has no weights as model.safetensors, pytorch_model.bin or "
                                   "an index of either, and other kinds, such as GGUF, are not "
                                   "supported; name a copy or a revision that has them");
    return chosen < 0 || want_shards(w, ENTRY_FILES[chosen]);
}

static bool want_named_weights(const struct walk *w, const char *name)
{
    if (!hub_is_safe_path(name))
        return error_input(w->err, "config.json names its weights with characters that are not "
                                   "supported on the hub; download the model, and name its folder");
    enum hub_presence found;
    return passes_preview_alone(w, name) && seek(&found, w, name, REQUIRED) &&
           (found != HUB_PRESENT || want_shards(w, name));
}

static bool want_weights(const struct walk *w)
{
    char *named = NULL;
    bool ok = checkpoint_named_file(&named, &w->files, w->err) &&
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
           error_input(
               w->err,
               "it has " ADAPTER_CONFIG_FILE ", and " ADAPTER_ADVICE
               ", or, if it also has whole weights, download it to a folder without that file");
}

/* A command that needs only the tokenizer wants the config too, which may name the tokenizer's
 * class. transformers never asks for ModelOpt's file, and weights that need it are refused without
 * it, so a cache with no word on it will do. */
static bool want_config(const struct walk *w, unsigned needs)
{
    if (!(needs & HUB_CONFIG))
        return want(w, "config.json", OPTIONAL);
    enum hub_presence found;
    return seek(&found, w, "config.json", SPARE) &&
           ((found != HUB_ABSENT && !(needs & HUB_WEIGHTS)) || check_no_adapter(w)) &&
           want(w, "config.json", REQUIRED) && want(w, "generation_config.json", OPTIONAL) &&
           want(w, MODELOPT_FILE, SPARE);
}

static bool passes(const struct walk *w, const struct hub_check *check, enum hub_need arrived)
{
    return !check || check->accepts(w->snapshot->folder, arrived, check->context, w->err);
}

bool hub_parts_obtain(struct hub_gaps *gaps, const struct hub_snapshot *snapshot, unsigned needs,
                      const struct hub_check *check, struct error *err)
{
    check = needs & HUB_WEIGHTS ? check : NULL;
    const struct walk *w = &(struct walk){snapshot, {snapshot->folder}, gaps, err, check != NULL};
    if (!want_config(w, needs) || !passes(w, check, HUB_CONFIG))
        return false;
    enum demand templates = needs & HUB_TEMPLATES ? OPTIONAL : SPARE;
    if ((needs & HUB_VOCABULARY) &&
        !(want_vocabulary(w) && want_token_lists(w, templates) && want_templates(w, templates) &&
          passes(w, check, HUB_VOCABULARY)))
        return false;
    return !(needs & HUB_WEIGHTS) || want_weights(w);
}
