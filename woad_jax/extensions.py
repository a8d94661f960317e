"""The components of training that users can replace. See docs/extending.md."""

import dataclasses
import functools
import inspect
import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from video_jax.errors import InputError
from video_jax.files import compute_digest
from woad_jax.datasets.records import Video
from woad_jax.models.cores import Core
from woad_jax.models.woad import TrainingOutput

ExtraLoss = Callable[[TrainingOutput, Any], Mapping[str, Array]]
Miner = Callable[[Video, Float[np.ndarray, "time outcomes"]], Float[np.ndarray, "time tags"]]

_MAX_DEPTH = 12  # of nested arguments
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LIBRARIES = ("flax", "jax", "numpy", "optax")  # their releases must not change a run's identity


@dataclasses.dataclass(frozen=True)
class Extensions:
    """User-defined components. A run stores their names, and never imports them.

    Attributes:
        core: A subclass of `Core`, which replaces the OAR's recurrent core.
        loss: Takes the model's outputs and the batch, and returns additional losses by name.
        mine: Takes a video and the TPG's logits, and returns a soft label in [0, 1] for each step
            and each of the video's tags. It replaces `mining.rule` in joint training.
    """

    core: Callable[..., Core] | None = None
    loss: ExtraLoss | None = None
    mine: Miner | None = None

    @property
    def names(self) -> dict[str, str]:
        """The name of each component that is set."""
        return {role: get_name(extension) for role, extension in vars(self).items() if extension}

    def add_losses(
        self, terms: dict[str, Array], outputs: TrainingOutput, batch: Any
    ) -> dict[str, Array]:
        """Add the user's losses of `outputs` on `batch` to `terms`, and to their total."""
        extra = dict(self.loss(outputs, batch)) if self.loss else {}
        for name, value in extra.items():
            if name in terms:
                raise InputError(
                    f"Extensions.loss[{name!r}] conflicts with the terms {list(terms)}"
                )
            if jnp.shape(value):
                raise InputError(
                    f"Extensions.loss[{name!r}] must be a scalar, got shape {jnp.shape(value)}"
                )
        return terms | extra | {"loss": sum(extra.values(), terms["loss"])}

    def hash_arguments(self) -> dict[str, str]:
        """Hash the values that each component is bound to, under names such as `core arguments`."""
        extensions = vars(self).items()
        return {
            f"{role} arguments": compute_digest(_describe_value(extension))
            for role, extension in extensions
            if extension
        }

    @property
    def checksum(self) -> str:
        """A suffix for the code version: a CRC-32 of the components' source."""
        sources = "".join(_get_source(extension) for extension in vars(self).values() if extension)
        return f".{zlib.crc32(sources.encode()):08x}" if self.names else ""


NONE = Extensions()


def get_name(extension: Any) -> str:
    """Return the name of a function or a class, also through `functools.partial`."""
    extension = getattr(extension, "func", extension)
    return getattr(extension, "__name__", type(extension).__name__)


def _describe_value(value: Any, depth: int = 0) -> Any:
    """Describe a value as JSON that is the same in every process.

    A callable is described with its bound arguments, defaults, closure and global constants.
    """
    if depth > _MAX_DEPTH:
        return None
    describe = functools.partial(_describe_value, depth=depth + 1)
    if isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "fiubc":
        return [value.shape, zlib.crc32(np.asarray(value).tobytes())]
    if isinstance(value, Mapping):
        return sorted(([repr(key), describe(item)] for key, item in value.items()), key=str)
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if isinstance(value, set | frozenset):
        return sorted(map(describe, value), key=str)
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if inspect.ismethod(value):
        return describe([value.__func__, value.__self__])
    if inspect.isclass(value):
        attributes = {k: v for k, v in vars(value).items() if k[0] != "_" and _is_constant(v)}
        return describe([value.__name__, attributes, vars(value).get("__call__")])
    if callable(value) and inspect.isfunction(function := inspect.unwrap(value)):
        if depth > 0 and (function.__module__ or "").partition(".")[0] in _LIBRARIES:
            closure = inspect.getclosurevars(function).nonlocals  # such as an initializer's scale
            return describe([function.__name__, [v for v in closure.values() if _is_constant(v)]])
        defaults = function.__defaults__, function.__kwdefaults__
        return [function.__name__, describe(defaults), describe(_get_bound_names(function))]
    if callable(value) and hasattr(value, "__dict__"):
        return describe([type(value), vars(value)])
    return value.__name__ if inspect.ismodule(value) else _ADDRESS.sub("", repr(value))


def _get_bound_names(function: Any) -> dict[str, Any]:
    variables = inspect.getclosurevars(function)
    return {k: v for k, v in variables.globals.items() if _is_constant(v)} | {**variables.nonlocals}


def _is_constant(value: Any) -> bool:
    return isinstance(value, bool | int | float | str | tuple | np.ndarray | jax.Array)


def _get_source(extension: Any) -> str:
    try:
        return inspect.getsource(getattr(extension, "func", extension))
    except (OSError, TypeError):  # such as a class in a notebook
        return ""
