"""The second stage of staged training, and the events of its runs."""

import contextlib
import csv
import runpy
import shutil
from pathlib import Path

import av
import jax
import numpy as np
import pytest
from hypothesis import given, strategies
from PIL import Image

import woad_jax
from tests import helpers
from tests.woad.test_label_shapes import CLASS_MEANS, generate_video
from video_jax.features.spec import MOTION_SIZE
from video_jax.media.write import write_video
from video_jax.motion import descriptors
from video_jax.training import devices
from woad_jax import Detector, detect_events
from woad_jax.datasets import gestures
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.load import load_dataset
from woad_jax.labeling import mining
from woad_jax.labeling.pseudo_labels import create_background_labels, create_labels
from woad_jax.models import novelty
from woad_jax.models.multi_label import compute_multi_label_loss, compute_probabilities
from woad_jax.training.batches import BatchReader
from woad_jax.training.concatenation import ConcatenatingSampler


def detect_starts(run, *sources):
    return [event for event in detect_events(Detector(run), sources) if event.event == "start"]


def test_the_loss_equals_pytorchs(torch):
    rng = np.random.default_rng(0)
    logits, classes = rng.normal(0, 3, (20, 4)).astype("f4"), rng.random((20, 3)) < 0.3
    labels = np.c_[~classes.any(axis=1), classes].astype("f4")
    weights, labelled = np.array([0.5, 1, 3], "f4"), np.arange(20) < 17
    actual = compute_multi_label_loss(logits, labels, labelled, weights)
    outputs, targets = torch.tensor(logits[:17]), torch.tensor(labels[:17])
    entropy = torch.nn.functional.binary_cross_entropy_with_logits
    is_action = targets[:, 0] == 0
    by_class = entropy(
        outputs[is_action, 1:],
        targets[is_action, 1:],
        pos_weight=torch.tensor(weights),
        reduction="sum",
    )
    assert actual == pytest.approx(
        float(entropy(outputs[:, 0], targets[:, 0]) + by_class / 17), 1e-5
    )


def test_scores_sum_to_the_number_of_actions_under_way_or_to_one():
    logits = 20 * np.array([[1, 1, -1], [-1, 1, -1], [-1, 1, 1]], "f4")
    np.testing.assert_allclose(
        compute_probabilities(logits), [[1, 0, 0], [0, 1, 0], [0, 1, 1]], atol=1e-6
    )


def create_batch_reader(lengths, action_steps, seed=0):
    """Each step's features are its video and step index. The odd videos begin with an action."""
    videos, labels = [], []
    for index, length in enumerate(lengths):
        rows = np.c_[np.full(length, index), np.arange(length)]
        videos.append(Features([wrap_array_stream(rows, "")]))
        soft_labels = (np.arange(length)[:, None] < action_steps).astype("f4")
        labels.append(create_labels((0,) * (index % 2), soft_labels[:, : index % 2]))
    background = Features([wrap_array_stream(np.full((9, 2), -2), "")])
    options = {"class_count": 1, "shape": (5, 16), "seed": seed, "device_count": 1}
    sampler = ConcatenatingSampler(videos, labels, background, **options)
    reader = BatchReader(sampler, 1, devices.create_mesh())
    labels_by_index = dict(enumerate([*labels, create_background_labels(9)]))
    return lambda iteration: reader.gather_batch(sampler.sample_plan(iteration), labels_by_index)


@given(strategies.lists(strategies.integers(1, 60), min_size=1, max_size=6), strategies.integers(0, 9))  # fmt: skip
def test_joined_steps_keep_their_labels_and_fill_the_rows(lengths, seed):
    batch = create_batch_reader(lengths, 5, seed)(seed)
    video, step = np.moveaxis(np.asarray(batch.features), -1, 0)
    is_action = (video % 2 == 1) & (step < 5)
    np.testing.assert_array_equal(batch.targets.action, np.stack([~is_action, is_action], axis=-1))
    np.testing.assert_array_equal(batch.targets.start, is_action & (step == 0))


