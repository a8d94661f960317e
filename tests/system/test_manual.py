"""The README's commands, the docs' examples, the notebooks and the wheel, run as a user would."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import helpers
from tests.helpers import ROOT

pytestmark = pytest.mark.integration

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "data/README.md"]


def find_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_shell(script, directory, programs=Path(sys.executable).parent):
    env = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


def test_links_and_configs_in_the_docs_exist():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for link in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / link).exists(), (page.name, link)
        for path in re.findall(r"\b(?:configs|benchmarks|tests|\w+_jax)/[\w/]+\.py", text):
            assert (ROOT / path).exists(), (page.name, path)


def test_config_fields_in_the_docs_exist():
    from okfem_jax.config import SCHEMAS
    from woad_jax.config import SCHEMA

    fields = {name for schema in (SCHEMA, *SCHEMAS.values()) for name in schema.fields}
    sections = "|".join({name.partition(".")[0] for name in fields if "." in name})
    for page in PAGES:
        mentioned = re.findall(
            rf"(?:--config\.|`)((?:{sections})\.[a-z_]+)\b(?!\.)", page.read_text(encoding="utf-8")
        )
        assert {
            name for name in mentioned if not name.endswith((".py", ".md", ".safetensors"))
        } <= fields, page.name


def test_the_readmes_first_command(tmp_path):
    command = find_blocks(ROOT / "README.md", "sh")[0].splitlines()[0].removeprefix("uv run ")
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    stdout = run_shell(command, tmp_path)
    recognizer, constant = map(float, re.findall(r"\n(?:recognizer|constant) +(\S+)", stdout))
    assert stdout.startswith("Found ") and recognizer > 70 > 10 > constant


@pytest.mark.slow
def test_the_readmes_examples_and_the_python_page(tmp_path):
    script = "\n".join(find_blocks(ROOT / "README.md", "sh")[1:])
    stdout = run_shell(script.replace("uv run ", ""), tmp_path)
    assert '"event": "start"' in stdout and '"label": "wave"' in stdout and '"frame": 0' in stdout
    (tmp_path / "page.py").write_text(
        "\n".join(find_blocks(ROOT / "docs/python.md", "python")), encoding="utf-8"
    )
    assert "Event(" in run_shell("python page.py", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["your-videos", "keyframes", "recognition"])
def test_the_commands_on_each_page(tmp_path, page):
    helpers.write_clip_folder(tmp_path / "FOLDER")
    script = "\n".join(find_blocks(ROOT / f"docs/{page}.md", "sh"))
    stdout = run_shell(
        re.sub(r"\b(SOURCE|VIDEO)\b\.*", "FOLDER/videos/red/1.mp4", script), tmp_path
    )
    assert '{"source": "FOLDER/videos/red/1.mp4"' in stdout


def test_the_benchmarks_commands_fail_only_on_missing_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = "".join(find_blocks(ROOT / "docs/data.md", "sh")).splitlines()
    assert len(lines) >= 4
    for line in lines:
        _, name, *arguments = line.split()
        module = importlib.import_module(f"woad_jax.{name}")
        message = helpers.get_error_message(module.main, *arguments)
        assert re.search("missing: data/|[Nn]o such file|not a run folder", message), line


@pytest.mark.parametrize(
    "name",
    [
        "keyframes",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("woad_thumos", "your_videos")),
    ],
)
def test_notebooks_run_show_frames_and_run_again(tmp_path, name):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4)
    notebook.cells += [
        nbformat.v4.new_code_cell(cell.source)
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]
    nbclient.execute(notebook, cwd=str(tmp_path))
    mime_types = {
        mime_type
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        for mime_type in output.get("data", ())
    }
    assert "text/html" in mime_types and (name != "keyframes" or "image/jpeg" in mime_types)


@pytest.mark.slow
def test_the_thumos_notebook_goes_from_the_files_to_the_table(shared, tmp_path):
    import nbclient
    import nbformat

    unpack = shared.parent / "tools/unpack.py"
    subprocess.run([sys.executable, unpack, tmp_path, "thumos_standin"], check=True)
    notebook = nbformat.read(ROOT / "notebooks/woad_thumos.ipynb", 4)
    small = helpers.format_flags(helpers.SMALL | {"train.batch_steps": 0})
    (settings,) = (cell for cell in notebook.cells if cell.id == "settings")
    settings.source += f"\nTHUMOS = Path('thumos_standin')\nCHANGES += {small}"
    nbclient.execute(notebook, cwd=str(tmp_path))
    stdout = "".join(
        out.get("text", "") for cell in notebook.cells for out in cell.get("outputs", ())
    )
    assert re.search(r"WOAD, weak .* \(54.4\)\n.*thumos_standin", stdout) and "Device: " in stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(tmp_path, source):
    if not shutil.which("uv"):
        pytest.skip("needs uv")
    build = f"git clone -q {ROOT} source && uv build -q --wheel source -o dist && rm -rf source"
    target = "dist/*.whl" if source == "wheel" else f"git+file://{ROOT}"
    run_shell(
        f"{build if source == 'wheel' else ':'}\nuv venv -q env -p {sys.executable}\nuv pip install -q -p env {target}",
        tmp_path,
    )
    script = """woad train --config=demo --config.train.steps=20
        python -c 'import okfem_jax; assert "/env/" in okfem_jax.__file__; okfem_jax.write_example("a.mp4", 2, 1)'
        okfem keyframes a.mp4 --out=out"""
    stdout = run_shell(script, tmp_path, tmp_path / "env/bin")
    assert (
        "F-AP" in stdout
        and '"frame": 0' in stdout
        and list(tmp_path.glob("runs/demo-*/report.html"))
    )
