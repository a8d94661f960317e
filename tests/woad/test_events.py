"""The event metrics against a reference count of `detect`'s output, and threshold selection."""

import dataclasses
import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import woad_jax
from tests import helpers
from tests.event_counts import count_event_metrics
from woad_jax import Detector, Event, InputError, detect, detect_events, evaluate
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.load import load_dataset
from woad_jax.datasets.records import Segment, Video
from woad_jax.models.operating_curve import OperatingCurve
from woad_jax.scoring import results, score
from woad_jax.scoring.event_matching import match_class_events, match_events
from woad_jax.scoring.event_metrics import compute_event_metrics, format_event_summary
from woad_jax.scoring.results import Prediction
from woad_jax.training import cross_validation, thresholds
from woad_jax.training.thresholds import THRESHOLDS

spans = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 12)), max_size=8)


@settings(max_examples=300)
@given(spans, st.sets(st.integers(0, 70), max_size=12))
def test_the_matches_equal_a_reference_count(actions, starts):
    segments = tuple(sorted(Segment(0, a / 2, (a + n) / 2) for a, n in actions))
    video = Video("v", (0,) * bool(actions), segments)
    times = sorted(start / 2 for start in starts)
    outcomes = [
        match.outcome for match in match_class_events(video, 0, [(t, t + 0.2) for t in times])
    ]
    events = [Event("v", "start", time, "x", 1) for time in times]
    _, true_positives, false_positives, _ = count_event_metrics([video], ["x"], [events])
    assert [outcomes.count(outcome) for outcome in ("found", "false alarm", "missed")] == [
        true_positives, false_positives, len(actions) - true_positives,
    ]  # fmt: skip


def make_pulses(*seconds, steps=100):
    """The probabilities of two classes at 5 steps a second: 1 for each (class, start, end)."""
    probabilities = np.zeros((steps, 2), np.float32)
    for label, start, end in seconds:
        probabilities[round(5 * start) : round(5 * end), label] = 1
    return probabilities


def score_events(*pairs):
    video_matches = [
        match_events(Video("v", steps_per_second=5, **labels), p, [0.5] * 2, 5)
        for labels, p in pairs
    ]
    return compute_event_metrics(video_matches, "ab", [0.5] * 2)


def test_segments_and_points():
    labels = {"tags": (0,), "segments": (Segment(0, 2, 6), Segment(0, 15, 16))}
    events = score_events((labels, make_pulses((0, 3, 4), (0, 5, 6), (1, 15, 16))))
    assert {key: events[key] for key in ("found", "missed", "false_alarms", "f1")} == {
        "found": 1, "missed": 1, "false_alarms": 2, "f1": 40,
    }  # fmt: skip
    assert format_event_summary(events) == (
        "Found 1 of 2 actions, with 2 false alarms in 20 s of video (360 an hour). Half were"
        " announced by 1.2 s after their start."
    )
    assert events["per_class"]["b"] == {
        "found": 0, "missed": 0, "false_alarms": 1, "false_alarms_per_hour": 180, "precision": 0, "threshold": 0.5,
    }  # fmt: skip
    points = {"tags": (0,), "marks": (Segment(0, 8, 8), Segment(0, 15, 15))}
    events = score_events((points, make_pulses((0, 2, 9), (0, 17, 18))))
    assert (events["found"], events["missed"], events["false_alarms"]) == (1, 1, 1)
    assert "delay" not in events


def test_tags_count_videos_and_false_alarms_only_in_background():
    hit, missed = (
        ({"tags": (0,)}, make_pulses((0, 1, 2), (0, 9, 10))),
        ({"tags": (0,)}, make_pulses((1, 1, 2))),
    )
    events = score_events(hit, missed)
    assert events["tagged_videos"] == {"announced": 1, "not_announced": 1}
    assert events["wrong_tags"] == 1 and not events.keys() & {"false_alarms", "f1", "delay"}
    assert "add test videos in which nothing happens" in format_event_summary(events)
    events = score_events(
        hit, missed, ({"tags": (), "segments": ()}, make_pulses((0, 1, 2), (1, 1, 2)))
    )
    assert (events["found"], events["false_alarms"], events["false_alarms_per_hour"]) == (1, 2, 360)


def test_video_accuracy_counts_background():
    def make_prediction(tags, probability):
        return Prediction(
            Video("v", tags), np.array([[1 - probability, probability]] * 8, np.float32)
        )

    silent = [
        make_prediction((0,), 0.1),
        make_prediction((0,), 0.2),
        make_prediction((), 0.1),
        make_prediction((), 0),
    ]
    assert results.compute_metrics(silent, ["fall"])["video_accuracy"] == 50
    assert "video_accuracy" not in results.compute_metrics(silent[:2], ["fall"])


