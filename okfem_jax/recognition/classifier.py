"""A trained recognizer, ready to label clips."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from okfem_jax.config import compact
from okfem_jax.extraction.keyframer import Keyframer
from okfem_jax.models.module import KeyframeModule, Weights
from okfem_jax.recognition.config import SCHEMA
from okfem_jax.recognition.inputs import ClipReader
from okfem_jax.recognition.networks import ClipNetwork
from video_jax.errors import wrap_read_errors
from video_jax.features.recipe import Recipe
from video_jax.files import PathLike
from video_jax.training import checkpoints, run_directory


@dataclasses.dataclass
class Classifier:
    """A trained network, with the reader that turns a clip's file into its input."""

    config: ConfigDict
    classes: tuple[str, ...]
    network: ClipNetwork
    weights: Weights
    reader: ClipReader

    def __post_init__(self) -> None:
        self.predict = jax.jit(
            functools.partial(self.network.apply, method="predict_probabilities")
        )

    def predict_probabilities(self, video: PathLike) -> Float[np.ndarray, " classes"]:
        """Return the probability of each class for a video file or a directory of images."""
        windows = self.reader.read_clip(Path(video))
        inputs = map(windows.load_window, windows.starts)
        batches = (jax.tree.map(lambda array: array[None], window) for window in inputs)
        outputs = [np.asarray(self.predict(self.weights, batch))[0] for batch in batches]
        return np.mean(outputs, axis=0)

    def recognize(self, video: PathLike, top: int = 5) -> list[tuple[str, float]]:
        """Return the `top` likeliest classes of a clip, with their probabilities."""
        probabilities = self.predict_probabilities(video)
        return [
            (self.classes[i], float(probabilities[i]))
            for i in np.argsort(-probabilities, kind="stable")[:top]
        ]


def create_metadata_fields(
    network: ClipNetwork, classes: tuple[str, ...], keyframer: Keyframer, reader: ClipReader
) -> dict[str, Any]:
    """Serialize `network`, `classes`, `keyframer` and `reader` for `load_classifier`."""
    fields = ("backbone", "num_classes", "dropout", "word_size", "pixels", "padded_shortcuts")
    return {
        "classes": classes,
        "network": {name: getattr(network, name) for name in fields},
        "module": dataclasses.asdict(keyframer.module),
        "encoder": reader.recipe and reader.recipe.to_dict(),
    }


def load_classifier(
    workdir: PathLike, encoder_weights: str | None = None, cached: bool = False
) -> Classifier:
    """Load the recognition run in `workdir`. With `cached`, its reader uses the disk cache.

    `encoder_weights` overrides the stored location of a frozen encoder's weights.
    """
    workdir = Path(workdir)
    metadata = run_directory.read_metadata(workdir, SCHEMA)
    with wrap_read_errors(workdir / run_directory.METADATA, "a recognition run's metadata"):
        config = metadata["config"]
        classes = tuple(metadata["classes"])
        module = KeyframeModule(**compact(module=metadata["module"]).module)
        stored = metadata["network"]
        mean, std = map(tuple, stored["pixels"])
        network = ClipNetwork(
            backbone=config.model.backbone,
            num_classes=stored["num_classes"],
            dropout=config.model.dropout,
            word_size=int(stored["word_size"]),
            pixels=(mean, std),
            padded_shortcuts=stored["padded_shortcuts"],
            offset_pixels=config.model.offset_pixels,
        )
        if len(classes) != network.num_classes:
            raise ValueError(f"it names {len(classes)} classes of {network.num_classes}")
        recipe = None
        if metadata["encoder"]:
            recipe = Recipe.from_dict(metadata["encoder"]).relocate_weights(encoder_weights)
    weights = checkpoints.restore_tree(workdir, "weights")
    reader = ClipReader(config, Keyframer(module, weights.pop("keyframer")), recipe, cached)
    return Classifier(config, classes, network, weights, reader)
