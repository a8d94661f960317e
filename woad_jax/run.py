"""A trained WOAD model with all that is needed to use it, as a run directory stores it."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from video_jax.errors import InputError, wrap_read_errors
from video_jax.files import PathLike
from video_jax.training import checkpoints, run_directory
from woad_jax.config import SCHEMA, check
from woad_jax.datasets.records import FeatureSpec, StoredSplit
from woad_jax.extensions import Extensions
from woad_jax.models.cores import Core
from woad_jax.models.operating_curve import OperatingCurve
from woad_jax.models.two_stream import Model, TwoStream
from woad_jax.models.woad import Weights, Woad

_EXTENSION_ROLES = "core", "loss", "mine", "dataset"
UNFINISHED = (
    "the run was interrupted before its thresholds were chosen. Run its train command again, which"
    " resumes it"
)


@dataclasses.dataclass(frozen=True)
class Run:
    """A model's config, class names, expected features and weights."""

    config: ConfigDict
    classes: tuple[str, ...]
    features: FeatureSpec
    weights: Weights
    # The smoothed probability that starts an action: one for all classes, or one for each.
    threshold: float | tuple[float, ...] = 0.5
    trade: OperatingCurve | None = None  # what other thresholds would give
    split: StoredSplit | None = None  # of the folder layout
    core: Callable[..., Core] | None = None  # a user's own
    extension_names: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by role
    checksums: Mapping[str, str] = dataclasses.field(default_factory=dict)  # of its inputs
    is_finished: bool = True  # whether the thresholds were chosen for these weights

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The threshold of each class."""
        return tuple(np.broadcast_to(self.threshold, len(self.classes)).tolist())

    def pin_encoder(self, config: ConfigDict) -> ConfigDict:
        """Return a copy of `config` whose hub encoder is the commit that the run began with."""
        recipe = self.features.encoder
        if recipe and recipe.weights.partition("@")[0] == config.encoder.weights:
            return check(config, {"encoder.weights": recipe.weights})
        return config

    def with_budget(self, false_alarms_per_hour: float) -> "Run":
        """Return the run with its thresholds chosen for a budget of false alarms."""
        if self.trade is None:
            raise InputError(
                "the run has no measure of its false alarms yet. Run its train command again with"
                " --false-alarms-per-hour, which adds one and keeps the weights."
            )
        return dataclasses.replace(
            self, threshold=self.trade.choose_thresholds(false_alarms_per_hour)
        )

    @property
    def model(self) -> Model:
        """The Flax module that `weights` belong to."""
        return build_model(self.config, self.features, len(self.classes), self.core)

    def metadata(self) -> run_directory.Metadata:
        """Return the content of `run.json`."""
        return run_directory.create_metadata(
            SCHEMA,
            self.config,
            data={"classes": self.classes, "checksums": self.checksums, **self.extension_names},
            classes=self.classes,
            features=dataclasses.asdict(self.features),
            split=self.split and self.split._asdict(),
            **self.get_threshold_fields(),
        )

    def get_threshold_fields(self) -> run_directory.Metadata:
        """Return the part of `run.json` that is known only after training."""
        return {
            "threshold": self.thresholds,
            "trade": self.trade and dataclasses.asdict(self.trade),
        }


def get_branch_columns(config: ConfigDict, features: FeatureSpec) -> dict[str, slice]:
    """Return the columns of `features` that each branch reads, by the branch's name."""
    return (
        features.stream_columns if config.motion.branch else {"appearance": slice(0, features.size)}
    )


