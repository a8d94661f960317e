"""The main job: learning, resuming, and refusing bad input without harm."""

import json
import shutil
import signal

import jax
import numpy as np
import pytest

from tests import helpers
from tests.helpers import get_error_message, make_joint_config
from video_jax import interrupts
from video_jax.training import checkpoints, devices, run_directory
from video_jax.training.metric_log import read_metrics
from woad_jax import InputError, evaluate, load_run, main, train_and_evaluate
from woad_jax.datasets.load import load_dataset

PAPER = {"data.layout": "folder", "data.steps_per_second": 0.0, "train.batch_steps": 512}


@pytest.fixture
def data_root(feature_folder, tmp_path):
    return shutil.copytree(feature_folder, tmp_path / "data")


def make_arguments(root, workdir, overrides=None):
    overrides = {**helpers.SMALL, "data.root": root, **(overrides or {})}
    return ["--config=folder", f"--workdir={workdir}", *helpers.format_flags(overrides)]


def make_trainer(config):
    return helpers.create_method(config, load_dataset(config)).create_trainer()


def restore_state(config, workdir):
    trainer = make_trainer(config)
    sharding = devices.get_replicated_sharding(trainer.mesh)
    return checkpoints.restore_state(workdir, trainer.get_state_shapes(), sharding)


def test_it_learns_from_tags(feature_run):
    metrics = json.loads((feature_run / "results.json").read_text())
    assert metrics["f_ap"] > 60 > 10 > metrics["baselines"]["constant"]["f_ap"]
    assert metrics["baselines"]["proposal_generator"]["f_ap"] > 40
    assert list(metrics["p_ap"]) == [str(second) for second in range(1, 11)]


def test_evaluating_a_run_or_its_scores_gives_its_results(
    feature_run, feature_folder, tmp_path, capsys
):
    out, scores = tmp_path / "out.json", tmp_path / "scores.npz"
    expected = json.loads((feature_run / "results.json").read_text())
    evaluate.main([f"--workdir={feature_run}", f"--out={out}", f"--save-scores={scores}"])
    assert json.loads(out.read_text()) == expected
    assert f"{expected['f_ap']:.2f}" in capsys.readouterr().out
    shutil.copy(feature_folder / "labels.csv", tmp_path)  # no features
    evaluate.main(
        ["--config=folder", f"--config.data.root={tmp_path}", f"--scores={scores}", f"--out={out}"]
    )
    assert json.loads(out.read_text())["per_class"] == expected["per_class"]


