"""scripts/check-includes, on small trees with planted includes."""

import itertools

import pytest
from support.launch import ROOT, run

# The folders that use the engine, and know nothing of each other.
ENGINE_USERS = ("serve", "dit", "calibrate", "perf")


def check(tree, files):
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    return run([ROOT / "scripts/check-includes", tree])


@pytest.fixture
def tree(tmp_path):
    return tmp_path / "a source tree"


def test_includes_from_the_left_and_from_the_system_pass(tree):
    result = check(
        tree,
        {
            "base/a.c": '#include "base/a.h"\n#include <sys/stat.h>\n/* #include "kv/a.h" */\n',
            "arch/families/a.c": '#include "arch/a.h"\n#include "base/a.h"\n',
            "shard/pack/a.c": '#include "arch/a.h"\n#include "shard/hub/a.h"\n',
            **{f"{folder}/a.c": '#include "engine/a.h"\n' for folder in ENGINE_USERS},
            "launcher/a.c": "".join(f'#include "{folder}/a.h"\n' for folder in ENGINE_USERS),
            "comm/a.c": '#include <mpi.h>\n#include <nccl.h>\n#include "base/a.h"\n',
            "kernels/cpu/a.c": '#include "kernels/a.h"\n#include "comm/comm.h"\n',
            "tests/base/a.c": '#include "launcher/a.h"\n',
            "out/CMakeCache.txt": "",
            "out/generated.c": "#include <mpi.h>\n",
        },
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("name", "line", "header"),
    [
        ("base/a.h", '#include "shard/plan.h"', "shard/plan.h"),
        ("base/a.c", '#include "arch/a.h"', "arch/a.h"),
        ("arch/families/a.c", '#include "shard/plan.h"', "shard/plan.h"),
        ("arch/a.c", '#include "kernels/op.h"', "kernels/op.h"),
        ("shard/a.c", '#include "comm/comm.h"', "comm/comm.h"),
        ("comm/a.c", '#include "text/tokenizer/tokenizer.h"', "text/tokenizer/tokenizer.h"),
        ("text/a.c", '#include "shard/hub/hub.h"', "shard/hub/hub.h"),
        ("kernels/cuda/a.cu", "  #  include <kv/pages.h>", "kv/pages.h"),
        ("model/a.c", '#include "../engine/engine.h"', "../engine/engine.h"),
        ("kv/a.c", '#include "base/../model/llama.h"', "base/../model/llama.h"),
        ("launcher/a.c", '#include "tests/support/check.h"', "tests/support/check.h"),
        ("engine/a.c", "#include <mpi.h>", "mpi.h"),
        ("tests/engine/a.c", "#include <openmpi/mpi.h>", "mpi.h"),
        ("kernels/a.h", '#include "nccl.h"', "nccl.h"),
    ],
)
def test_a_planted_violation_is_named_with_its_line(tree, name, line, header):
    result = check(tree, {name: f"#include <stdio.h>\n{line}\n"})
    assert result.returncode == 1
    [report] = result.stdout.splitlines()
    assert report.startswith(f"{name}:2: ")
    assert header in report


def test_users_of_the_engine_include_neither_each_other_nor_the_launcher(tree):
    pairs = [
        *itertools.permutations(ENGINE_USERS, 2),
        *itertools.product(ENGINE_USERS, ["launcher"]),
    ]
    pairs += itertools.product(["shard", "engine"], ENGINE_USERS)
    result = check(tree, {f"{a}/deep/{b}.c": f'#include "{b}/deep/a.h"\n' for a, b in pairs})
    assert result.returncode == 1
    assert set(result.stdout.splitlines()) == {
        f"{a}/deep/{b}.c:1: {a}/ may not include {b}/deep/a.h" for a, b in pairs
    }


def test_code_in_an_unknown_folder_is_not_overlooked(tree):
    result = check(tree, {"extras/a.c": "int a;\n"})
    assert result.returncode == 1
    assert result.stdout.startswith("extras/a.c: ")


def test_a_folder_without_code_does_not_pass(tree):
    result = check(tree, {"notes.txt": ""})
    assert result.returncode == 2
    assert "no C code" in result.stderr
