"""Reading the checkpoints of the authors' PyTorch release."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from video_jax.errors import InputError, format_truncated_list
from video_jax.networks.weights import read_tensors
from woad_jax.config import check, paper
from woad_jax.datasets.records import Dataset
from woad_jax.models.woad import Weights, Woad
from woad_jax.run import Run

_DENSE = ("model.fc", "model.classifier", "classifier_frame", "mask")
_LSTM = {
    "input_kernel": "enc_lstm.weight_ih",
    "hidden_kernel": "enc_lstm.weight_hh",
    "input_bias": "enc_lstm.bias_ih",
    "hidden_bias": "enc_lstm.bias_hh",
}


def read_release(path: Path) -> tuple[Woad, Weights]:
    """Return the paper's model at the sizes that the file has, and its weights."""
    tensors = {name: value.T.astype(np.float32) for name, value in read_tensors(path).items()}
    required_names = [
        *_LSTM.values(),
        *(f"{name}.{suffix}" for name in _DENSE for suffix in ("weight", "bias")),
    ]
    if missing := [name for name in required_names if name not in tensors]:
        raise InputError(
            f"{path}: not a WOAD checkpoint; it lacks {format_truncated_list(missing)}"
        )
    if non_finite := [name for name in required_names if not np.isfinite(tensors[name]).all()]:
        raise InputError(f"{path}: NaN or infinity in {format_truncated_list(non_finite)}")
    trunk, generator, action, start = (
        {"kernel": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]} for name in _DENSE
    )
    lstm = {name: tensors[torch_name] for name, torch_name in _LSTM.items()}
    sizes = {"trunk_size": trunk["bias"].size, "hidden_size": lstm["input_bias"].size // 4}
    width = trunk["kernel"].size // max(trunk["bias"].size, 1)
    model = Woad(width, generator["bias"].size, **{**paper().model, **sizes})
    weights = {
        "params": {
            "trunk": {"dense": trunk},
            "generator": {"dense": generator},
            "recognizer": {**lstm, "action": action, "start": start},
        },
        "statistics": {"trunk": {"mean": np.zeros(width, "f4"), "scale": np.ones(width, "f4")}},
    }
    expected = jax.eval_shape(model.initial_weights, jax.random.key(0))
    if jax.tree.map(np.shape, weights) != jax.tree.map(lambda leaf: leaf.shape, expected):
        raise InputError(f"{path}: its tensors' shapes do not fit together")
    return model, weights


def convert_to_run(
    model: Woad, weights: Weights, config: ConfigDict, dataset: Dataset, path: Path
) -> Run:
    """Wrap `model` and `weights` from `path` as a run of `config`, with `dataset`'s classes."""
    if model.num_classes != len(dataset.classes):
        raise InputError(
            f"{path}: has {model.num_classes} classes, but the data has {len(dataset.classes)}"
        )
    fields = {f"model.{name}": getattr(model, name) for name in paper().model}
    config = check(config, fields | {"train.method": "joint"})
    features = dataclasses.replace(dataset.get_feature_spec(), size=model.num_features)
    return Run(config, dataset.classes, features, weights)
