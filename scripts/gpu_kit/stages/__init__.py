"""The stages, in the order in which they run.

Each is a module with `LIMIT_S` and `run(stage)`. Its docstring's first line goes into `--help`.
"""

import importlib
from types import ModuleType

NAMES = (
    "conformance",
    "real-sizes",
    "same-bits",
    "checkpoints",
    "nccl",
    "transformers",
    "kernels",
    "bench",
    "pytorch",
    "serve",
    "dit",
    "sweep",
    "features",
    "sanitizer",
    "ncu",
)


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}")


def summary(name: str) -> str:
    return str(load(name).__doc__).splitlines()[0]
