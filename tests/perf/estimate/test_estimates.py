"""plan --hardware, on made-up hardware with one limit at a time, against arithmetic by hand."""

import copy
import json

import pytest
from support import launch, product

FIXTURE = launch.ROOT / "tests" / "fixtures" / "hardware-v1" / "hardware.json"
ENDLESS = 1e24
LAYERS, DIM, FFN, VOCAB, KV_DIM = 8, 256, 768, 1024, 128
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "hidden_size": DIM,
    "intermediate_size": FFN,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": VOCAB,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}
QKV = DIM * (DIM + 2 * KV_DIM)
LAYER = QKV + DIM * DIM + 3 * DIM * FFN
HEAD = VOCAB * DIM
TOKEN_BYTES = 2 * (LAYERS * LAYER + HEAD + DIM)  # read by one decoding token, with its embedding


def link(latency_s=0, bytes_per_s=ENDLESS):
    return {"latency_s": latency_s, "bytes_per_s": bytes_per_s}


def hardware(linear=None, attend=None, **changes):
    """Nothing takes any time but what is given."""
    free = {"bytes_per_s": ENDLESS, "multiply_adds_per_s": ENDLESS, "overlap": 1}
    document = json.loads(FIXTURE.read_text())
    for name in document["kernels"]:
        document["kernels"][name] = free | ((linear if "linear" in name else attend) or {})
    document |= {"rank_bytes_per_s": 1, "host_bytes_per_s": ENDLESS, "crowded_multiply_share": 1}
    document |= {"values_per_s": ENDLESS, "op_overhead_s": 0, "step_overhead_s": 0}
    document |= {"inside_host": link(), "between_hosts": link()}
    return document | {"ranks_per_host": 1, "ranks_per_port": 1} | changes


class Planner:
    def __init__(self, folder):
        self.folder = folder
        self.configure()

    def configure(self, **changes):
        (self.folder / "config.json").write_text(json.dumps(CONFIG | changes))

    def words(self, described, *flags):
        (self.folder / "hardware.json").write_text(json.dumps(described))
        return ["plan", self.folder, "--hardware", self.folder / "hardware.json", *flags]

    def estimates(self, described, *flags):
        return product.result(*self.words(described, *flags))["estimates"]

    def seconds(self, described, phase, n_tokens, *flags, seqs=1, dp=1, tp=1, pp=1):
        flags += ("--prefill", n_tokens * (phase == "prefill"), "--seqs", seqs)
        flags += ("--decode", n_tokens * (phase == "decode"), "--ranks", dp * tp * pp, "--dp", dp)
        rows = self.estimates(described, *flags)["layouts" if dp == 1 else "replica_layouts"]
        (row,) = [r for r in rows if (r["dp"], r["tp"]) == (dp, tp)]
        return pytest.approx(seqs * n_tokens / row[f"{phase}_tok_s"], rel=1e-6)


@pytest.fixture
def plan(tmp_path):
    return Planner(tmp_path)


READING = {"bytes_per_s": 1}
MULTIPLYING = {"multiply_adds_per_s": 1}


@pytest.mark.parametrize("n_steps", [3, 200])
def test_a_decode_step_reads_the_weights_once_for_all_sequences(plan, n_steps):
    assert plan.seconds(hardware(READING), "decode", n_steps) == n_steps * TOKEN_BYTES
    with_five = n_steps * (TOKEN_BYTES + 4 * 2 * DIM)
    assert plan.seconds(hardware(READING), "decode", n_steps, seqs=5) == with_five


def test_a_token_reads_only_its_experts(plan):
    experts = {"num_local_experts": 16, "num_experts_per_tok": 2}
    plan.configure(architectures=["MixtralForCausalLM"], model_type="mixtral", **experts)
    more = 2 * LAYERS * (3 * DIM * FFN + 16 * DIM)
    assert plan.seconds(hardware(READING), "decode", 1) == TOKEN_BYTES + more


