"""Converting PyTorch state dicts for Flax modules whose layers keep PyTorch's names."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from video_jax.errors import InputError, format_truncated_list

Variables = dict[str, Any]

_STATISTICS = {"running_mean": "mean", "running_var": "var"}


def convert_state_dict(tensors: Mapping[str, np.ndarray]) -> Variables:
    """Convert a state dict to Flax variables.

    `a.b.weight` becomes `params/a.b/kernel`, with its axes ordered as (*space, in, out).
    """
    variables: Variables = {"params": {}, "batch_stats": {}}
    for key, tensor in tensors.items():
        layer, _, role = key.rpartition(".")
        value = tensor.astype(np.float32, copy=False)
        if role in _STATISTICS:
            variables["batch_stats"].setdefault(layer, {})[_STATISTICS[role]] = value
        elif role == "weight" and value.ndim > 1:
            kernel = value.transpose(*range(2, value.ndim), 1, 0)
            variables["params"].setdefault(layer, {})["kernel"] = kernel
        elif role in ("weight", "bias"):
            name = "scale" if role == "weight" else role
            variables["params"].setdefault(layer, {})[name] = value
    return variables


def reject_unused_tensors(names: Iterable[str], pattern: str, source: object) -> None:
    """Raise if any of `names` in `source` does not match `pattern`: the features would be wrong."""
    if unused := [name for name in names if not re.fullmatch(pattern, name)]:
        raise InputError(
            f"{source}: a variant of the network that is not supported; nothing would use"
            f" {format_truncated_list(unused, 3)}"
        )


def fill_variables(
    template: Variables, provided: Variables, source: object, optional: tuple[str, ...] = ()
) -> Variables:
    """Return `template` with its values replaced by those in `provided`.

    Layers that match `optional` may be absent. Errors name `source`.
    """
    filled: Variables = {}
    mismatched = []
    for collection, layers in template.items():
        filled[collection] = {layer: dict(values) for layer, values in layers.items()}
        for layer, values in layers.items():
            for name, value in values.items():
                candidate = provided.get(collection, {}).get(layer, {}).get(name)
                if candidate is not None and candidate.shape == value.shape:
                    filled[collection][layer][name] = candidate
                elif candidate is not None or not any(substring in layer for substring in optional):
                    mismatched.append(f"{layer} {name}")
    if mismatched:
        raise InputError(
            f"{source}: not this network's weights; missing or misshapen:"
            f" {format_truncated_list(mismatched)}"
        )
    return filled
