"""The benchmarks' readers: on their real annotations, and with each shipped config on small copies."""

import json
import logging
import shutil
import sys

import h5py
import jax
import numpy as np
import pytest

import woad_jax
from tests import helpers
from tests.helpers import get_error_message, make_joint_config
from video_jax import config_files
from video_jax.training import checkpoints
from woad_jax import (
    Detector,
    InputError,
    evaluate_checkpoint,
    evaluate_run,
    load_config,
    main,
    prepare_tfds,
    reproduce,
    train_and_evaluate,
)
from woad_jax.datasets import generated
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.load import load_dataset

pytestmark = pytest.mark.integration

SHIPPED = [name for name in config_files.list_shipped_configs() if not name.startswith("okfem")]
LSTR_STREAMS = "rgb_kinetics_resnet50", "flow_kinetics_bninception"


def load_annotations(name, root, **data):
    overrides = {f"data.{field}": value for field, value in {"root": root, **data}.items()}
    return load_dataset(load_config(name, overrides), scored_names=())


def count_items(dataset):
    splits = dataset.train, dataset.test
    return (
        len(dataset.classes),
        *map(len, splits),
        sum(len(v.segments or ()) for s in splits for v in s),
    )


@pytest.mark.parametrize(
    ("name", "root", "file", "expected", "dropped"),
    [
        ("thumos", "thumos14", None, (20, 200, 212, 6365), 0),
        ("thumos_basnet_folder", "thumos14/THUMOS14", None, (20, 200, 210, 3007 + 3311), None),
        ("activitynet12", "activitynet", None, (100, 4819, 2383, 10733 - 10), 10),
        (
            "activitynet13",
            "activitynet",
            "activity_net.v1-2.min-missing-removed.json",
            (100, 4441, 2198, 6588 + 3281 - 9),
            9,
        ),
        (
            "activitynet13",
            "activitynet",
            "activitynet_annotations/anet_anno_action.json",
            (200, 9649, 4728, 22152 - 12),
            12,
        ),
        ("tvseries", "ia/annotations", None, (30, 20, 7, 2814 + 1715 + 1702), 0),
    ],
)
def test_real_annotations(shared, caplog, name, root, file, expected, dropped):
    with caplog.at_level(logging.INFO, "woad_jax"):
        dataset = load_annotations(
            name, shared / "annotations" / root, **({"annotations": file} if file else {})
        )
    assert count_items(dataset) == expected
    assert dropped is None or f"dropped {dropped} segments" in caplog.text


def test_thumos_equals_the_challenges_own_files(shared):
    directory = shared / "annotations/thumos14"
    dataset = load_annotations("thumos", directory)
    expected = {
        (name, path.stem.removesuffix("_test"), float(start), float(end))
        for path in directory.glob("thumos14-test-annotations/*_test.txt")
        for name, start, end in map(str.split, path.read_text().splitlines())
    }
    actual = {(v.name, dataset.classes[c], a, b) for v in dataset.test for c, a, b in v.segments}
    actual |= {(v.name, "Ambiguous", *interval) for v in dataset.test for interval in v.ambiguous}
    assert actual == {row for row in expected if row[0] != "video_test_0001292"}
    differing = [
        v for v in dataset.train + dataset.test if set(v.tags) != {s.label for s in v.segments}
    ]
    assert len(differing) == 28  # tags come from labels_all, as the authors trained


def test_lstr_targets_made_from_real_segments_read_back(shared, tmp_path):
    source = load_annotations("thumos", shared / "annotations/thumos14")
    targets = write_lstr(tmp_path / "THUMOS", source, lambda video: int(video.duration * 1.5625))
    dataset = load_annotations("thumos_lstr", tmp_path / "THUMOS")
    assert dataset.classes == source.classes
    for video in dataset.train + dataset.test:
        np.testing.assert_array_equal(
            make_step_targets(video, 20, len(targets[video.name])), targets[video.name]
        )


