#include "engine/generation_config.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"
#include "engine/sampling_json.h"

/* transformers' own default, which its older versions wrote into config.json. */
enum { LIBRARY_MAX_LENGTH = 20 };

/* Settings that we do not implement. A number is off inside its range, and anything else is off
 * when it is false or empty. */
static const struct unimplemented {
    const char *key;
    double least_off, most_off;
    enum { ALWAYS, IF_SAMPLING, IF_GREEDY } counts;
} unimplemented[] = {
    {"num_beams", 1, 1},
    {"num_return_sequences", 1, 1},
    {"guidance_scale", 1, 1},
    {"encoder_repetition_penalty", 1, 1},
    {"no_repeat_ngram_size", -INFINITY, 0},
    {"encoder_no_repeat_ngram_size", -INFINITY, 0},
    {"min_length", -INFINITY, 1},
    {"typical_p", 1, INFINITY, IF_SAMPLING},
    {"epsilon_cutoff", 0, 0, IF_SAMPLING},
    {"eta_cutoff", 0, 0, IF_SAMPLING},
    {"top_h", NAN, NAN, IF_SAMPLING},
    {"penalty_alpha", -INFINITY, 0, IF_GREEDY},
    {"forced_bos_token_id", NAN, NAN},
    {"forced_eos_token_id", NAN, NAN},
    {"max_time", NAN, NAN},
    {"force_bos_token_to_be_generated"},
    {"exponential_decay_length_penalty"},
    {"sequence_bias"},
    {"force_words_ids"},
    {"constraints"},
    {"dola_layers"},
    {"token_healing"},
    {"watermarking_config"},
    {"is_assistant"},
};

static bool is_off(const struct unimplemented *setting, const json_t *value)
{
    double number = json_number_value(value);
    if (json_is_number(value))
        return number >= setting->least_off && number <= setting->most_off;
    return !json_is_true(value) &&
           json_array_size(value) + json_object_size(value) + json_string_length(value) == 0;
}

static bool check_implemented(const json_t *json, bool do_sample, struct error *err)
{
    struct buffer found = {0};
    for (int32_t i = 0; i < COUNT_OF(unimplemented); i++) {
        const struct unimplemented *setting = &unimplemented[i];
        const json_t *value = json_member(json, setting->key);
        if (setting->counts != (do_sample ? IF_GREEDY : IF_SAMPLING) && !is_off(setting, value))
            buffer_format(&found, "%s\"%s\": %.32s", found.data ? ", " : "", setting->key,
                          json_brief(value).text);
    }
    bool ok = !found.data ||
              error_input(err, "%s would change the text, and is not implemented", found.data);
    buffer_close(&found);
    return ok;
}

static bool read_sampling(struct generation_config *g, const json_t *json, struct error *err)
{
    return json_get_bool(&g->do_sample, json, "do_sample", JSON_OPTIONAL, err) &&
           sampling_read_penalties(&g->sampling, json, err) &&
           (!g->do_sample || sampling_read_cuts(&g->sampling, json, err));
}

static bool read_lengths(struct generation_config *g, const json_t *json, struct error *err)
{
    bool ok = json_get_i32(&g->max_new_tokens, json, "max_new_tokens", 1, INT32_MAX, JSON_OPTIONAL,
                           err) &&
              json_get_i32(&g->max_length, json, "max_length", 0, INT32_MAX, JSON_OPTIONAL, err);
    g->max_length = g->max_length == LIBRARY_MAX_LENGTH ? 0 : g->max_length;
    return ok;
}

/* As in transformers, an id outside the vocabulary bans nothing. */
static void ban(struct generation_config *g, int64_t id, int32_t n_tokens, int32_t vocab_size)
{
    if (id >= 0 && id < vocab_size)
        g->bans[g->sampling.n_bans++] = (struct token_ban){(int32_t)id, n_tokens};
}

static bool read_suppressed(struct generation_config *g, const json_t *json, const char *key,
                            int32_t n_tokens, int32_t vocab_size, struct error *err)
{
    const json_t *ids = json_member(json, key);
    bool ok = !ids || json_is_array(ids);
    for (size_t i = 0; ok && i < json_array_size(ids); i++) {
        int64_t id = -1;
        ok = json_as_integer(&id, json_array_get(ids, i), INT32_MIN, INT32_MAX);
        ban(g, id, n_tokens, vocab_size);
    }
    return ok || error_input(err, "\"%s\" is %s, but must be a list of token ids", key,
                             json_brief(ids).text);
}