def test_tensorboard_opens_the_log(feature_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    losses = EventAccumulator(str(feature_run)).Reload().Scalars("loss")
    logged = read_metrics(feature_run)
    assert (
        [event.step for event in losses]
        == [row["step"] for row in logged]
        == list(range(20, 201, 20))
    )
    assert losses[-1].value == pytest.approx(logged[-1]["loss"])


@pytest.mark.integration
@pytest.mark.parametrize("name", ["folder", "thumos"])
def test_resumed_equals_uninterrupted(feature_folder, tmp_path, name):
    def make_config(steps):
        return helpers.shrink_config(feature_folder, {**PAPER, "train.steps": steps}, name)

    uninterrupted = train_and_evaluate(make_config(35), tmp_path / "whole")
    for steps in (20, 24, 35):  # at a mining, and between two
        resumed = train_and_evaluate(make_config(steps), tmp_path / "parts")
    assert resumed == uninterrupted
    states = (restore_state(make_config(35), tmp_path / run) for run in ("whole", "parts"))
    helpers.assert_same_weights(*states)


@pytest.mark.integration
def test_killed_and_terminated_runs_resume_bit_for_bit(feature_folder, tmp_path):
    def launch():
        overrides = {"train.steps": 30_000, "train.checkpoint_every": 15}
        return helpers.start_process(
            "woad_jax.main", *make_arguments(feature_folder, workdir, overrides)
        )

    workdir = tmp_path / "killed"
    process = launch()
    helpers.wait_until(lambda: checkpoints.find_latest_iteration(workdir), process)
    error = get_error_message(main.main, *make_arguments(feature_folder, workdir))
    assert "another process" in error
    process.kill()
    process.communicate()
    killed_at, process = checkpoints.find_latest_iteration(workdir), launch()
    helpers.wait_until(lambda: checkpoints.find_latest_iteration(workdir) > killed_at, process)
    process.send_signal(signal.SIGTERM)
    assert "Saved iteration" in helpers.wait_for_exit(process, status=130)[1]
    config = make_joint_config(
        feature_folder, {"train.steps": checkpoints.find_latest_iteration(workdir) + 12}
    )
    assert train_and_evaluate(config, workdir) == train_and_evaluate(config, tmp_path / "whole")
    helpers.assert_same_weights(
        *(restore_state(config, tmp_path / run) for run in ("whole", "killed")),
    )
    steps = [row["step"] for row in read_metrics(workdir)]
    assert steps == sorted(set(steps))


def test_a_later_ctrl_c_does_not_wait_but_an_echo_does(monkeypatch):
    with helpers.reset_signals(), interrupts.defer_interrupts() as stop:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert stop.is_set()
        monkeypatch.setattr(interrupts, "_ECHO_SECONDS", 0)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_the_recognizer_is_frozen_until_the_first_mining(feature_folder):
    trainer = make_trainer(make_joint_config(feature_folder, PAPER, "thumos"))
    state = trainer.create_state()
    initial = jax.tree.map(np.array, state.weights["params"])
    for step, (new_state, _) in zip(range(1, 12), trainer.iterate(state, 0), strict=False):
        is_equal = jax.tree.map(np.array_equal, initial, new_state.weights["params"])
        assert set(jax.tree.leaves(is_equal["recognizer"])) == {step <= 10}
        assert not any(jax.tree.leaves(is_equal["trunk"]))


def test_test_labels_do_not_affect_the_run(data_root, feature_run, tmp_path):
    rows = (data_root / "labels.csv").read_text().splitlines()
    swapped = [
        row.replace("clap", "?").replace("run", "clap").replace("?", "run")
        if ",test," in row
        else row
        for row in rows
    ]
    (data_root / "labels.csv").write_text("\n".join(swapped))
    metrics = train_and_evaluate(
        make_joint_config(data_root, {"train.steps": 200}), tmp_path / "run"
    )
    actual, expected = load_run(tmp_path / "run"), load_run(feature_run)
    helpers.assert_same_weights(actual.weights, expected.weights)
    assert actual.threshold == expected.threshold
    assert metrics["f_ap"] < 60


@pytest.mark.parametrize("name", ["folder", "thumos"])
@pytest.mark.slow
def test_tiny_videos_a_lone_video_and_a_single_class_still_learn(tmp_path, name):
    rng, rows = np.random.default_rng(0), ["video,label,start,end,split,duration"]
    (tmp_path / "features").mkdir()
    for index, (steps, has_action) in enumerate(
        [(1, 1), (2, 1), (7, 1), (1, 0), (2, 0), (7, 0), (20, 1)]
    ):
        features = rng.normal(size=(steps, 16))
        features[steps // 2 :] += 3 * has_action
        np.save(
            tmp_path / f"features/{index}.npy",
            features.astype([np.float16, np.float64][has_action]),
        )
        rows.append(
            f"{index},x,2,4,test,4" if steps == 20 else f"{index},{'x' * has_action},,,train,"
        )
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    config = make_joint_config(
        tmp_path, {**PAPER, "train.steps": 150, "train.learning_rate": 3e-3}, name
    )
    assert train_and_evaluate(config, tmp_path / "run")["f_ap"] > 85
    assert np.isfinite([row["loss"] for row in read_metrics(tmp_path / "run")]).all()


def test_another_run_is_never_overwritten(data_root, feature_run):
    before = helpers.read_files(feature_run)
    error = get_error_message(main.main, *make_arguments(data_root, feature_run, {"seed": 1}))
    assert "seed: 0, now 1" in error
    error = get_error_message(main.main, *make_arguments(data_root, feature_run))
    assert "already taken 200 iterations" in error
    np.save(data_root / "features/train_000.npy", -np.load(data_root / "features/train_000.npy"))
    error = get_error_message(main.main, *make_arguments(data_root, feature_run))
    assert "training data differs" in error
    assert helpers.read_files(feature_run) == before
    (data_root / "results.json").write_text("mine")
    assert "no run.json" in get_error_message(main.main, *make_arguments(data_root, data_root))


def test_a_diverged_loss_is_not_saved(feature_folder, tmp_path):
    assert "diverged" in get_error_message(
        main.main, *make_arguments(feature_folder, tmp_path, {"train.learning_rate": 1e30})
    )
    assert checkpoints.find_latest_iteration(tmp_path) is None


def make_corruptor(value):
    def corrupt(array):
        array[7, 3] = value
        return array

    return corrupt


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (make_corruptor(np.nan), "nan at step 7"),
        (make_corruptor(-np.inf), "-inf at step 7"),
        (np.transpose, "the other videos have 32"),
        (np.ravel, "not [steps, features]"),
        (lambda array: array[:0], "not [steps, features]"),
        (lambda array: array.astype(str), "not numbers"),
        (lambda array: array.astype(object), "Python objects"),
    ],
)
def test_bad_features_are_named(data_root, tmp_path, corrupt, message):
    path = data_root / "features/test_003.npy"
    np.save(path, corrupt(np.load(path)))
    stderr = get_error_message(main.main, *make_arguments(data_root, tmp_path / "run"))
    assert str(path) in stderr and message in stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.step": 5}, "Did you mean config.train.steps?"),
        ({"train.steps": "many"}, "expected int"),
        ({"model.blend": "perhaps"}, "expected bool"),
        ({"train.learning_rate": "nan"}, "must be above 0"),
        ({"mining.rule": "other"}, "must be one of"),
        ({"data.root": "nowhere"}, "labels.csv"),
    ],
)
def test_bad_config_values_are_named(feature_folder, tmp_path, overrides, message):
    error = get_error_message(main.main, *make_arguments(feature_folder, tmp_path, overrides))
    assert message in error


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def get_config(:", "SyntaxError"),
        (
            "from woad_jax.config import compact\ndef get_config():\n c = compact(); c.train.stpes = 1",
            "stpes",
        ),
    ],
)
def test_a_broken_config_file_is_named(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    stderr = get_error_message(main.main, f"--config={tmp_path / 'mine.py'}")
    assert "mine.py" in stderr and message in stderr


def test_damaged_and_later_runs_are_refused(feature_run, tmp_path):
    run = shutil.copytree(feature_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/200/weights/d", ignore_errors=True)
    (run / "checkpoints/200/weights/manifest.ocdbt").write_bytes(b"junk")
    with pytest.raises(InputError, match="not a complete checkpoint"):
        load_run(run)
    (run / "run.json").write_text(json.dumps({"format_version": run_directory.FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        load_run(run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda scores: scores.pop("test_001/action"),
            "no predictions for the test videos test_001",
        ),
        (lambda scores: scores.update({"test_001/action": np.ones((9, 4))}), "not [steps, 5]"),
        (lambda scores: scores.update({"test_001/action": np.full((9, 5), np.nan)}), "NaN"),
        (lambda scores: scores.update({"test_001/start": np.ones(8)}), "not [9]"),
        (lambda scores: scores.update({"test_001/start": np.ones(9)}), "for some videos"),
    ],
)
def test_bad_scores_are_named(feature_folder, tmp_path, change, message):
    scores = {f"test_{index:03}/action": np.ones((9, 5)) for index in range(10)}
    change(scores)
    np.savez(tmp_path / "s.npz", **scores)
    flags = (
        "--config=folder",
        f"--config.data.root={feature_folder}",
        f"--scores={tmp_path / 's.npz'}",
    )
    assert message in get_error_message(evaluate.main, *flags)
