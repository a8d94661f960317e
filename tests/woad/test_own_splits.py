"""A run's split and its directory's files: kept, followed and scored; and a round of correcting."""

import csv
import json
import logging
import shutil

import numpy as np
import pytest

import woad_jax
from tests import helpers
from video_jax.labels.label_file import VideoLabels
from video_jax.labels.splits import split_entries
from video_jax.media.write import write_video
from woad_jax import InputError, detect, evaluate, main
from woad_jax.datasets import generated
from woad_jax.datasets.load import load_dataset, split_validation

pytestmark = pytest.mark.integration


def write_videos(root, videos):
    (root / "features").mkdir(parents=True, exist_ok=True)
    for video in videos:
        np.save(root / f"features/{video.name}.npy", video.stored.read())


def write_segments(path, videos, classes):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["video", "label", "start", "end"])
        for video in videos:
            segments = [(classes[label], start, end) for label, start, end in video.segments]
            rows.writerows((video.name, *row) for row in segments or [("", "", "")])


@pytest.fixture(scope="module")
def source():
    return generated.generate_dataset(0, 1, 60)  # its test videos have segments


@pytest.fixture(scope="module")
def first_round(source, tmp_path_factory):
    """A directory of 20 videos with no split, and the flags and directory of a run on it."""
    parent = tmp_path_factory.mktemp("rounds")
    write_videos(parent / "data", source.test[:20])
    write_segments(parent / "data/labels/first.csv", source.test[:20], source.classes)
    overrides = {
        "data.labels": "labels",
        "data.steps_per_second": source.test[0].get_rate(source.test[0].num_steps),
    }
    flags = [
        "--config=folder",
        *helpers.format_flags(helpers.STAGED | overrides | {"train.steps": 400}),
    ]
    main.main([*flags, f"--config.data.root={parent / 'data'}", f"--workdir={parent / 'first'}"])
    return parent / "data", flags, parent / "first"


def read_results(workdir):
    return json.loads((workdir / "results.json").read_text())


def test_a_round_of_correcting(first_round, source, tmp_path, capsys):
    data, flags, first_run = first_round
    root, new = shutil.copytree(data, tmp_path / "data"), source.test[20:]
    write_videos(tmp_path / "new", new)
    labels_path = tmp_path / "found.csv"
    detect.main(
        [str(tmp_path / "new/features"), f"--workdir={first_run}", f"--labels={labels_path}"]
    )
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    rows = list(csv.DictReader(labels_path.read_text().splitlines()))
    assert {row["video"] for row in rows} == {f"{video.name}.npy" for video in new}
    assert sorted(float(row["end"]) for row in rows if row["label"]) == sorted(
        event["time"] for event in printed if event["event"] == "end"
    )

    # Correct it as a person would: keep what is right, delete what is not, and add what is missing.
    def is_match(row, name, label, start, end):
        same = (row["video"], row["label"]) == (f"{name}.npy", source.classes[label])
        return same and abs(float(row["start"]) - start) < 1 and abs(float(row["end"]) - end) < 1

    corrected, kept_count = [], 0
    for video in new:
        corrected.append([f"{video.name}.npy", "", "", ""])
        for label, start, end in video.segments:
            match = next(
                (row for row in rows if is_match(row, video.name, label, start, end)), None
            )
            kept_count += match is not None
            corrected.append(
                list(match.values()) if match else [video.name, source.classes[label], start, end]
            )
    assert 0 < kept_count < sum(len(video.segments) for video in new)
    with (root / "labels/found.csv").open("w", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *corrected])
    shutil.copytree(tmp_path / "new/features", root / "features", dirs_exist_ok=True)

    second_run = tmp_path / "second"
    main.main(
        [
            *flags,
            f"--config.data.root={root}",
            f"--config.data.split_from={first_run}",
            f"--workdir={second_run}",
        ]
    )
    assert "The earlier run, on the same videos: Found" in capsys.readouterr().out
    before, after = (woad_jax.load_run(workdir).split for workdir in (first_run, second_run))
    assert before.test == after.test and len(after.train) == len(before.train) + len(new)
    baseline = read_results(second_run)["baselines"]["earlier_run"]
    assert baseline["events"] == read_results(first_run)["events"]
    assert read_results(second_run)["f_ap"] != baseline["f_ap"]
    assert baseline["f_ap"] == pytest.approx(read_results(first_run)["f_ap"])
    # The first run keeps its test videos in the directory that has grown and moved.
    assert woad_jax.evaluate_run(first_run, {"data.root": root})["events"] == baseline["events"]


