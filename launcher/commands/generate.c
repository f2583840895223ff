/* generate, and the bare command, which is generate on the built-in model. */
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/npy.h"
#include "base/output.h"
#include "engine/start/model_text.h"
#include "engine/start/rank_map.h"
#include "launcher/args/format.h"
#include "launcher/commands.h"
#include "model/builtin.h"
#include "perf/profile/profiler.h"
#include "text/reply/parser.h"
#include "text/tokenizer/span.h"

struct generation {
    const struct options *options;
    bool is_demo;
    struct tokenizer *tokenizer;       /* the job's; NULL for a model that has none */
    struct generation_config settings; /* the model's, with --stop and --ignore-eos applied */
    struct id_list prompt;
    struct conversation conversation;
    struct format format;
    int32_t n_wanted; /* the tokens to generate if the context had no limit */
    struct request request;
    struct npy_writer logits_file;

    struct continuation said;
    struct reply_parser *parser; /* keeps reasoning out of a chat's answer, if that has a format */
    size_t n_shown;              /* bytes of the answer */
    bool has_ended;
    json_t *logprobs;
    double first_token_s;
    struct profiler profiler;
};

static bool write_logits(struct request *r, int32_t position, const float *logits,
                         struct error *err)
{
    (void)position;
    return npy_add_row(&((struct generation *)r->context)->logits_file, logits, err);
}

static bool show(const struct generation *g, const char *text, size_t n, struct error *err)
{
    if (g->options->json || n == 0)
        return true;
    fwrite(text, 1, n, stdout);
    return output_flush(err);
}

/* The settled text of the answer, or of the reasoning before it. */
static struct span settled(const struct generation *g, enum part_kind kind)
{
    const struct reply *reply = g->parser ? reply_parser_reply(g->parser) : NULL;
    for (int32_t i = 0; reply && i < reply->n_parts; i++)
        if (reply->parts[i].kind == kind)
            return span_of(&reply->parts[i].text);
    return span_part(span_of(&g->said.text), 0, reply || kind != PART_TEXT ? 0 : g->said.n_settled);
}

/* An id of -1 adds no text. */
static bool extend_text(struct generation *g, int32_t id, struct error *err)
{
    struct request *r = &g->request;
    if (continuation_push(&g->said, id, r->finish != FINISH_NOT_YET))
        r->finish = FINISH_STOP;
    g->has_ended = r->finish != FINISH_NOT_YET;
    if (g->parser)
        reply_parser_push(g->parser, id, g->has_ended);
    struct span answer = settled(g, PART_TEXT), fresh = span_part(answer, g->n_shown, answer.size);
    g->n_shown = answer.size;
    return show(g, fresh.data, fresh.size, err);
}

static bool take_token(struct request *r, int32_t id, const struct scores *scores,
                       struct error *err)
{
    struct generation *g = r->context;
    int32_t n_generated = r->sequence.tokens.n - r->n_prompt;
    if (n_generated == 1)
        g->first_token_s = clock_seconds();
    if (g->options->json)
        json_array_append_new(g->logprobs, json_real(scores->logprob));
    if (!g->tokenizer) {
        if (!g->options->json)
            printf("%s%d", n_generated > 1 ? "," : "", id);
        return output_flush(err);
    }
    return extend_text(g, r->finish == FINISH_STOP ? -1 : id, err);
}

static int32_t count_wanted(const struct generation *g)
{
    const struct options *o = g->options;
    int32_t n_left = g->settings.max_length - g->prompt.n;
    if (o->has_max_tokens)
        return o->max_tokens;
    if (g->settings.max_new_tokens > 0)
        return g->settings.max_new_tokens;
    return n_left > 0 ? min_i32(n_left, o->max_tokens) : o->max_tokens;
}

static bool fit_context(struct generation *g, const struct model *model, struct error *err)
{
    const struct options *o = g->options;
    if (g->prompt.n == 0)
        return error_input(err,
                           "the prompt from %s is empty, and this model has no token to start "
                           "from; give it some text",
                           prompt_origin(o));
    if (g->prompt.n > model->context)
        return error_input(err,
                           "the prompt from %s has %d tokens, and the context holds %d; shorten "
                           "it, or raise --max-model-len",
                           prompt_origin(o), g->prompt.n, model->context);
    g->n_wanted = count_wanted(g);
    g->request.max_tokens = min_i32(g->n_wanted, engine_room(model->context, g->prompt.n));
    return true;
}