@pytest.fixture(scope="module")
def cross_validated_run(feature_folder, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("tuned")
    config = helpers.shrink_config(feature_folder, {"train.steps": 120, "eval.folds": 2})
    woad_jax.train_and_evaluate(config, workdir)
    return workdir


@pytest.mark.parametrize("budget", [None, 600])
def test_the_metrics_are_those_of_detects_output(
    cross_validated_run, feature_folder, capsys, tmp_path, budget
):
    flags = [
        f"--workdir={cross_validated_run}",
        *[f"--false-alarms-per-hour={budget}"] * bool(budget),
    ]
    evaluate.main([*flags, f"--out={tmp_path / 'out.json'}"])
    assert capsys.readouterr().out.startswith("Found ")
    events = json.loads((tmp_path / "out.json").read_text())["events"]
    run = woad_jax.load_run(cross_validated_run)
    videos = load_dataset(run.config).test
    detect.main([*(video.stored.source for video in videos), *flags])
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    printed = [Event(**line) for line in lines]
    video_events = [[event for event in printed if event.source == v.stored.source] for v in videos]
    expected = count_event_metrics(videos, run.classes, video_events)
    assert [events[key] for key in ("f1", "found", "false_alarms", "delay")] == pytest.approx(
        expected
    )
    assert events["found"] > 0
    assert (
        budget or events == json.loads((cross_validated_run / "results.json").read_text())["events"]
    )


@pytest.mark.integration
def test_the_metrics_of_videos_are_those_of_detects_output(video_run, detector):
    videos = load_dataset(detector.run.config).test
    video_events = [list(detect_events(detector, [video.video_path])) for video in videos]
    events = json.loads((video_run / "results.json").read_text())["events"]
    assert [events[key] for key in ("f1", "found", "false_alarms", "delay")] == pytest.approx(
        count_event_metrics(videos, detector.classes, video_events)
    )


def test_the_sweep_counts_equal_the_event_metrics(cross_validated_run):
    run = woad_jax.load_run(cross_validated_run)
    predictions, rate = (
        score.predict(run, load_dataset(run.config).test),
        run.features.steps_per_second,
    )
    counts = thresholds.count_events(predictions, rate)
    for index in (0, 20, 35, 50):
        class_thresholds = [THRESHOLDS[index]] * len(run.classes)
        video_matches = [
            match_events(p.video, p.action[:, 1:], class_thresholds, rate) for p in predictions
        ]
        by_class = compute_event_metrics(video_matches, run.classes, class_thresholds)[
            "per_class"
        ].values()
        assert [row["found"] for row in by_class] == counts.found[index].tolist()
        assert [row["false_alarms"] for row in by_class] == counts.false_alarms[index].tolist()


def test_each_class_takes_the_middle_of_its_best_thresholds():
    true_positives, false_positives = (
        5000 * (THRESHOLDS[:, None] < limit) for limit in ([0.5, 0.99], [0.1, 0.6])
    )
    indices = thresholds.choose_threshold_indices(
        thresholds.Counts(true_positives, false_positives, np.array([5000, 5000]))
    )
    assert THRESHOLDS[indices] == pytest.approx([0.3, 0.8], abs=0.02)
    true_positives, false_positives = (8 * (THRESHOLDS[:, None] < limit) for limit in (0.9, 0.1))
    indices = thresholds.choose_threshold_indices(
        thresholds.Counts(true_positives, false_positives, np.array([8]))
    )
    assert THRESHOLDS[indices] == pytest.approx([0.5], abs=0.02)


def test_a_budget_maximizes_recall_with_a_safety_margin(caplog):
    shifts = np.arange(1 - len(THRESHOLDS), len(THRESHOLDS))
    false_positives = np.where(
        shifts < -20, 0, (30 - shifts).clip(0)
    )  # the lowest are always active
    true_positives = (40 - shifts).clip(0, 50)
    curve = OperatingCurve(
        THRESHOLDS,
        [35, 45],
        true_positives.tolist(),
        false_positives.tolist(),
        50,
        2.0,
        "some videos",
        1,
    )
    assert curve.get_thresholds() == (0.5, 0.7311)
    assert curve.find_shift(7.5) == 20  # ten in two hours, which is two thirds of the budget
    with caplog.at_level(logging.WARNING):
        assert curve.choose_thresholds(0.1) == curve.get_thresholds(30) and "too few" in caplog.text
    with pytest.raises(InputError, match="needs the features' rate"):
        dataclasses.replace(curve, hours=0).choose_thresholds(1)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=4, max_size=30))
def test_folds_keep_groups_together_and_stratify_classes(samples):
    features = Features([wrap_array_stream(np.zeros((5, 1)), "v")])
    videos = [
        Video(f"v{n}", (tag,), features=features, unit=f"{tag} {unit}")
        for n, (tag, unit) in enumerate(samples)
    ]
    pairs = set(zip(samples, cross_validation.assign_folds(videos, 2), strict=True))
    assert len(pairs) == len(set(samples))
    for tag in range(3):
        class_folds = [fold for (label, _), fold in pairs if label == tag]
        assert abs(class_folds.count(0) - class_folds.count(1)) <= 1


