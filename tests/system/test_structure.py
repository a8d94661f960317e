"""The rules of docs/architecture.md: the layout, the direction of imports, and the public API."""

import ast
import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import okfem_jax
import woad_jax
from okfem_jax import __main__ as okfem
from tests import helpers
from tests.helpers import ROOT
from woad_jax import __main__ as woad

PACKAGES = "woad_jax", "okfem_jax", "video_jax"
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for package in PACKAGES
    for path in sorted((ROOT / package).rglob("*.py"))
}
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
COMMANDS = {"woad_jax": woad.COMMANDS, "okfem_jax": okfem.COMMANDS}
COMPUTED = "(computed)"


def find_imports(source):
    """Every module that a file could import: by statement, or by a string that names one."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from (COMPUTED if level else f"{module}.{alias.name}" for alias in names)
            case ast.Constant(str(text)) if re.fullmatch(r"\w+_jax(\.\w*)*", text):
                yield text
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name) if name in (
                "import_module",
                "__import__",
                "run_module",
            ):
                yield COMPUTED


def find_importers(directory, *imported):
    prefixes = tuple(f"{name}." for name in imported)
    return {
        path
        for path, source in SOURCES.items()
        if path.startswith(directory)
        and any(f"{name}.".startswith(prefixes) for name in find_imports(source))
    }


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def f():\n from woad_jax import run", "woad_jax.run"),
        ("HOMES = {'a': 'okfem_jax.stream'}", "okfem_jax.stream"),
        ("load(f'woad_jax.{name}')", "woad_jax."),
        ("importlib.import_module(package)", COMPUTED),
        ("from importlib import import_module as load", COMPUTED),
        ("from .. import run", COMPUTED),
    ],
)
def test_every_form_of_import_is_detected(source, expected):
    assert expected in set(find_imports(source))


def test_package_imports_are_acyclic():
    assert not find_importers("woad_jax", "okfem_jax")
    assert not find_importers("okfem_jax", "woad_jax")
    assert not find_importers("video_jax", "woad_jax", "okfem_jax")
    assert not find_importers("", "torch")
    # It imports only what an __init__.py has as statements, which are checked above.
    assert find_importers("", COMPUTED) == {"video_jax/lazy.py"}


def test_woads_subpackages_form_layers():
    layers = [f"woad_jax.{name}" for name in ("models", "datasets", "scoring", "live", "labeling")]
    for index, layer in enumerate(layers):
        higher = *layers[index + 1 :], "woad_jax.methods", "woad_jax.training"
        assert not find_importers(layer.replace(".", "/"), *higher), layer


def test_only_commands_use_the_command_line():
    assert all(
        path.count("/") == 1 or "/cli/" in path for path in find_importers("", "video_jax.cli")
    )


@pytest.mark.parametrize("package", COMMANDS)
def test_models_read_no_file_or_config(package):
    impure = "video_jax.files", "video_jax.config_files", "ml_collections", "pathlib", "safetensors"
    assert not find_importers(f"{package}/models", *impure)


def test_a_file_at_the_top_of_a_package_is_a_command_or_is_in_the_docs():
    for path in SOURCES:
        package, name = path.removesuffix(".py").split("/", 1)
        if "/" not in name and name not in (
            "__init__",
            "__main__",
            "main",
            *COMMANDS.get(package, ()),
        ):
            assert f"`{path}`" in ARCHITECTURE


def test_every_subpackage_is_installed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["setuptools"]["packages"]
    directories = {path.rpartition("/")[0].replace("/", ".") for path in SOURCES}
    assert set(packages) == directories | {"woad_jax_configs"}


@pytest.mark.parametrize("package", COMMANDS)
def test_each_equation_is_cited_in_the_file_that_the_docs_name(package):
    rows = re.findall(rf"^\| Eq\. (\d) \|.*`({package}/\S+\.py)`", ARCHITECTURE, re.MULTILINE)
    assert {equation for equation, _ in rows} == set("123456")
    for equation, path in rows:
        assert f"Eq. {equation}" in SOURCES[path], (equation, path)


@pytest.mark.parametrize("package", [woad_jax, okfem_jax])
def test_every_public_name_loads_and_is_documented(package):
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    assert len(package.__all__) > 10
    assert set(package.__all__) <= set(re.findall(r"\w+", code)) & set(dir(package))
    assert all(getattr(package, name).__doc__ for name in package.__all__)


@pytest.mark.slow
def test_a_type_checker_sees_the_public_api(tmp_path):
    (script := tmp_path / "mine.py").write_text(
        "import okfem_jax, woad_jax\n"
        "woad_jax.Detector('run', threshold='high')\n"
        "okfem_jax.find_keyframe('a.mp4', 'out')\n"
    )
    command = [sys.executable, "-m", "mypy", script]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"mine.py:(\d): error: .*\[(.*)\]", output) == [
        ("2", "arg-type"),
        ("3", "attr-defined"),
    ]


@pytest.mark.parametrize(
    ("package", "command"), [(package, name) for package in COMMANDS for name in COMMANDS[package]]
)
def test_each_command_is_also_a_module_and_its_help_imports_no_numpy(package, command):
    for arguments in ([package, command], [f"{package}.{command}"]):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", *arguments, "--help"],
            capture_output=True,
            text=True,
            check=True,
        )
        assert "usage:" in result.stdout and " numpy" not in result.stderr


@pytest.mark.parametrize("package", COMMANDS)
def test_train_is_main(package):
    assert COMMANDS[package]["train"][0] is sys.modules[f"{package}.main"].main
    process = helpers.start_process(f"{package}.train", "--config=absent")
    _, output = helpers.wait_for_exit(process, status=1)
    assert "no such config" in output


def test_named_axes_are_checked():
    from woad_jax.models import losses
    from woad_jax.models.blend import BlendState, blend_logits
    from woad_jax.models.oar import OarLogits

    with pytest.raises(TypeError, match="compute_top_k_mean"):
        losses.compute_top_k_mean(np.zeros((2, 8, 3)), np.ones((1, 8), bool))
    action, reset = np.zeros((1, 4, 3)), np.zeros((1, 4), bool)
    with pytest.raises(TypeError, match="parameter 'logits'"):
        blend_logits(
            BlendState.create_initial(1, 2), OarLogits(action, start=action), action, reset
        )
