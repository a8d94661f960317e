"""The feature recipe: everything that decides what a video's features are."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Self

from video_jax.config_schema import between, one_of, zero_or
from video_jax.errors import InputError
from video_jax.limits import MAX_RATE, MIN_RATE
from video_jax.migrations.stores import upgrade_recipe

RATE_OR_UNKNOWN = zero_or(between(MIN_RATE, MAX_RATE))
RECIPE_RULES = {
    "steps_per_second": between(0.01, 240),
    "width": between(32, 2048),
    "height": between(32, 2048),
    "picture_rate": RATE_OR_UNKNOWN,
    "motion": one_of("flow", "backbone", "tvl1"),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How features are extracted from video. `--list-fields` describes the first six, as `encoder`.

    Attributes:
        checksum: The checksum of the weights. The encoder fills it in, or checks it if it is set.
        version: The version of the encoder's extractors, which is filled in with the checksum.
    """

    weights: str = "facebook/dinov2-small"
    steps_per_second: float = 5.0
    width: int = 154
    height: int = 112
    picture_rate: float = 0.0
    motion: str = "flow"
    checksum: str | None = None
    version: int = 1

    def __post_init__(self) -> None:
        for name, (is_valid, description) in RECIPE_RULES.items():
            if not is_valid(value := getattr(self, name)):
                raise ValueError(f"{name} must be {description}, got {value!r}")
        object.__setattr__(self, "weights", os.fspath(self.weights))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a stored recipe. Defaults may change, so a missing field raises KeyError."""
        stored = upgrade_recipe(stored)
        return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})

    def to_dict(self) -> dict[str, Any]:
        """Return every field, as it is stored."""
        return dataclasses.asdict(self)

    def settings(self) -> dict[str, Any]:
        """Return the fields that a user chooses."""
        return {k: v for k, v in self.to_dict().items() if k not in ("checksum", "version")}

    def get_identity(self) -> dict[str, Any]:
        """Return the fields that must agree for features to be the same.

        The checksum identifies the weights, whatever their path.
        """
        return {k: v for k, v in self.to_dict().items() if k not in ("weights", "picture_rate")}

    def relocate_weights(self, weights: str | None) -> Self:
        """Return the recipe with `weights` as the path or name of its weights, if given."""
        return dataclasses.replace(self, weights=weights or self.weights)

    def pin_encoder(self, checksum: str, version: int) -> Self:
        """Record a loaded encoder's `checksum` and `version`. Any recorded earlier must match."""
        pairs = {"checksum": (self.checksum, checksum), "version": (self.version, version)}
        for field, (expected, actual) in pairs.items():
            if self.checksum is not None and expected != actual:
                raise InputError(
                    f"{self.weights}: gives an encoder with {field} {actual}, but the model was"
                    f" trained on {field} {expected or 'none'}"
                )
        return dataclasses.replace(self, checksum=checksum, version=version)

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the frames that the encoder takes."""
        return self.width, self.height