@pytest.mark.slow
def test_a_class_in_one_video_raises_no_false_alarms_in_the_folds(tmp_path):
    rng = np.random.default_rng(0)

    def make_video(name, label, actions):
        features = rng.normal(size=(40 * actions, 16))
        for start_index in range(10, len(features), 40):
            features[start_index : start_index + 15, : 8 + 8 * label] += 3
        segments = [(label, 2 + 8 * n, 5 + 8 * n) for n in range(actions)]
        return Video.of(name, features, segments=segments, steps_per_second=5)

    train = (*(make_video(f"v{n}", 0, 1) for n in range(8)), make_video("rare", 1, 12))
    dataset = woad_jax.Dataset(
        ("common", "rare"), train, (make_video("a", 0, 4), make_video("b", 1, 4))
    )
    config = helpers.shrink_config(tmp_path, {"eval.folds": 2, "train.steps": 300})
    events = woad_jax.train_and_evaluate(config, tmp_path / "run", dataset=dataset)["events"]
    assert (events["found"], events["false_alarms"]) == (8, 0)
    run = woad_jax.load_run(tmp_path / "run")
    assert run.trade.false_alarms[run.trade.shifts.index(0)] == 0 and max(run.thresholds) < 0.9


@pytest.mark.parametrize("make", [helpers.shrink_config, helpers.make_joint_config])
def test_no_video_is_scored_by_a_model_that_trained_on_it(
    feature_folder, tmp_path, monkeypatch, make
):
    trained, scored = [], []
    fit, scored_by = cross_validation.loop.fit_in_memory, cross_validation.score_videos

    def record_fit(trainer, *rest):
        trained.append(
            {Path(f.source).stem for f in trainer.sample_plan.__self__.videos}
            - {"generated background"}
        )
        return fit(trainer, *rest)

    def record_scoring(run, videos, labels):
        scored.append({video.name for video in videos})
        return scored_by(run, videos, labels)

    monkeypatch.setattr(cross_validation.loop, "fit_in_memory", record_fit)
    monkeypatch.setattr(cross_validation, "score_videos", record_scoring)
    config = make(
        feature_folder,
        {"eval.folds": 2, "train.steps": 120 if make is helpers.shrink_config else 30},
    )
    woad_jax.train_and_evaluate(config, tmp_path)
    assert trained == scored[::-1] and not trained[0] & trained[1]
    assert trained[0] | trained[1] == {video.name for video in load_dataset(config).train}


def test_validation_videos_choose_the_thresholds(feature_folder, tmp_path):
    root = shutil.copytree(feature_folder, tmp_path / "data")
    rows = (root / "labels.csv").read_text().splitlines()
    names = sorted({row.split(",")[0] for row in rows if ",train," in row})[:20]
    rows = [row.replace(",train,", ",val,") if row.split(",")[0] in names else row for row in rows]
    (root / "labels.csv").write_text("\n".join(rows))
    woad_jax.train_and_evaluate(helpers.shrink_config(root, {"eval.folds": 2}), tmp_path / "run")
    assert woad_jax.load_run(tmp_path / "run").trade.measured_on == "the validation videos"


def test_a_finished_run_keeps_its_thresholds_until_it_is_given_a_budget(
    cross_validated_run, tmp_path, monkeypatch
):
    run = woad_jax.load_run(workdir := shutil.copytree(cross_validated_run, tmp_path / "run"))
    monkeypatch.setattr(thresholds, "measure_operating_curve", None)
    run.config.eval.false_alarms_per_hour = 1e5
    woad_jax.train_and_evaluate(run.config, workdir)
    assert (
        woad_jax.load_run(workdir).thresholds == run.with_budget(1e5).thresholds != run.thresholds
    )
    metadata = json.loads((workdir / "run.json").read_text())
    metadata["trade"] = None  # as in the migrated runs of early releases
    (workdir / "run.json").write_text(json.dumps(metadata | {"threshold": [0.35] * 4}))
    run.config.eval.false_alarms_per_hour = 0.0
    woad_jax.train_and_evaluate(run.config, workdir)
    assert set(Detector(workdir).thresholds.values()) == {0.35}
    with pytest.raises(InputError, match="train command again"):
        Detector(workdir, false_alarms_per_hour=1)


def test_a_threshold_by_name(cross_validated_run):
    defaults = Detector(cross_validated_run).thresholds
    name = next(iter(defaults))
    assert Detector(cross_validated_run, threshold={name.upper(): 0.9}).thresholds == defaults | {
        name: 0.9
    }
    assert "not trained on the classes x" in helpers.get_error_message(
        detect.main, "a.npy", f"--workdir={cross_validated_run}", "--threshold=x=0.5"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rooms", "urfall", "gtea"])
def test_real_metrics_are_those_of_detects_output(shared, tmp_path, name):
    subprocess.run([sys.executable, shared.parent / "tools/unpack.py", tmp_path, name], check=True)
    root = tmp_path / name
    config = woad_jax.load_config("folder", {"data.root": root})
    events = woad_jax.train_and_evaluate(config, tmp_path / "run")["events"]
    detector, videos = Detector(tmp_path / "run"), load_dataset(config).test
    video_events = [
        list(detect_events(detector, [v.video_path or v.stored.source])) for v in videos
    ]
    assert [events[key] for key in ("f1", "found", "false_alarms", "delay")] == pytest.approx(
        count_event_metrics(videos, detector.classes, video_events)
    )
