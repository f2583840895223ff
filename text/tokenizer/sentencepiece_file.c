#include "text/tokenizer/sentencepiece_file.h"

#include <math.h>

#include "base/encoding.h"
#include "base/memory.h"
#include "base/number.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocabulary.h"

enum wire_type { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

/* The fields that we read, each as its number times 8 plus its wire type. */
enum {
    MODEL_PIECE = 1 * 8 + WIRE_BYTES,
    MODEL_TRAINER = 2 * 8 + WIRE_BYTES,
    MODEL_NORMALIZER = 3 * 8 + WIRE_BYTES,
    MODEL_DENORMALIZER = 5 * 8 + WIRE_BYTES,

    PIECE_TEXT = 1 * 8 + WIRE_BYTES,
    PIECE_SCORE = 2 * 8 + WIRE_32_BITS,
    PIECE_KIND = 3 * 8 + WIRE_VARINT,

    TRAINER_ALGORITHM = 3 * 8 + WIRE_VARINT,
    TRAINER_SPACE_AS_SUFFIX = 24 * 8 + WIRE_VARINT,
    TRAINER_BYTE_FALLBACK = 35 * 8 + WIRE_VARINT,
    TRAINER_BOS_PIECE = 46 * 8 + WIRE_BYTES,
    TRAINER_EOS_PIECE = 47 * 8 + WIRE_BYTES,

