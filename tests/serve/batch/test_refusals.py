"""A rerun goes on only if it would have written the results that the output already holds."""

import json
import shutil

import pytest
from support import batches, launch, product, toy_llama
from support.batches import ENDLESS, ROOMY, Batch, chat, request

REQUESTS = [request("a"), request("b", "A rank"), request("c", "A page")]


@pytest.fixture
def begun(tmp_path):
    """Two of three requests are done, on a checkpoint that a test may change."""
    model = shutil.copytree(launch.ROOT / "model" / "builtin", tmp_path / "model")
    batch = Batch(tmp_path, REQUESTS[:2], model)
    batch.run()
    batch.write(REQUESTS)
    return batch


def test_one_changed_weight_is_refused_on_every_rank(begun):
    path = begun.model / "model.safetensors"
    data = bytearray(path.read_bytes())
    data[len(data) // 2 & ~1] ^= 1
    path.write_bytes(data)
    assert "weights (was" in product.refusal(*begun.words(), ranks=2)


@pytest.mark.parametrize(
    ("file", "change", "name"),
    [
        ("config.json", {"rope_theta": 500}, "config"),
        ("generation_config.json", {"do_sample": True, "top_k": 3}, "generation config"),
        ("tokenizer_config.json", {"add_bos_token": False}, "tokenizer"),
    ],
)
def test_a_changed_file_of_the_model_is_refused(begun, file, change, name):
    path = begun.model / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert f"begun: {name} (was" in begun.refusal()


def test_a_changed_template_for_tools_is_refused(begun):
    path = begun.model / "additional_chat_templates" / "tool_use.jinja"
    path.parent.mkdir()
    path.write_text(batches.TEMPLATE)
    (begun.model / "chat_template.jinja").write_text(batches.TEMPLATE)
    begun.write([*REQUESTS, chat("d", "Hi")])
    begun.run()
    path.write_text("Tools: " + batches.TEMPLATE)
    assert "begun: template for tools (was" in begun.refusal()


def test_changed_flags_are_refused_by_name(begun):
    for flags, change in [
        (("--quantization", "int8"), "weight type (was bf16, is int8)"),
        (("--kv-cache-dtype", "fp8"), "KV cache type (was bf16, is fp8"),
        (("--max-model-len", 100), "context length (was 512, is 100)"),
        (("--kv-cache-tokens", 64), "context length (was 512, is 64)"),
        (("--load-format", "dummy"), "is random)"),
        (("--generation-config", "none"), "sampling defaults (was none, is built in)"),
        (("--device", "cuda"), "device (was cpu, is cuda)"),
    ]:
        assert change in begun.refusal(*flags)


def test_other_scales_or_another_pack_are_refused(tmp_path):
    scales = [tmp_path / f"{i}.json" for i in (1, 2)]
    for i, path in enumerate(scales, start=1):
        toy_llama.write_scales(path, i * toy_llama.unlike_scales(1, 5))
    for bits in (8, 16):
        product.run("pack", "builtin", tmp_path / f"pack{bits}", "--bits", bits)
    batch = Batch(tmp_path, REQUESTS, tmp_path / "pack8")
    batch.run("--kv-scales", scales[0])
    assert "begun: KV scales (was" in batch.refusal("--kv-scales", scales[1])
    batch.model = tmp_path / "pack16"
    assert "weights (was" in batch.refusal("--kv-scales", scales[0])


def test_what_cannot_change_an_answer_may_change(begun, tmp_path):
    begun.model = begun.model.rename(tmp_path / "moved")
    begun.write(json.dumps(r, sort_keys=True, separators=(",", ":")) for r in REQUESTS[::-1])
    flags = ("--max-num-seqs", 1, "--no-enable-prefix-caching", "--cpu-isa", "portable")
    assert begun.run(*flags)["resumed_from"] == 2 and len(begun.answers()) == 3


def test_without_its_record_an_output_is_still_checked_and_continued(begun):
    begun.record.unlink()
    assert "settings have changed" in begun.refusal("--quantization", "int8")
    assert begun.run()["resumed_from"] == 2 and begun.record.exists()


def test_a_deleted_output_starts_afresh_with_any_settings(begun):
    begun.output.unlink()
    assert begun.run("--quantization", "int8")["completed"] == 3
    assert "was int8" in begun.refusal()


def test_an_edited_request_is_refused_until_its_result_is_deleted(begun):
    begun.write([REQUESTS[0], request("b", "A rank", max_tokens=5), request("c", "Not yet run")])
    product.assert_names(begun.refusal(), "line 2", "request has changed")
    kept = [json.dumps(line) for line in batches.read(begun.output) if line["custom_id"] != "b"]
    begun.output.write_text("\n".join(kept))
    assert begun.run()["resumed_from"] == 1 and len(begun.answers()) == 3


def test_the_output_of_other_requests_is_refused(begun):
    begun.write([request("x")])
    assert "another batch" in begun.refusal()
    begun.write([request("x"), REQUESTS[0]])
    assert "1 of them" in product.run(*begun.words()).stderr and len(begun.answers()) == 3


def test_outputs_of_unlike_settings_that_were_joined_are_refused(begun, tmp_path):
    other = Batch(tmp_path / "other", REQUESTS[2:])
    other.run("--quantization", "int8")
    begun.output.write_bytes(begun.output.read_bytes() + other.output.read_bytes())
    message = begun.refusal()
    assert "other settings" in message
    digest = message.split("ids hold ")[1][:16].encode()
    lines = begun.output.read_bytes().splitlines(keepends=True)
    begun.output.write_bytes(b"".join(line for line in lines if digest not in line))
    assert begun.run()["resumed_from"] == 2 and len(begun.answers()) == 3


@pytest.mark.parametrize(
    "content",
    [
        b"notes",
        b'{"a": 1}',
        b'{\n "a": 1\n}\n',
        b'{"id":"batch_req_123","custom_id":"a","response":null,"error":null}\n',
        b"\0\0\0\x18ftypmp42",
    ],
)
def test_some_other_file_is_left_alone(tmp_path, content):
    batch = Batch(tmp_path, REQUESTS)
    batch.output.write_bytes(content)
    assert "not an output of this command: line" in batch.refusal()


def test_later_versions_are_refused(begun):
    data = begun.output.read_bytes()
    begun.output.write_bytes(data.replace(b"_v2_", b"_v3_0"))
    assert "later version" in begun.refusal()
    begun.record.write_text(json.dumps(json.loads(begun.record.read_text()) | {"version": 2}))
    assert "version 2" in begun.refusal()


def test_a_job_holds_its_output_until_it_is_killed(tmp_path):
    batch = Batch(tmp_path, [request("endless", **ENDLESS), *REQUESTS])
    with batch.started(*ROOMY) as job:
        batch.wait_for_lines(3, job)
        assert "another job is writing" in batch.refusal(*ROOMY, "--part", "2/7")
        job.kill()
    batch.write([*REQUESTS, request("d")])
    assert batch.run(*ROOMY)["resumed_from"] == 3


def test_a_template_sees_the_day_on_which_the_output_was_begun(tmp_path):
    (tmp_path / "template").write_text("{{ raise_exception(strftime_now('in %Y')) }}")
    flags = ("--chat-template", tmp_path / "template")
    batch = Batch(tmp_path, REQUESTS)
    batch.run(*flags)
    batch.record.write_text(json.dumps(json.loads(batch.record.read_text()) | {"started": 10**9}))
    batch.write([*REQUESTS, chat("d", "Hi")])
    batch.run(*flags)
    assert "in 2001" in batch.answers()["d"]["message"]