@pytest.mark.parametrize(
    ("scheme", "weight_bytes", "tile_bytes"),
    [
        ({"quant_method": "fbgemm_fp8"}, 1, 16 * 4),
        ({"quant_method": "awq", "group_size": 128}, (4 + 20 / 128) / 8, 0),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, (4 + 8 / 16) / 8, 16),
    ],
)
def test_quantised_layers_are_read_at_their_own_size(plan, scheme, weight_bytes, tile_bytes):
    plan.configure(quantization_config=scheme)
    n_tiles = (3 * DIM + 2 * KV_DIM + 2 * FFN) / 16
    want = LAYERS * (LAYER * weight_bytes + n_tiles * tile_bytes) + 2 * (HEAD + DIM)
    assert plan.seconds(hardware(READING), "decode", 1) == want


@pytest.mark.parametrize("seqs", [1, 3, 2000])
def test_prefill_multiplies_all_but_what_follows_the_last_attention(plan, seqs):
    one = 128 * ((LAYERS - 1) * LAYER + QKV) + LAYER - QKV + HEAD
    assert plan.seconds(hardware(MULTIPLYING), "prefill", 128, seqs=seqs) == seqs * one


def test_overlap_hides_the_shorter_of_reading_and_multiplying(plan):
    both = READING | MULTIPLYING
    apart = TOKEN_BYTES + LAYERS * LAYER + HEAD
    assert plan.seconds(hardware(both), "decode", 1) == TOKEN_BYTES
    assert plan.seconds(hardware(both | {"overlap": 0}), "decode", 1) == apart


@pytest.mark.parametrize("n_steps", [4, 100])
@pytest.mark.parametrize("cache, size", [("bf16", 2), ("fp8", 65 / 64)])
def test_attention_reads_a_cache_that_grows(plan, n_steps, cache, size):
    n_positions = sum(range(1001, 1001 + n_steps))
    flags = ("--depth", 1000, "--kv-cache-dtype", cache)
    got = plan.seconds(hardware(attend=READING), "decode", n_steps, *flags, seqs=3)
    assert got == 3 * n_positions * LAYERS * 2 * KV_DIM * size


def test_memory_covers_the_prompt_and_the_output_together(plan):
    def needed(*work):
        found = product.result(*plan.words(hardware(READING), "--seqs", 8, *work))
        return found["estimates"]["layouts"][0]["memory_bytes"]

    both = needed("--prefill", 400, "--decode", 400)
    assert both == needed("--prefill", 800, "--decode", 0)
    assert both >= needed("--prefill", 400, "--decode", 0) + 8 * 400 * LAYERS * 2 * KV_DIM * 2


def test_a_low_rank_cache_is_read_at_the_size_that_plan_gives_it(plan):
    model = launch.ROOT / "tests" / "fixtures" / "low-rank-v1"
    words = plan.words(hardware(attend=READING), "--prefill", 0, "--decode", 1, "--depth", 9)
    words[1] = model / "model"
    found = product.result(*words, "--kv-low-rank", model / "profile.json")
    per_token = found["ranks"][0]["kv_bytes_per_token"]
    assert per_token < product.result(*words)["ranks"][0]["kv_bytes_per_token"]
    assert 1 / found["estimates"]["layouts"][0]["decode_tok_s"] == pytest.approx(10 * per_token)


def test_tensor_ranks_divide_the_reading_unless_they_share_a_bus(plan):
    half = TOKEN_BYTES / 2 + DIM
    assert plan.seconds(hardware(READING), "decode", 1, tp=2) == half
    one_bus = hardware(READING, ranks_per_host=2, host_bytes_per_s=1)
    assert plan.seconds(one_bus, "decode", 1, tp=2) == 2 * half
    hosts_on_one_bus = hardware(READING, host_bytes_per_s=0.5e6, rank_bytes_per_s=1e6)
    assert plan.seconds(hosts_on_one_bus, "decode", 1, tp=2) == 2 * half
    assert plan.seconds(hosts_on_one_bus, "decode", 1, pp=2) == TOKEN_BYTES