    NORMALIZER_NAME = 1 * 8 + WIRE_BYTES,
    NORMALIZER_RULES = 2 * 8 + WIRE_BYTES,
    NORMALIZER_DUMMY_PREFIX = 3 * 8 + WIRE_VARINT,
    NORMALIZER_TRIMS_SPACE = 4 * 8 + WIRE_VARINT,
    NORMALIZER_ESCAPES_SPACE = 5 * 8 + WIRE_VARINT,
};

enum { UNIGRAM = 1, BPE, WORD, CHARACTER };

struct field {
    uint64_t tag, number;
    struct span bytes;
};

/* The settings that only decide whether we can follow the file. */
struct settings {
    bool has_trainer, has_normalizer;
    uint64_t algorithm;
    bool space_as_suffix, trims_space, escapes_space, normalizes, denormalizes;
    struct span normalizer_name;
};

static bool take_varint(uint64_t *out, struct span *rest)
{
    *out = 0;
    for (size_t i = 0; i < rest->size && i < 10; i++) {
        *out |= (uint64_t)(rest->data[i] & 0x7F) << 7 * i;
        if (!(rest->data[i] & 0x80)) {
            *rest = span_part(*rest, i + 1, rest->size);
            return true;
        }
    }
    return false;
}

/* False at the end of the message, or at a broken field, which it leaves in `rest`. */
static bool take_field(struct field *field, struct span *rest)
{
    struct span after = *rest;
    *field = (struct field){0};
    if (!take_varint(&field->tag, &after) || field->tag < 8)
        return false;
    uint64_t wire = field->tag % 8, n = wire == WIRE_64_BITS ? 8 : wire == WIRE_32_BITS ? 4 : 0;
    bool ok = wire == WIRE_VARINT  ? take_varint(&field->number, &after)
              : wire == WIRE_BYTES ? take_varint(&n, &after)
                                   : n > 0;
    if (!ok || n > after.size)
        return false;
    field->bytes = span_part(after, 0, n);
    if (wire == WIRE_32_BITS)
        memcpy(&field->number, after.data, n);
    *rest = span_part(after, n, after.size);
    return true;
}

static bool read_piece(struct piece *piece, struct span rest)
{
    *piece = (struct piece){.text = {"", 0}, .kind = PIECE_NORMAL};
    for (struct field field; take_field(&field, &rest);)
        if (field.tag == PIECE_TEXT)
            piece->text = field.bytes;
        else if (field.tag == PIECE_SCORE)
            piece->score = f32_from_bits((uint32_t)field.number);
        else if (field.tag == PIECE_KIND)
            piece->kind = field.number <= PIECE_BYTE ? (enum piece_kind)field.number : 0;
    return rest.size == 0 && piece->kind != 0 && piece->text.size > 0;
}

static bool read_trainer(struct sentencepiece_file *file, struct settings *settings,
                         struct span rest)
{
    settings->has_trainer = true;
    for (struct field field; take_field(&field, &rest);)
        if (field.tag == TRAINER_ALGORITHM)
            settings->algorithm = field.number;
        else if (field.tag == TRAINER_SPACE_AS_SUFFIX)
            settings->space_as_suffix = field.number;
        else if (field.tag == TRAINER_BYTE_FALLBACK)
            file->byte_fallback = field.number;
        else if (field.tag == TRAINER_BOS_PIECE)
            file->bos_piece = field.bytes;
        else if (field.tag == TRAINER_EOS_PIECE)
            file->eos_piece = field.bytes;
    return rest.size == 0;
}

static bool read_normalizer(struct sentencepiece_file *file, struct settings *settings,
                            struct span rest)
{
    settings->has_normalizer = true;
    for (struct field field; take_field(&field, &rest);)
        if (field.tag == NORMALIZER_NAME)
            settings->normalizer_name = field.bytes;
        else if (field.tag == NORMALIZER_RULES)
            settings->normalizes = field.bytes.size > 0;
        else if (field.tag == NORMALIZER_DUMMY_PREFIX)
            file->add_dummy_prefix = field.number;
        else if (field.tag == NORMALIZER_TRIMS_SPACE)
            settings->trims_space = field.number;
        else if (field.tag == NORMALIZER_ESCAPES_SPACE)
            settings->escapes_space = field.number;
    return rest.size == 0;
}

static bool read_denormalizer(struct settings *settings, struct span rest)
{
    for (struct field field; take_field(&field, &rest);)
        if (field.tag == NORMALIZER_RULES)
            settings->denormalizes = field.bytes.size > 0;
    return rest.size == 0;
}

/* The settings come last, so a file that is cut between two pieces lacks them. */
static bool read_model(struct sentencepiece_file *file, struct settings *settings, struct span rest)
{
    bool ok = true;
    for (struct field field; ok && take_field(&field, &rest);)
        if (field.tag == MODEL_PIECE)
            ok = read_piece(&file->pieces[file->n_pieces++], field.bytes);
        else if (field.tag == MODEL_TRAINER)
            ok = read_trainer(file, settings, field.bytes);
        else if (field.tag == MODEL_NORMALIZER)
            ok = read_normalizer(file, settings, field.bytes);
        else if (field.tag == MODEL_DENORMALIZER)
            ok = read_denormalizer(settings, field.bytes);
    return ok && rest.size == 0 && file->n_pieces > 0 && settings->has_trainer &&
           settings->has_normalizer;
}

static bool unsupported(const char *what, struct error *err)
{
    return error_input(err, "%s is not supported; " SAVE_AS_JSON, what);
}

static bool check_settings(const struct settings *s, struct error *err)
{
    if (s->algorithm != BPE)
        return error_input(err, "%s is not supported, as only BPE is; " RUN_ON_IDS,
                           s->algorithm == UNIGRAM     ? "the unigram model"
                           : s->algorithm == WORD      ? "the word model"
                           : s->algorithm == CHARACTER ? "the char model"
                                                       : "its model_type");
    if (s->normalizes)
        return error_input(
            err, "the normalisation rule %s is not supported, as only \"identity\" is; " RUN_ON_IDS,
            span_brief(s->normalizer_name).text);
    return (!s->denormalizes || unsupported("a denormalizer", err)) &&
           (!s->trims_space || unsupported("remove_extra_whitespaces", err)) &&
           (!s->space_as_suffix || unsupported("treat_whitespace_as_suffix", err)) &&
           (s->escapes_space || unsupported("turning off escape_whitespaces", err));
}

static bool check_piece(const struct piece *piece, int32_t id, struct error *err)
{
    struct span text = piece->text;
    if (text.size > MAX_PIECE_BYTES)
        return error_input(err, "piece %d is over the limit of %d bytes", id, MAX_PIECE_BYTES);
    if (piece->kind == PIECE_UNUSED)
        return error_input(
            err, "piece %d is of the kind \"unused\", which is not supported; " SAVE_AS_JSON, id);
    bool is_text = encoding_count_utf8(text.data, text.size) == text.size &&
                   !memchr(text.data, '\0', text.size);
    return (is_text && isfinite(piece->score)) ||
           error_input(err, "piece %d, %s, has %s; download the file again", id,
                       span_brief(text).text, is_text ? "no finite score" : "a NUL or bad UTF-8");
}

bool sentencepiece_file_read(struct sentencepiece_file *file, struct span bytes, struct error *err)
{
    *file = (struct sentencepiece_file){
        .add_dummy_prefix = true, .bos_piece = {"<s>", 3}, .eos_piece = {"</s>", 4}};
    if (bytes.size > MAX_SENTENCEPIECE_BYTES)
        return error_input(err, "it is over the limit of %s; check that it is the right file",
                           size_text(MAX_SENTENCEPIECE_BYTES).text);
    if (bytes.size > 6 && memcmp(bytes.data + 2, "== 0", 4) == 0)
        return error_input(err, "it is a tiktoken file, which is not supported; add the "
                                "tokenizer.json of the model's Hugging Face release");
    size_t n_pieces = 0;
    struct span rest = bytes;
    for (struct field field; take_field(&field, &rest);)
        n_pieces += field.tag == MODEL_PIECE;
    if (n_pieces > MAX_TOKEN_ID + 1)
        return error_input(err, "it is over the limit of %d pieces", MAX_TOKEN_ID + 1);
    file->pieces = memory_zeroed(n_pieces + 1, sizeof *file->pieces);

    struct settings settings = {.algorithm = UNIGRAM,
                                .trims_space = true,
                                .escapes_space = true,
                                .normalizer_name = {"", 0}};
    if (!read_model(file, &settings, bytes))
        return error_input(err,
                           "it has %zu bytes, and is cut short or is no SentencePiece model; copy "
                           "or download it again, as a binary file",
                           bytes.size);
    bool ok = check_settings(&settings, err);
    for (int32_t id = 0; ok && id < file->n_pieces; id++)
        ok = check_piece(&file->pieces[id], id, err);
    return ok;
}
