"""--chat, --system, --messages and --chat-template, on copies of the built-in model."""

import json
import shutil

import pytest
from support import product
from support.chats import BUILTIN

TEMPLATE = """{{ bos_token }}
{%- for m in messages %}
{{ m.role }}: {{ m.content }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}
Answer:
{%- endif %}
"""
HI = [{"role": "user", "content": "H\u00e9"}]
RENDERED = "<s>user: H\u00e9</s>\nAnswer:"


@pytest.fixture
def model(tmp_path):
    folder = shutil.copytree(BUILTIN, tmp_path / "model")
    save(folder / "chat_template.jinja", TEMPLATE)
    return folder


def save(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def text_of(model, *flags, **options):
    return product.result("tokenize", model, *flags, **options)["text"]


def text_of_messages(model, body, *flags):
    return text_of(model, "--messages", "-", *flags, stdin=json.dumps(body))


def test_a_chat_is_its_rendered_text_with_no_second_bos(model, tmp_path):
    flags = ("--max-tokens", 8)
    plain = product.result("generate", model, "--prompt", RENDERED, "--no-bos", *flags)
    product.run("pack", model, tmp_path / "pack", "--bits", 16)
    chat = product.result(
        "generate", tmp_path / "pack", "--messages", "-", *flags, stdin=json.dumps(HI), ranks=2
    )
    assert (chat["prompt_ids"], chat["ids"]) == (plain["prompt_ids"], plain["ids"])
    assert chat["prompt_ids"][0] == 0 and chat["prompt_ids"].count(0) == 1


def test_a_system_message_comes_first_and_text_stays_text(model):
    want = '<s>system: {{ 1 }} "</s>\n' + RENDERED[3:]
    assert text_of(model, "--system", '{{ 1 }} "', "--prompt", "H\u00e9") == want
    assert text_of_messages(model, HI, "--system", '{{ 1 }} "') == want


def test_a_request_body_brings_tools_and_arguments(model):
    template = "{{ messages | tojson }}{{ tools | tojson }}{{ effort }}{{ add_generation_prompt }}"
    save(model / "chat_template.jinja", template)
    parts = [{"type": "text", "text": text} for text in "ab"]
    tools = [{"z": 1, "a": 1.0}]
    body = {
        "messages": [
            {"role": "user", "content": parts},
            {"role": "assistant", "content": None, "reasoning": "r"},
        ],
        "tools": tools,
        "chat_template_kwargs": {"effort": 2},
        "add_generation_prompt": False,
    }
    seen = [
        {"role": "user", "content": "a\nb"},
        {"thinking": "r", "role": "assistant", "reasoning": "r", "reasoning_content": "r"},
    ]
    assert text_of_messages(model, body) == json.dumps(seen) + json.dumps(tools) + "2False"


def test_each_source_of_a_template_outranks_the_next(model, tmp_path):
    named = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]
    save(model / "tokenizer_config.json", {"chat_template": named, "eos_token": "</s>"})
    other = save(model / "chat_template.json", {"chat_template": "json"})
    assert text_of_messages(model, HI, "--chat-template", save(tmp_path / "t", "own")) == "own"
    assert text_of_messages(model, HI, "--chat-template", other) == "json"
    assert text_of_messages(model, HI) == RENDERED
    (model / "chat_template.jinja").unlink()
    assert text_of_messages(model, HI) == "json"
    other.unlink()
    assert text_of_messages(model, HI) == "default"
    assert text_of_messages(model, {"messages": HI, "tools": [{}]}) == "tool_use"
    save(model / "tokenizer_config.json", {"chat_template": {"rag": "a", "default": "by name"}})
    assert text_of_messages(model, HI) == "by name"


def test_a_template_for_tools_may_have_its_own_file(model, tmp_path):
    (model / "additional_chat_templates").mkdir()
    save(model / "additional_chat_templates" / "tool_use.jinja", '"\u00e9" {{ tools | length }}')
    product.run("pack", model, tmp_path / "pack")
    for folder in model, tmp_path / "pack":
        assert text_of_messages(folder, HI) == RENDERED
        assert text_of_messages(folder, {"messages": HI, "tools": [{}]}) == '"\u00e9" 1'
    (model / "chat_template.jinja").unlink()
    message = product.refusal("tokenize", model, "--chat", "--prompt", "a")
    product.assert_names(message, "tool_use.jinja", "chat_template.jinja")


