#include "text/tokenizer/bpe.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "text/tokenizer/steps.h"

/* Longer pieces are not worth a look-up that only saves time. */
enum { MAX_WORD_BYTES = 64 };

static bool check_variant(const json_t *model, struct error *err)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix", NULL};
    const char *type = "BPE";
    double dropout = 0;
    if (!json_get_string(&type, model, "type", JSON_OPTIONAL, err) ||
        !json_get_double(&dropout, model, "dropout", JSON_OPTIONAL, err))
        return false;
    if (strcmp(type, "BPE") != 0)
        return error_input(err, "the type %s is not supported, as only BPE is; " RUN_ON_IDS,
                           json_brief(json_member(model, "type")).text);
    if (dropout != 0)
        return error_input(err, "\"dropout\" of %g is not supported; set it to null", dropout);
    for (const char *const *key = affixes; *key; key++) {
        const char *affix = "";
        if (!json_get_string(&affix, model, *key, JSON_OPTIONAL, err))
            return false;
        if (*affix)
            return error_input(err, "\"%s\" is not supported; " RUN_ON_IDS, *key);
    }
    return true;
}

static void index_characters(struct bpe *bpe, bool byte_fallback)
{
    char text[8];
    for (int32_t code = 0; code < BYTE_LEVEL_END; code++) {
        size_t n = (size_t)utf8proc_encode_char(code, (uint8_t *)text);
        bpe->character_ids[code] = vocabulary_find(&bpe->vocabulary, (struct span){text, n});
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        size_t n = (size_t)snprintf(text, sizeof text, "<0x%02X>", byte);
        bpe->byte_ids[byte] =
            byte_fallback ? vocabulary_find(&bpe->vocabulary, (struct span){text, n}) : -1;
    }
}

bool bpe_read(struct bpe *bpe, const json_t *file, struct error *err)
{
    *bpe = (struct bpe){0};
    const json_t *model = json_member(file, "model");
    if (!json_is_object(model))
        return error_input(err, "\"model\" is %s, but must be an object", json_brief(model).text);
    const char *unk = NULL;
    bool byte_fallback = false;
    if (!check_variant(model, err) ||
        !json_get_string(&unk, model, "unk_token", JSON_OPTIONAL, err) ||
        !json_get_bool(&bpe->fuse_unk, model, "fuse_unk", JSON_OPTIONAL, err) ||
        !json_get_bool(&byte_fallback, model, "byte_fallback", JSON_OPTIONAL, err) ||
        !json_get_bool(&bpe->ignore_merges, model, "ignore_merges", JSON_OPTIONAL, err) ||
        !vocabulary_read(&bpe->vocabulary, model, err) ||
        !merges_read(&bpe->merges, model, &bpe->vocabulary, err))
        return error_prefix(err, "model");
    bpe->unk_id = unk ? vocabulary_find(&bpe->vocabulary, (struct span){unk, strlen(unk)}) : -1;
    bpe->stays_whole = memory_zeroed((size_t)bpe->vocabulary.size, sizeof *bpe->stays_whole);
    index_characters(bpe, byte_fallback);
    return true;
}

void bpe_close(struct bpe *bpe)
{
    vocabulary_close(&bpe->vocabulary);
    merges_close(&bpe->merges);
    merger_close(&bpe->merger);
    free(bpe->stays_whole);
    *bpe = (struct bpe){0};
}

/* Pushes the byte tokens of a character, unless one of them is missing. */
static bool push_bytes(struct id_list *ids, const struct bpe *bpe, struct span character)
{
    for (size_t i = 0; i < character.size; i++)
        if (bpe->byte_ids[(uint8_t)character.data[i]] < 0)
            return false;
    for (size_t i = 0; i < character.size; i++)
        id_list_push(ids, bpe->byte_ids[(uint8_t)character.data[i]]);
    return true;
}

/* The tokenizers library would leave the character out, and so change the text. */
static bool refuse_character(const struct bpe *bpe, struct span character, struct error *err)
{
    struct buffer byte = {0};
    if (bpe->is_byte_level)
        byte_level_read(&byte, character);
    if (byte.size == 1)
        error_fill(err, ERROR_INPUT, "there is no token for the byte 0x%02X",
                   (uint8_t)byte.data[0]);
    else
        error_fill(err, ERROR_INPUT, "there is no token for %s (U+%04X)",
                   span_brief(character).text, (unsigned)span_code(character, 0));
    buffer_close(&byte);
    return error_advise(err, "take that character out of the text");
}

/* An unknown token waits for the next known character, even past byte tokens: that is the order
 * which the tokenizers library gives. */
static bool push_characters(struct id_list *ids, struct bpe *bpe, struct span piece,
                            struct error *err)
{
    bool unk_waits = false;
    for (size_t at = 0; at < piece.size; at = span_after(piece, at)) {
        struct span character = span_part(piece, at, span_after(piece, at));
        int32_t code = span_code(piece, at);
        int32_t id = code < BYTE_LEVEL_END ? bpe->character_ids[code]
                                           : vocabulary_find(&bpe->vocabulary, character);
        if (id < 0 && push_bytes(ids, bpe, character))
            continue;
        if (unk_waits && (id >= 0 || !bpe->fuse_unk))
            id_list_push(ids, bpe->unk_id);
        unk_waits = id < 0 && bpe->unk_id >= 0;
        if (id >= 0)
            id_list_push(ids, id);
        else if (!unk_waits)
            return refuse_character(bpe, character, err);
    }
    if (unk_waits)
        id_list_push(ids, bpe->unk_id);
    return true;
}

/* Merges the ids from `first` on. Cutting them at seams that no merge spans keeps the heap the size
 * of a word, even when the piece is a whole book. */
static void merge_tail(struct id_list *list, struct bpe *bpe, int32_t first)
{
    const struct span *spellings = bpe->vocabulary.spellings;
    int32_t *ids = list->ids, n_done = first;
    for (int32_t begin = first, end = first + 1; begin < list->n; end++) {
        if (end < list->n &&
            merges_may_span(&bpe->merges, spellings[ids[end - 1]], spellings[ids[end]]))
            continue;
        int32_t n = merger_run(&bpe->merger, &bpe->merges, ids + begin, end - begin);
        memmove(ids + n_done, ids + begin, (size_t)n * sizeof *ids);
        n_done += n;
        begin = end;
    }
    list->n = n_done;
}

bool bpe_encode(struct id_list *ids, struct bpe *bpe, struct span piece, struct error *err)
{
    if ((size_t)ids->n + piece.size > MAX_TEXT_BYTES)
        return error_input(err, "the text has too many tokens; cut it into parts");
    int32_t whole = bpe->ignore_merges || piece.size <= MAX_WORD_BYTES
                        ? vocabulary_find(&bpe->vocabulary, piece)
                        : -1;
    if (whole >= 0 && (bpe->ignore_merges || bpe->stays_whole[whole])) {
        id_list_push(ids, whole);
        return true;
    }
    int32_t first = ids->n;
    if (!push_characters(ids, bpe, piece, err))
        return false;
    merge_tail(ids, bpe, first);
    if (whole >= 0)
        bpe->stays_whole[whole] = ids->n == first + 1 && ids->ids[first] == whole;
    return true;
}
