"""What each released format version wrote must keep opening. Never regenerate these samples."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import okfem_jax
import woad_jax
from okfem_jax import main as okfem_main
from okfem_jax import run as okfem_run
from okfem_jax.training import experiment
from tests import helpers
from video_jax.training import checkpoints, run_directory
from woad_jax import main as woad_main
from woad_jax.config import SCHEMA
from woad_jax.datasets.load import load_dataset
from woad_jax.training import identity

pytestmark = pytest.mark.integration

STORED = Path(__file__).parent / "stored/1"
RUNS = sorted(path.parent.relative_to(STORED).as_posix() for path in STORED.rglob("run.json"))


@pytest.fixture
def samples(tmp_path, recipe, monkeypatch):
    """The samples, as the working directory. `commands.txt` made those under `runs/`."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "samples"))
    Path("resnet").symlink_to(recipe["weights"])
    return Path.cwd()


def open_run(workdir):
    """A run's package and config."""
    match run_directory.read_kind(workdir):
        case "woad":
            return woad_jax, woad_jax.load_run(workdir).config
        case "keyframes":
            return okfem_jax, okfem_run.load_run(workdir)[0]
    return okfem_jax, okfem_jax.load_classifier(workdir).config


@pytest.mark.parametrize("name", RUNS)
def test_each_stored_run_opens_and_resumes(samples, monkeypatch, name):
    monkeypatch.setattr(experiment, "score_rendered", lambda keyframer: {})  # for speed
    workdir = samples / name
    package, config = open_run(workdir)
    config.data.root = str(samples / "data")
    # Two samples were stored without the state that further training needs.
    added_steps = 2 * any(workdir.glob("checkpoints/*/state"))
    config.train.steps += added_steps
    before = ravel_pytree(checkpoints.restore_tree(workdir, "weights")["params"])[0]
    package.train_and_evaluate(config, workdir)
    change = np.abs(
        ravel_pytree(checkpoints.restore_tree(workdir, "weights")["params"])[0] - before
    )
    assert bool(change.max()) == bool(added_steps) and change.max() < 0.05
    assert checkpoints.find_latest_iteration(workdir) == config.train.steps
    assert open_run(workdir)[1] == config


# The changelog's upgrade step: the fields whose defaults differ from those of these samples.
EARLIER_DEFAULTS = {
    "thumos": {"encoder.motion": "backbone"},
    "okfem_demo": {"module.delay": 0},
    "okfem_folder": {"model.motion": False},
}


@pytest.mark.parametrize(
    "line", (STORED / "commands.txt").read_text().splitlines(), ids=lambda line: line.split()[2]
)
def test_a_released_command_finds_its_default_directory(samples, monkeypatch, capsys, line):
    monkeypatch.setattr(experiment, "score_rendered", lambda keyframer: {})  # for speed
    program, _, *flags = line.split()
    overrides = EARLIER_DEFAULTS[flags[0].removeprefix("--config=")]
    flags += helpers.format_flags({"data.split_rule": "shuffled", **overrides})
    before = set(Path("runs").iterdir())
    for _ in range(2):  # the second time, this release has written to the directory
        (woad_main if program == "woad" else okfem_main).main(flags)
        assert Path(capsys.readouterr().err.split()[-1]) in before == set(Path("runs").iterdir())


def test_a_default_directory_is_not_that_of_other_data(samples):
    (workdir,) = Path("runs").glob("thumos-*")
    config = woad_jax.load_run(workdir).config

    def find_directory(root):
        config.data.root = root
        return run_directory.find_default_workdir(SCHEMA, "thumos", config)

    assert find_directory(config.data.root) == workdir != find_directory("other")


