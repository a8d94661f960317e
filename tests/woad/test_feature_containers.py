"""Features in `.npz`, HDF5, PyTorch and safetensors files equal those in `.npy` files."""

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import woad_jax
from tests import helpers
from woad_jax.datasets.load import load_dataset

ARRAYS = {
    name: np.random.default_rng(seed).integers(0, 99, (10 + seed, 8)).astype(np.float32)
    for seed, name in enumerate(["a", "day/b"])
}


def write_h5(path, arrays):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, compression="gzip")


def write_pt(path, content):
    torch = pytest.importorskip("torch", reason="PyTorch writes the file")
    is_dict = isinstance(content, dict)
    torch.save(
        {k: torch.tensor(v) for k, v in content.items()} if is_dict else torch.tensor(content), path
    )


WRITERS = {
    ".npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    ".h5": write_h5,
    ".pt": write_pt,
    ".safetensors": lambda path, arrays: safetensors.numpy.save_file(
        {key: np.ascontiguousarray(array, ml_dtypes.bfloat16) for key, array in arrays.items()},
        path,
    ),
}


def load_features(root, **overrides):
    rows = [f"{name},x,train" for name in ARRAYS]
    (root / "labels.csv").write_text("\n".join(["video,label,split", *rows]))
    dataset = load_dataset(woad_jax.load_config("folder", {"data.root": root, **overrides}))
    return {video.name: video.stored.read().tolist() for video in dataset.train}


EXPECTED = {name: array.tolist() for name, array in ARRAYS.items()}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "get_content",
    [
        lambda array: {"anything": array, "timestamps": array[:, 0]},
        lambda array: {"boxes": array[:, :4], "features": array},
        lambda array: {"flow": array[:, 5:], "rgb": np.concatenate([array, array[:1]])[:, :5]},
    ],
)
def test_a_file_for_each_video(tmp_path, suffix, get_content):
    (tmp_path / "features/day").mkdir(parents=True)
    for name, array in ARRAYS.items():
        WRITERS[suffix](tmp_path / f"features/{name}{suffix}", get_content(array))
    assert load_features(tmp_path) == EXPECTED


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(("stem", "key"), [("features", "{}.mp4"), ("features/all", "{}/features")])
def test_one_file_for_all_videos(tmp_path, suffix, stem, key):
    (tmp_path / "features").mkdir()
    WRITERS[suffix](tmp_path / f"{stem}{suffix}", {key.format(k): v for k, v in ARRAYS.items()})
    assert load_features(tmp_path) == EXPECTED


def test_a_bare_tensor_and_a_changed_file(tmp_path):
    (tmp_path / "features/day").mkdir(parents=True)
    for scale in (2, 1):
        for name, array in ARRAYS.items():
            write_pt(tmp_path / f"features/{name}.pt", scale * array)
        assert (load_features(tmp_path) == EXPECTED) == (scale == 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npz", {"x": np.zeros((4, 10, 8))}, r"a\.npz, x: has shape \(4, 10, 8\)"),
        ("a.npz", {"x": np.zeros(4)}, r"a\.npz: holds no \[steps, features\] array"),
        ("a.npz", {"x": np.full((2, 2), None)}, r"a\.npz, x: not an array of numbers"),
        ("a.h5", b"damaged", r"a\.h5: "),
        ("a.mat", b"", r"a\.mat: features must be .*\.npz"),
    ],
)
def test_unreadable_features_are_refused_even_beside_videos(tmp_path, name, content, message):
    (tmp_path / "features").mkdir()
    helpers.write_clip_folder(tmp_path, 1)
    path = tmp_path / "features" / name
    path.write_bytes(content) if isinstance(content, bytes) else np.savez(path, **content)
    with pytest.raises(woad_jax.InputError, match=message):
        load_features(tmp_path)


def test_transposed_features_are_refused(tmp_path):
    (tmp_path / "features").mkdir()
    (tmp_path / "labels.csv").write_text("video,label,duration\na,x,20\nb,y,20\n")
    config = woad_jax.load_config("folder", {"data.root": tmp_path, "data.steps_per_second": 5})
    for name in "ab":
        np.save(tmp_path / f"features/{name}.npy", np.zeros((8, 100)))
    with pytest.raises(woad_jax.InputError, match=r"a\.npy: .* axes are \[features, steps\]"):
        load_dataset(config)


def test_detection_reads_a_file_of_several_videos(feature_run, feature_folder, tmp_path):
    paths = sorted(feature_folder.glob("features/*.npy"))[:3]
    write_h5(tmp_path / "all.h5", {path.stem: np.load(path) for path in paths})
    detector = woad_jax.Detector(feature_run)
    expected, actual = (
        sorted(
            (e.source.rpartition("/")[2].removesuffix(".npy"), e.event, e.time, e.label, e.score)
            for e in events
        )
        for events in (
            woad_jax.detect_events(detector, paths),
            woad_jax.detect_events(detector, [tmp_path / "all.h5"]),
        )
    )
    assert actual == expected != []
