"""Converting a run's metadata of format version 1, whose fields grew from release to release."""

from typing import Any

import numpy as np

from video_jax.config_schema import flatten

_COMMON_FIELDS = {
    "train.keep_checkpoints": 1,
    "data.labels": "",
    "data.encoding": "",
    "data.label_columns": (),
    "data.frame_rate": 0.0,
    "data.split_rule": "shuffled",
}
# By kind of run: each field that version 1 can lack, with the value that its absence meant.
_IMPLIED_FIELDS: dict[str, dict[str, Any]] = {
    "woad": {
        "data.split_from": "",
        "data.skip_bad_videos": False,
        "data.validation_share": 0.0,
        "encoder.motion": "backbone",
        "model.rnn": "lstm",
        "model.layer_norm": False,
        "model.anticipation": 0,
        "motion.branch": False,
        "train.joint": True,
        "train.miniroad": False,
        "eval.every": 200,
        "eval.folds": 2,
        "eval.false_alarms_per_hour": 0.0,
    },
    "keyframes": {"module.delay": 0.0},
    "recognition": {
        "frames.budget": True,
        "frames.windows": False,
        "model.frozen_norm": False,
        "model.motion": False,
        "model.offset_pixels": 0.0,
        "train.decay_steps": 300,
    },
}
# The threshold values that the indices in a `trade` of version 1 refer to.
_V1_THRESHOLDS = [
    *(1 / (1 + np.exp(-np.arange(-35, 61) / 10))).round(4).tolist(),
    *(0.998, 0.9985, 0.999, 0.9993, 0.9995, 0.9997, 0.9998, 0.9999, 0.99995, 0.99999, 1.0),
]


def migrate_run(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return `metadata` with the current keys, and a flat config.

    `format_version` keeps its stored value, since the checksums in `data` can't be converted.
    `code` is None if the run did not record it.
    """
    if metadata["format_version"] > 1:
        return metadata
    kind = metadata["kind"]
    config = _COMMON_FIELDS | _IMPLIED_FIELDS[kind] | flatten(metadata["config"])
    migrated = {"code": None, **metadata, "config": config}
    if kind == "recognition":
        migrated["module"] = {"delay": 0.0, **metadata["module"]}
    if kind == "woad":
        curve = metadata.get("trade")
        migrated |= {
            "config": _make_method_explicit(config, has_custom_core="core" in metadata["data"]),
            "threshold": np.broadcast_to(metadata["threshold"], len(metadata["classes"])).tolist(),
            "trade": curve and {**curve, "grid": _V1_THRESHOLDS},
            "split": metadata.get("split"),
        }
    return migrated


def _make_method_explicit(config: dict[str, Any], has_custom_core: bool) -> dict[str, Any]:
    """Replace the switches from which version 1 inferred the method, the cores and the head."""
    config = dict(config)
    is_staged, is_miniroad = not config.pop("train.joint"), config.pop("train.miniroad")
    rnn, is_recurrent = config.pop("model.rnn"), config.pop("model.recurrent")
    fixed_core = "custom" if has_custom_core else None if is_recurrent else "dense"
    return config | {
        "train.method": "miniroad" if is_miniroad else "staged" if is_staged else "joint",
        "model.core": fixed_core or ("convolutions" if is_staged else rnn),
        "model.head": "sigmoid" if is_staged else "softmax",
        "model.input_limit": 1.2 if is_staged else 0.0,
        "motion.core": fixed_core or "convolutions",
    }


def nest_v1_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the resumable `state` in the layout of a checkpoint of version 1."""
    if "miner" not in state:
        return state
    learner = {name: tree for name, tree in state.items() if name != "miner"}
    return {"learner": learner, "miner": state["miner"]}


def unnest_v1_state(state: dict[str, Any]) -> dict[str, Any]:
    """Invert `nest_v1_state`."""
    return {**state["learner"], "miner": state["miner"]} if "learner" in state else state