static bool read_settings(struct generation *g, const struct model *model, struct error *err)
{
    const struct options *o = g->options;
    struct generation_config *settings = &g->settings;
    if (!model_open_generation(settings, model, err))
        return false;
    reply_syntax_stop_ids(&settings->stop_ids, g->format.syntax);
    if (o->ignore_eos)
        id_list_close(&settings->stop_ids);
    if (o->ignore_eos || g->format.grammar.text)
        stop_set_close(&settings->stops);
    for (int32_t i = 0; i < o->stop.n; i++)
        stop_set_add(&settings->stops, o->stop.strings[i]);
    if (g->tokenizer)
        continuation_stop_ids(&settings->stop_ids, g->tokenizer, &settings->stops);

    struct sampling s = g->request.sampling = sampling_over_model(settings, o);
    if (s.temperature > 0)
        log_info("sampling with temperature %g, top-p %g, top-k %d, min-p %g and seed %lld",
                 s.temperature, s.top_p, s.top_k, s.min_p, (long long)o->seed);
    return true;
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct generation *g = context;
    const struct options *o = g->options;
    const struct model *model = &job->model;
    struct request *r = &g->request;
    g->tokenizer = model->tokenizer;
    if (!prompt_read(&g->prompt, &g->conversation, model, o, err) ||
        !format_read(&g->format, &g->conversation, &g->prompt, model, o, err) ||
        !read_settings(g, model, err) || !fit_context(g, model, err) ||
        !engine_check_ids(&model->config, g->prompt.ids, g->prompt.n, err) ||
        (o->logits_out &&
         !npy_open(&g->logits_file, o->logits_out, model->config.vocab_size, err)) ||
        !job_limits(limits, &o->job, job->layout, 1, g->prompt.n + r->max_tokens, err))
        return false;
    limits->prompt_logits = limits->whole_logits = o->logits_out != NULL;

    r->prompt = g->prompt.ids;
    r->n_prompt = g->prompt.n;
    r->stop_ids = &g->settings.stop_ids;
    r->grammar = g->format.grammar;
    r->on_logits = o->logits_out ? write_logits : NULL;
    r->on_token = take_token;
    r->wants_scores = o->json;
    r->context = g;
    return true;
}

static bool start_text(struct generation *g, struct error *err)
{
    const struct options *o = g->options;
    if (!g->tokenizer)
        return true;
    struct buffer prompt = {0};
    const struct turn *turn = &g->format.asked.turn;
    bool parses = turn->syntax && turn->format && !turn->functions;
    bool keeps_special = turn->syntax && !parses && reply_syntax_needs_special(turn->syntax);
    continuation_open(&g->said, &prompt, g->tokenizer, keeps_special, &g->prompt,
                      &g->settings.stops);
    if (g->format.grammar.text)
        continuation_keep_start(&g->said);
    if (parses)
        g->parser = reply_parser_open(turn, &g->said);
    bool ok = !o->echo || show(g, prompt.data, prompt.size, err);
    buffer_close(&prompt);
    return ok;
}

static bool print_result(struct generation *g, const struct job *job, struct error *err)
{
    const struct request *r = &g->request;
    if (!g->options->json) {
        puts(g->is_demo ? "\n\nThat was the tiny built-in model. To run a real one, see "
                          "trellis-dist --help"
                        : "");
        return output_flush(err) && profiler_report(&g->profiler, NULL, err);
    }
    struct span answer = settled(g, PART_TEXT), reasoning = settled(g, PART_REASONING);
    json_t *result = json_pack(
        "{s:o, s:o, s:o, s:o*, s:O, s:s, s:O}", "prompt_ids", json_from_ids(r->prompt, r->n_prompt),
        "ids",
        json_from_ids(r->sequence.tokens.ids + r->n_prompt, r->sequence.tokens.n - r->n_prompt),
        "text", json_text(answer.data, answer.size), "reasoning",
        reasoning.size > 0 ? json_text(reasoning.data, reasoning.size) : NULL, "logprobs",
        g->logprobs, "finish_reason", r->finish == FINISH_LENGTH ? "length" : "stop", "ranks",
        job->ranks);
    struct engine_stats stats = engine_stats(&job->engine);
    json_object_update_new(result,
                           json_pack("{s:I, s:I}", "draft_tokens", (json_int_t)stats.n_drafted,
                                     "accepted_tokens", (json_int_t)stats.n_accepted));
    bool ok = profiler_report(&g->profiler, result, err) && output_json(json_incref(result), err);
    json_decref(result);
    return ok;
}

