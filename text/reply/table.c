#include "text/reply/table.h"

/* A call as one JSON object. Its name may come last, and it may have a type or an id. With no
 * marker, a grammar cannot steer a model away from the other spellings, so it must offer them. */
#define MEMBER(key) "\"" key "\"" GAP ":"
#define TEXT_MEMBER(key, value) MEMBER(key) GAP "\"" value "\"" GAP
#define JSON_HEAD(key, other_key, rare)                                                            \
    "{" GAP EITHER("", rare TEXT_MEMBER("type", "function") "," GAP)                               \
        EITHER(TEXT_MEMBER("name", NAME) "," GAP, LOOSE)                                           \
            EITHER(MEMBER(key), rare MEMBER(other_key))
#define LATE_NAME EITHER("", LOOSE "," GAP TEXT_MEMBER("name", NAME))
#define USUAL_HEAD JSON_HEAD("arguments", "parameters", LOOSE)
#define LLAMA_HEAD JSON_HEAD("parameters", "arguments", "")

#define DEEPSEEK_CALLS                                                                             \
    [CALLS_OPEN] = "<｜tool▁calls▁begin｜>", [CALLS_CLOSE] = "<｜tool▁calls▁end｜>"

#define DSML(prefix, calls)                                                                        \
    {                                                                                              \
        [CALLS_OPEN] = "<" prefix calls ">", [CALL_HEAD] = "<" prefix "invoke name=\"" NAME "\">", \
        [TAG_OPEN] = "<" prefix "parameter name=\"" KEY "\" string=\"true\">",                     \
        [TAG_OPEN_JSON] = "<" prefix "parameter name=\"" KEY "\" string=\"false\">",               \
        [TAG_CLOSE] = "</" prefix "parameter>", [TAGS_END] = "</" prefix "invoke>",                \
        [CALLS_CLOSE] = "</" prefix calls ">"                                                      \
    }

#define MINIMAX "]<]minimax[>["

#define CALL_CHANNEL "<|channel|>" EITHER("commentary", LOOSE "analysis")
#define CALL_TYPE MAYBE(" ") MAYBE("<|constrain|>") MAYBE(EITHER("json", LOOSE WORD)) "<|message|>"

