"""Benchmarks take too long to run here, so check at least that what they import is there."""

import ast
import importlib
from pathlib import Path


def test_benchmarks_import_only_what_the_packages_have():
    paths = sorted(Path(__file__).parents[2].glob("benchmarks/*.py"))
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and "_jax" in node.module]
    assert imports
    for node in imports:
        for alias in node.names:
            if not hasattr(importlib.import_module(node.module), alias.name):
                importlib.import_module(f"{node.module}.{alias.name}")
