"""The config of OKFEM's keyframe module: its presets and checks. Recognition has its own."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from okfem_jax.models.module import KeyframeModule
from okfem_jax.recognition import config as recognition_config
from video_jax.config_files import run_config_file
from video_jax.config_schema import (
    BELOW_ONE,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    Field,
    Schema,
    between,
    one_of,
)
from video_jax.errors import InputError
from video_jax.files import PathLike
from video_jax.labels.settings import LABEL_FIELDS
from video_jax.training.settings import LOOP_FIELDS, SEED_FIELD

# fmt: off
SCHEMA = Schema("keyframes", "okfem_jax", {
    "task": Field("keyframes", "The kind of run.", one_of("keyframes")),
    "seed": SEED_FIELD,
    "data.layout": Field("folder",
        "The training data: your own, the paper's four benchmarks, or rendered video.",
        one_of("folder", "benchmarks", "rendered")),
    "data.root": Field("data", "The directory that holds it."),
    "data.target": Field("summe", "The benchmark to test on.", one_of("summe", "tvsum")),
    "data.setting": Field("augmented",
        "augmented trains on the rest of that benchmark and the other three, transfer on the"
        " other three alone, and canonical on the rest alone.",
        one_of("augmented", "transfer", "canonical")),
    "data.split_file": Field("",
        "A split file of DSNet, VASNet, PGL-SUM or CSTA, in data.root. Without one, the test"
        " videos are drawn at random."),
    "data.split": Field(0, "The index of a split in that file, or the seed of the draw.", SEED),
    "data.test_share": Field(0.2, "The fraction of the videos that the draw takes.", BELOW_ONE),
    "data.train_videos": Field((),
        "Benchmark videos by name, such as summe/playing_ball, which replace the split."),
    "data.test_videos": Field((), "Likewise, to test on."),
    **LABEL_FIELDS,
    "module.network": Field(KeyframeModule.network,
        "lcdc is the paper's ResNet-50, and compact is the small bundled network.",
        one_of("compact", "lcdc")),
    "module.pixelwise": Field(KeyframeModule.pixelwise,
        "Rectify r(t) - TH at each position before the sum of Eq. 2. False is as printed."),
    "module.width": Field(KeyframeModule.width, "The input frames' width.", between(32, 2048)),
    "module.height": Field(KeyframeModule.height, "Their height.", between(32, 2048)),
    "module.frames_per_second": Field(KeyframeModule.frames_per_second,
        "Their rate.", between(0.01, 240)),
    "module.min_gap": Field(KeyframeModule.min_gap,
        "The minimum seconds between keyframes, unless there is a cut.", NOT_NEGATIVE),
    "module.delay": Field(KeyframeModule.delay,
        "The maximum seconds spent searching for the best frame of a change. With 0, the frame"
        " at which the module detects it is the keyframe, as in the paper.", between(0, 60)),
    "train.steps": Field(300, "Iterations. With 0, train.epochs decides.", NOT_NEGATIVE),
    "train.epochs": Field(30, "Passes over the frames, if train.steps is 0.", POSITIVE),
    "train.start_from": Field("shipped",
        "The initial weights: shipped, empty for random, or for lcdc an ImageNet ResNet-50 by its"
        " Hugging Face name or directory."),
    "train.batch_size": Field(8, "Examples in a batch.", between(1, 4096)),
    "train.run_length": Field(5, "Consecutive frames in an example.", between(2, 256)),
    "train.alpha": Field(0.6, "α in Eq. 6, the weight of false keyframes.", NOT_NEGATIVE),
    "train.beta": Field(0.42, "β in Eq. 6, the weight of missed keyframes.", NOT_NEGATIVE),
    "train.optimizer": Field("adam",
        "adam has a cosine schedule. momentum is the paper's: the rate falls 4% every ten epochs.",
        one_of("adam", "momentum")),
    "train.learning_rate": Field(3e-4, "The initial learning rate.", POSITIVE),
    "train.decay_steps": Field(300,
        "Iterations until adam's rate is down to 2%. Raise it with train.steps.", POSITIVE),
    **LOOP_FIELDS,
    "eval.selection": Field("knapsack",
        "How segments fill the 15% summary: by the usual knapsack, or greedily by rank.",
        one_of("knapsack", "greedy")),
    "eval.users": Field("custom",
        "How the annotators' F-scores combine. custom is the benchmarks' convention: the best on"
        " SumMe, and the mean elsewhere.", one_of("custom", "best", "mean")),
    "eval.random_trials": Field(20, "The draws that the random baseline averages.", POSITIVE),
})
# fmt: on
SCHEMAS = {schema.kind: schema for schema in (SCHEMA, recognition_config.SCHEMA)}


def compact(**overrides: Any) -> ConfigDict:
    """Return the default preset: the shipped module, tuned on a user's videos, with `overrides`."""
    return SCHEMA.override({}, overrides)


def from_scratch(steps: int) -> ConfigDict:
    """Return the preset that trains the compact module on rendered video, `steps` iterations."""
    train = {"start_from": "", "batch_size": 32, "learning_rate": 5e-3}
    return compact(
        data={"layout": "rendered"}, train={**train, "steps": steps, "decay_steps": steps}
    )


def paper(**overrides: Any) -> ConfigDict:
    """Return the paper's module and training, on the summarization benchmarks, with `overrides`."""
    config = compact(
        data={"layout": "benchmarks"},
        module={
            "network": "lcdc",
            "width": 224,
            "height": 224,
            "frames_per_second": 2.0,
            "min_gap": 0.0,
            "delay": 0.0,
        },
        train={
            "steps": 0,
            "start_from": "timm/resnet50.a1_in1k",
            "batch_size": 4,
            "run_length": 4,
            "optimizer": "momentum",
            "learning_rate": 1e-4,
        },
    )
    return SCHEMA.override(config, overrides)


def check(config: ConfigDict, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Return a copy of an OKFEM `config` with `overrides`, or raise an InputError."""
    if config.get("task") not in SCHEMAS:
        raise InputError("config: not one of OKFEM's. WOAD's configs go to woad_jax.main.")
    config = SCHEMAS[config.task].override(config, overrides or {})
    if config.task == "recognition":
        return config
    module, shipped = KeyframeModule(**config.module), KeyframeModule()
    is_default = all(
        getattr(module, n) == getattr(shipped, n) for n in ("network", "pixelwise", "size")
    )
    if config.train.start_from == "shipped" and not is_default:
        raise InputError(
            'config.train.start_from: the shipped weights fit only the default module; set it to ""'
        )
    if module.network == "compact" and config.train.start_from not in ("shipped", ""):
        raise InputError('config.train.start_from: must be "shipped" or "" for the compact module')
    if module.network == "compact" and (module.width % 4 or module.height % 4):
        raise InputError("config.module.width and height: must be multiples of 4")
    if config.data.layout == "rendered" and module.size != shipped.size:
        raise InputError(f"config.module.width and height: rendered frames are {shipped.size}")
    return config


def load_config(source: PathLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Load a config file or a shipped config's name, with changes such as {"train.steps": 10}."""
    return check(run_config_file(source), overrides)
