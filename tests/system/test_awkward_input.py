"""Unusual input gives the right result, or a one-line error that names the cause."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import woad_jax
from okfem_jax import keyframes, summarize
from okfem_jax.config import compact
from okfem_jax.datasets import user_keyframes
from okfem_jax.recognition.config import frozen
from okfem_jax.recognition.datasets import read_clips
from tests import helpers
from tests.helpers import get_error_message
from video_jax.cli import command
from video_jax.training import checkpoints, trainer
from woad_jax import detect, evaluate, example, main
from woad_jax.datasets.load import load_dataset

pytestmark = pytest.mark.integration


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """The working directory holds a clip, and a directory of images."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).parent / "stored/1/clip.mp4", ".")
    Path("pictures").mkdir()
    for index, frame in enumerate(helpers.render_scenes([3, 4], 5)):
        Image.fromarray(frame).save(f"pictures/{index}.png")
    return tmp_path


@pytest.mark.parametrize("subdirectory", ["", "Videos"])
def test_a_folder_for_each_tag_needs_no_videos_folder(working_directory, recipe, subdirectory):
    helpers.write_clip_folder(working_directory / "made", 1)
    Path("made/videos/blue").rename("made/videos/Background")
    shutil.move("made/videos", working_directory / "made" / "mine")
    root = working_directory / "made"
    if subdirectory:
        (root / "mine").rename(root / subdirectory)
    else:
        root /= "mine"
    overrides = {f"encoder.{name}": value for name, value in recipe.items()}
    dataset = load_dataset(helpers.make_joint_config(root, overrides))
    assert dataset.classes == ("red",)
    assert [(video.tags, video.segments) for video in dataset.train] == [((), ()), ((0,), None)]
    assert read_clips(frozen(data={"root": root}).data).classes == ("Background", "red")


def test_segments_of_background_are_not_an_action(feature_folder, tmp_path):
    shutil.copytree(feature_folder, tmp_path / "data")
    with (tmp_path / "data/labels.csv").open("a") as file:
        file.write("test_000,background,0,0.2,test,\n")
    actual, expected = (
        load_dataset(helpers.make_joint_config(root))
        for root in (tmp_path / "data", feature_folder)
    )
    assert actual.classes == expected.classes
    assert actual.test[0].segments == expected.test[0].segments


def test_a_file_name_that_is_not_utf8_works(working_directory):
    name = os.fsdecode(b"caf\xe9.mp4")
    try:
        shutil.copy("clip.mp4", name)
    except OSError:
        pytest.skip("this file system refuses such names")
    keyframes.main([name, "--out=out"])
    summarize.main([name, "--out=summary.mp4"])
    for listing in ("out/keyframes.json", "summary.shots.json"):
        assert json.loads(Path(listing).read_bytes())["source"] == name


def test_the_keyframes_of_frames_may_go_beside_their_folder(working_directory):
    keyframes.main(["pictures", "--out=."])
    assert len(json.loads(Path("keyframes.json").read_text())["keyframes"]) == 2


