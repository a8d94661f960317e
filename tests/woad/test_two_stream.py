"""The two-stream model, the choice of its fusion, and the configs that start from pixels."""

import jax
import numpy as np
import pytest

import woad_jax
from tests import helpers
from video_jax.features.spec import MOTION_SIZE
from video_jax.media.decode import VideoReader
from video_jax.media.write import write_video
from woad_jax import Detector, Recipe, config, detect_events
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.records import Dataset, FeatureSpec, Segment, Video
from woad_jax.labeling import fusion, pseudo_labels
from woad_jax.models.cores import CausalConvCore

pytestmark = pytest.mark.integration

SPEC = FeatureSpec(MOTION_SIZE + 40, Recipe())


def generate_videos(columns, count=20, steps=60):
    """Each has its own scene, which alone would identify the training videos' classes."""
    rng = np.random.default_rng(0)
    for index in range(count):
        rows, label = rng.normal(size=(steps, SPEC.size)), index % 2
        start = int(rng.integers(steps - 15))
        rows[:, MOTION_SIZE:] += 2 * rng.normal(size=40)
        rows[start : start + 15, columns][:, label::2] += 3
        features = Features([wrap_array_stream(rows.astype("f4"), "")])
        yield Video(
            str(index),
            (label,),
            (Segment(label, start, start + 15),),
            None,
            1.0,
            features=features,
        )


@pytest.mark.parametrize(("columns", "weight"), [(slice(40), 0.85), (slice(-40, None), 0.15)])
def test_the_stream_that_generalises_gets_the_weight(columns, weight):
    videos = list(generate_videos(columns))
    labels = list(map(pseudo_labels.get_true_labels, videos))
    assert fusion.choose_motion_weight(videos, labels, [*SPEC.stream_columns.values()], 2) == weight


def test_a_window_of_a_long_video_is_tagged_with_what_it_shows():
    dataset = Dataset(("a", "b"), tuple(generate_videos(slice(40), 4, 300)), (), Recipe())
    trainer = helpers.create_method(config.compact(), dataset).create_trainer()
    details, batch = trainer.sample_plan(0).details, helpers.gather_first_batch(trainer)
    visible_tags = batch.targets.action[..., 1:].max(axis=1)
    assert len(details.videos) == len(visible_tags) == 12 and 0 < visible_tags.sum() < 12
    np.testing.assert_array_equal(batch.tags[:12], visible_tags)


def test_the_convolutions_equal_pytorch(torch):
    core, inputs = CausalConvCore(6), np.random.default_rng(0).normal(size=(1, 40, 5)).astype("f4")
    arguments = core.initial_state(1), inputs, np.zeros((1, 40), bool)
    (_, actual), weights = jax.jit(core.init_with_output)(jax.random.key(0), *arguments)
    p = jax.tree.map(lambda leaf: torch.tensor(np.array(leaf)), weights["params"])
    hidden = (torch.tensor(inputs) @ p["projection"]["kernel"] + p["projection"]["bias"]).mT
    for dilation in (1, 2, 4, 8):
        layer = p[f"convolution_{dilation}"]
        padded = torch.nn.functional.pad(hidden, (2 * dilation, 0))
        kernel = layer["kernel"].reshape(3, 6, 6).permute(2, 1, 0)
        hidden = hidden + torch.conv1d(padded, kernel, layer["bias"], dilation=dilation).relu()
    np.testing.assert_allclose(actual, hidden.mT, atol=1e-4)


def test_lamps_are_scored_mostly_by_appearance(video_run):
    assert woad_jax.load_run(video_run).weights["fusion"]["motion_weight"] < 0.4


@pytest.mark.parametrize("joint", [False, True])
def test_resuming_keeps_the_chosen_fusion(video_run, tmp_path, joint):
    settings = woad_jax.load_run(video_run).config
    if joint:
        settings = config.check(settings, {"train.method": "joint", "mining.first": 10})
        woad_jax.train_and_evaluate(settings, video_run := tmp_path / "whole")
    for settings.train.steps in (15, 200):
        woad_jax.train_and_evaluate(settings, tmp_path / "resumed")
    weights = (
        woad_jax.load_run(directory).weights for directory in (video_run, tmp_path / "resumed")
    )
    helpers.assert_same_weights(*weights)


def render_sliding_block(direction, start, seed):
    """A block that stands still but for 1.2 s, and ends at a random position."""
    rng = np.random.default_rng(seed)
    scene = next(helpers.render_scenes([seed], 1))
    block, (left, top) = (
        rng.integers(0, 255, (6, 6, 1), np.uint8).repeat(6, 0).repeat(6, 1),
        rng.integers((20, 40), (130, 52)),
    )
    for index in range(50):
        frame, offset = scene.copy(), 3 * direction * np.clip(index - 10 * start, 0, 12)
        frame[top + int(offset) :, left:][:36, :36] = block
        yield frame


@pytest.fixture(scope="module")
def motion_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("sliding")
    for index in range(12):
        label, direction = [("down", 1), ("up", -1), ("background", 0)][index % 3]
        write_video(
            root / f"data/{label}/{index}.mp4",
            render_sliding_block(direction, 1 + index % 4 / 2, index),
            10,
        )
    write_video(
        root / "new.mp4", [*render_sliding_block(-1, 2, 20), *render_sliding_block(1, 1, 21)], 10
    )
    overrides = {"train.steps": 200, "data.test_share": 0.0}
    woad_jax.train_and_evaluate(
        helpers.shrink_config(root / "data", overrides, "folder_motion"), root / "run"
    )
    return root / "run"


def test_motion_alone_distinguishes_up_from_down_in_new_scenes(motion_run):
    events = detect_events(Detector(motion_run), [motion_run.parent / "new.mp4"])
    starts = [event for event in events if event.event == "start"]
    assert [event.label for event in starts] == ["up", "down"]
    assert 2 < starts[0].time < 3.2 and 6 < starts[1].time < 7.2


def test_the_flow_exports_with_the_step(motion_run, tmp_path):
    woad_jax.export_step(motion_run, tmp_path / "step", with_flow=True)
    step = jax.export.deserialize(bytearray((tmp_path / "step").read_bytes()))
    list(
        detect_events(
            detector := Detector(motion_run), [motion_run.parent / "new.mp4"], scores=tmp_path
        )
    )
    with VideoReader(motion_run.parent / "new.mp4") as reader:
        clips = [step.input["motion"] for step in detector.encoder.read_steps(reader)]
    pixels, times, _ = zip(*(frame for clip in clips for frame in clip), strict=True)
    grey, intervals = np.stack([pixels[0], *pixels]), np.diff(times, prepend=0).astype("f4")
    state, rows, call = np.zeros((1, step.in_avals[0].shape[1]), "f4"), [], jax.jit(step.call)
    for start in range(0, len(intervals), 3):
        frames = grey[None, start : start + 4], intervals[None, start : start + 3]
        state, scores = call(state, *frames, np.array([1.5], "f4"))
        rows.append(scores[0])
    expected = np.loadtxt(tmp_path / "new.scores.csv", delimiter=",", skiprows=1)[:, 1:]
    np.testing.assert_allclose(rows, expected, atol=2e-3)
    assert set(step.platforms) == {"cpu", "cuda", "tpu"}


def test_a_run_without_flow_has_none_to_export(feature_run, tmp_path):
    with pytest.raises(woad_jax.InputError, match="no optical flow"):
        woad_jax.export_step(feature_run, tmp_path / "step", with_flow=True)