def test_a_run_is_scored_on_all_of_another_directory_but_what_it_trained_on(
    first_round, source, tmp_path, caplog
):
    data, _, first_run = first_round
    write_videos(tmp_path, source.test[20:26])
    train_name = next(iter(woad_jax.load_run(first_run).split.train))
    shutil.copy(
        data / f"features/{train_name}.npy", tmp_path / f"features/{source.test[26].name}.npy"
    )
    write_segments(tmp_path / "labels.csv", source.test[20:27], source.classes)
    with caplog.at_level(logging.WARNING):
        assert woad_jax.evaluate_run(first_run, {"data.root": tmp_path})["test_videos"] == 6
    assert f"Leaving out {source.test[26].name}, which the run trained on" in caplog.text


@pytest.mark.parametrize("labels", ["", "video,label\na,\nb,background\n"])
def test_idle_footage_gives_false_alarms_an_hour(first_round, source, tmp_path, capsys, labels):
    (tmp_path / "features").mkdir()
    for name, video in zip("ab", [v for v in source.test[20:] if v.segments], strict=False):
        np.save(tmp_path / f"features/{name}.npy", video.stored.read())
    if labels:
        (tmp_path / "labels.csv").write_text(labels)
    out, report = tmp_path / "out.json", tmp_path / "idle.html"
    evaluate.main(
        [
            f"--workdir={first_round[2]}",
            f"--config.data.root={tmp_path}",
            f"--out={out}",
            f"--report={report}",
        ]
    )
    events = json.loads(out.read_text())["events"]
    assert events["false_alarms_per_hour"] == events["false_alarms"] / events["hours"] > 0
    sentence = f"Nothing to find, with {events['false_alarms']} false alarm"
    assert capsys.readouterr().out.startswith(sentence) and sentence in report.read_text()


@pytest.mark.parametrize("columns", ["start,end", "time,notes"])
@pytest.mark.slow
def test_a_lone_recording_is_split_in_time(tmp_path, columns):
    features = np.random.default_rng(0).normal(size=(750, 8)).astype("f4")
    rows = []
    for index in range(14):
        start, label = 10 * index + 5, index % 2
        features[5 * start : 5 * start + 15, 4 * label : 4 * label + 4] += 4
        rows.append(f"a,{'xy'[label]},{start + (columns != 'start,end')},{start + 3},150\n")
    (tmp_path / "features").mkdir()
    np.save(tmp_path / "features/a.npy", features)
    (tmp_path / "labels.csv").write_text(f"video,label,{columns},duration\n{''.join(rows)}")
    config = helpers.shrink_config(tmp_path, {"train.steps": 100, "eval.folds": 2})
    (train,), (test,) = (dataset := load_dataset(config)).train, dataset.test
    np.testing.assert_array_equal(
        np.concatenate([train.stored.read(), test.stored.read()]), features
    )
    assert test.offset == pytest.approx(120, abs=2) and len(test.segments or test.marks) == 2
    events = woad_jax.train_and_evaluate(config, tmp_path / "run")["events"]
    assert (events["found"], events["missed"]) == (2, 0)
    assert "held-out folds" in woad_jax.load_run(tmp_path / "run").trade.measured_on
    assert woad_jax.evaluate_run(tmp_path / "run")["events"] == events


@pytest.fixture
def clips(tmp_path):
    for index, name in enumerate(["a/1", "a/2", "b/1"]):
        write_video(tmp_path / f"{name}.mp4", helpers.render_lamp("red", 0, 1, 1, seed=index), 10)
    return tmp_path


