"""Which device and transport the ranks choose, and what they say of it."""

import ctypes
import json

import pytest
from support import launch, product, simulated

BENCH = ["bench", "builtin", "--prefill", 0, "--decode", 1, "--repeats", 1, "--json"]


def start(*flags, before=(), exit_code=0, runner=simulated.run, **options):
    done = runner([*before, product.BINARY, *BENCH, *flags], **options)
    assert done.returncode == exit_code, done.stderr
    return done


def column(done, key):
    return [rank[key] for rank in json.loads(done.stdout)["ranks"]]


def devices(done):
    return [description.split()[0] for description in column(done, "device")]


def refusal(*flags, **options):
    (message,) = simulated.logged(start(*flags, exit_code=2, **options), "error")
    return message


def has_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def test_ranks_take_the_visible_gpus_in_turn(tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "5,2,7", "GPUSIM_REPORT": tmp_path / "%p.jsonl"}
    done = start(ranks=2, env=env)
    assert devices(done) == ["cuda:0", "cuda:1"] and column(done, "gathers_over") == ["nccl"] * 2
    assert {event["device"] for event in simulated.read_reports(tmp_path)} == {5, 2}
    assert "--device auto chose cuda" in done.stderr and not simulated.logged(done, "warning")


def test_one_gpu_a_task_works_and_is_warned_of():
    done = start(ranks=2, before=simulated.by_rank("CUDA_VISIBLE_DEVICES", 3, 1))
    assert devices(done) == ["cuda:0"] * 2 and column(done, "gathers_over") == ["nccl"] * 2
    (warning,) = simulated.logged(done, "warning")
    product.assert_names(warning, "sees one GPU", "--gpus-per-node")


def test_ranks_that_share_a_gpu_stage_through_the_host():
    done = start(ranks=3, env={"GPUSIM_DEVICES": 2})
    assert devices(done) == ["cuda:0", "cuda:1", "cuda:0"]
    assert column(done, "gathers_over") == ["host-staged shm"] * 3
    assert all("graphs off" in description for description in column(done, "device"))
    (warning,) = simulated.logged(done, "warning")
    product.assert_names(warning, "ranks 0 and 2", "share a GPU", "host-staged")


def test_nccl_is_refused_on_a_shared_gpu_and_on_the_cpu():
    message = refusal("--transport", "nccl", ranks=2, env={"GPUSIM_DEVICES": 1})
    product.assert_names(message, "--transport is nccl", "ranks 0 and 1", "share a GPU")
    product.assert_names(refusal("--transport", "nccl", "--device", "cpu"), "nccl", "CPU")


@pytest.mark.parametrize("tp, pp", [(2, 1), (1, 2), (2, 2)])
def test_ranks_with_their_own_host_ids_share_a_gpu_over_nccl(tp, pp):
    def generate(**options):
        words = [product.BINARY, "generate", "builtin", "--prompt", "Once", "--max-tokens", 3]
        done = simulated.run([*options.pop("before", ()), *words, *options.pop("flags")], **options)
        assert done.returncode == 0 and not simulated.logged(done, "warning"), done.stderr
        return done

    shared = generate(
        before=simulated.by_rank("NCCL_HOSTID", *"abcd"),
        flags=("--json", "--tp", tp, "--pp", pp),
        ranks=tp * pp,
        env={"GPUSIM_DEVICES": 1},
    )
    assert {*column(shared, "gathers_over"), *column(shared, "sends_over")} - {None} == {"nccl"}
    alone = generate(flags=("--json",))
    assert json.loads(shared.stdout)["logprobs"] == json.loads(alone.stdout)["logprobs"]


def test_equal_host_ids_do_not_let_ranks_share_a_gpu():
    before = simulated.by_rank("NCCL_HOSTID", "a", "b", "b")
    message = refusal("--transport", "nccl", ranks=3, before=before, env={"GPUSIM_DEVICES": 1})
    product.assert_names(message, "ranks 1 and 2", "share a GPU")


def test_nccl_before_2_22_is_not_used():
    old = {"ranks": 2, "before": simulated.by_rank("GPUSIM_NCCL", 22602, 22105)}
    product.assert_names(refusal("--transport", "nccl", **old), "rank 1", "22105", "2.22 or later")
    done = start(**old)
    (warning,) = simulated.logged(done, "warning")
    assert "too old" in warning and column(done, "gathers_over") == ["host-staged shm"] * 2


