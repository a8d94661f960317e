"""Each writing command, killed at random moments or run on a full disk, loses nothing."""

import contextlib
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from tests import helpers
from video_jax.media.write import write_video
from video_jax.training import checkpoints
from woad_jax.datasets import tfds

KILLS, INTERRUPTS = 12, 4  # for each command


@pytest.fixture(scope="module")
def commands(feature_folder, feature_run, video_folder, video_run, recipe, tmp_path_factory):
    """Each command's arguments, with {} for its output directory."""
    directory = helpers.write_clip_folder(tmp_path_factory.mktemp("faults"))
    write_video(
        video := directory / "scenes.mp4",
        helpers.render_scenes(range(3, 23), 20),
        30,
        preset="ultrafast",
    )
    training = {
        **helpers.STAGED,
        "data.root": feature_folder,
        "train.steps": 60,
        "train.checkpoint_every": 10,
    }
    clips = {
        "data.root": directory,
        "model.weights": recipe["weights"],
        "frames.width": 64,
        "frames.height": 48,
        "train.steps": 40,
        "train.checkpoint_every": 10,
    }
    encoder = helpers.format_flags({f"encoder.{name}": value for name, value in recipe.items()})
    return {
        "woad_jax.main": ["--config=folder", "--workdir={}", *helpers.format_flags(training)],
        "woad_jax.evaluate": [
            f"--workdir={feature_run}",
            "--out={}/figures.json",
            "--save-scores={}/scores.npz",
        ],
        "woad_jax.extract": [video_folder / "videos", "--out={}", *encoder],
        "woad_jax.detect": [
            video,
            f"--workdir={video_run}",
            "--scores={}",
            "--annotate={}",
            "--report={}/page.html",
        ],
        "woad_jax.export": [f"--workdir={feature_run}", "--out={}/step.jaxexport"],
        "woad_jax.prepare": ["--config=folder", f"--config.data.root={feature_folder}", "--out={}"],
        "woad_jax.example": ["{}"],
        "okfem_jax.main": ["--config=okfem_folder", "--workdir={}", *helpers.format_flags(clips)],
        "okfem_jax.keyframes": [video, "--out={}"],
        "okfem_jax.summarize": [video, "--out={}/summary.mp4"],
    }


WOAD = "main", "evaluate", "extract", "detect", "export", "prepare", "example"
OKFEM = "main", "keyframes", "summarize"
NAMES = [*(f"woad_jax.{name}" for name in WOAD), *(f"okfem_jax.{name}" for name in OKFEM)]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield disk
    subprocess.run(["umount", disk], check=True)


def launch_command(commands, name, output_dir, **options):
    if name == "woad_jax.prepare":
        pytest.importorskip("tensorflow_datasets")
    return helpers.start_process(
        name, *(str(word).replace("{}", str(output_dir)) for word in commands[name]), **options
    )


def read_outputs(output_dir):
    """Read the files that have their final name, except for nondeterministic content."""
    if (output_dir / "dataset_info.json").exists():  # TFDS writes an example's fields in any order
        return {"data set": tfds._fingerprint(tfds.read_dataset(output_dir))}
    outputs = {}
    for path in output_dir.rglob("*"):
        name = path.relative_to(output_dir).as_posix()
        is_hidden = name.startswith(".") or "/." in name
        if not path.is_file() or is_hidden or name.startswith(("checkpoints", "events", "metrics")):
            continue
        if path.suffix == ".npz":
            outputs[name] = {key: value.tobytes() for key, value in np.load(path).items()}
        elif name == "run.json":  # it gains the threshold at the end
            outputs[name] = json.loads(path.read_text())["config"]
        elif name == "report.html":  # it names its directory
            outputs[name] = path.read_text().rstrip().endswith("</html>")
        else:
            outputs[name] = hashlib.sha256(path.read_bytes()).hexdigest()
    if (
        "keyframes.json" in outputs
        and not json.loads((output_dir / "keyframes.json").read_text())["complete"]
    ):
        return {name: value for name, value in outputs.items() if name.startswith("frame_")}
    return outputs


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_kills_and_interrupts_lose_nothing(commands, tmp_path, name):
    helpers.wait_for_exit(launch_command(commands, name, tmp_path / "whole"))
    expected, output_dir = read_outputs(tmp_path / "whole"), tmp_path / "killed"
    rng, step, started = random.Random(0), 0, time.time()
    helpers.wait_for_exit(launch_command(commands, name, output_dir))
    duration = time.time() - started
    signals = [signal.SIGINT, signal.SIGTERM] * (INTERRUPTS // 2) + [signal.SIGKILL] * KILLS
    while signals:
        if rng.random() < 0.4:  # otherwise the earlier results stay, and must survive
            shutil.rmtree(output_dir, ignore_errors=True)
            step = 0
        before = read_outputs(output_dir)
        process = launch_command(commands, name, output_dir)
        time.sleep(rng.uniform(0.3, 0.95) * duration)  # before that, Python is still importing
        process.send_signal(signals[-1])
        stderr = process.communicate(timeout=60)[1]
        assert process.returncode in (0, 130, -signals[-1]) and "Traceback" not in stderr, stderr
        if process.returncode:  # else it had finished
            signals.pop()
        after = read_outputs(output_dir)
        assert before.keys() <= after.keys() and all(
            expected[key] == value for key, value in after.items()
        )
        assert (checkpoints.find_latest_iteration(output_dir) or 0) >= step
        if step := checkpoints.find_latest_iteration(output_dir) or 0:
            assert checkpoints.restore_tree(output_dir, "weights")
    helpers.wait_for_exit(launch_command(commands, name, output_dir))
    assert read_outputs(output_dir) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_full_disk_is_one_message_and_loses_nothing(commands, tmp_path, small_disk, name):
    def fill_disk():
        with contextlib.suppress(OSError), (small_disk / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    # As deep as `output_dir`, since a store holds relative paths.
    reference = tmp_path / "roomy/whole"
    helpers.wait_for_exit(launch_command(commands, name, reference))
    expected, output_dir = read_outputs(reference), small_disk / "whole"
    fill_disk()
    filler = small_disk / "filler"
    os.truncate(filler, filler.stat().st_size - 12_288)  # enough space to start writing
    _, stderr = helpers.wait_for_exit(launch_command(commands, name, output_dir), status=1)
    assert f"error: {output_dir}" in stderr
    assert all(expected[key] == value for key, value in read_outputs(output_dir).items())
    (small_disk / "filler").unlink()
    helpers.wait_for_exit(launch_command(commands, name, output_dir))
    assert read_outputs(output_dir) == expected
    fill_disk()
    assert "Traceback" not in launch_command(commands, name, output_dir).communicate()[1]
    assert read_outputs(output_dir) == expected