def build_model(
    config: ConfigDict,
    features: FeatureSpec,
    num_classes: int,
    core: Callable[..., Core] | None = None,
) -> Model:
    """Return the model of `config`: one `Woad`, or a branch for each of two streams.

    Args:
        config: Its `model` and `motion` sections describe the branches.
        features: Its streams decide which branches there are.
        num_classes: The number of action classes.
        core: A user's core, for every branch.
    """
    branches = {}
    for name, columns in get_branch_columns(config, features).items():
        branches[name] = new_model(config, columns.stop - columns.start, num_classes, core)
        if name == "motion":
            branches[name] = branches[name].clone(
                core=core or config.motion.core,
                video_shift=config.motion.video_shift,
                input_dropout=config.motion.input_dropout,
                input_limit=0.0,
                shortcut=False,
                blend=False,  # its smoothing would delay a brief movement's scores
            )
    if len(branches) == 1:
        return branches.popitem()[1]
    return TwoStream(branches["motion"], branches["appearance"])


def new_model(
    config: ConfigDict, num_features: int, num_classes: int, core: Callable[..., Core] | None = None
) -> Woad:
    """Return the Flax module that training builds from `config.model`, for a loop of your own.

    Args:
        config: A WOAD config.
        num_features: The size of a step's features.
        num_classes: The number of action classes.
        core: A subclass of `Core`, in place of `model.core`.
    """
    if not core and "custom" in (config.model.core, config.motion.get("core")):
        raise InputError("config: has a custom core, so it needs Extensions(core=...) from Python")
    return Woad(num_features, num_classes, **{**config.model, "core": core or config.model.core})


def read_run(workdir: Path) -> Run:
    """Open a run directory without its weights."""
    metadata = run_directory.read_metadata(workdir, SCHEMA)
    with wrap_read_errors(workdir / run_directory.METADATA, "a WOAD run's metadata"):
        run = Run(
            config=check(metadata["config"]),
            classes=tuple(metadata["classes"]),
            features=FeatureSpec.from_dict(metadata["features"]),
            weights={},
            threshold=tuple(map(float, metadata["threshold"])),
            trade=metadata["trade"] and OperatingCurve(**metadata["trade"]),
            split=metadata["split"] and StoredSplit(**metadata["split"]),
            extension_names={k: v for k, v in metadata["data"].items() if k in _EXTENSION_ROLES},
            checksums=metadata["data"].get("checksums", {}),
            is_finished=_has_thresholds(workdir, metadata),
        )
        if not all(0 < value <= 1 for value in run.thresholds):
            raise ValueError("a threshold is not above 0 and at most 1")
    return run


def _has_thresholds(workdir: Path, metadata: run_directory.Metadata) -> bool:
    iteration = checkpoints.find_latest_iteration(workdir)
    if curve := metadata["trade"]:
        return curve["iteration"] == iteration
    # Imported checkpoints, and runs from before 0.5.0, have one fixed threshold.
    return not iteration or not metadata["code"] or (workdir / run_directory.RESULTS).exists()


def load_run(
    workdir: PathLike,
    sharding: jax.sharding.Sharding | None = None,
    iteration: int | None = None,
    *,
    core: Callable[..., Core] | None = None,
) -> Run:
    """Open a run with its weights.

    Args:
        workdir: The run's directory.
        sharding: That of the weights. By default, the first device.
        iteration: That of the checkpoint. By default, the latest.
        core: The user's core that the run was trained with, if any.
    """
    run = dataclasses.replace(read_run(workdir := Path(workdir)), core=core)
    if bool(core) != bool(core_name := run.extension_names.get("core")):
        raise InputError(
            f"{workdir}: was trained with the core {core_name}, which is your own code."
            " Open it from Python, with load_run(workdir, core=...)."
            if core is None
            else f"{workdir}: was trained with the usual core, so it takes no other"
        )
    checksums = Extensions(core).hash_arguments()
    if any(run.checksums.get(name, checksum) != checksum for name, checksum in checksums.items()):
        raise InputError(
            f"{workdir}: was trained with the core {core_name}, and `core` is another"
            " class or has other arguments"
        )
    with wrap_read_errors(workdir / run_directory.METADATA, "a WOAD run's metadata"):
        shapes = jax.eval_shape(run.model.initial_weights, jax.ShapeDtypeStruct((2,), "uint32"))
    return dataclasses.replace(
        run, weights=checkpoints.restore_tree(workdir, "weights", shapes, sharding, iteration)
    )