def count_steps(root, **overrides):
    overrides = {"data.test_share": 0.0, **{k.replace("__", "."): v for k, v in overrides.items()}}
    dataset = load_dataset(helpers.shrink_config(root, overrides, "folder_motion"))
    return {video.name: video.num_steps for video in dataset.train}


def test_a_store_among_its_videos_follows_them(clips, caplog):
    woad_jax.extract_features(clips, clips, {"weights": ""})
    write_video(clips / "a/1.mp4", helpers.render_lamp("red", 0, 1, 2), 10)
    write_video(clips / "b/2.mp4", helpers.render_lamp("red", 0, 1, 3), 10)
    (clips / "a/2.mp4").touch()  # as copying does
    with caplog.at_level(logging.INFO):
        assert count_steps(clips) == {"a/1": 10, "a/2": 5, "b/1": 5, "b/2": 15}
        assert "extracting the new or changed a/1, b/2" in caplog.text
        assert count_steps(clips, encoder__steps_per_second=10.0)["b/2"] == 30
        (clips / "b/1.mp4").unlink()
        assert count_steps(clips) and "features of b/1, whose videos are gone" in caplog.text
    with pytest.raises(InputError, match=r"was made with encoder\.steps_per_second=5"):
        count_steps(clips, encoder__steps_per_second=10.0)


def test_a_bad_video_can_be_skipped(clips):
    (clips / "a/empty.mp4").touch()
    with pytest.raises(InputError, match=r"(?s)empty\.mp4.*data\.skip_bad_videos=True"):
        count_steps(clips)
    assert list(count_steps(clips, data__skip_bad_videos=True)) == ["a/1", "a/2", "b/1"]


def test_class_names_stay_distinct_and_inert(tmp_path, capsys):
    (tmp_path / "features").mkdir()
    names = ["time", "Start", "\x1b[31mred"]
    for index in range(3):
        np.save(tmp_path / f"features/{index}.npy", np.full((20, 4), index))
    (tmp_path / "labels.csv").write_text(
        "video,label,duration\n" + "".join(f"{n},{c},4\n" for n, c in enumerate(names))
    )
    run = f"--workdir={tmp_path / 'run'}"
    main.main(
        [
            "--config=folder",
            *helpers.format_flags(helpers.STAGED),
            f"--config.data.root={tmp_path}",
            run,
        ]
    )
    detect.main([str(tmp_path / "features/0.npy"), run, f"--scores={tmp_path}", "--threshold=0.01"])
    header = (tmp_path / "0.scores.csv").read_text().splitlines()[0]
    assert header == "time,background,\ufffd[31mred,Start (class),time (class),start"
    assert "\x1b[31m" not in "".join(capsys.readouterr())


def test_the_help_names_real_fields_and_lists_them_all(capsys):
    with pytest.raises(SystemExit):
        main.main(["--help"])
    help_flags = [
        line.split("=")[0].strip()
        for line in capsys.readouterr().out.splitlines()
        if line.startswith("  --config.")
    ]
    main.main(["--list-fields", "--config.train.steps=7"])
    field_list = capsys.readouterr().out
    assert len(help_flags) > 5 and all(f"{flag}=" in field_list for flag in help_flags)
    assert "--config.train.steps=7\n    Iterations. 0 gives" in field_list


def test_only_the_test_split_logs_missing_classes(caplog):
    caplog.set_level(logging.INFO)
    videos = tuple(woad_jax.Video(f"v{n}", (int(n == 0),)) for n in range(9))
    config = woad_jax.load_config("folder", {"data.validation_share": 0.3})
    dataset = split_validation(woad_jax.Dataset(("common", "rare"), videos, ()), config)
    assert dataset.validation and videos[0] in dataset.train and not caplog.messages
    names = [{dataset.classes[video.tags[0]]} for video in videos]
    split_entries([VideoLabels(f"v{n}", "", tags) for n, tags in enumerate(names)], 0.3, 0, {})
    assert "The test has no video of rare." in caplog.text
