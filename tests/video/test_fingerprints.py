"""A file's identity covers all of its content, and caching it hides no change."""

import os
import time

import numpy as np
import pytest
from PIL import Image

import okfem_jax
import woad_jax
from video_jax.media import fingerprints
from video_jax.media.fingerprints import compute_fingerprint
from woad_jax.datasets.load import load_dataset


def write_images(directory, speed):
    """Only the middle frames depend on `speed`, and each has one size."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(12):
        pixels = np.full((48, 64, 3), 90, np.uint8)
        if 2 <= index < 10:
            top = 20 + speed * (index - 6)
            pixels[top : top + 10, 25:35] = 255
        Image.fromarray(pixels).save(directory / f"{index:03}.bmp")
    return directory


def test_an_edit_that_keeps_the_size_and_time_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_TIMESTAMP_RESOLUTION_NS", 0)
    (path := tmp_path / "a.y4m").write_bytes(content := bytearray(2**22))
    status, before = path.stat(), compute_fingerprint(path)
    with monkeypatch.context() as patch:  # a second process finds it in the cache
        fingerprints._read_or_hash.cache_clear()
        patch.setattr(fingerprints, "_hash_files", None)
        assert compute_fingerprint(path) == before
    time.sleep(0.02)
    content[2**21] = 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert compute_fingerprint(path) != before


def test_a_video_changed_in_its_middle_is_extracted_again(tmp_path):
    write_images(tmp_path / "videos/a", 2)
    (tmp_path / "labels.csv").write_text("video,label\na,move\n")
    woad_jax.extract_features(tmp_path / "videos", tmp_path, woad_jax.Recipe(weights=""))
    config = woad_jax.load_config("folder_motion", {"data.root": tmp_path})
    before = load_dataset(config).train[0].stored.read()
    write_images(tmp_path / "videos/a", -2)
    assert not np.array_equal(load_dataset(config).train[0].stored.read(), before)


def test_keyframes_replace_neither_another_videos_nor_edited_ones(tmp_path):
    down, up = (write_images(tmp_path / str(speed), speed) for speed in (2, -2))
    for _ in range(2):
        okfem_jax.find_keyframes(down, tmp_path / "out")
    with pytest.raises(okfem_jax.InputError, match="holds the keyframes of"):
        okfem_jax.find_keyframes(up, tmp_path / "out")
    (image := min(tmp_path.glob("out/frame_*.jpg"))).write_bytes(b"retouched")
    with pytest.raises(okfem_jax.InputError, match=f"{image.name}: was edited"):
        okfem_jax.find_keyframes(down, tmp_path / "out")
    assert image.read_bytes() == b"retouched"