def make_step_targets(video, num_classes, steps):
    columns = [
        video.create_mask(video.list_intervals(label), steps) for label in range(num_classes)
    ]
    return np.stack(
        [~np.any(columns, axis=0), *columns, video.create_mask(video.ambiguous, steps)], axis=1
    )


def save_array(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


def write_lstr(root, dataset, steps):
    targets = {
        v.name: make_step_targets(v, len(dataset.classes), steps(v))
        for v in dataset.train + dataset.test
    }
    for name, target in targets.items():
        save_array(root / "target_perframe" / f"{name}.npy", target.astype(np.uint8))
    info = {
        f"{split}_session_set": [v.name for v in getattr(dataset, split)]
        for split in ("train", "test")
    }
    info["class_names"] = ["Background", *dataset.classes, "Ambiguous"]
    (root.parent / "data_info.json").write_text(json.dumps({root.name: info}))
    return targets


def to_object_array(items):
    return np.fromiter(items, object)


def write_layout(config, root):
    """The generated videos, laid out as this config's benchmark is."""
    data, videos = config.data, generated.generate_dataset(0, 0, 16).test
    dataset = generated.Dataset(generated.CLASSES, videos[:12], videos[12:])
    rate = data.steps_per_second or generated.RATE
    subsets = [data.train_subsets[0], data.train_subsets[-1]] * 6 + [data.test_subsets[0]] * 4
    spans = [[[t * generated.RATE / rate for t in s[1:]] for s in v.segments] for v in videos]
    labels = [[generated.CLASSES[s.label] for s in v.segments] for v in videos]
    root.mkdir(parents=True)
    if data.layout == "folder":
        return helpers.write_feature_folder(root)
    if data.layout == "wtalc":
        for name, array in {
            "classlist": np.array(generated.CLASSES, "S"),
            "videoname": np.array([v.name for v in videos], "S"),
            "subset": np.array(subsets, "S"),
            "duration": np.array([[v.num_steps / rate] for v in videos]),
            "segments": to_object_array(spans),
            "labels": to_object_array(labels),
            "labels_all": to_object_array(labels),
        }.items():
            save_array(root / data.annotations / f"{name}.npy", array)
        save_array(root / data.features[0], to_object_array(v.stored.read() for v in videos))
        return root
    if data.layout == "lstr":
        write_lstr(root, dataset, lambda video: video.num_steps)
    elif data.layout == "activitynet":
        database = {
            v.name: {
                "subset": subset.title(),
                "duration": v.num_steps / rate,
                "annotations": [
                    {"label": c, "segment": s} for c, s in zip(names, times, strict=True)
                ],
            }
            for v, subset, names, times in zip(videos, subsets, labels, spans, strict=True)
        }
        (root / data.annotations).write_text(json.dumps({"database": database}))
    for index, video in enumerate(videos):
        for pattern, stream in zip(
            data.features, np.split(video.stored.read(), len(data.features) or 1, 1), strict=False
        ):
            if pattern.endswith(".hdf5"):
                with h5py.File(root / pattern, "a") as file:
                    file[f"v_{video.name}/c3d_features"] = stream.astype(np.float64)
            else:
                save_array(
                    root
                    / pattern.format(video=video.name, split="train" if index < 12 else "test"),
                    stream,
                )
    return root


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * (n in ("demo", "activitynet12"))) for n in SHIPPED],
)
def test_every_shipped_config_trains_and_evaluates(tmp_path, name):
    config = load_config(name)
    root = write_layout(config, tmp_path / config.data.root)
    metrics = train_and_evaluate(
        helpers.shrink_config(root, {"train.steps": 14}, name), tmp_path / "run"
    )
    run = woad_jax.load_run(tmp_path / "run")
    assert run.config.train.method == config.train.method
    trained = checkpoints.restore_tree(tmp_path / "run", "weights")
    assert jax.tree.map(np.shape, run.weights) == jax.tree.map(np.shape, trained)
    generator = metrics["baselines"]["proposal_generator"]
    assert {"cap", "weighted_maia", "p_ap", "auc"} <= generator.keys()
    assert evaluate_run(tmp_path / "run") == metrics


