#include "launcher/tokenizer_arg.h"

bool model_open_tokenizer(struct tokenizer **out, struct source *source, bool needed,
                          struct error *err)
{
    struct buffer json = {0}, config = {0};
    bool ok = source_read_file(&json, source, "tokenizer.json", err) &&
              source_read_file(&config, source, "tokenizer_config.json", err);
    if (ok && json.data)
        ok = tokenizer_open(out, &json, &config, source_name(source), err);
    else if (ok && needed)
        ok = error_input(err, "%s has no tokenizer.json, so it cannot read text; add that file",
                         source_name(source));
    buffer_close(&json);
    buffer_close(&config);
    return ok;
}
