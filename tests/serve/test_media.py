"""An image, a sound or a video is refused by name, on every way in."""

import json

import pytest
from support import batches, serving
from support.chats import call, calling, result, say

DATA = "data:;base64," + "A" * 999
TEXT = {"type": "text", "text": "What is this?"}
CHATS = {
    "image_url": [say("user", [TEXT, {"image_url": {"url": DATA}, "type": "image_url"}])],
    "input_audio": [say("user", [{"input_audio": {"data": DATA}, "type": "input_audio"}])],
    "video_url": [say("user", [TEXT, {"video_url": {"url": DATA}}])],
    "video": [say("user", [{"url": DATA, "type": "video"}])],
    "images": [say("user", "What is this?", images=[DATA])],
    "image": [say("user", "Go"), calling(call("f", "{}")), result(["A", {"type": "image"}])],
}
INPUTS = {
    "input_image": [say("user", [{"image_url": DATA, "type": "input_image", "text": "A cat"}])],
    "input_audio": [say("user", [{"input_audio": {"data": DATA}, "type": "input_audio"}])],
    "input_video": [
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_video"}]}
    ],
}
REQUESTS = [(serving.CHAT, {"messages": given}, name) for name, given in CHATS.items()]
REQUESTS += [("/v1/responses", {"input": given}, name) for name, given in INPUTS.items()]


@pytest.fixture
def template(tmp_path):
    (tmp_path / "chat.jinja").write_text(batches.TEMPLATE)
    return "--chat-template", tmp_path / "chat.jinja"


def test_the_server_names_what_it_refuses():
    with serving.serve() as server:
        for route, body, name in REQUESTS:
            status, message = serving.error_of(server.fetch(route, body))
            assert status == 400 and f'"{name}"' in message and "only text" in message
        body = {"input": [say("user", [{"type": "input_text"}])]}
        _, message = serving.error_of(server.fetch("/v1/responses", body))
        assert '"input_text" without text' in message


def test_a_batch_names_what_it_refuses(tmp_path, template):
    lines = [
        {"custom_id": str(i), "method": "POST", "url": route, "body": body}
        for i, (route, body, _) in enumerate(REQUESTS)
    ]
    parts = [{"text": "What is this?"}, {"inlineData": {"data": DATA}}]
    gemini = {"key": "gemini", "request": {"contents": [{"parts": parts}]}}
    batch = batches.Batch(tmp_path, [*lines, gemini, batches.request("fine")])
    batch.run(*template)
    found = {line["custom_id"]: json.dumps(line) for line in batches.read(batch.output)}
    names = {str(i): name for i, (_, _, name) in enumerate(REQUESTS)} | {"gemini": "inlineData"}
    for key, name in names.items():
        assert name in found[key] and "only text" in found[key] and "choices" not in found[key]