/* NOLINTBEGIN(bugprone-suspicious-missing-comma): patterns are joined from pieces. */
const struct row call_rows[] = {
    {{"hermes"},
     {[CALL_HEAD] = "<tool_call>" GAP USUAL_HEAD, [CALL_TAIL] = LATE_NAME "}" GAP "</tool_call>"}},

    /* Qwen's tags, but a newline beside a value is part of it. Qwen's row would fit too. */
    {{"mimo"},
     {[CALL_HEAD] = "<tool_call>" GAP "<function=" NAME ">",
      [TAG_OPEN] = "<parameter=" KEY ">",
      [TAG_CLOSE] = "</parameter>",
      [TAGS_END] = "</function>",
      [CALL_TAIL] = "</tool_call>"},
     .has_python_words = true},
    {{"qwen3_coder", "qwen3_xml"},
     {[CALL_HEAD] = "<tool_call>" GAP "<function=" NAME ">",
      [TAG_OPEN] = "<parameter=" KEY ">" EITHER("\n", LOOSE),
      [TAG_CLOSE] = EITHER("\n", LOOSE) "</parameter>",
      [TAGS_END] = "</function>",
      [CALL_TAIL] = "</tool_call>"},
     .has_python_words = true},
    {{"glm45", "glm47"},
     {[CALL_HEAD] = "<tool_call>" NAME,
      [TAG_OPEN] = "<arg_key>" KEY "</arg_key>" GAP "<arg_value>",
      [TAG_CLOSE] = "</arg_value>",
      [TAGS_END] = "</tool_call>"},
     .hand_over = "<|observation|>"},

    /* Three syntaxes share this name, and the template tells which of them a model has. */
    {{"mistral"}, {[CALL_HEAD] = "[TOOL_CALLS]" NAME EITHER("", LOOSE "[CALL_ID]" WORD) "[ARGS]"}},
    {{"mistral"}, {[CALL_HEAD] = "[TOOL_CALLS]" NAME "[CALL_ID]" WORD "[ARGS]"}},
    {{"mistral"},
     {[CALLS_OPEN] = "[TOOL_CALLS]" GAP "[",
      [CALL_HEAD] = USUAL_HEAD,
      [CALL_TAIL] = LATE_NAME MAYBE("," GAP TEXT_MEMBER("id", WORD)) "}",
      [CALLS_BETWEEN] = ",",
      [CALLS_CLOSE] = "]"}},

    {{"deepseek_v3"},
     {DEEPSEEK_CALLS, [CALL_HEAD] = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>" NAME "\n```json",
      [CALL_TAIL] = "```" GAP "<｜tool▁call▁end｜>"}},
    {{"deepseek_v31"},
     {DEEPSEEK_CALLS, [CALL_HEAD] = "<｜tool▁call▁begin｜>" NAME "<｜tool▁sep｜>",
      [CALL_TAIL] = "<｜tool▁call▁end｜>"}},
    {{"deepseek_v32"}, DSML("｜DSML｜", "function_calls")},
    {{"deepseek_v4"}, DSML("｜DSML｜", "tool_calls")},
    {{"deepseek_v41"}, DSML("｜DSML｜ ", "calls")},
    {{"kimi_k2"},
     {[CALLS_OPEN] = "<|tool_calls_section_begin|>",
      [CALL_HEAD] = "<|tool_call_begin|>" GAP EITHER("functions.", LOOSE) NAME
      ":" WORD GAP "<|tool_call_argument_begin|>",
      [CALL_TAIL] = "<|tool_call_end|>",
      [CALLS_CLOSE] = "<|tool_calls_section_end|>"}},
    {{"minimax_m2"},
     {[CALLS_OPEN] = "<minimax:tool_call>",
      [CALL_HEAD] = "<invoke name=\"" NAME "\">",
      [TAG_OPEN] = "<parameter name=\"" KEY "\">",
      [TAG_CLOSE] = "</parameter>",
      [TAGS_END] = "</invoke>",
      [CALLS_CLOSE] = "</minimax:tool_call>"}},
    {{"minimax_m3"},
     {[CALLS_OPEN] = MINIMAX "<tool_call>",
      [CALL_HEAD] = MINIMAX "<invoke name=\"" NAME "\">",
      [TAG_OPEN] = MINIMAX "<" KEY ">",
      [TAG_CLOSE] = MINIMAX "</" KEY ">",
      [TAGS_END] = MINIMAX "</invoke>",
      [CALLS_CLOSE] = MINIMAX "</tool_call>"},
     .nests_tags = true},
    {{"gemma4"},
     {[CALL_HEAD] = "<|tool_call>call:" NAME,
      [TAG_OPEN] = KEY ":",
      [STRING_QUOTE] = "<|\"|>",
      [CALL_TAIL] = "<tool_call|>"},
     .hand_over = "<|tool_response>"},
    {{"openai"},
     {[CALL_HEAD] = CALL_CHANNEL " to=functions." NAME CALL_TYPE,
      [CALL_OTHER_HEAD] = "to=functions." NAME CALL_CHANNEL CALL_TYPE},
     .hand_over = "<|call|>",
     .is_single = true},
    {{"llama3_json", "llama4_json"},
     {[CALL_HEAD] = LINE LLAMA_HEAD,
      [CALL_OTHER_HEAD] = "<|python_tag|>" GAP LLAMA_HEAD,
      [CALL_TAIL] = LATE_NAME "}",
      [CALLS_BETWEEN] = MAYBE(";")},
     .bare_key = "parameters",
     .is_single = true},

    /* What text/chat/adapt.c writes for a template that has no place for calls. */
    {{"json"},
     {[CALL_HEAD] = LINE JSON_HEAD("arguments", "parameters", ""), [CALL_TAIL] = LATE_NAME "}"},
     .bare_key = "arguments"},
    {{NULL}},
};

const struct row reasoning_rows[] = {
    {{"minimax_m3"}, {[THINK_OPEN] = "<mm:think>", [THINK_CLOSE] = "</mm:think>"}},
    {{"qwen3", "deepseek_r1", "deepseek_v3", "deepseek_v4", "glm45", "glm47", "kimi_k2", "mimo",
      "minimax_m2", "nemotron_v3"},
     {[THINK_OPEN] = "<think>", [THINK_CLOSE] = "</think>", [THINK_SEPARATOR] = "\n\n"}},
    {{"mistral"}, {[THINK_OPEN] = "[THINK]", [THINK_CLOSE] = "[/THINK]"}},
    {{"gemma4"}, {[THINK_OPEN] = "<|channel>thought\n", [THINK_CLOSE] = "<channel|>"}},
    {{"openai_gptoss"},
     {[THINK_OPEN] = "<|channel|>analysis<|message|>",
      [THINK_CLOSE] = "<|end|>",
      [MESSAGE_START] = "<|start|>assistant",
      [ANSWER_HEADER] = "<|channel|>" EITHER("final", "commentary")
          EITHER("", LOOSE GAP MAYBE("<|constrain|>") MAYBE("json")) "<|message|>"}},
    {{NULL}},
};
/* NOLINTEND(bugprone-suspicious-missing-comma) */
