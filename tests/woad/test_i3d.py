"""The paper's features from raw video. The weights are generated, in the public files' layout."""

import json

import jax
import numpy as np
import pytest

import woad_jax
from tests import helpers
from video_jax.features.encoder import load_encoder
from video_jax.media.decode import VideoReader
from video_jax.media.write import write_video
from video_jax.motion.tvl1 import compute_tvl1_flow
from video_jax.networks import i3d
from woad_jax import InputError, Recipe, detect, extract

pytestmark = pytest.mark.integration

SIZE = {"width": 42, "height": 42}  # cut from 48


@pytest.fixture(scope="module")
def weights(torch, tmp_path_factory):
    from tests.torch_networks import convert_to_torch

    directory = tmp_path_factory.mktemp("i3d")
    for name, channels in [("rgb", 3), ("flow", 2)]:
        shapes = jax.eval_shape(
            i3d.I3d().init, jax.random.key(0), np.zeros((1, 8, 32, 32, channels))
        )
        tensors = convert_to_torch(helpers.make_random_tensors(shapes))
        torch.save(tensors, directory / f"{name}_imagenet.pt", _use_new_zipfile_serialization=False)
    return directory


@pytest.fixture(scope="module")
def i3d_recipe(weights):
    return Recipe(**{**woad_jax.load_config("folder_i3d").encoder, "weights": weights, **SIZE})


def test_both_streams_equal_pytorch(torch, weights, i3d_recipe, tmp_path):
    from tests.torch_networks import compute_i3d_features

    encoder = load_encoder(i3d_recipe)
    write_video(tmp_path / "a.mp4", helpers.render_scenes([1], 39, pan=2), 30)
    with VideoReader(tmp_path / "a.mp4") as reader:
        steps = list(encoder.read_steps(reader))
    with VideoReader(tmp_path / "a.mp4") as reader:
        frames = np.array(
            [reader.to_rgb(frame, (72, 48))[:, 12:60] for frame in reader.read_frames()]
        )
    assert [step.end for step in steps] == pytest.approx([0.64, 1.28, 1.3])
    (rows,) = encoder.encode([(encoder.initial_state(), [step.input for step in steps])])
    clip = frames[[(6 * index - 1) // 5 for index in range(16, 33)]]  # 30 a second at 25
    grey = (clip @ [0.299, 0.587, 0.114]).astype("f4")
    flow = np.moveaxis(jax.jit(compute_tvl1_flow)(grey[:-1], grey[1:]), 0, -1)
    assert np.median(flow[..., 0]) == pytest.approx(-1.5, abs=0.2)
    for name, actual, values in [
        ("rgb", rows[1, :1024], clip[1:] / 255 * 2 - 1),
        ("flow", rows[1, 1024:], flow / 20),
    ]:
        inputs = torch.tensor(values[None, :, 3:45, 3:45]).float().permute(0, 4, 1, 2, 3)
        tensors = torch.load(weights / f"{name}_imagenet.pt", weights_only=False)  # the old format
        expected = compute_i3d_features(tensors, inputs)[0]
        np.testing.assert_allclose(actual, expected, atol=1e-3 * expected.max().item())


def test_wrong_weights_are_named(weights, tmp_path):
    (tmp_path / "rgb_imagenet.pt").symlink_to(weights / "rgb_imagenet.pt")
    with pytest.raises(InputError, match=r"flow_imagenet\.pt: missing"):
        load_encoder(Recipe(tmp_path, motion="tvl1"))
    (tmp_path / "flow_imagenet.pt").symlink_to(weights / "rgb_imagenet.pt")
    with pytest.raises(InputError, match=r"flow_imagenet\.pt: not the weights of I3D on 2"):
        load_encoder(Recipe(tmp_path, motion="tvl1"))


def write_thumos(root):
    """Four videos in THUMOS's folders, with annotations in W-TALC's layout."""
    subsets = ["validation", "validation", "test", "test"]
    names = [f"video_{subset}_{index:07}" for index, subset in enumerate(subsets)]
    labels = [["red"], ["blue"]] * 2
    columns = {
        "classlist": [b"blue", b"red"],
        "videoname": names,
        "subset": subsets,
        "duration": [[2.0]] * 4,
        "segments": [[[0.5, 1.0]]] * 4,
        "labels": labels,
        "labels_all": labels,
    }
    (directory := root / "data/Thumos14reduced-Annotations").mkdir(parents=True)
    for name, values in columns.items():
        np.save(directory / name, values)
    for name, subset, (label,) in zip(names, subsets, labels, strict=True):
        write_video(root / f"videos/{subset}/{name}.mp4", helpers.render_lamp(label, 0.5, 1, 2), 10)
    return root / f"videos/test/{names[-1]}.mp4"


@pytest.mark.slow
def test_from_thumos_videos_to_a_run_that_detects_in_a_new_one(weights, i3d_recipe, tmp_path):
    video = write_thumos(tmp_path)
    flags = helpers.format_flags(
        {f"encoder.{name}": v for name, v in {"weights": weights, **SIZE}.items()}
    )
    extract.main(
        [str(tmp_path / "videos"), f"--out={tmp_path / 'data'}", "--config=folder_i3d", *flags]
    )
    settings = helpers.make_joint_config(tmp_path / "data", {"train.steps": 2}, "thumos")
    woad_jax.train_and_evaluate(settings, tmp_path / "run")
    woad_jax.evaluate_run(tmp_path / "run", save_scores=tmp_path / "scores.npz")
    expected = np.load(tmp_path / "scores.npz")[f"{video.stem}/action"]

    def detect_scores(*flags):
        detect.main([str(video), f"--workdir={tmp_path / 'run'}", f"--scores={tmp_path}", *flags])
        return np.loadtxt(tmp_path / f"{video.stem}.scores.csv", delimiter=",", skiprows=1)[:, 1:-1]

    np.testing.assert_allclose(detect_scores(), expected, atol=1e-5)

    # A run on the published features, such as the authors' checkpoint, is actual their encoder.
    stored = json.loads((tmp_path / "run/run.json").read_text())
    stored["features"]["encoder"] = None
    (tmp_path / "run/run.json").write_text(json.dumps(stored))
    error = helpers.get_error_message(detect.main, video, f"--workdir={tmp_path / 'run'}")
    assert "--encoder=folder_i3d" in error
    overrides = {f"encoder.{name}": value for name, value in SIZE.items()}
    (tmp_path / "small.py").write_text(
        f"import woad_jax\nget_config = lambda: woad_jax.load_config('folder_i3d', {overrides})"
    )
    actual = detect_scores(f"--encoder={tmp_path / 'small.py'}", f"--encoder-weights={weights}")
    np.testing.assert_allclose(actual, expected, atol=1e-5)
