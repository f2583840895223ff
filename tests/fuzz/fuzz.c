#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "tests/support/folder_remove.h"

static char *scratch_folder;

const struct target *target_at(int32_t index)
{
    static const struct target *const lists[] = {
        checkpoint_targets, template_targets, reply_targets, grammar_targets,
        tokenizer_targets,  base_targets,     pack_targets,  kv_targets,
        run_targets,        serve_targets,    http_targets};
    for (int32_t i = 0; i < COUNT_OF(lists); i++)
        for (const struct target *target = lists[i]; target->name; target++)
            if (index-- == 0)
                return target;
    return NULL;
}

static void remove_scratch(void)
{
    folder_remove(scratch_folder);
}

const struct target *target_start(const char *name)
{
    const struct target *target = NULL;
    for (int32_t i = 0; (target = target_at(i)) && strcmp(target->name, name) != 0; i++)
        continue;
    if (!target) {
        log_error("there is no fuzz target \"%s\"", name);
        exit(ERROR_INPUT);
    }
    if (!scratch_folder) {
        const char *parent = getenv("TMPDIR");
        scratch_folder = string_format("%s/trellis-fuzz-XXXXXX", parent ? parent : "/tmp");
        EXPECT(mkdtemp(scratch_folder));
        atexit(remove_scratch);
        setenv("XDG_CACHE_HOME", scratch_folder, 1);
        log_set_level(LOG_ERRORS);
    }
    return target;
}

struct corpus target_seeds(const struct target *target)
{
    struct corpus seeds = {0};
    if (target->seed)
        target->seed(&seeds);
    char *pattern = string_format("tests/fuzz/cases/%s/*", target->name);
    corpus_add_files(&seeds, pattern);
    free(pattern);
    EXPECT(seeds.n > 0);
    return seeds;
}

void property_failed(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: property failed: %s\n", file, line, what);
    abort();
}

/* By jansson, since the product checks with ICU. */
bool is_utf8(struct span text)
{
    json_t *string = json_stringn(text.data, text.size);
    bool valid = string != NULL;
    json_decref(string);
    return valid;
}

struct buffer buffer_of(struct span bytes)
{
    struct buffer copy = {0};
    span_append(&copy, bytes);
    return copy;
}

char *project_path(const char *path)
{
    return string_format("%s/%s", PROJECT_ROOT, path);
}

struct buffer project_file(const char *path)
{
    struct error err;
    struct buffer bytes = {0};
    char *whole = project_path(path);
    EXPECT_OK(file_read_all(&bytes, whole, 1 << 24, &err), &err);
    free(whole);
    return bytes;
}

json_t *project_json(const char *path)
{
    struct buffer bytes = project_file(path);
    json_t *json = bundle_parse(span_of(&bytes));
    EXPECT(json);
    buffer_close(&bytes);
    return json;
}

json_t *bundle_parse(struct span input)
{
    return json_loadb(input.data, input.size, JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, NULL);
}

struct buffer bundle_file(const json_t *bundle, const char *key)
{
    const json_t *value = json_member(bundle, key);
    if (json_is_string(value))
        return buffer_of((struct span){json_string_value(value), json_string_length(value)});
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
    struct buffer file = text ? buffer_of(span_of_text(text)) : (struct buffer){0};
    free(text);
    return file;
}

const char *scratch_write(const char *name, struct span bytes)
{
    static char *path;
    struct error err;
    free(path);
    path = string_format("%s/%s", scratch_folder, name);
    char *folder = path_parent(path);
    EXPECT_OK(folder_make(folder, &err), &err);
    free(folder);

    /* Emptying a file first would have some file systems flush it. */
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    EXPECT_OK(file_write(fd, path, bytes.data, bytes.size, &err), &err);
    EXPECT(ftruncate(fd, (off_t)bytes.size) == 0);
    close(fd);
    return path;
}

void corpus_add(struct corpus *corpus, struct span bytes)
{
    corpus->items = memory_resize(corpus->items, (size_t)corpus->n + 1, sizeof *corpus->items);
    corpus->items[corpus->n++] = buffer_of(bytes);
}

void corpus_add_files(struct corpus *corpus, const char *pattern)
{
    struct buffer whole = {0};
    for (const char *c = PROJECT_ROOT; *c; c++)
        buffer_format(&whole, "%s%c", strchr("*?[]{}\\", *c) ? "\\" : "", *c);
    buffer_format(&whole, "/%s", pattern);
    glob_t found = {0};
    glob(whole.data, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct buffer bytes = project_file(found.gl_pathv[i] + sizeof PROJECT_ROOT);
        corpus_add(corpus, span_of(&bytes));
        buffer_close(&bytes);
    }
    globfree(&found);
    buffer_close(&whole);
}

void corpus_add_json(struct corpus *corpus, json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    EXPECT(text);
    corpus_add(corpus, span_of_text(text));
    free(text);
    json_decref(json);
}

void corpus_close(struct corpus *corpus)
{
    for (int32_t i = 0; i < corpus->n; i++)
        buffer_close(&corpus->items[i]);
    free(corpus->items);
    *corpus = (struct corpus){0};
}
