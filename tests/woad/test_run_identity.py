"""A run is reused only if nothing that its results depend on has changed, and it has finished."""

import functools
import json
import logging
import shutil
import signal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import woad_jax
from tests import helpers
from video_jax.features import extraction
from woad_jax import Extensions, InputError
from woad_jax.datasets.checks import check_features
from woad_jax.datasets.load import load_dataset
from woad_jax.models import cores
from woad_jax.models.causality import check_causality
from woad_jax.training import identity, thresholds

pytestmark = pytest.mark.integration

SPLITS = ["train"] * 8 + ["validation"] * 2 + ["test"] * 2


def write_labels(root, duration=20, validation_times="4,8", has_groups=False):
    rows = [
        f"v{i},fall,{validation_times if split == 'validation' else '4,8'},{duration},{split},"
        + f"person{i // 2}" * has_groups
        for i, split in enumerate(SPLITS)
    ]
    header = "video,label,start,end,duration,split,group"
    (root / "data/labels.csv").write_text("\n".join([header, *rows]))


def train_run(root, **options):
    config = helpers.shrink_config(root / "data")
    return woad_jax.train_and_evaluate(config, root / "run", **options)


@pytest.fixture(scope="module")
def finished_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("identity")
    (root / "data/features").mkdir(parents=True)
    for index in range(len(SPLITS)):
        features = np.random.default_rng(index).normal(size=(100, 8))
        features[20:40, 0] += 4
        np.save(root / f"data/features/v{index}.npy", features)
    write_labels(root)
    train_run(root)
    return root


@pytest.fixture
def root(finished_root, tmp_path):
    return shutil.copytree(finished_root, tmp_path / "copy")


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (functools.partial(write_labels, duration=10), "durations or rates"),
        (functools.partial(write_labels, validation_times="14,18"), "validation labels"),
        (functools.partial(write_labels, has_groups=True), "groups"),
        (lambda root: np.save(root / "data/features/v8.npy", np.ones((100, 8))), "features"),
    ],
)
def test_a_changed_input_is_refused_by_name(root, edit, expected):
    before = helpers.read_files(root / "run")
    edit(root)
    with pytest.raises(InputError, match=rf"training data differs \(its {expected}\)"):
        train_run(root)
    assert helpers.read_files(root / "run") == before


def test_an_interrupted_run_is_refused_until_it_is_finished(root, monkeypatch):
    shutil.rmtree(root / "run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            thresholds, "measure_operating_curve", lambda *_: signal.default_int_handler(2, None)
        )
        train_run(root)
    with pytest.raises(InputError, match="before its thresholds were chosen"):
        woad_jax.Detector(root / "run")
    assert woad_jax.Detector(root / "run", threshold=0.3).thresholds == {"fall": 0.3}
    train_run(root)
    stored = json.loads((root / "run/run.json").read_text())["threshold"]
    assert list(woad_jax.Detector(root / "run").thresholds.values()) == stored


def test_an_interrupt_while_choosing_thresholds_leaves_a_few_plain_lines(root):
    overrides = {**helpers.STAGED, "data.root": root / "data", "eval.folds": 20, "train.steps": 300}
    (root / "data/labels.csv").write_text(
        (root / "data/labels.csv").read_text().replace("validation", "train")
    )
    with (log_path := root / "log").open("w") as log:
        arguments = "--config=folder", f"--workdir={root}/other", *helpers.format_flags(overrides)
        process = helpers.start_process("woad_jax.main", *arguments, stderr=log)
    helpers.wait_until(lambda: "Choosing thresholds" in log_path.read_text(), process)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    text = log_path.read_bytes().decode()
    assert process.returncode == 130 and text.endswith("Interrupted.\n")
    assert "\r" not in text and text.count("Training:") <= 3


def add_penalty(outputs, batch, weight=1.0):
    return {"penalty": weight * jnp.mean(outputs.embedded**2)}


def make_penalty(weight):
    return lambda outputs, batch: add_penalty(outputs, batch, weight)


class Penalty:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, outputs, batch):
        return add_penalty(outputs, batch, self.weight)


@pytest.mark.parametrize(
    "make_loss",
    [
        lambda weight: functools.partial(add_penalty, weight=weight),
        lambda weight: functools.partial(add_penalty, weight=np.full(2000, weight)),
        lambda weight: functools.partial(add_penalty, weight=nn.initializers.normal(weight)),
        make_penalty,
        Penalty,
        lambda weight: Penalty(weight).__call__,
    ],
)
def test_an_extension_is_identified_with_its_arguments(make_loss):
    digest, same, other = (Extensions(loss=make_loss(w)).hash_arguments() for w in (0.1, 0.1, 0.2))
    assert digest == same != other


