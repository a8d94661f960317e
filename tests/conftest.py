import os
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from tests import helpers, shapes  # noqa: F401 (pyproject.toml names its checker)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, worker_id):
    """One cache for all workers, so that each program is compiled once."""
    root = tmp_path_factory.getbasetemp()
    default = (root if worker_id == "master" else root.parent) / "cache"
    os.environ["WOAD_CACHE"] = os.environ.get("WOAD_TEST_CACHE") or str(default)
    from video_jax.cache import cache_compilations

    cache_compilations()


@pytest.fixture(scope="session", autouse=True)
def full_precision():
    """By default a GPU rounds the operands of products, which the references do not."""
    import jax

    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="session")
def shared():
    """The directory of real data and reference values."""
    if not (Path(os.environ.get("WOAD_SHARED", "")) / "data/golden").is_dir():
        pytest.skip("needs the real data: set WOAD_SHARED")
    return Path(os.environ["WOAD_SHARED"]).resolve() / "data"


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is the reference here")


@pytest.fixture(scope="session")
def feature_folder(tmp_path_factory):
    return helpers.write_feature_folder(tmp_path_factory.mktemp("features"))


@pytest.fixture(scope="session")
def feature_run(feature_folder, tmp_path_factory):
    from woad_jax import train_and_evaluate

    workdir = tmp_path_factory.mktemp("feature_run")
    train_and_evaluate(helpers.make_joint_config(feature_folder, {"train.steps": 200}), workdir)
    return workdir


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    """An encoder that needs no download: ResNet-18 with random weights, on small frames."""
    directory = helpers.write_random_resnet(tmp_path_factory.mktemp("resnet"))
    return {"weights": str(directory), "width": 64, "height": 48}


@pytest.fixture(scope="session")
def video_folder(tmp_path_factory):
    return helpers.write_video_folder(tmp_path_factory.mktemp("videos"))


@pytest.fixture(scope="session")
def video_run(video_folder, recipe, tmp_path_factory):
    from woad_jax import train_and_evaluate

    workdir = tmp_path_factory.mktemp("video_run")
    overrides = {f"encoder.{name}": value for name, value in recipe.items()}
    train_and_evaluate(
        helpers.shrink_config(video_folder, {**overrides, "train.steps": 200}), workdir
    )
    return workdir


@pytest.fixture(scope="session")
def detector(video_run):
    """Shared, so that it compiles once. A test must flush the sources that it pushes."""
    from woad_jax import Detector

    return Detector(video_run)


@pytest.fixture(scope="session")
def stream(clip):
    """The `clip` as the bytes of an MPEG transport stream."""
    return clip.with_suffix(".ts").read_bytes()


@pytest.fixture(scope="session")
def browser():
    import shutil

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Red from 1 s to 3 s, and the odd label from 4 s to the end, at 6 s."""
    from video_jax.media.write import write_video

    frames = [
        *helpers.render_lamp("red", 1, 3, 4),
        *helpers.render_lamp(helpers.ODD_LABEL, 0, 2, 2),
    ]
    write_video(path := tmp_path_factory.mktemp("clip") / "clip.mp4", frames, 10)
    helpers.encode_video(path.with_suffix(".ts"), frames, np.arange(60) / 10, tune="zerolatency")
    return path
