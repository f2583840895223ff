#include "text/tokenizer/normalizer.h"

static bool read_content(struct normalizer_step *step, const json_t *json, const char *key,
                         struct error *err)
{
    struct span content = {0};
    if (!step_get_text(&content, json, key, err))
        return false;
    span_append(&step->content, content);
    return true;
}

static bool read_step(void *section, const char *type, const json_t *json, struct error *err)
{
    struct normalizer *normalizer = section;
    struct normalizer_step *step = &normalizer->steps[normalizer->n_steps++];
    if (strcmp(type, "Prepend") == 0) {
        step->kind = NORMALIZE_PREPEND;
        return read_content(step, json, "prepend", err);
    }
    if (strcmp(type, "Replace") == 0) {
        step->kind = NORMALIZE_REPLACE;
        return pattern_read(&step->pattern, json, err) && read_content(step, json, "content", err);
    }
    if (json_key_is_among(type, (const char *const[]){"NFC", "NFD", "NFKC", "NFKD", NULL})) {
        step->kind = NORMALIZE_UNICODE;
        step->form = (struct unicode_form){strchr(type, 'C') != NULL, strchr(type, 'K') != NULL};
        return true;
    }
    return step_refuse("Prepend, Replace, NFC, NFD, NFKC and NFKD", err);
}

bool normalizer_read(struct normalizer *normalizer, const json_t *file, struct error *err)
{
    *normalizer = (struct normalizer){0};
    return steps_read(normalizer, read_step, file, "normalizer", "normalizers", err);
}

void normalizer_close(struct normalizer *normalizer)
{
    for (int32_t i = 0; i < normalizer->n_steps; i++) {
        pattern_close(normalizer->steps[i].pattern);
        buffer_close(&normalizer->steps[i].content);
    }
    buffer_close(&normalizer->results[0]);
    buffer_close(&normalizer->results[1]);
    *normalizer = (struct normalizer){0};
}

bool normalizer_apply(struct span *text, struct normalizer *normalizer, struct error *err)
{
    size_t original_size = text->size;
    for (int32_t i = 0; i < normalizer->n_steps && text->size > 0; i++) {
        const struct normalizer_step *step = &normalizer->steps[i];
        struct buffer *result = &normalizer->results[i % 2];
        buffer_truncate(result, 0);
        switch (step->kind) {
        case NORMALIZE_PREPEND:
            span_append(result, span_of(&step->content));
            span_append(result, *text);
            break;
        case NORMALIZE_REPLACE:
            if (!pattern_replace(result, step->pattern, *text, span_of(&step->content),
                                 original_size, err))
                return false;
            break;
        case NORMALIZE_UNICODE:
            unicode_form_apply(result, *text, step->form);
            break;
        }
        *text = span_of(result);
        if (!span_check_size(*text, err) || !span_check_growth(text->size, original_size, err))
            return false;
    }
    return true;
}