def test_a_gather_waits_for_the_rank_with_the_most_heads(plan):
    two_heads = LAYERS * 2 * 2 * 64
    assert plan.seconds(hardware(attend=MULTIPLYING), "decode", 1, tp=3) == two_heads


def test_a_token_takes_four_gathers_a_layer_or_one_send_a_stage(plan):
    slow_to_start = hardware(between_hosts=link(latency_s=1))
    assert plan.seconds(slow_to_start, "decode", 1, tp=2) == 4 * LAYERS + 2
    assert plan.seconds(slow_to_start, "decode", 1, pp=4) == 3
    assert plan.seconds(slow_to_start, "decode", 1, "--ranks-per-host", 2, pp=4) == 2
    narrow = hardware(between_hosts=link(bytes_per_s=1))
    gathered = DIM + LAYERS * (3 * DIM + FFN) + 2 * 3  # a greedy choice takes 3 words of each rank
    assert plan.seconds(narrow, "decode", 1, tp=2) == 4 * gathered / 2
    assert plan.seconds(narrow, "prefill", 300, pp=2) == 4 * 300 * DIM


def test_ranks_that_share_a_port_take_turns(plan):
    narrow = hardware(between_hosts=link(bytes_per_s=1), ranks_per_host=2)
    assert plan.seconds(narrow, "decode", 1, tp=2, pp=2) == 4 * DIM
    assert plan.seconds(narrow | {"ranks_per_port": 2}, "decode", 1, tp=2, pp=2) == 2 * 4 * DIM


@pytest.mark.parametrize("device, step_tokens", [("cpu", 128), ("cuda", 512)])
def test_a_pipeline_fills_and_drains(plan, device, step_tokens):
    """Attention alone takes time, and with a window of one it is the same in every step."""
    plan.configure(architectures=["MistralForCausalLM"], model_type="mistral", sliding_window=1)
    described = hardware(attend=MULTIPLYING, device=device)
    stage_s = step_tokens * LAYERS / 4 * 2 * DIM
    for n_steps in (1, 6):
        got = plan.seconds(described, "prefill", n_steps * step_tokens, pp=4)
        assert got == (n_steps + 3) * stage_s
    assert plan.seconds(described, "prefill", step_tokens, seqs=999, pp=4) == (999 + 3) * stage_s


def test_decoding_sequences_spread_over_the_stages(plan):
    plan.configure(architectures=["MistralForCausalLM"], model_type="mistral", sliding_window=1)
    described, stage_s = hardware(attend=MULTIPLYING), LAYERS / 2 * 2 * DIM
    assert plan.seconds(described, "decode", 10, pp=2) == 10 * 2 * stage_s
    assert plan.seconds(described, "decode", 10, seqs=2, pp=2) == (10 * 2 + 1) * stage_s


def test_replicas_divide_the_sequences_and_the_busiest_ends_last(plan):
    one = LAYERS * LAYER + HEAD
    for seqs, busiest in ((12, 4), (13, 5), (2, 1)):
        assert plan.seconds(hardware(MULTIPLYING), "decode", 1, seqs=seqs, dp=3) == busiest * one


def test_each_replica_reads_all_the_weights_over_its_host_s_bus(plan):
    assert plan.seconds(hardware(READING), "decode", 1, seqs=4, dp=4) == TOKEN_BYTES
    one_bus = hardware(READING, ranks_per_host=4, host_bytes_per_s=1)
    assert plan.seconds(one_bus, "decode", 1, seqs=4, dp=4) == 4 * TOKEN_BYTES
    assert plan.seconds(one_bus, "decode", 1, seqs=8, dp=8) == 4 * TOKEN_BYTES
    assert plan.seconds(one_bus, "decode", 1, seqs=3, dp=4) == 3 * TOKEN_BYTES


def test_only_a_replica_that_lies_across_hosts_uses_the_network(plan):
    slow = hardware(inside_host=link(latency_s=1), between_hosts=link(latency_s=10))
    work, n_gathers = (slow, "decode", 1, "--ranks-per-host"), 4 * LAYERS + 2
    assert plan.seconds(*work, 2, seqs=3, dp=3, tp=2) == n_gathers
    assert plan.seconds(*work, 3, seqs=3, dp=3, tp=2) == 10 * n_gathers


