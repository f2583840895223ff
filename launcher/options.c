#include "launcher/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/weight_format.h"
#include "launcher/commands.h"
#include "launcher/flags.h"
#include "shard/model_files.h"
#include "shard/pack/staging.h"

enum { MAX_NAME = 48 };

/* The best match so far for a mistyped word. */
struct suggestion {
    const char *typed, *name;
    int32_t distance;
};

static int32_t edit_distance(const char *a, const char *b)
{
    int32_t row[MAX_NAME + 1] = {0}, n = (int32_t)strnlen(b, MAX_NAME);
    for (int32_t j = 0; j <= n; j++)
        row[j] = j;
    for (int32_t i = 0; i < MAX_NAME && a[i]; i++) {
        int32_t diagonal = row[0]++;
        for (int32_t j = 1; j <= n; j++) {
            int32_t best = min_i32(diagonal + (a[i] != b[j - 1]), min_i32(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[n];
}

static void consider(struct suggestion *s, const char *name)
{
    bool starts_it = strlen(s->typed) > 3 && strncmp(name, s->typed, strlen(s->typed)) == 0;
    int32_t distance = min_i32(edit_distance(s->typed, name), starts_it ? 2 : INT32_MAX);
    if (distance <= 1 + (int32_t)strlen(s->typed) / 4 && (!s->name || distance < s->distance))
        *s = (struct suggestion){s->typed, name, distance};
}

static bool refuse_word(const char *what, const struct suggestion *s, struct error *err)
{
    if (s->name)
        return error_input(err, "unknown %s \"%s\"; did you mean %s?", what, s->typed, s->name);
    return error_input(err, "unknown %s \"%s\"; --help lists them", what, s->typed);
}

static bool find_command(struct options *o, const char *name, struct error *err)
{
    struct suggestion suggestion = {.typed = name};
    for (const struct command *c = commands; c->name; c++) {
        if (strcmp(c->name, name) == 0) {
            o->command = c;
            return true;
        }
        consider(&suggestion, c->name);
    }
    return refuse_word("command", &suggestion, err);
}

static bool takes(const struct command *command, const struct flag *flag)
{
    return (command->flag_groups | FLAGS_ALWAYS) & flag->group;
}

static const struct flag *find_flag(const struct command *command, const char *name,
                                    struct error *err)
{
    struct suggestion suggestion = {.typed = name};
    bool is_known = false;
    for (const struct flag *flag = flags; flag->name; flag++) {
        bool named =
            strcmp(flag->name, name) == 0 || (flag->alias && strcmp(flag->alias, name) == 0);
        if (named && takes(command, flag))
            return flag;
        is_known |= named;
        if (takes(command, flag))
            consider(&suggestion, flag->name);
        if (takes(command, flag) && flag->alias)
            consider(&suggestion, flag->alias);
    }
    if (is_known)
        error_input(err, "%s does not apply %s%s; --help lists what does", name,
                    command->name ? "to " : "without a command, which goes first",
                    command->name ? command->name : "");
    else
        refuse_word("flag", &suggestion, err);
    return NULL;
}

static bool set_number(void *field, const struct flag *flag, const char *value, struct error *err)
{
    char *end = NULL;
    errno = 0;
    int64_t whole = flag->kind == REAL ? 0 : strtoll(value, &end, 10);
    double number = flag->kind == REAL ? strtod(value, &end) : (double)whole;
    if (end == value || *end || errno || !(number >= flag->min && number <= flag->max))
        return error_input(err, "%s is \"%s\", but must be a %snumber from %.10g to %.10g",
                           flag->name, value, flag->kind == REAL ? "" : "whole ", flag->min,
                           flag->max);
    if (flag->kind == REAL)
        *(double *)field = number;
    else if (flag->kind == INT64)
        *(int64_t *)field = whole;
    else
        *(int32_t *)field = (int32_t)whole;
    return true;
}

static bool set_choice(int32_t *field, const struct flag *flag, const char *value,
                       struct error *err)
{
    struct buffer names = {0};
    const struct choice *c = flag->choices;
    for (; c->name && strcmp(c->name, value) != 0; c++)
        buffer_format(&names, "%s%s", c == flag->choices ? "" : c[1].name ? ", " : " or ", c->name);
    *field = c->value;
    bool ok =
        c->name || error_input(err, "%s is \"%s\", but must be %s", flag->name, value, names.data);
    buffer_close(&names);
    return ok;
}

/* The choices of a FORMAT flag are the weight formats to which we can quantise. */
static bool set_format(int32_t *field, struct flag flag, const char *value, struct error *err)
{
    struct choice formats[N_DTYPES + 1] = {{"none", QUANTIZE_NONE}};
    for (int32_t type = 0, n = 1; type < N_DTYPES; type++)
        if (dtype_can_quantize(type))
            formats[n++] = (struct choice){dtype_name(type), type};
    flag.choices = formats;
    return set_choice(field, &flag, value, err);
}

static bool add_text(struct text_list *list, const struct flag *flag, const char *value,
                     struct error *err)
{
    if (*value == '\0')
        return error_input(err, "%s is empty; give it a value that is not empty", flag->name);
    if (list->n == MAX_REPEATS)
        return error_input(err, "%s may be given up to %d times", flag->name, MAX_REPEATS);
    list->strings[list->n++] = value;
    return true;
}

static bool set_flag(struct options *o, const struct flag *flag, const char *value,
                     struct error *err)
{
    void *field = (char *)o + flag->offset;
    o->has_max_tokens |= field == &o->max_tokens;
    if (flag->kind == SWITCH) {
        *(bool *)field = true;
        return !value || error_input(err, "%s takes no value, but has \"%s\"", flag->name, value);
    }
    if (!value)
        return error_input(err, "%s needs a value: %s %s", flag->name, flag->name,
                           flag->value_name);
    if (flag->kind == TEXT) {
        const char **text = field;
        if (*text)
            return error_input(err, "%s is given twice; give it once", flag->name);
        *text = value;
        return *value || strcmp(flag->value_name, "FILE") != 0 ||
               error_input(err, "%s is empty; give it a file's name", flag->name);
    }
    return flag->kind == TEXTS    ? add_text(field, flag, value, err)
           : flag->kind == CHOICE ? set_choice(field, flag, value, err)
           : flag->kind == FORMAT ? set_format(field, *flag, value, err)
                                  : set_number(field, flag, value, err);
}

/* Reads the flag at **words, and its value, and moves past them. */
static bool read_flag(struct options *o, char ***words, struct error *err)
{
    const char *word = *(*words)++, *equals = strchr(word, '=');
    char *name = string_format("%.*s", (int)strcspn(word, "="), word);
    const struct flag *flag = find_flag(o->command, name, err);
    free(name);
    if (!flag)
        return false;
    const char *value = equals ? equals + 1 : NULL;
    if (!value && flag->kind != SWITCH && **words)
        value = *(*words)++;
    return set_flag(o, flag, value, err);
}

static bool read_operand(struct options *o, const char *word, struct error *err)
{
    const char **slot = !o->job.model.name ? &o->job.model.name : &o->out;
    if (*slot || (o->job.model.name != NULL) >= o->command->n_operands)
        return error_input(err, "\"%s\" is one argument too many; %s", word,
                           !o->command->name ? "put the command first"
                           : o->command->flag_groups & FLAGS_PROMPT
                               ? "give a prompt with --prompt, and quote a value that has spaces"
                               : "quote a value that has spaces");
    *slot = word;
    return *word || error_input(err, "an argument of %s is empty; give it %s", o->command->name,
                                o->command->operands);
}

/* Whether the model may be read from this path. `model` is its folder, or a file in that folder. */
static bool is_model_file(const char *path, const char *model)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    bool is_read = pack_is_own_name(name) || strstr(name, ".index.json") ||
                   name_ends_with(name, ".safetensors") || name_ends_with(name, ".bin");
    char *folder = path_parent(path), *beside = path_parent(model);
    bool ok = is_read && path_exists(path) && path_exists(model) &&
              path_is_same_file(folder, path_is_folder(model) ? model : beside);
    free(folder);
    free(beside);
    return ok;
}

static bool spares_inputs(const struct options *o, struct error *err)
{
    const char *outputs[] = {o->logits_out,
                             o->bench.by_position,
                             o->bench.plot,
                             o->calibration.kv_scales_out,
                             o->calibration.low_rank_out,
                             o->output,
                             o->denoise.output,
                             o->address_file,
                             o->hardware_out};
    const char *inputs[] = {o->job.model.name,
                            o->prompt_file,
                            o->windows.text,
                            o->job.model.kv_scales,
                            o->bench.compare,
                            o->job.model.kv_low_rank,
                            o->calibration.ranks_from,
                            o->denoise.cond,
                            o->denoise.noise,
                            o->messages,
                            o->job.model.chat_template,
                            o->input};
    for (int32_t out = 0; out < COUNT_OF(outputs); out++)
        for (int32_t in = 0; outputs[out] && in < COUNT_OF(inputs); in++)
            if (inputs[in] && path_is_same_file(inputs[in], outputs[out]))
                return error_input(err, "writing %s would replace the input %s; name another file",
                                   outputs[out], inputs[in]);
    for (int32_t out = 0; o->job.model.name && out < COUNT_OF(outputs); out++)
        if (outputs[out] && is_model_file(outputs[out], o->job.model.name))
            return error_input(err,
                               "writing %s would replace a file of the model; name another file",
                               outputs[out]);
    return true;
}

/* Benchmarks and profiles time plain steps, unless they are asked to draft. */
static bool settle_steps(struct options *o, struct error *err)
{
    struct speculation_settings *s = &o->job.speculation;
    unsigned groups = o->command->flag_groups;
    if (s->kind == SPECULATE_AUTO && (groups & FLAGS_STEPS) && !(groups & FLAGS_BENCH) &&
        !o->profile)
        s->kind = SPECULATE_NGRAM;
    if (s->draft_length && s->kind != SPECULATE_NGRAM && !s->draft_model)
        return error_input(
            err,
            "--draft-tokens has nothing to draft with; add --speculate ngram or --draft-model");
    if (s->draft_model && !*s->draft_model)
        return error_input(err, "--draft-model is empty; give it a model");
    return !o->job.async_scheduling || !o->job.no_async_scheduling ||
           error_input(err,
                       "--async-scheduling and --no-async-scheduling are both given; drop one");
}

bool options_parse(struct options *o, char **words, struct error *err)
{
    *o = default_options;
    o->command = &bare_command;
    if (*words && **words != '-' && !find_command(o, *words++, err))
        return false;
    for (bool only_operands = false; *words;) {
        bool is_flag = !only_operands && **words == '-';
        if (is_flag && strcmp(*words, "--") == 0) {
            only_operands = true;
            words++;
        } else if (is_flag ? !read_flag(o, &words, err) : !read_operand(o, *words++, err)) {
            return false;
        }
    }
    int32_t n_given = (o->job.model.name != NULL) + (o->out != NULL);
    if (n_given < o->command->n_operands - o->command->operand_is_optional && !o->help &&
        !o->version)
        return error_input(err, "an argument is missing; write trellis-dist %s %s",
                           o->command->name, o->command->operands);
    return settle_steps(o, err) && spares_inputs(o, err);
}

static void print_flags(unsigned groups)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (!(flag->group & groups))
            continue;
        char usage[MAX_NAME];
        snprintf(usage, sizeof usage, "%s %s", flag->name,
                 flag->value_name ? flag->value_name : "");
        printf("%s  %-29s %s\n", flag == flags || flag[-1].group != flag->group ? "\n" : "", usage,
               flag->help);
        if (flag->alias)
            printf("  %-29s Also %s\n", "", flag->alias);
    }
}

void options_print_help(const struct command *command)
{
    if (command->name) {
        printf("Usage: trellis-dist %s %s [FLAGS]\n%s\n", command->name, command->operands,
               command->summary);
        print_flags(command->flag_groups | FLAGS_ALWAYS);
    } else {
        puts("Usage: [mpirun -np N] trellis-dist COMMAND MODEL [FLAGS]\n"
             "Runs a model across MPI ranks, with the same bits on any number of them.\n");
        for (const struct command *c = commands; c->name; c++)
            printf("  %-11s%-21s%s\n", c->name, c->operands, c->summary);
        puts("\nCOMMAND --help lists a command's flags. With no command, it runs a short demo.");
        print_flags(FLAGS_ALWAYS);
    }
    puts("\nMODEL is a pack, a Hugging Face checkpoint folder, a hub name (org/name), or builtin.\n"
         "For denoise it is a DiT's pack or safetensors file.");
}

struct sampling sampling_over_model(const struct generation_config *g, const struct options *o)
{
    struct sampling s = g->sampling;
    bool samples = g->do_sample || o->top_p >= 0 || o->top_k >= 0 || o->min_p >= 0;
    s.temperature = o->temperature >= 0 ? o->temperature : samples ? s.temperature : 0;
    s.top_p = o->top_p >= 0 ? o->top_p : s.top_p;
    s.top_k = o->top_k >= 0 ? o->top_k : s.top_k;
    s.min_p = o->min_p >= 0 ? o->min_p : s.min_p;
    s.seed = (uint64_t)o->seed;
    return s;
}

struct sampling sampling_of_flags(const struct options *o)
{
    return sampling_over_model(&(struct generation_config){{.temperature = 1, .top_p = 1}}, o);
}
