"""Configuring the project on a machine that lacks CUnit or pytest."""

import shutil

import pytest
from support.launch import ROOT, run


@pytest.mark.parametrize("need", ["CUnit", "pytest"])
def test_a_missing_framework_is_an_error_only_if_tests_were_asked_for(tmp_path, need):
    pkg_config, build = tmp_path / "pkg-config", tmp_path / "build"
    refusal = 'case "$*" in *cunit*) exit 1 ;; esac' if need == "CUnit" else ""
    pkg_config.write_text(f'#!/bin/sh\n{refusal}\nexec {shutil.which("pkg-config")} "$@"\n')
    pkg_config.chmod(0o755)
    (tmp_path / "pytest.py").write_text("raise ImportError" if need == "pytest" else "")
    configure = ["cmake", "-S", ROOT, "-B", build, "-DTRELLIS_CUDA=OFF"]
    env = {"PKG_CONFIG": pkg_config, "PYTHONPATH": tmp_path}

    plain = run(configure, env=env)
    assert plain.returncode == 0 and f"{need} was not found" in plain.stdout, plain.stderr
    stand_in = run(["ctest", "--verbose", "-R", "Python$"], cwd=build)
    assert "***Skipped" in stand_in.stdout and f"{need} was not found" in stand_in.stdout

    asked = run([*configure, "-DTRELLIS_TESTS=ON"], env=env)
    assert asked.returncode != 0 and f"{need} was not found" in " ".join(asked.stderr.split())