def test_replicas_are_advised_where_they_are_faster_and_fit(plan):
    slow = hardware(MULTIPLYING, between_hosts=link(latency_s=100))
    work = (slow, "--ranks", 4, "--seqs", 8, "--prefill", 0, "--decode", 1, "--rank-memory-gib")
    roomy = plan.estimates(*work, 1)
    shapes = [(row["dp"], row["tp"], row["pp"]) for row in roomy["replica_layouts"]]
    assert shapes == [(2, 2, 1), (2, 1, 2), (4, 1, 1)]
    assert roomy["fastest"]["overall"] == {"dp": 4, "tp": 1, "pp": 1}
    assert roomy["recommended"]["overall"] == {"dp": 1, "tp": 4, "pp": 1}
    assert "Recommended: --dp 4 --tp 1 --pp 1" in product.run(*plan.words(*work, 1)).stdout
    tight = plan.estimates(*work, 0.9 * TOKEN_BYTES / 2**30)
    assert tight["fastest"]["overall"] == {"dp": 2, "tp": 2, "pp": 1}
    assert plan.estimates(slow, "--ranks", 4)["replica_layouts"] == []


def test_every_replica_holds_what_a_job_of_its_size_would(plan):
    def shares(found):
        return [(r["layers"], r["q_heads"], r["memory_bytes"]) for r in found["ranks"]]

    flags = ("plan", plan.folder, "--tp", 2, "--pp", 2, "--rank-memory-gib", 1, "--max-num-seqs")
    one, three = product.result(*flags, 2), product.result(*flags, 6, "--dp", 3)
    assert shares(three) == 3 * shares(one) and three["dp"] == 3
    assert [rank["replica"] for rank in three["ranks"]] == [0] * 4 + [1] * 4 + [2] * 4
    assert three["cache_tokens"] == one["cache_tokens"]
    assert "2 sequences of 4096 tokens in each replica" in product.run(*flags, 6, "--dp", 3).stdout


def test_the_advice_follows_the_link_and_says_for_what(plan):
    work = ("--ranks", 2, "--prefill", 2048, "--decode", 1)
    by_tensor, by_stage = {"dp": 1, "tp": 2, "pp": 1}, {"dp": 1, "tp": 1, "pp": 2}
    rates = {"bytes_per_s": 1e10, "multiply_adds_per_s": 1e11}
    quick = plan.estimates(hardware(rates), *work)["recommended"]
    assert quick == {"prefill": by_tensor, "decode": by_tensor, "overall": by_tensor}
    slow = hardware(rates, between_hosts=link(bytes_per_s=5e8))
    advice = plan.estimates(slow, *work)["recommended"]
    assert advice == {"prefill": by_stage, "decode": by_tensor, "overall": by_stage}
    text = product.run(*plan.words(slow, *work)).stdout
    product.assert_names(text, "These are estimates", "Recommended: --dp 1 --tp 1 --pp 2")
    product.assert_names(text, "For decode alone: --dp 1 --tp 2 --pp 1")


def test_only_a_layout_that_fits_is_recommended(plan):
    """Four tensor ranks hold each KV head twice."""
    work = (hardware(READING), "--ranks", 4, "--prefill", 0, "--depth", 3000, "--seqs", 64)
    roomy = plan.estimates(*work, "--rank-memory-gib", 1)
    assert [row["tp"] for row in roomy["layouts"]] == [4, 2, 1]
    assert roomy["recommended"]["overall"]["tp"] == 4 and roomy["recommended"]["prefill"] is None
    tight = plan.estimates(*work, "--rank-memory-gib", 0.3)
    assert [row["fits"] for row in tight["layouts"]] == [False, True, True]
    assert tight["recommended"]["overall"]["tp"] == 2
    assert plan.estimates(*work, "--rank-memory-gib", 0.1)["recommended"]["overall"] is None
    assert "No layout fits" in product.run(*plan.words(*work, "--rank-memory-gib", 0.1)).stdout


