"""Package exports that load on first use, so that `--help` does not wait for JAX."""

import ast
import importlib
from collections.abc import Callable
from typing import Any


def create_exports(
    namespace: dict[str, Any],
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__all__`, `__getattr__` and `__dir__` for the package with globals `namespace`.

    The exports are the imports under its `if TYPE_CHECKING`, so that editors, type checkers and
    the running program all read one list.
    """
    tree = ast.parse(namespace["__loader__"].get_source(namespace["__name__"]))
    modules = {
        alias.name: node.module
        for branch in tree.body
        if isinstance(branch, ast.If)
        for node in branch.body
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }

    def load_export(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name]), name)

    return sorted(modules), load_export, lambda: sorted({*namespace, *modules})