/* An EOS token is never a bad word. */
static bool read_bad_words(struct generation_config *g, const json_t *json, int32_t vocab_size,
                           struct error *err)
{
    const json_t *words = json_member(json, "bad_words_ids");
    bool ok = !words || json_is_array(words);
    for (size_t i = 0; ok && i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i);
        int64_t id = -1;
        ok = json_array_size(word) == 1 &&
             json_as_integer(&id, json_array_get(word, 0), 0, INT32_MAX);
        if (!id_list_has(&g->stop_ids, (int32_t)id))
            ban(g, id, INT32_MAX, vocab_size);
    }
    return ok ||
           error_input(err, "\"bad_words_ids\" is %s, but only words of one token are implemented",
                       json_brief(words).text);
}

static bool read_bans(struct generation_config *g, const json_t *json, int32_t vocab_size,
                      struct error *err)
{
    size_t most = (size_t)g->stop_ids.n + json_array_size(json_member(json, "suppress_tokens")) +
                  json_array_size(json_member(json, "begin_suppress_tokens")) +
                  json_array_size(json_member(json, "bad_words_ids"));
    g->sampling.bans = g->bans = memory_zeroed(most, sizeof *g->bans);
    int32_t least = 0;
    if (!json_get_i32(&least, json, "min_new_tokens", 0, INT32_MAX, JSON_OPTIONAL, err))
        return false;
    for (int32_t i = 0; least > 0 && i < g->stop_ids.n; i++)
        ban(g, g->stop_ids.ids[i], least, vocab_size);
    return read_suppressed(g, json, "suppress_tokens", INT32_MAX, vocab_size, err) &&
           read_suppressed(g, json, "begin_suppress_tokens", 1, vocab_size, err) &&
           read_bad_words(g, json, vocab_size, err);
}

static bool read_stops(struct generation_config *g, const json_t *json,
                       const struct tokenizer *tokenizer, struct error *err)
{
    return stop_set_read(&g->stops, json, "stop_strings", err) &&
           (tokenizer || g->stops.n == 0 ||
            error_input(err, "\"stop_strings\" needs a tokenizer, and the model has none"));
}

void generation_config_open(struct generation_config *g, const struct model_config *config,
                            const struct tokenizer *tokenizer)
{
    *g = (struct generation_config){.sampling = {.temperature = 1, .top_p = 1}};
    for (int32_t i = 0; i < config->n_stop_ids; i++)
        id_list_push(&g->stop_ids, config->stop_ids[i]);
    if (tokenizer)
        id_list_push(&g->stop_ids, tokenizer_eos_id(tokenizer));
}

/* Models from before generation_config.json keep these settings in config.json, and transformers
 * looks there when the file is absent. */
bool generation_config_read(struct generation_config *g, struct source *source,
                            const struct model_config *config, const struct tokenizer *tokenizer,
                            struct error *err)
{
    const char *file = "generation_config.json";
    struct buffer bytes = {0};
    bool ok = source_read_file(&bytes, source, file, err);
    if (ok && !bytes.data) {
        file = "config.json";
        ok = source_read_file(&bytes, source, file, err);
    }
    char *path = string_format("%s/%s", source_name(source), file);
    json_t *json = NULL;
    ok = ok && json_parse(&json, bytes.data, bytes.size, path, err) &&
         read_sampling(g, json, err) && check_implemented(json, g->do_sample, err) &&
         read_lengths(g, json, err) && read_bans(g, json, config->vocab_size, err) &&
         read_stops(g, json, tokenizer, err);
    if (json && !ok) {
        error_prefix(err, "%s", path);
        error_advise(err, "give --generation-config none to run without the model's settings");
    }
    json_decref(json);
    free(path);
    buffer_close(&bytes);
    return ok;
}

void generation_config_close(struct generation_config *g)
{
    free(g->bans);
    id_list_close(&g->stop_ids);
    stop_set_close(&g->stops);
    *g = (struct generation_config){0};
}