static void log_outcome(const struct generation *g, int32_t context, double start_s, double end_s)
{
    const struct request *r = &g->request;
    int32_t n_generated = r->sequence.tokens.n - r->n_prompt;
    if (r->finish == FINISH_LENGTH && n_generated < g->n_wanted)
        log_warning("the text ended because the context of %d tokens is full", context);
    else if (r->finish == FINISH_LENGTH && g->format.grammar.text)
        log_warning("the text was cut off after %d tokens, so it may not fit its format; raise "
                    "--max-tokens",
                    n_generated);
    if (n_generated > 1 && !g->is_demo)
        log_info("%d prompt tokens at %.0f a second, then %d tokens at %.1f a second", r->n_prompt,
                 r->n_prompt / (g->first_token_s - start_s), n_generated,
                 (n_generated - 1) / (end_s - g->first_token_s));
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct generation *g = context;
    size_t n_shown = g->is_demo && !g->options->json ? json_array_size(job->ranks) : 0;
    for (size_t rank = 0; rank < n_shown; rank++) {
        rank_map_print(json_array_get(job->ranks, rank));
        fputs(rank + 1 < n_shown ? "\n" : "\n\n", stdout);
    }
    profiler_start(&g->profiler, PHASE_BY_STEP);
    double start_s = clock_seconds();
    if (!start_text(g, err) || !engine_add(&job->engine, &g->request, err) ||
        !engine_run(&job->engine, err))
        return false;
    if (g->request.finish == FINISH_GRAMMAR_FAILED) {
        *err = *g->request.grammar_failure;
        return turn_request_blame(&g->format.asked, err);
    }
    /* A grammar may turn out to be at its end only after its last token. */
    if (g->request.finish == FINISH_COMPLETE && !g->has_ended && !extend_text(g, -1, err))
        return false;
    double end_s = clock_seconds();
    profiler_stop(&g->profiler);
    if ((g->options->logits_out && !npy_publish(&g->logits_file, err)) ||
        !print_result(g, job, err))
        return false;
    /* A launcher forwards the two streams apart, so the log could overtake the text's last line. */
    if (comm_size(job->comm) > 1 && !g->options->json)
        clock_sleep(0.02);
    log_outcome(g, job->model.context, start_s, end_s);
    struct engine_stats stats = engine_stats(&job->engine);
    if (stats.n_drafted > 0)
        log_info("%lld of %lld draft tokens were accepted", (long long)stats.n_accepted,
                 (long long)stats.n_drafted);
    return true;
}

static unsigned text_uses(const struct options *o)
{
    bool reads_text =
        o->prompt || o->prompt_file || o->messages || o->stop.n > 0 || format_is_given(o);
    return USES_GENERATION_CONFIG | (reads_text ? USES_TOKENIZER : 0) |
           (prompt_is_chat(o) ? USES_CHAT_TEMPLATE : 0);
}

static bool generate(const struct options *o, bool is_demo, struct comm *comm, struct error *err)
{
    struct generation g = {
        .options = o, .is_demo = is_demo, .logprobs = json_array(), .profiler.is_on = o->profile};
    bool ok = profiler_run_job(&g.profiler, &o->job, comm,
                               &(struct job_work){text_uses(o), is_demo, prepare, run, &g}, err);
    json_decref(g.logprobs);
    reply_parser_close(g.parser);
    continuation_close(&g.said);
    format_close(&g.format);
    conversation_close(&g.conversation);
    npy_close(&g.logits_file);
    request_close(&g.request);
    generation_config_close(&g.settings);
    id_list_close(&g.prompt);
    return ok;
}

bool command_generate(const struct options *o, struct comm *comm, struct error *err)
{
    return generate(o, false, comm, err);
}

bool command_bare(const struct options *o, struct comm *comm, struct error *err)
{
    struct options demo = *o;
    demo.job.model.name = BUILTIN_NAME;
    demo.prompt = "Once upon a time";
    demo.echo = true;
    return generate(&demo, true, comm, err);
}
