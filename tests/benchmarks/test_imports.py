"""Most benchmarks are too slow to run here, so a name that they need could vanish unnoticed."""

import ast
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_names_that_benchmarks_import_from_the_package_exist():
    scripts = list((Path(__file__).parents[2] / "benchmarks").rglob("*.py"))
    assert scripts
    for script in scripts:
        for node in ast.walk(ast.parse(script.read_bytes())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("ssd_jax"):
                exec(compile(ast.Module([node], []), script, "exec"), {})
