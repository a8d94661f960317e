"""Input past a stated limit is refused quickly, in little memory."""

import os
import subprocess
import sys

import numpy as np
import pytest

from video_jax import limits

pytestmark = pytest.mark.integration


def write_huge_frames(path):
    path.write_bytes(b"YUV4MPEG2 W12000 H8000 F25:1 Ip C420\nFRAME\n")
    return "from video_jax.media.decode import VideoReader as read"


def make_array_writer(shape):
    def write(path):
        np.lib.format.open_memmap(path, "w+", np.uint8, shape)  # sparse
        return "from woad_jax.datasets.features import open_npy_stream as read"

    return write


def write_huge_labels(path):
    with path.open("wb") as file:
        file.truncate(limits.MAX_LABEL_BYTES + 1)
    return "from video_jax.labels.label_file import read_labels as read"


def write_many_classes(path):
    path.write_text("video,label\n" + "".join(f"{n},class {n}\n" for n in range(10_001)))
    return "from video_jax.labels.label_file import *; read = lambda path: list_class_names(read_labels(path), path)"


@pytest.mark.parametrize(
    "write",
    [
        write_huge_frames,
        make_array_writer((limits.MAX_STEPS + 1, 8)),
        make_array_writer((9, limits.MAX_FEATURES + 1)),
        write_huge_labels,
        write_many_classes,
    ],
)
def test_refusal(tmp_path, write):
    name = "input.csv" if write in (write_huge_labels, write_many_classes) else "input"
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))"
    script = f"{cap}\n{write(tmp_path / name)}\nimport pathlib; from video_jax.cli.command import run_command\nwith run_command('video_jax', uses_jax=False): read(pathlib.Path('{name}'))"
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=30,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
    assert (
        process.returncode == 1
        and process.stderr.startswith(f"error: {name}: ")
        and "limit" in process.stderr
    )