def test_a_core_with_other_arguments_is_refused(root):
    shutil.rmtree(root / "run")
    trained, other = (functools.partial(cores.Lstm, bias_std=std) for std in (0.0, 1.0))
    train_run(root, extensions=Extensions(core=trained))
    assert woad_jax.load_run(root / "run", core=trained).weights
    with pytest.raises(InputError, match="its core arguments"):
        train_run(root, extensions=Extensions(core=other))
    with pytest.raises(InputError, match="other arguments"):
        woad_jax.load_run(root / "run", core=other)


class StatelessConvolution(woad_jax.Core):
    padding: str = "SAME"

    @nn.nowrap
    def initial_state(self, batch):
        return None

    @nn.compact
    def __call__(self, state, inputs, reset):
        zeros = nn.initializers.zeros
        return None, nn.Conv(self.hidden_size, 3, padding=self.padding, kernel_init=zeros)(inputs)


class LstmWithoutReset(cores.Lstm):
    def __call__(self, state, inputs, reset):
        return super().__call__(state, inputs, jnp.zeros_like(reset))


@pytest.mark.parametrize(
    ("core", "message"),
    [
        (StatelessConvolution, "is not causal"),
        (functools.partial(StatelessConvolution, padding="CAUSAL"), "one step at a time"),
        (LstmWithoutReset, "past `reset`"),
    ],
)
def test_a_core_that_is_not_online_is_refused_before_training(tmp_path, core, message):
    with pytest.raises(InputError, match=message):
        train_run(tmp_path, extensions=Extensions(core=core))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("core", [cores.Lstm, cores.Gru, cores.CausalConvCore])
def test_the_shipped_cores_are_online(core):
    assert check_causality(core, 16, 32) is None


def test_labels_are_printed_and_checked_before_extraction(tmp_path, monkeypatch, caplog):
    helpers.write_clip_folder(tmp_path, 1)
    monkeypatch.setattr(extraction, "extract_cached", None)
    rows = "video,label,start,end,split\nred/0,fall,0,1,train\nblue/0,sit,50,51,test\n"
    (tmp_path / "labels.csv").write_text(rows)
    with caplog.at_level(logging.INFO), pytest.raises(InputError, match=r"line 3: .* ends at 1\.2"):
        woad_jax.train_and_evaluate(helpers.shrink_config(tmp_path), tmp_path / "run")
    assert ["sit", "0", "1"] in [line.split() for line in caplog.text.splitlines()]


def test_annotators_are_scored_against_each_other(tmp_path):
    rows = ["video,annotator,label,start,end,split,duration"]
    for annotator, offset in {"A": 0, "B": 0.2, "C": -0.2}.items():
        rows += [f"v,{annotator},groom,{t + offset},{t + 3 + offset},test,20" for t in (2, 12)]
    rows.append("v,C,groom,8,9,test,20")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    is_active = np.isin(np.arange(100) // 5, [2, 3, 4, 12, 13, 14])
    np.savez(tmp_path / "scores.npz", **{"v/action": np.stack([~is_active, is_active], 1) * 1.0})
    config = woad_jax.load_config("folder", {"data.root": tmp_path})
    metrics = woad_jax.evaluate_scores(config, tmp_path / "scores.npz")
    assert (metrics["events"]["found"], metrics["events"]["missed"], metrics["f_ap"]) == (2, 0, 100)
    # A and B each miss the action that one of their two peers gives, which for C is a false alarm.
    events = metrics["baselines"]["annotators"]["events"]
    assert (events["found"], events["missed"], events["false_alarms"]) == (6, 2, 1)
    assert "event F1 80.0" in woad_jax.results_table(metrics)


def test_tfds_keeps_validation_videos_and_groups(root):
    pytest.importorskip("tensorflow_datasets", reason="needs the tfds extra")
    from woad_jax.datasets import tfds

    write_labels(root, has_groups=True)
    woad_jax.prepare_tfds(helpers.shrink_config(root / "data"), root / "tfds")
    validation = tfds.read_dataset(root / "tfds").validation
    assert [(video.name, video.unit) for video in validation] == [
        ("v8", "person4"),
        ("v9", "person4"),
    ]


def test_features_that_were_extracted_again_are_the_same_input(tmp_path, monkeypatch):
    monkeypatch.setenv("WOAD_CACHE", str(tmp_path / "cache"))
    config = helpers.shrink_config(
        helpers.write_clip_folder(tmp_path / "data", 1), name="folder_motion"
    )

    def compute_checksums():
        dataset = load_dataset(config)
        return identity.compute_data_checksums(dataset, check_features(dataset))

    expected = compute_checksums()
    (path,) = tmp_path.glob("cache/features/*/features/red/0.npy")
    np.save(path, np.load(path) + 1e-5)
    assert compute_checksums() == expected
    shutil.copy(tmp_path / "data/videos/blue/0.mp4", tmp_path / "data/videos/red/0.mp4")
    assert compute_checksums()["features"] != expected["features"]
