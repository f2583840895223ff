/* A SentencePiece model as our pipeline. Plain text gets the ids that the sentencepiece library
 * gives it. Control pieces and the config's tokens are cut out first, as transformers does.
 *
 * The model is restated as a tokenizer.json, but for two things that such a file cannot say: merges
 * of equal priority, and a prefix that goes on even before a space. */
#include "text/tokenizer/open.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/range.h"
#include "text/tokenizer/sentencepiece_file.h"

struct statement {
    const struct sentencepiece_file *file;
    json_t *vocabulary; /* text to id, with the added tokens, so that they keep their ids */
    json_t *added;      /* text to entry */
    int32_t next_id, n_model_ids;
};

static bool state_piece(struct statement *s, int32_t id, struct error *err)
{
    const struct piece *piece = &s->file->pieces[id];
    char text[MAX_PIECE_BYTES + 1];
    *(char *)mempcpy(text, piece->text.data, piece->text.size) = '\0';
    if (json_object_get(s->vocabulary, text))
        return error_input(err, "the piece %s is listed twice; download the file again",
                           span_brief(piece->text).text);
    json_object_set_new(s->vocabulary, text, json_integer(id));

    /* The sentencepiece library finds a user's pieces itself, after it has marked the spaces. */
    bool is_user = piece->kind == PIECE_USER;
    if (is_user || piece->kind == PIECE_CONTROL || piece->kind == PIECE_UNKNOWN)
        json_object_set_new(s->added, text,
                            json_pack("{s:i, s:s, s:b, s:b}", "id", id, "content", text, "special",
                                      !is_user, "normalized", is_user));
    return true;
}

/* A fine-tune may give a new name to a piece that takes no part in merging. */
static bool rename_piece(struct statement *s, int32_t id, const char *text)
{
    const struct piece *piece = id < s->file->n_pieces ? &s->file->pieces[id] : NULL;
    if (!piece || (piece->kind != PIECE_CONTROL && piece->kind != PIECE_USER))
        return false;
    if (json_object_deln(s->added, piece->text.data, piece->text.size) != 0)
        return false;
    json_object_deln(s->vocabulary, piece->text.data, piece->text.size);
    json_object_set_new(s->vocabulary, text, json_integer(id));
    return true;
}

/* A token with no id keeps the one that it has, or takes the next if the model has room. */
static bool state_token(struct statement *s, json_t *token, struct error *err)
{
    const json_t *content = json_member(token, "content"), *given = json_member(token, "id");
    const char *text = json_string_value(content);
    const json_t *known = json_object_get(s->vocabulary, text);
    int32_t id = known ? (int32_t)json_integer_value(known) : s->next_id;
    if (!given && !known && id >= s->n_model_ids)
        return true;
    if (given) {
        int32_t wanted = (int32_t)json_integer_value(given);
        if (known ? wanted != id : wanted < id && !rename_piece(s, wanted, text))
            return error_input(err,
                               "the added token %s is given the id %d, but %s; use the "
                               "tokenizer_config.json and added_tokens.json that came with it",
                               json_brief(content).text, wanted,
                               known ? "it already has another" : "that belongs to another");
        id = wanted;
    }
    s->next_id = max_i32(s->next_id, id + 1);
    json_object_set_new(s->vocabulary, text, json_integer(id));

    json_t *entry = json_object_get(s->added, text);
    if (!entry)
        json_object_set_new(s->added, text, entry = json_object());
    json_object_update(entry, token);
    json_object_set_new(entry, "id", json_integer(id));
    json_object_set_new(entry, "normalized", json_false());
    return true;
}

static bool state_tokens(struct statement *s, const struct tokenizer_config *config,
                         struct error *err)
{
    bool ok = true;
    for (int32_t id = 0; ok && id < s->file->n_pieces; id++)
        ok = state_piece(s, id, err);
    for (size_t i = 0; ok && i < json_array_size(config->added); i++)
        ok = state_token(s, json_array_get(config->added, i), err);
    for (size_t i = 0; ok && i < json_array_size(config->named); i++)
        ok = state_token(s, json_array_get(config->named, i), err);
    for (size_t i = 0; ok && i < json_array_size(config->listed); i++) {
        json_t *token = json_array_get(config->listed, i);
        const json_t *entry =
            json_member(s->added, json_string_value(json_member(token, "content")));
        bool has_own_flags = entry && !json_is_true(json_member(entry, "normalized"));
        ok = has_own_flags || state_token(s, token, err);
    }
    return ok;
}

static json_t *as_tokenizer_json(const struct statement *s, struct span unknown, bool has_prefix)
{
    json_t *added = json_array(), *entry = NULL;
    const char *text = NULL;
    json_object_foreach (s->added, text, entry)
        json_array_append(added, entry);
    json_t *model = json_pack("{s:O, s:[], s:s%, s:b, s:b}", "vocab", s->vocabulary, "merges",
                              "unk_token", unknown.data, unknown.size, "fuse_unk", true,
                              "byte_fallback", s->file->byte_fallback);
    json_t *normalizer = json_pack("{s:s, s:{s:s}, s:s}", "type", "Replace", "pattern", "String",
                                   " ", "content", SPACE_MARK);
    return json_pack("{s:o, s:o, s:o, s:o}", "added_tokens", added, "normalizer", normalizer,
                     "model", model, "decoder", space_mark_decoder(has_prefix));
}

