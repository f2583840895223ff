#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

bool pipeline_read(struct tokenizer *t, const json_t *file, struct error *err)
{
    const struct vocabulary *vocabulary = &t->model.vocabulary;
    bool ok = bpe_read(&t->model, file, err) && normalizer_read(&t->normalizer, file, err) &&
              pre_tokenizer_open(&t->pre_tokenizer, file, err) &&
              added_tokens_read(&t->added, file, vocabulary, &t->normalizer, err) &&
              post_processor_read(&t->post, file, t->added.size, err) &&
              decoder_read(&t->decoder, file, vocabulary, &t->added, err);
    t->model.is_byte_level = ok && pre_tokenizer_spells_bytes(t->pre_tokenizer);
    return ok;
}

void tokenizer_close(struct tokenizer *t)
{
    if (!t)
        return;
    added_tokens_close(&t->added);
    normalizer_close(&t->normalizer);
    buffer_close(&t->prefixed);
    pre_tokenizer_close(t->pre_tokenizer);
    bpe_close(&t->model);
    id_list_close(&t->post.before);
    id_list_close(&t->post.after);
    decoder_close(&t->decoder);
    free(t->path);
    free(t);
}
