/* The bodies of OpenAI requests, and the lines of a batch. */
#include <math.h>

#include "engine/engine.h"
#include "serve/batch/input.h"
#include "serve/batch/result.h"
#include "serve/openai/prompts.h"
#include "tests/fuzz/fuzz.h"

static const struct service *builtin_service(void)
{
    static struct model_config config;
    static struct service service;
    if (service.config)
        return &service;
    service = (struct service){"builtin", &config, .context = 128};
    struct error err;
    json_t *json = project_json("model/builtin/config.json");
    struct buffer tokenizer = project_file("model/builtin/tokenizer.json");
    struct chat_files files = {
        "builtin", buffer_of(span_of_text("{{ tools | tojson }}{{ mood }}{% for m in messages %}"
                                          "{{ m.role }}{{ m.content }}{% endfor %}"))};
    EXPECT_OK(config_parse(&config, json, &err) &&
                  tokenizer_open_files(&service.tokenizer,
                                       &(struct tokenizer_files){.json = tokenizer}, "builtin",
                                       &err) &&
                  chat_open(&service.chat, &files, service.tokenizer, &err),
              &err);
    generation_config_open(&service.generation, &config, service.tokenizer);
    buffer_close(&files.template_jinja);
    buffer_close(&tokenizer);
    json_decref(json);
    return &service;
}

/* What the engine and the reply rely on. */
static void check_params(const struct completion_params *params, const struct service *service)
{
    int32_t vocab_size = service->config->vocab_size;
    const struct sampling *s = &params->sampling;
    EXPECT(params->id && params_count_choices(params) > 0 &&
           params_count_choices(params) <= MAX_CHOICES);
    EXPECT(isfinite(s->temperature) && s->temperature >= 0 && s->top_p >= 0 && s->top_p <= 1);
    EXPECT(s->top_k >= 0 && params->n_top >= 0 && params->n_top <= MAX_TOP_SCORES);
    for (int32_t i = 0; i < s->n_biases; i++)
        EXPECT(s->biases[i].id >= 0 && s->biases[i].id < vocab_size);
    for (int32_t i = 0; i < params->stops.n; i++)
        EXPECT(params->stops.strings[i].size > 0 &&
               is_utf8(span_of_text(params->stops.strings[i].text)));
    for (const struct encoded_prompt *p = params->prompts; p < params->prompts + params->n_prompts;
         p++) {
        EXPECT(p->ids.n > 0 && p->max_tokens >= 0);
        EXPECT(p->max_tokens <= engine_room(service->context, p->ids.n));
        for (int32_t i = 0; i < p->ids.n; i++)
            EXPECT(p->ids.ids[i] >= 0 && p->ids.ids[i] < vocab_size);
    }
}

static bool run_request(struct span input)
{
    const struct service *service = builtin_service();
    json_t *body = bundle_parse(input);
    bool any_ok = false;
    for (enum api_route route = ROUTE_COMPLETIONS; body && route <= ROUTE_RESPONSES; route++) {
        struct api_failure failure;
        struct completion_params params;
        struct request_origin origin = {route, "0"};
        if (!accepted(params_read(&params, body, &origin, service, service->tokenizer, &failure),
                      &failure.cause))
            continue;
        check_params(&params, service);
        params_close(&params);
        any_ok = true;
    }
    json_decref(body);
    return any_ok;
}

/* Gives a digest of all the lines. Each is a request with an id, or has a message. */
static uint64_t read_batch(int32_t *n_requests, struct batch_input *in)
{
    uint64_t digest = 0;
    for (int64_t number = 1;; number++) {
        struct error err = {0};
        bool found = false;
        EXPECT_OK(batch_input_next(in, &found, &err), &err);
        if (!found)
            return digest;
        EXPECT(in->reader.line.number == number);
        if (in->text_bytes == 0)
            continue;
        struct batch_request request = batch_input_parse(in, &err);
        if (accepted(request.envelope != NULL, &err)) {
            EXPECT(batch_is_id(request.custom_id));
            ++*n_requests;
        }
        digest = 31 * digest + request.digest;
        batch_request_close(&request);
    }
}

/* A batch is read twice, and both readings must agree. */
static bool run_batch(struct span input)
{
    struct error err = {0};
    struct batch_input in;
    int32_t n_requests = 0;
    if (accepted(batch_input_open(&in, scratch_write("batch.jsonl", input), &err), &err)) {
        uint64_t digest = read_batch(&n_requests, &in);
        batch_input_rewind(&in);
        EXPECT(read_batch(&n_requests, &in) == digest);
    }
    batch_input_close(&in);
    return n_requests > 0;
}

static void seed_batch(struct corpus *seeds)
{
    static const char lines[] =
        "{\"custom_id\": \"a\", \"url\": \"/v1/completions\", \"body\": "
        "{\"prompt\": [1, 2.5], \"echo\": true}}\r\n\n {\"custom_id\": 2}\r";
    corpus_add(seeds, span_of_text(lines));
    for (size_t unit_bytes = 2; unit_bytes <= 4; unit_bytes += 2) {
        struct buffer wide = {0};
        buffer_append(&wide, &(uint32_t){0xFEFF}, unit_bytes);
        for (const char *c = lines; *c; c++)
            buffer_append(&wide, &(uint32_t){(uint8_t)*c}, unit_bytes);
        corpus_add(seeds, span_of(&wide));
        buffer_close(&wide);
    }
}

static void write_answer(struct buffer *out, uint64_t settings, uint64_t mark, const json_t *id)
{
    size_t begin = batch_result_begin(out, settings, mark, id, 200);
    buffer_format(out, "{}");
    batch_result_end(out, begin, NULL);
}

/* A line of an earlier output. The start of a whole one is torn, so a rerun may drop it. */
static bool run_batch_result(struct span input)
{
    struct buffer line = buffer_of(input);
    struct batch_result result = batch_result_read(&line);
    bool is_whole = result.kind == RESULT_WHOLE;
    if (is_whole) {
        struct buffer written = {0};
        write_answer(&written, result.settings, result.mark, NULL);
        buffer_truncate(&written, written.size - 1);
        struct batch_result again = batch_result_read(&written);
        EXPECT(again.kind == RESULT_WHOLE && again.settings == result.settings &&
               again.mark == result.mark);
        buffer_truncate(&written, 1 + input.size % (written.size - 1));
        EXPECT(batch_result_read(&written).kind == RESULT_TORN);
        buffer_close(&written);
    }
    buffer_close(&line);
    return is_whole;
}

static void seed_batch_result(struct corpus *seeds)
{
    struct buffer line = {0};
    json_t *id = json_string("a");
    write_answer(&line, 1, UINT64_MAX, id);
    corpus_add(seeds, span_part(span_of(&line), 0, line.size - 1));
    json_decref(id);
    buffer_close(&line);
}

const struct target serve_targets[] = {
    {"request", run_request, NULL, "serve/openai/{params,fields,prompts}.c", 1000},
    {"batch", run_batch, seed_batch, "serve/batch/input.c", 500},
    {"batch_result", run_batch_result, seed_batch_result, "serve/batch/result.c", 500},
    {0},
};