@pytest.mark.parametrize(
    ("entry_point", "arguments", "message"),
    [
        (keyframes, "pictures --out=pictures", "would join its images"),
        (keyframes, "pictures --out=out --picture-rate=-1", "picture rate must be"),
        (keyframes, f"clip.mp4 --out=out --count={10**400}", "a budget is"),
        (keyframes, "notes.txt --out=out", "notes.txt: can't be opened as video (it has no video"),
        (keyframes, "tall --out=out", "1.png: frames of 1x20000 are above the limit"),
        (summarize, "pictures --out=out.mp4 --picture-rate=nan", "picture rate must be"),
        (example, "pictures", "is not empty"),
        (main, "--config=thumos --config.data.features=(1,2)", "missing: "),
        (main, "--config=demo --config.data.steps_per_second=1e-30", "must be 0, or from"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals(working_directory, entry_point, arguments, message):
    Path("notes.txt").write_text("not a video\n" * 500)
    Path("tall").mkdir()
    Image.new("RGB", (1, 20_000)).save("tall/1.png")
    assert message in get_error_message(entry_point.main, *arguments.split())
    assert len(list(Path("pictures").iterdir())) == 10


@pytest.mark.parametrize(
    ("cell", "index"),
    [("1234", 1234), ("1234.0", 1234), ('"1,234"', 1234), ("1.234,00", None), ("12.5", None)],
)
def test_frame_numbers_as_spreadsheets_write_them(working_directory, cell, index):
    Path("labels.csv").write_text(f"video,frame\nclip,{cell}\n")
    if index is None:
        with pytest.raises(woad_jax.InputError, match="line 2"):
            user_keyframes.read_dataset(working_directory, compact().data)
    else:
        (video,), _ = user_keyframes.read_dataset(working_directory, compact().data)
        assert np.flatnonzero(video.scores(np.arange(2000.0))).tolist() == [index]


def test_a_folder_of_features_is_detected_and_a_video_keeps_its_rate(
    feature_folder, feature_run, video_run, working_directory
):
    detector = woad_jax.Detector(feature_run, threshold=0.1)
    events = woad_jax.detect_events(detector, [feature_folder / "features"])
    assert len({event.source for event in events}) > 30
    assert "is for features" in get_error_message(
        detect.main, "clip.mp4", f"--workdir={video_run}", "--steps-per-second=50"
    )


def test_metrics_never_replace_a_runs_metadata(feature_run):
    before = (feature_run / "run.json").read_bytes()
    with pytest.raises(SystemExit):
        evaluate.main([f"--workdir={feature_run}", f"--out={feature_run}/run.json"])
    assert (feature_run / "run.json").read_bytes() == before


@pytest.mark.parametrize("field", ["config", "data", "classes", "features", "threshold"])
def test_a_metadata_that_lost_a_field_is_named(feature_run, tmp_path, field):
    run = shutil.copytree(feature_run, tmp_path / "run")
    metadata = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps({**metadata, field: None}))
    assert "run.json" in get_error_message(detect.main, "a.npy", f"--workdir={run}")


def test_predicted_times_must_be_times(feature_folder, tmp_path):
    results = {f"test_{n:03}": [{"label": "run", "segment": [0, float("inf")]}] for n in range(10)}
    (path := tmp_path / "a.json").write_text(json.dumps({"results": results}))
    message = get_error_message(
        evaluate.main, "--config=folder", f"--config.data.root={feature_folder}", f"--scores={path}"
    )
    assert "a.json" in message and "inf is not a time" in message


@pytest.mark.slow
def test_a_round_of_any_length_trains_as_if_it_were_drawn_whole(
    feature_folder, tmp_path, monkeypatch
):
    def train_weights(name, every, steps=30):
        config = helpers.make_joint_config(
            feature_folder, {"mining.every": every, "train.steps": steps}
        )
        woad_jax.train_and_evaluate(config, tmp_path / name)
        return checkpoints.restore_tree(tmp_path / name, "weights")["params"]["trunk"]["dense"][
            "kernel"
        ]

    expected = train_weights("whole", 20)
    monkeypatch.setattr(trainer, "_MAX_PLANS", 7)
    train_weights("parts", 10**12, steps=17)
    np.testing.assert_allclose(train_weights("parts", 10**12), expected, atol=1e-5)


def test_running_out_of_memory_is_one_line():
    import jax.numpy as jnp

    for allocate in (
        lambda: np.zeros(2**60, np.uint8),
        lambda: jnp.zeros((2**24, 2**22)).block_until_ready(),
    ):
        with (
            pytest.raises(SystemExit, match="error: out of memory"),
            command.run_command("woad_jax"),
        ):
            allocate()


def test_a_checkpoint_that_was_half_copied_is_one_message(feature_run, tmp_path):
    run = shutil.copytree(feature_run, tmp_path / "run")
    for path in run.glob("checkpoints/*/weights/ocdbt*/d/*"):
        os.truncate(path, path.stat().st_size // 2)
    command = helpers.start_process("woad_jax.evaluate", f"--workdir={run}")
    _, message = helpers.wait_for_exit(command, status=1)
    assert message.startswith(f"error: {run}/checkpoints") and message.count("\n") == 1


def test_an_interrupt_that_a_library_would_swallow_still_ends_the_command(tmp_path):
    script = """if True:
        import pathlib, signal
        from video_jax import files
        from video_jax.cli import command
        with command.run_command("woad_jax", uses_jax=False):
            with files.write_atomically(pathlib.Path("out.txt")) as partial:
                partial.write_text("half")
                try:
                    signal.raise_signal(signal.SIGTERM)
                except BaseException:
                    pass"""
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr.strip()) == (130, "Interrupted.")
    assert not list(tmp_path.iterdir())
