"""Opening a trained keyframe module."""

from pathlib import Path
from typing import TYPE_CHECKING

import jax

from okfem_jax.extraction.keyframer import Keyframer
from okfem_jax.models.module import KeyframeModule
from video_jax.files import PathLike

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def load_run(workdir: Path) -> tuple["ConfigDict", Keyframer]:
    """Open a keyframe run, and return its config and its module."""
    # These are slow to import, and the bundled module needs neither.
    from okfem_jax.config import SCHEMA
    from video_jax.training import checkpoints, run_directory

    config = run_directory.read_metadata(workdir, SCHEMA)["config"]
    module = KeyframeModule(**config.module)
    shapes = jax.eval_shape(module.initialize_weights, jax.random.key(0))
    return config, Keyframer(module, checkpoints.restore_tree(workdir, "weights", shapes))


def load_keyframer(workdir: PathLike | None = None) -> Keyframer:
    """Load the keyframe module of the run in `workdir`, or by default the bundled one."""
    return Keyframer() if workdir is None else load_run(Path(workdir))[1]