/* Orders the ids of pieces by falling score. */
static int compare_scores(const void *left, const void *right, void *context)
{
    const struct piece *pieces = context;
    float a = pieces[*(const int32_t *)left].score, b = pieces[*(const int32_t *)right].score;
    return (a < b) - (a > b);
}

/* Priorities by id: 1 for the highest score, and 0 for tokens that never merge. Equal scores share
 * one. */
static int32_t *rank_pieces(const struct sentencepiece_file *file, int32_t n_ids)
{
    int32_t *order = memory_zeroed((size_t)file->n_pieces, sizeof *order);
    size_t n = 0;
    for (int32_t id = 0; id < file->n_pieces; id++)
        if (file->pieces[id].kind == PIECE_NORMAL)
            order[n++] = id;
    qsort_r(order, n, sizeof *order, compare_scores, file->pieces);
    int32_t *priorities = memory_zeroed((size_t)n_ids, sizeof *priorities), priority = 0;
    for (size_t i = 0; i < n; i++) {
        priority += i == 0 || file->pieces[order[i]].score != file->pieces[order[i - 1]].score;
        priorities[order[i]] = priority;
    }
    free(order);
    return priorities;
}

/* Merging cannot reach a piece with a character that is no piece itself. Training makes none, but
 * a vocabulary that was extended by hand may have one. */
static void warn_of_unreachable(const struct tokenizer *t, const struct sentencepiece_file *file)
{
    for (int32_t id = 0; id < file->n_pieces; id++) {
        struct span text = file->pieces[id].text;
        for (size_t at = 0; file->pieces[id].kind == PIECE_NORMAL && at < text.size;
             at = span_after(text, at))
            if (vocabulary_find(&t->model.vocabulary, span_part(text, at, span_after(text, at))) <
                0) {
                log_warning("%s: pieces such as %s hold a character that is no piece, so they are "
                            "never produced, as in transformers",
                            t->path, span_brief(text).text);
                return;
            }
    }
}

static bool read_merges(struct tokenizer *t, const struct sentencepiece_file *file,
                        struct error *err)
{
    int32_t *priorities = rank_pieces(file, t->model.vocabulary.size);
    merges_close(&t->model.merges);
    bool ok = merges_derive(&t->model.merges, &t->model.vocabulary, priorities, err);
    free(priorities);
    if (ok)
        warn_of_unreachable(t, file);
    return ok;
}

/* Files from before "legacy" existed behave as if it were true. */
static void read_prefix(struct tokenizer *t, const struct sentencepiece_file *file,
                        const struct tokenizer_config *config)
{
    bool legacy = tokenizer_config_flag(config, "legacy", true);
    bool adds = tokenizer_config_flag(config, "add_prefix_space", file->add_dummy_prefix);
    t->prefix = !adds ? PREFIX_NONE : legacy ? PREFIX_EVERY_STRETCH : PREFIX_TEXT;
}

static int32_t find_end(const struct tokenizer *t, const struct tokenizer_config *config,
                        const char *key, struct span own)
{
    const json_t *named = tokenizer_config_token(config, key);
    return added_tokens_find(&t->added, named ? span_of_json(named) : own);
}

static bool read_ends(struct tokenizer *t, const struct sentencepiece_file *file,
                      const struct tokenizer_config *config, struct error *err)
{
    int32_t bos_id = find_end(t, config, "bos_token", file->bos_piece);
    t->eos_id = find_end(t, config, "eos_token", file->eos_piece);
    return post_processor_from_flags(&t->post, config, bos_id, t->eos_id, bos_id >= 0, err);
}

static bool find_unknown(struct span *text, const struct sentencepiece_file *file,
                         struct error *err)
{
    for (int32_t id = 0; id < file->n_pieces; id++)
        if (file->pieces[id].kind == PIECE_UNKNOWN) {
            *text = file->pieces[id].text;
            return true;
        }
    return error_input(err, "it has no piece for unknown text; download it again");
}

bool sentencepiece_read(struct tokenizer *tokenizer, struct span bytes,
                        const struct tokenizer_config *config, struct error *err)
{
    struct sentencepiece_file file;
    struct span unknown = {0};
    bool ok = sentencepiece_file_read(&file, bytes, err) && find_unknown(&unknown, &file, err);
    read_prefix(tokenizer, &file, config);
    struct statement s = {&file, json_object(), json_object(), file.n_pieces, config->n_model_ids};
    ok = ok && state_tokens(&s, config, err);
    json_t *json = ok ? as_tokenizer_json(&s, unknown, tokenizer->prefix != PREFIX_NONE) : NULL;
    ok = ok && pipeline_read(tokenizer, json, err) && read_merges(tokenizer, &file, err) &&
         read_ends(tokenizer, &file, config, err);
    json_decref(json);
    json_decref(s.vocabulary);
    json_decref(s.added);
    free(file.pieces);
    return ok || error_prefix(err, "%s", tokenizer->path);
}