def test_a_woad_run_scores_as_it_did(samples, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")  # it was scored in float32
    stored = json.loads((samples / "woad/results.json").read_text())
    actual = woad_jax.evaluate_run(samples / "woad")
    assert (actual["f_ap"], actual["auc"]) == pytest.approx(
        (stored["f_ap"], stored["auc"]), abs=0.01
    )


@pytest.mark.parametrize("name", ["two_stream", "staged"])
def test_a_two_stream_run_detects_as_it_did(recipe, tmp_path, name):
    """This pins the motion features and the keyframe rule too, on which stored runs depend."""
    sample, clip = STORED.with_name(name), STORED.with_name("two_stream") / "clip.mp4"
    detector = woad_jax.Detector(sample / "run", encoder_weights=recipe["weights"])
    list(woad_jax.detect_events(detector, [clip], scores=tmp_path))
    actual, stored = (
        np.loadtxt(directory / "clip.scores.csv", delimiter=",", skiprows=1)
        for directory in (tmp_path, sample)
    )
    np.testing.assert_allclose(actual, stored, atol=2e-3)


def test_a_run_keeps_its_split_and_thresholds_and_resumes_from_its_checkpoint(tmp_path):
    sample = shutil.copytree(STORED.with_name("tuned"), tmp_path / "sample")
    stored = json.loads((sample / "run/results.json").read_text())["events"]
    assert woad_jax.evaluate_run(sample / "run", {"data.root": sample / "data"})["events"] == stored
    run = woad_jax.load_run(sample / "run")
    assert run.trade.get_thresholds() == run.thresholds  # so the list of thresholds is as it was
    overrides = {"data.root": sample / "data", "train.steps": 301, "eval.folds": 0}
    woad_jax.train_and_evaluate(SCHEMA.override(run.config, overrides), sample / "run")
    before, after = (
        ravel_pytree(loaded.weights)[0] for loaded in (run, woad_jax.load_run(sample / "run"))
    )
    assert 0 < np.abs(after - before).max() < 0.01


def test_a_feature_store_is_a_data_set(samples):
    (samples / "store/labels.csv").write_text("video,label,start,end\nclip,x,0,0.2\n")
    dataset = load_dataset(woad_jax.load_config("folder", {"data.root": samples / "store"}))
    (video,) = dataset.train
    assert video.stored.read().shape == (2, 1936) and video.duration == pytest.approx(0.4)
    assert dataset.encoder.width == 64


def test_keyframes_and_a_shot_list_are_recognised_as_their_videos(samples):
    stored = json.loads((samples / "keyframes/keyframes.json").read_text())
    (actual,) = okfem_jax.find_keyframes(samples / "clip.mp4", samples / "keyframes").values()
    assert actual["keyframes"][0] == stored["keyframes"][0] and actual.keys() >= stored.keys()
    stored = json.loads((samples / "summary.shots.json").read_text())
    assert (
        okfem_jax.summarize_video(samples / "clip.mp4", samples / "summary.mp4").keys()
        == stored.keys()
    )


def test_a_recognition_run_gives_the_same_probabilities(samples, recipe):
    classifier = okfem_jax.load_classifier(samples / "recognition", recipe["weights"])
    expected = json.loads((samples / "recognition.json").read_text())
    np.testing.assert_allclose(
        classifier.predict_probabilities(samples / "clip.mp4"), expected, atol=0.02
    )


def test_a_keyframe_run_finds_a_cut(samples):
    frames = [frame[::2, ::2] for frame in helpers.render_scenes([3, 4], 3)]
    decisions = okfem_jax.load_keyframer(samples / "module").begin().push(frames, np.arange(6) / 5)
    assert np.flatnonzero(decisions.keep).tolist() == [0, 3]


RELEASE_SAMPLE = STORED.with_name("0.7.2")
RELEASE_COMMANDS = {
    line.rpartition("/")[2]: line.replace("train.joint=True", "train.method=joint").split()[2:]
    for line in (RELEASE_SAMPLE / "commands.txt").read_text().splitlines()
    if line.startswith("woad train")
}


@pytest.fixture
def release_sample(tmp_path, recipe, monkeypatch):
    """What the commands in `0.7.2/commands.txt` wrote, as the working directory."""
    monkeypatch.chdir(shutil.copytree(RELEASE_SAMPLE, tmp_path / "sample"))
    Path("resnet").symlink_to(recipe["weights"])


@pytest.mark.parametrize("name", RELEASE_COMMANDS)
def test_a_run_of_0_7_2_gives_its_stored_results_and_resumes(release_sample, name, monkeypatch):
    workdir = Path("runs", name)
    if name == "without_flow":  # its features are extracted again, and other processors round them
        stored_data = run_directory.read_metadata(workdir, SCHEMA)["data"]
        monkeypatch.setattr(identity, "compute_v1_data", lambda *_: stored_data)
    expected = json.loads((workdir / "results.json").read_text())
    root = Path(woad_jax.load_run(workdir).config.data.root).name
    actual = woad_jax.evaluate_run(workdir, {"data.root": root})
    assert actual["events"] == expected["events"]
    for key in ("f_ap", "auc", "maia"):
        assert actual[key] == pytest.approx(expected[key], abs=0.01)
    arguments = [word.replace("steps=60", "steps=62") for word in RELEASE_COMMANDS[name]]
    woad_main.main([*arguments, "--config.eval.folds=0"])
    assert checkpoints.find_latest_iteration(workdir) == 62


@pytest.mark.parametrize("name", ["without_flow", "motion"])
def test_a_video_run_of_0_7_2_gives_its_stored_scores(release_sample, name):
    detector = woad_jax.Detector(Path("runs", name))
    list(woad_jax.detect_events(detector, ["videos/videos/v4.mp4"], scores="scores"))
    actual, expected = (
        np.loadtxt(Path(directory, "v4.scores.csv"), delimiter=",", skiprows=1)
        for directory in ("scores", f"detections/{name}")
    )
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [(",8,", ",9,", "durations or rates"), (",group", ",notes", "groups")],
)
def test_a_run_of_0_7_2_refuses_changed_rates_and_groups(release_sample, old, new, expected):
    labels = Path("features/labels.csv")
    labels.write_text(labels.read_text().replace(old, new))
    error = helpers.get_error_message(woad_main.main, *RELEASE_COMMANDS["staged"])
    assert f"its {expected}" in error


def test_outputs_of_0_7_2_are_recognised_and_a_summary_is_kept(release_sample):
    video, summary = "videos/videos/v4.mp4", Path("summary.mp4").read_bytes()
    assert woad_jax.extract_features("store/videos", "store", {"weights": ""}).done == []
    assert okfem_jax.find_keyframes(video, "keyframes")[video]["keyframes"]
    okfem_jax.summarize_video(video, "summary.mp4")
    assert Path("summary.previous.mp4").read_bytes() == summary
