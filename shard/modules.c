#include "shard/modules.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/range.h"

/* Real configs have a glob or two for each layer, and expressions that take a few hundred steps. */
enum { MAX_PATTERNS = 4096, MAX_MATCH_STEPS = 20000, NAME_BYTES = 160, N_SPELLINGS = 3 };

/* A glob or a regular expression. Plain names are looked up in the scheme's own objects. */
struct pattern {
    const char *text;
    const json_t *value;
    pcre2_code *regex;
    char *glob;  /* for a name that has a dot before and after it */
    char *piece; /* a part of the glob that any match must contain */
};

struct module_list {
    json_t *names;
    struct pattern *patterns;
    int32_t n_patterns;
};

struct module_matcher {
    struct module_list ignored, targets;
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

static bool compile_regex(struct pattern *p, struct error *err)
{
    int code = 0;
    PCRE2_SIZE at = 0;
    p->regex = pcre2_compile((PCRE2_SPTR)p->text + strlen("re:"), PCRE2_ZERO_TERMINATED,
                             PCRE2_ANCHORED, &code, &at, NULL);
    PCRE2_UCHAR cause[128] = "";
    if (!p->regex)
        pcre2_get_error_message(code, cause, sizeof cause);
    return p->regex || error_input(err, "\"%.100s\" is not a regular expression: %s", p->text,
                                   (const char *)cause);
}

static bool list_open(struct module_list *list, json_t *names, struct error *err)
{
    *list = (struct module_list){
        names, memory_zeroed(json_object_size(names) + 1, sizeof *list->patterns)};
    const char *text = NULL;
    json_t *value = NULL;
    json_object_foreach (names, text, value) {
        bool is_regex = strncmp(text, "re:", 3) == 0;
        if (!is_regex && !strpbrk(text, "*?["))
            continue;
        if (list->n_patterns == MAX_PATTERNS)
            return error_input(err, "a list of modules has more than %d patterns", MAX_PATTERNS);
        struct pattern *p = &list->patterns[list->n_patterns++];
        *p = (struct pattern){text, value};
        if (is_regex && !compile_regex(p, err))
            return false;
        if (!is_regex) {
            const char *piece = text + strspn(text, "*?");
            p->glob = string_format("*.%s.*", text);
            p->piece = string_format("%.*s", (int)strcspn(piece, "*?[\\"), piece);
        }
    }
    return true;
}

static void list_close(struct module_list *list)
{
    for (int32_t i = 0; i < list->n_patterns; i++) {
        pcre2_code_free(list->patterns[i].regex);
        free(list->patterns[i].glob);
        free(list->patterns[i].piece);
    }
    free(list->patterns);
}

bool module_matcher_open(struct module_matcher **out, const struct scheme_modules *modules,
                         struct error *err)
{
    struct module_matcher *m = *out = memory_zeroed(1, sizeof *m);
    m->match = pcre2_match_data_create(1, NULL);
    m->limits = pcre2_match_context_create(NULL);
    if (!m->match || !m->limits)
        return error_runtime(err, "there is no memory to match the names of modules");
    pcre2_set_match_limit(m->limits, MAX_MATCH_STEPS);
    return list_open(&m->ignored, modules->ignored, err) &&
           list_open(&m->targets, modules->targets, err);
}

void module_matcher_close(struct module_matcher *m)
{
    if (!m)
        return;
    list_close(&m->ignored);
    list_close(&m->targets);
    pcre2_match_data_free(m->match);
    pcre2_match_context_free(m->limits);
    free(m);
}

/* A module's names under each prefix, with a dot at either end. */
struct spellings {
    char dotted[N_SPELLINGS][NAME_BYTES];
};

static struct spellings spell(const char *tensor_name)
{
    const char *end = strrchr(tensor_name, '.');
    int n =
        end && strcmp(end, ".weight") == 0 ? (int)(end - tensor_name) : (int)strlen(tensor_name);
    int n_model = strncmp(tensor_name, "model.", 6) == 0 ? 6 : 0;
    struct spellings s;
    snprintf(s.dotted[0], NAME_BYTES, ".%.*s.", n, tensor_name);
    snprintf(s.dotted[1], NAME_BYTES, ".language_model.%.*s.", n, tensor_name);
    snprintf(s.dotted[2], NAME_BYTES, ".model.language_model.%.*s.", n - n_model,
             tensor_name + n_model);
    return s;
}

static const json_t *find_longest_name(const json_t *names, const struct spellings *s)
{
    const json_t *found = NULL;
    ptrdiff_t longest = 0;
    for (int32_t i = 0; i < N_SPELLINGS; i++)
        for (const char *from = s->dotted[i]; from; from = strchr(from + 1, '.'))
            for (const char *to = strchr(from + 1, '.'); to; to = strchr(to + 1, '.')) {
                char run[NAME_BYTES] = "";
                memcpy(run, from + 1, (size_t)(to - from - 1));
                if (to - from > longest && json_object_get(names, run)) {
                    found = json_object_get(names, run);
                    longest = to - from;
                }
            }
    return found;
}

static bool pattern_matches(bool *matches, struct module_matcher *m, const struct pattern *p,
                            const char *dotted, struct error *err)
{
    if (p->glob) {
        *matches = strstr(dotted, p->piece) && fnmatch(p->glob, dotted, 0) == 0;
        return true;
    }
    int outcome = pcre2_match(p->regex, (PCRE2_SPTR)dotted + 1, strlen(dotted) - 2, 0, 0, m->match,
                              m->limits);
    *matches = outcome >= 0;
    return outcome >= PCRE2_ERROR_NOMATCH ||
           error_input(err, "\"%.100s\" takes more than %d steps to match a name; simplify it",
                       p->text, MAX_MATCH_STEPS);
}

static bool list_find(const json_t **found, struct module_matcher *m,
                      const struct module_list *list, const struct spellings *s, struct error *err)
{
    *found = find_longest_name(list->names, s);
    for (int32_t i = 0; !*found && i < list->n_patterns * N_SPELLINGS; i++) {
        const struct pattern *p = &list->patterns[i / N_SPELLINGS];
        bool matches = false;
        if (!pattern_matches(&matches, m, p, s->dotted[i % N_SPELLINGS], err))
            return false;
        *found = matches ? p->value : NULL;
    }
    *found = *found ? *found : json_object_get(list->names, "Linear");
    return true;
}

bool module_matcher_find(int32_t *format, struct module_matcher *m, const char *tensor_name,
                         struct error *err)
{
    struct spellings s = spell(tensor_name);
    const json_t *ignored = NULL, *target = NULL;
    bool ok = list_find(&ignored, m, &m->ignored, &s, err) &&
              (ignored || list_find(&target, m, &m->targets, &s, err));
    *format = target ? (int32_t)json_integer_value(target) : -1;
    return ok;
}