@pytest.mark.parametrize("code, name", [(22203, "2.22.3"), (22601, "2.26.1"), (22602, None)])
def test_nccl_before_2_26_2_on_any_rank_is_warned_of_once(code, name):
    done = start(ranks=3, before=simulated.by_rank("GPUSIM_NCCL", 22809, code, code))
    assert column(done, "gathers_over") == ["nccl"] * 3
    leads = [warning.partition(" can hang")[0] for warning in simulated.logged(done, "warning")]
    assert leads == ([f"NCCL {name}"] if name else [])


def test_one_rank_without_nccl_makes_all_stage_unless_nccl_was_asked_for(tmp_path):
    (tmp_path / "libnccl.so.2").write_text("not a library")
    simulator = launch.BUILD.resolve() / "gpusim"
    before = simulated.by_rank("LD_LIBRARY_PATH", simulator, f"{tmp_path}:{simulator}")
    done = start("--pp", 2, ranks=2, before=before)
    assert column(done, "sends_over") == [None, "host-staged shm"]
    (warning,) = simulated.logged(done, "warning")
    product.assert_names(warning, "rank 1", "NCCL cannot be loaded")
    assert "NCCL cannot be loaded" in refusal("--transport", "nccl", ranks=2, before=before)


def test_gpus_that_round_differently_run_together_only_on_request():
    mixed = {"ranks": 2, "before": simulated.by_rank("GPUSIM_ARCH", 90, 80)}
    product.assert_names(refusal(**mixed), "compute capability", "9.0", "8.0", "--allow-mixed-gpus")
    assert column(start("--allow-mixed-gpus", **mixed), "gathers_over") == ["nccl"] * 2


def test_gpus_of_one_generation_give_the_bits_of_either(tmp_path):
    def logits(name, before=(), **options):
        path = tmp_path / f"{name}.npy"
        words = ["generate", "builtin", "--prompt", "Once", "--max-tokens", 2, "--temperature", 0]
        done = simulated.run([*before, product.BINARY, *words, "--logits-out", path], **options)
        assert done.returncode == 0 and not simulated.logged(done, "warning"), done.stderr
        return path.read_bytes()

    mixed = logits("mixed", simulated.by_rank("GPUSIM_ARCH", 89, 80), ranks=2)
    assert mixed == logits("alone", env={"GPUSIM_ARCH": 80})


def test_without_a_visible_gpu_only_auto_takes_the_cpu():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    done = start(env=hidden)
    assert devices(done) == ["cpu"] and not simulated.logged(done, "warning")
    assert "--device auto chose the CPU: no GPU is visible" in done.stderr
    assert "no GPU is visible" in refusal("--device", "cuda", env=hidden)


def test_a_gpu_on_only_some_ranks_never_gives_a_mixed_job():
    before = simulated.by_rank("CUDA_VISIBLE_DEVICES", 0, "")
    done = start("--threads", 1, ranks=2, before=before)
    assert devices(done) == ["cpu"] * 2
    (warning,) = simulated.logged(done, "warning")
    product.assert_names(warning, "chose the CPU", "rank 1", "no GPU is visible")
    assert "rank 1" in refusal("--device", "cuda", ranks=2, before=before)


@pytest.mark.parametrize(
    "env, cause",
    [
        ({"GPUSIM_ARCH": 75}, "has compute capability 7.5"),
        ({"GPUSIM_DRIVER": 11080}, "driver is too old: it runs CUDA 11.8"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_named(env, cause):
    done = start(env=env)
    (warning,) = simulated.logged(done, "warning")
    assert devices(done) == ["cpu"] and cause in warning
    assert cause in refusal("--device", "cuda", env=env)


def test_ranks_must_agree_on_graphs():
    before = [*simulated.by_rank("FLAG", "--quiet", "--enforce-eager"), "bash", "-c"]
    before += ['exec "$@" "$FLAG"', "rank"]
    assert "different command line" in refusal(ranks=2, before=before)


@pytest.mark.skipif(has_driver(), reason="this host has a driver")
def test_the_same_binary_starts_without_a_driver():
    bare = {"runner": launch.run, "env": {"LD_LIBRARY_PATH": None}}
    done = start(**bare)
    assert devices(done) == ["cpu"] and "chose the CPU: there is no NVIDIA driver" in done.stderr
    assert "there is no NVIDIA driver" in refusal("--device", "cuda", **bare)