def test_the_text_says_whether_the_described_work_fits(plan):
    """One sequence of the whole context would fit, and these 64 do not."""
    work = (hardware(READING), "--ranks", 4, "--prefill", 0, "--depth", 3000, "--seqs", 64)
    words = plan.words(*work, "--rank-memory-gib", 0.1)
    assert json.loads(product.run(*words, "--json").stdout)["fits"]
    text = product.run(*words).stdout
    assert "With 64 sequences of 3128 tokens" in text and "it does not fit." in text
    assert "it fits" not in text and "No layout fits" in text


def test_estimates_add_to_the_plan_and_change_none_of_it(plan):
    flags = ("--ranks", 4, "--ranks-per-host", 2, "--rank-memory-gib", 2)
    words, plain = plan.words(hardware(READING), *flags), ("plan", plan.folder, *flags)
    found = product.result(*words)
    del found["estimates"]
    assert found == product.result(*plain)
    assert product.run(*words).stdout.startswith(product.run(*plain).stdout)


@pytest.mark.parametrize("name, peak", [("h100", 3.35e12), ("h200", 4.8e12), ("a100", 2.039e12)])
def test_a_preset_stays_under_its_data_sheet_and_can_be_saved_as_a_file(plan, name, peak):
    plan.configure(hidden_size=8192, num_attention_heads=64, intermediate_size=28672)
    found = product.result("plan", plan.folder, "--hardware", name)
    estimates = found["estimates"]
    read_rate = found["ranks"][0]["weight_bytes"] * estimates["layouts"][0]["decode_tok_s"]
    assert 0.7 * peak < read_rate < 0.8 * peak and not estimates["hardware"]["measured"]
    assert plan.estimates(estimates["hardware"]) == estimates


def test_the_first_version_of_the_file_is_read_whole():
    found = product.result(
        "plan", "builtin", "--ranks", 4, "--decode", 8, "--prefill", 8, "--hardware", FIXTURE
    )
    assert found["estimates"]["hardware"] == json.loads(FIXTURE.read_text())


def test_a_file_s_name_is_printed_as_text(plan):
    assert "Hardware: a?[2J?b," in product.run(*plan.words(hardware(name="a\x1b[2J\nb"))).stdout


def edited(path, value):
    document = inner = copy.deepcopy(hardware())
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    return document


@pytest.mark.parametrize(
    "path, value, named",
    [
        (["format"], "other", "not a hardware file"),
        (["version"], 2, "version is 2"),
        (["device"], "tpu", '"tpu"'),
        (["ranks_per_host"], 0, "ranks_per_host"),
        (["values_per_s"], "fast", "values_per_s"),
        (["kernels", "attend_fp8"], None, "kernels.attend_fp8"),
        (["kernels", "linear_int8", "bytes_per_s"], 0, 'linear_int8: "bytes_per_s" is 0'),
        (["between_hosts", "latency_s"], -1, 'between_hosts: "latency_s" is -1'),
        (["between_hosts"], None, "no speed between hosts"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(plan, path, value, named):
    message = product.refusal(*plan.words(edited(path, value), "--ranks", 2))
    product.assert_names(message, "hardware.json", named)


@pytest.mark.parametrize(
    "flags, named",
    [
        (("--hardware", "h1000"), "h100, h200"),
        (("--hardware", "h100", "--device", "cpu"), "describes GPUs"),
        (("--hardware", "h100", "--depth", 4000), "4512 positions"),
        (("--hardware", "h100", "--prefill", 0, "--decode", 0), "nothing to estimate"),
        (("--hardware", "h100", "--seqs", 4, "--max-num-seqs", 2), "--max-num-seqs allows 2"),
        (("--seqs", 4), "give --hardware"),
    ],
)
def test_bad_flags_are_named(plan, flags, named):
    product.assert_names(product.refusal("plan", plan.folder, *flags), named)
