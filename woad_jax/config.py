"""WOAD's presets, and loading and checking its configs. `config_fields.py` declares the fields."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from video_jax.config_files import run_config_file
from video_jax.config_schema import flatten
from video_jax.errors import InputError
from video_jax.files import PathLike
from woad_jax.config_fields import SCHEMA


def compact(**overrides: Any) -> ConfigDict:
    """Return the default preset. `overrides` are dotted fields, or sections as dictionaries."""
    return SCHEMA.override({}, overrides)


def paper(**overrides: Any) -> ConfigDict:
    """Return the paper's preset, at its THUMOS'14 sizes and weakly supervised, with `overrides`."""
    config = compact(
        model={
            "trunk_size": 2048,
            "hidden_size": 4096,
            "shortcut": False,
            "blend": False,
            "paper_init": True,
            "video_shift": 0.0,
            "input_dropout": 0.0,
            "trunk_dropout": 0.7,
            "lstm_dropout": 0.1,
            "head_dropout": 0.1,
        },
        motion={"branch": False},
        supervision={"segment_share": 0.0, "truth_share": 0.9},
        mining={"rule": "wtalc", "first": 100, "every": 100},
        train={
            "steps": 4000,
            "batch_videos": 10,
            "batch_steps": 0,
            "pairs": 3,
            "standardize": False,
            "background": False,
            "balance": 0.0,
            "scale_to_data": False,
            "proposal_weight": 0.5,
            "self_training": 0.0,
            "learning_rate": 1e-4,
            "weight_decay": 5e-4,
            "decoupled_decay": False,
            "average": 0.0,
            "checkpoint_every": 500,
        },
        eval={"folds": 0},  # none of the paper's figures uses a threshold
    )
    return SCHEMA.override(config, overrides)


def miniroad(**overrides: Any) -> ConfigDict:
    """Return MiniROAD's published recipe (An et al., 2023), with `overrides`."""
    config = paper(
        model={
            "hidden_size": 1024,
            "core": "gru",
            "layer_norm": True,
            "pool_steps": 0,
            "paper_init": False,
            "trunk_dropout": 0.2,
            "lstm_dropout": 0.0,
            "head_dropout": 0.0,
        },
        supervision={"segment_share": 1.0},
        train={
            "method": "miniroad",
            "steps": 0,
            "batch_videos": 16,
            "window": 128,
            "weight_decay": 0.05,
            "checkpoint_every": 2000,
        },
        eval={"start_score": False},  # it trains no start head
    )
    return SCHEMA.override(config, overrides)


def check(config: ConfigDict, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Return a copy of `config` with `overrides`, or raise an InputError that names a bad field."""
    if "task" in config:
        raise InputError("config: one of OKFEM's, which go to okfem_jax.main")
    config = SCHEMA.override(config, overrides or {})
    model, train = config.model, config.train
    if model.head != (head := SCHEMA.fields["model.head"].get_default(flatten(config))):
        raise InputError(
            f"config.model.head: must be {head} with config.train.method={train.method}"
        )
    if train.method == "joint" and 2 * train.pairs > train.batch_videos:
        raise InputError("config.train.pairs: must be at most half of config.train.batch_videos")
    if model.get("blend") and model.proposals == "basnet":
        raise InputError("config.model.blend: must be False with BaS-Net, which looks ahead")
    if model.get("anticipation", 0) >= train.window:
        raise InputError("config.model.anticipation: must be below config.train.window")
    if config.data.layout == "lstr" and not config.data.steps_per_second:
        raise InputError("config.data.steps_per_second: the lstr layout needs it")
    return config


def load_config(source: PathLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Load a config file or a shipped config's name, with changes such as {"train.steps": 10}."""
    return check(run_config_file(source), overrides)