def test_the_state_is_kept_across_some_joins_and_within_every_clip():
    batch = create_batch_reader([4] * 6, 4)(0)
    video, step = np.moveaxis(np.asarray(batch.features)[:, 1:], -1, 0)
    reset = batch.layout.reset[:, 1:]
    assert 0 < reset[step == 0].mean() < 1 and not reset[(video >= 0) & (step > 0)].any()


def test_a_rare_action_is_in_most_batches():
    rare = create_batch_reader([20_000, 20_000], 5)
    has_action = [rare(i).targets.action[..., 1].any() for i in range(50)]
    assert np.mean(has_action) > 0.8


def test_still_motion_is_what_the_encoder_gives():
    frames = np.full((1, 4, 96, 128), 90, np.uint8)
    outputs = jax.jit(descriptors.describe_motion)(frames, np.full((1, 3), 0.07, "f4"), np.array([4 / 3], "f4"))  # fmt: skip
    np.testing.assert_allclose(descriptors.get_static_features(), outputs[0], atol=1e-3)


@pytest.fixture(scope="module")
def trimmed_run(tmp_path_factory):
    """Trained on trimmed clips, some with two actions at once, and on a little idle footage."""
    root, rows = tmp_path_factory.mktemp("trimmed"), ["video,label,duration"]
    (root / "features").mkdir()
    for index in range(33):
        labels = [index % 3, (index + 1) % 3][: 2 if index < 6 else index < 30]
        video, _ = generate_video(index, 10 if labels else 100, [(c, 0, 10) for c in labels])
        np.save(root / f"features/{index}.npy", video.stored.read())
        rows += [f"{index},{label},{video.duration}" for label in labels or [""]]
    (root / "labels.csv").write_text("\n".join(rows))
    overrides = {"train.steps": 400, "data.test_share": 0.0}
    woad_jax.train_and_evaluate(helpers.shrink_config(root, overrides), root / "run")
    return root / "run"