def test_special_tokens_come_from_the_map_or_the_tokenizer_too(model):
    save(model / "tokenizer_config.json", {})
    save(model / "special_tokens_map.json", {"eos_token": {"content": "</s>"}})
    assert text_of_messages(model, HI) == RENDERED
    save(model / "tokenizer_config.json", {"bos_token": None})
    assert text_of_messages(model, HI) == RENDERED[3:]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_may_be_saved_as_editors_save_them(model, tmp_path, encoding):
    def resave(name, text):
        (tmp_path / name).write_bytes(f"\n \n{text}\n\n\n".replace("\n", "\r\n").encode(encoding))
        return tmp_path / name

    messages = resave("m.json", "My chat\n" + json.dumps(HI, indent=1, ensure_ascii=False))
    template = resave("t.jinja", TEMPLATE)
    assert text_of(model, "--messages", messages, "--chat-template", template) == RENDERED


def test_blank_lines_after_a_templates_last_text_are_kept_and_pointed_out(model, tmp_path):
    for ending, want in ("\r\n", "a:"), ("\r\n\r\n", "a:\n"):
        template = save(tmp_path / "t.jinja", "{{ messages[0].content }}:" + ending)
        done = product.run(
            "tokenize", model, "--prompt", "a", "--chat-template", template, "--json"
        )
        assert json.loads(done.stdout)["text"] == want
        assert ("blank lines" in done.stderr) == (want != "a:")


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_text_file_gives_the_result_of_its_lf_form(model, tmp_path, line_end):
    text = "The model\nhas a cache.\n\nA rank has a page.\n" * 4
    path, template = tmp_path / "text", tmp_path / "t.jinja"
    path.write_bytes(text.encode())
    score = product.result("perplexity", model, "--text", path)["perplexity"]
    path.write_bytes(text.replace("\n", line_end).encode())
    template.write_bytes(TEMPLATE.replace("\n", line_end).encode())
    assert product.result("perplexity", model, "--text", path)["perplexity"] == score
    assert text_of(model, "--prompt-file", path) == "<s>" + text
    want = RENDERED.replace("H\u00e9", text)
    assert text_of(model, "--prompt-file", path, "--chat-template", template) == want


def test_a_prompt_and_a_json_string_keep_their_bytes(model):
    text = "\ufeffa\r\nb\r"
    want = RENDERED.replace("H\u00e9", text)
    assert text_of(model, "--prompt", text) == "<s>" + text
    assert text_of(model, "--chat", "--prompt", text) == want
    assert text_of_messages(model, [{"role": "user", "content": text}]) == want


@pytest.mark.parametrize(
    ("body", "flags", "named"),
    [
        ([], (), "at least one"),
        ({"role": "user"}, (), "array of messages"),
        ([*HI, "Hi"], (), 'messages[1]: it is "Hi"'),
        ([{"content": "a"}], (), '"role" is missing'),
        ([{"role": "system", "content": None}], (), '"content" is missing'),
        ([*HI, {"role": "assistant", "text": "a"}], (), 'messages[1]: "content" is missing'),
        ([{"role": "user", "contnet": "a"}], (), '"content" is missing'),
        ([{"role": "user", "content": [{"type": "image_url"}]}], (), "image_url"),
        ({"messages": HI, "tools": {}}, (), "array of objects"),
        ([{"role": "assistant", "tool_calls": [{"id": "a"}]}], (), "a function with a name"),
        ([{"role": "system", "content": "a"}], ("--system", "b"), "already begin"),
        (HI, ("--prompt", "a"), "give one prompt"),
        (HI, ("--chat-template", "{{ messages }}"), "takes a file"),
    ],
)
def test_a_bad_conversation_is_refused(model, tmp_path, body, flags, named):
    path = save(tmp_path / "m.json", body)
    assert named in product.refusal("tokenize", model, "--messages", path, *flags)


def test_a_missing_or_broken_template_is_named(model):
    chat = ("--chat", "--prompt", "a")
    message = product.refusal("generate", "builtin", *chat)
    product.assert_names(message, "builtin has no chat template", "--chat-template")
    assert "--prompt-ids" in product.refusal("tokenize", model, "--chat", "--prompt-ids", 1)
    path = save(model / "chat_template.jinja", "\n{% import 'a' as b %}")
    product.assert_names(product.refusal("tokenize", model, *chat), path, "line 2", '"import"')


def test_a_chat_takes_stop_ids_and_sampling_from_the_generation_config(model):
    chat = ("generate", model, "--chat", "--prompt", "a", "--max-tokens", 12)
    ids = product.result(*chat, "--temperature", 3, "--top-k", 9, "--top-p", 0.9)["ids"]
    settings = {"do_sample": True, "temperature": 3, "top_k": 9, "top_p": 0.9}
    settings |= {"eos_token_id": [1, ids[7]]}
    save(model / "generation_config.json", settings)
    done = product.run(*chat, "--json")
    assert json.loads(done.stdout)["ids"] == ids[: ids.index(ids[7]) + 1]
