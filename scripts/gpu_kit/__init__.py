"""The GPU kit's runner (docs/guides/gpu-kit.md).

It runs on the interpreter that the kit carries, which has only the standard library. The scripts in
with_torch/ run on the machine's own Python.
"""