def test_trimmed_clips_teach_a_stream_and_no_action_suppresses_another(trimmed_run, tmp_path):
    actions = [(0, 30, 40), (1, 40, 50), (2, 90, 100), (0, 150, 165), (2, 150, 165)]
    np.save(tmp_path / "new.npy", generate_video(99, 200, actions)[0].stored.read())
    actual = sorted(
        (e.time // 2, int(e.label)) for e in detect_starts(trimmed_run, tmp_path / "new.npy")
    )
    assert actual == [(onset // 10, label) for label, onset, _ in actions]


def test_an_unfamiliar_source_is_logged_once_and_still_detected(trimmed_run, tmp_path, caplog):
    rows = generate_video(98, 100, [(1, 50, 65)])[0].stored.read()
    np.save(tmp_path / "usual.npy", rows)
    other = CLASS_MEANS[9] - np.linalg.pinv(CLASS_MEANS[:3]) @ CLASS_MEANS[:3] @ CLASS_MEANS[9]
    np.save(tmp_path / "elsewhere.npy", rows + 1.8 * other)
    events = detect_starts(trimmed_run, tmp_path)
    assert [(event.label, event.time // 1) for event in events] == [("1", 10)] * 2
    (message,) = caplog.messages
    assert "elsewhere.npy: looks unlike all the training videos" in message


@pytest.mark.integration
def test_unfamiliar_motion_in_a_foreign_scene_changes_no_later_score(video_run):
    model = woad_jax.OnlineModel(video_run)
    features = np.random.default_rng(0).normal(0, 0.01, (60, 1, model.num_features)).repeat(2, 1)
    features[..., MOTION_SIZE:] += 100
    features[:5, 1, :MOTION_SIZE] += 100  # only in the second stream
    state = model.initial_state(2)
    for step_features in features:
        state, scores = model.step(state, step_features.astype(np.float32))
    np.testing.assert_allclose(scores[1], scores[0], rtol=1e-5)


def test_an_unfamiliar_scene_is_scored_by_motion_if_that_is_reliable():
    scenes = jax.numpy.array([0.9, 2, 4])
    fusion_weights = [novelty.adjust_motion_weight(jax.numpy.array(w), scenes) for w in (0.15, 0.5)]
    np.testing.assert_allclose(fusion_weights, [[0.15, 0.15, 1], [0.5, 1, 1]])


def write_blanks(directory, size, grain):
    rng, gradient = np.random.default_rng(0), np.linspace(0.3, 1, size[1])[:, None] * [110, 40, 30]
    for name, shade, noise in ("black", 0, 0), ("white", 255, 0), ("covered", gradient, grain):
        frames = (shade + rng.normal(0, noise, (*size, 3)) for _ in range(60))
        write_video(directory / f"{name}.mp4", (f.clip(0, 255).astype("u1") for f in frames), 10)
    return directory


@pytest.mark.integration
def test_blank_frames_emit_no_event(video_run, tmp_path, caplog):
    # Its lamps are grainy.
    assert not detect_starts(video_run, write_blanks(tmp_path, (48, 64), grain=0))
    assert sum("looks unlike" in message for message in caplog.messages) == 3


def test_a_run_resumes_with_its_stored_labels(trimmed_run, tmp_path, monkeypatch):
    config = woad_jax.load_run(trimmed_run).config
    method = helpers.create_method(config, load_dataset(config))
    expected = method.mined
    monkeypatch.setattr(mining, "mine_labels", None)
    method = helpers.create_method(config, load_dataset(config))
    method.prepare_run(trimmed_run)
    np.testing.assert_equal(method.mined, expected)
    assert len(expected.minimums) == 30
    (tmp_path / "mined_labels.npz").write_bytes(b"damaged")
    with pytest.raises(woad_jax.InputError, match=r"mined_labels\.npz: not the mined labels"):
        method.prepare_run(tmp_path)


@pytest.mark.slow
def test_a_moved_point_is_other_training_data(trimmed_run, tmp_path):
    shutil.copytree(trimmed_run.parent / "features", tmp_path / "features")
    config = helpers.shrink_config(tmp_path, {"data.test_share": 0.0, "train.steps": 1})
    (tmp_path / "labels.csv").write_text("video,label,time,duration\n30,a,3,20\n")
    woad_jax.train_and_evaluate(config, tmp_path / "run")
    (tmp_path / "labels.csv").write_text("video,label,time,duration\n30,a,4,20\n")
    with pytest.raises(woad_jax.InputError, match="training data differs"):
        woad_jax.train_and_evaluate(config, tmp_path / "run")


def count_matches(run, root, sources):
    """Count the start events that find an action of `root`'s test videos, and the others."""
    rows = [r for r in csv.DictReader((root / "labels.csv").open()) if r["start"]]
    unmatched, false_count = {}, 0
    for row in rows:
        span = float(row["start"]) - 1, float(row["end"]) + 1
        unmatched.setdefault((row["video"], row["label"]), []).append(span)
    for event in detect_starts(run, *sources):
        spans = unmatched.get((Path(event.source).stem, event.label), [])
        if hit := [span for span in spans if span[0] <= event.time <= span[1]]:
            spans.remove(hit[0])
        false_count += not hit
    return len(rows) - sum(map(len, unmatched.values())), len(rows), false_count


@pytest.fixture(scope="module")
def shapes_of_data(shared, tmp_path_factory):
    with contextlib.chdir(directory := tmp_path_factory.mktemp("shapes")):
        runpy.run_path(shared.parent / "cases/shapes_of_data.py")
    return directory / "shapes"


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", ["short", "minutes", "hour", "one_class", "thousand_classes", "two_at_once"]
)
def test_each_shape_of_generated_data_is_learnt(shapes_of_data, shape, tmp_path):
    root = shapes_of_data / shape
    woad_jax.train_and_evaluate(woad_jax.load_config("folder", {"data.root": root}), tmp_path)
    hit_count, true_count, false_count = count_matches(tmp_path, root, root.glob("features/test_*"))
    assert 2 * hit_count / (true_count + hit_count + false_count) >= 0.9


@pytest.fixture(scope="module")
def example_run(tmp_path_factory):
    woad_jax.write_example(root := tmp_path_factory.mktemp("example") / "data")
    config = woad_jax.load_config("folder", {"data.root": root})
    woad_jax.train_and_evaluate(config, root.parent / "run")
    return root.parent / "run"


@pytest.mark.slow
def test_the_example_emits_no_event_on_blank_or_idle_video(example_run, shared, tmp_path):
    write_blanks(tmp_path, (240, 320), grain=2)
    assert not detect_starts(example_run, tmp_path, shared / "videos/idle/videos")


@pytest.mark.slow
@pytest.mark.parametrize("action", gestures.ACTIONS)
@pytest.mark.parametrize("scene", ["dark", "inverted", "textured"])
def test_a_dark_or_unfamiliar_scene_suppresses_no_action(example_run, action, scene, tmp_path):
    texture = np.asarray(Image.fromarray(next(helpers.render_scenes([3], 1))).resize(gestures.SIZE))

    def transform_frame(frame):
        is_background = (frame == frame[0, 0]).all(axis=-1) | (frame == frame[-1, 0]).all(axis=-1)
        textured = np.where(is_background[..., None], texture, frame)
        return {"dark": frame // 6, "inverted": 255 - frame, "textured": textured}[scene]

    frames = gestures.render_video(action, 4, 6.5, np.random.default_rng(7))
    write_video(tmp_path / "a.mp4", map(transform_frame, frames), gestures.RATE)
    assert any(
        e.label == action and 3 <= e.time <= 7.5 for e in detect_starts(example_run, tmp_path)
    )


@pytest.mark.slow
def test_unseen_clips_are_found_in_idle_footage_after_training_on_trimmed_ones(shared, tmp_path):
    def read_frames(path):
        with av.open(str(path)) as file:
            decoded = file.decode(video=0)
            return [frame.to_ndarray(format="rgb24", width=320, height=240) for frame in decoded]

    clips, root = shared / "videos/jhmdb", tmp_path / "data"
    entries = list(csv.DictReader((clips / "index.csv").open()))
    idle = read_frames(shared / "videos/idle/videos/one-by-one-person-detection.mp4")  # 10 a second
    unseen = []
    for label in "catch", "golf", "pullup":
        clips_by_split = [
            [c for c in entries if (c["label"], c["hmdb51_split1"]) == (label, s)] for s in "12"
        ]
        (root / label).mkdir(parents=True)
        for clip in clips_by_split[0][:14]:
            shutil.copy(clips / clip["path"], root / label)
        unseen += clips_by_split[1][:4]
    for chunk in range(4):
        write_video(root / f"background/{chunk}.mp4", idle[200 * chunk :][:200], 10)
    stream, rows = [], ["video,label,start,end"]
    for position, index in enumerate(np.random.default_rng(0).permutation(12)):
        stream += [frame for frame in idle[900 + 20 * position :][:20] for _ in range(3)]
        onset, stream = len(stream), stream + read_frames(clips / unseen[index]["path"])
        rows.append(f"stream,{unseen[index]['label']},{onset / 30},{len(stream) / 30}")
    write_video(tmp_path / "stream.mp4", stream, 30)
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    config = woad_jax.load_config("folder", {"data.root": root, "data.test_share": 0.0})
    woad_jax.train_and_evaluate(config, tmp_path / "run")
    hit_count, _, false_count = count_matches(tmp_path / "run", tmp_path, [tmp_path / "stream.mp4"])
    assert hit_count >= 11 and false_count <= 4  # one golf clip is misclassified