@pytest.mark.parametrize("name", [n for n in SHIPPED if not n.startswith(("demo", "folder"))])
def test_missing_data_error_names_the_path_and_the_source(tmp_path, name):
    message = get_error_message(
        main.main,
        f"--config={name}",
        f"--config.data.root={tmp_path}",
        f"--workdir={tmp_path / 'run'}",
    )
    assert f"missing: {tmp_path}" in message
    assert "github.com" in message or "activity-net.org" in message


def test_streams_may_differ_by_one_row_only():
    def make_features(flow_steps):
        return Features(
            [
                wrap_array_stream(np.ones((9, 2)), "rgb.npy"),
                wrap_array_stream(np.zeros((flow_steps, 3)), "flow.npy"),
            ]
        )

    assert make_features(8).read().tolist() == [[1, 1, 0, 0, 0]] * 8
    with pytest.raises(InputError, match=r"rgb.npy \(9 steps\) and flow.npy \(7 steps\)"):
        make_features(7)


def test_training_from_tfds_equals_training_from_the_files(feature_folder, tmp_path):
    tfds = pytest.importorskip("tensorflow_datasets", reason="needs the tfds extra")
    prepare_tfds(make_joint_config(feature_folder), tmp_path / "tfds")
    assert len(tfds.builder_from_directory(tmp_path / "tfds").as_data_source("train")) == 40
    from_tfds = train_and_evaluate(
        make_joint_config(tmp_path / "tfds", {"data.layout": "tfds"}), tmp_path / "a"
    )
    assert from_tfds == train_and_evaluate(make_joint_config(feature_folder), tmp_path / "b")
    assert "tensorflow" not in sys.modules


def test_an_imported_checkpoint_is_an_ordinary_run(shared, tmp_path):
    directory = shared / "annotations/thumos14/Thumos14reduced-Annotations"
    rng = np.random.default_rng(0)
    shutil.copytree(directory, tmp_path / directory.name, copy_function=shutil.copyfile)
    config = load_config("thumos", {"data.root": tmp_path})
    checkpoint = shared / "golden/tiny_checkpoint.pkl"
    save_array(
        tmp_path / config.data.features[0],
        to_object_array(rng.random((40, 32)) for _ in range(412)),
    )
    metrics = evaluate_checkpoint(config, checkpoint, tmp_path / "run")
    assert evaluate_run(tmp_path / "run") == metrics
    golden, detector = np.load(shared / "golden/tiny_forward.npz"), Detector(tmp_path / "run")
    for row in golden["input"]:
        detector.push(row)
    odds = np.exp(golden["action_logits"][-1])
    np.testing.assert_allclose(detector.scores()[:-1], odds / odds.sum(), atol=2e-5)
    save_array(
        tmp_path / config.data.features[0],
        to_object_array(rng.random((40, 33)) for _ in range(412)),
    )
    with pytest.raises(InputError, match="size 33, but the model was trained on size 32"):
        evaluate_checkpoint(config, checkpoint)


@pytest.mark.parametrize(
    ("table", "paper"),
    [
        ("1", "(48.0)"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("7", "(62.6)"), ("9", "(63.9)"), ("10", "(57.8)")]
        ),
    ],
)
def test_a_table_runs_beside_the_papers_metrics(tmp_path, capsys, table, paper):
    root = write_layout(load_config("thumos"), tmp_path / "data")
    reproduce.main(
        [
            table,
            "--seeds",
            "0",
            "1",
            f"--runs={tmp_path}",
            *helpers.format_flags({**helpers.SMALL, "data.root": root}),
        ]
    )
    stdout = capsys.readouterr().out
    assert paper in stdout and "±" in stdout
    assert len(stdout.splitlines()) == len(reproduce.TABLES[table]) + 2
