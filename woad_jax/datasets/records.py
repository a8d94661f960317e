"""The one in-memory form of a data set, and the one conversion from seconds to steps."""

import dataclasses
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Shaped

from video_jax.errors import InputError
from video_jax.features.recipe import Recipe
from video_jax.features.spec import compute_stream_columns, compute_stream_sizes
from woad_jax.datasets.features import Features, wrap_array_stream

_ROUNDING_TOLERANCE = 1e-6  # steps; 0.6 s at five steps a second is step 3, despite rounding errors


class Segment(NamedTuple):
    """One action in a video."""

    label: int  # counted from 0, without background
    start: float  # seconds
    end: float


@dataclasses.dataclass(frozen=True)
class Video:
    """A video's labels, timing and features."""

    name: str
    tags: tuple[int, ...]
    segments: tuple[Segment, ...] | None = None  # None: only the tags are known
    duration: float | None = None
    steps_per_second: float | None = None  # None: the number of steps over the duration
    ambiguous: tuple[tuple[float, float], ...] = ()
    closed_ends: bool = False  # the benchmarks' rule: the step that holds the end is included
    features: Features | None = None
    video_path: str | None = None  # the video file, for reports
    # Where `segments` is None, the times that are known. A point has start == end.
    marks: tuple[Segment, ...] = ()
    unit: str | None = None  # an ID shared by the videos of one group, and by duplicates
    offset: float = 0.0  # an excerpt's start time in the video file, in seconds
    # With several annotators: the video as each labelled it, and as the majority of the others did.
    annotator_pairs: tuple[tuple["Video", "Video"], ...] = ()

    @classmethod
    def of(
        cls,
        name: str,
        features: Shaped[np.ndarray, "time size"],
        tags: Iterable[int] = (),
        segments: Iterable[tuple[int, float, float]] | None = None,
        steps_per_second: float | None = None,
    ) -> Self:
        """Create the video `name` from `features`, which may be memory-mapped. Classes start at 0.

        `segments` are all its actions, as (class, start, end) in seconds. With none and no `tags`,
        the video is background. `steps_per_second` is the rate of `features`.
        """
        stored, tag_set = Features([wrap_array_stream(features, name)]), set(map(int, tags))
        actions = tuple(sorted(Segment(int(c), float(a), float(b)) for c, a, b in segments or ()))
        duration = stored.num_steps / steps_per_second if steps_per_second else None
        for _, start, end in actions:
            if not 0 <= start < min(end, duration or math.inf):
                raise InputError(f"{name}: has no segment from {start:g} to {end:g} s")
        labels = {segment.label for segment in actions}
        is_complete = tag_set <= labels
        return cls(
            name,
            tuple(sorted(tag_set | labels)),
            actions if is_complete else None,
            duration,
            steps_per_second,
            features=stored,
            marks=() if is_complete else actions,
        )

    @property
    def has_points(self) -> bool:
        """Whether some action is annotated by a single timestamp."""
        return any(mark.start == mark.end for mark in self.marks)

    @property
    def stored(self) -> Features:
        """The features, which must have been located."""
        if self.features is None:
            raise InputError(f"{self.name}: was read without its features")
        return self.features

    @property
    def num_steps(self) -> int:
        """The number of steps in the features."""
        return self.stored.num_steps

    def find_rate(self, num_steps: int) -> float | None:
        """Return the steps per second if the video has `num_steps` steps, or None if unknown."""
        return self.steps_per_second or (num_steps / self.duration if self.duration else None)

    def get_rate(self, num_steps: int) -> float:
        """Return `find_rate(num_steps)`, or raise an InputError if the rate is unknown."""
        if (rate := self.find_rate(num_steps)) is None:
            raise InputError(
                f"{self.name}: has times in seconds, but its features have no known rate. Add"
                " a duration column to labels.csv, or set --config.data.steps_per_second."
            )
        return rate

    def to_step_slice(self, start: float, end: float, num_steps: int) -> slice:
        """Return the steps that `start` to `end` seconds overlap. They may exceed `num_steps`."""
        rate = self.get_rate(num_steps)
        if self.closed_ends:
            return slice(int(start * rate), int(end * rate) + 1)
        start_index = int(start * rate + _ROUNDING_TOLERANCE)
        return slice(start_index, max(start_index + 1, math.ceil(end * rate - _ROUNDING_TOLERANCE)))

    def create_mask(
        self, intervals: Iterable[tuple[float, float]], num_steps: int
    ) -> Bool[np.ndarray, " time"]:
        """Return a mask of the steps, out of `num_steps`, that any of `intervals` overlaps."""
        mask = np.zeros(num_steps, bool)
        for start, end in intervals:
            mask[self.to_step_slice(start, end, num_steps)] = True
        return mask

    def slice_steps(self, start_index: int, stop: int) -> "Video":
        """Return steps [`start_index`, `stop`) as a new video. All actions must have times."""
        rate = self.get_rate(self.num_steps)
        start_time, length = start_index / rate, (stop - start_index) / rate
        # Drop the sub-step remainder of an adjacent action.
        inside = tuple(
            Segment(label, max(start - start_time, 0), min(end - start_time, length))
            for label, start, end in self.segments or self.marks
            if start_time <= (start + end) / 2 < start_time + length
            or min(end, start_time + length) - max(start, start_time) > 1 / rate
        )
        return dataclasses.replace(
            self,
            name=f"{self.name} ({start_time:.0f} to {start_time + length:.0f} s)",
            tags=tuple(sorted({action.label for action in inside})),
            segments=None if self.marks and inside else inside,
            marks=inside if self.marks else (),
            duration=length,
            features=self.stored.slice_steps(start_index, stop),
            offset=self.offset + start_time,
            annotator_pairs=tuple(
                (annotated.slice_steps(start_index, stop), reference.slice_steps(start_index, stop))
                for annotated, reference in self.annotator_pairs
            ),
        )

    def list_intervals(self, label: int | None = None) -> list[tuple[float, float]]:
        """Return the start and end of the segments of one class, or of all."""
        return [(s.start, s.end) for s in self.segments or () if label in (None, s.label)]


@dataclasses.dataclass(frozen=True)
class FeatureSpec:
    """The size, origin and rate of features. A run checks its input against its stored spec."""

    size: int  # features per step
    encoder: Recipe | None = None  # None: the features were made elsewhere
    steps_per_second: float | None = None  # the median over the videos, if any rate is known
    fixed_rate: bool = False  # whether every video has exactly that rate

    @property
    def stream_sizes(self) -> dict[str, int]:
        """The size of each named stream, in the order in which a step concatenates them."""
        return compute_stream_sizes(self.encoder, self.size)

    @property
    def stream_columns(self) -> dict[str, slice]:
        """The columns of each named stream in a step's features."""
        return compute_stream_columns(self.stream_sizes)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a spec from the `features` of a run's metadata."""
        rate, encoder = stored["steps_per_second"], stored["encoder"]
        return cls(
            size=int(stored["size"]),
            encoder=None if encoder is None else Recipe.from_dict(encoder),
            steps_per_second=None if rate is None else float(rate),
            fixed_rate=bool(stored["fixed_rate"]),
        )

    def check(self, other: "FeatureSpec", source: object) -> None:
        """Raise an InputError if `other`, the spec of `source`, is incompatible with this one."""
        pairs: dict[str, tuple[object, object]] = {"size": (self.size, other.size)}
        if self.encoder and other.encoder:
            pairs["encoder"] = self.encoder.get_identity(), other.encoder.get_identity()
        if self.fixed_rate and other.fixed_rate:
            pairs["steps a second"] = self.steps_per_second, other.steps_per_second
        for field, (expected, actual) in pairs.items():
            if expected != actual:
                raise InputError(
                    f"{source}: the features have {field} {actual}, but the model was trained on"
                    f" {field} {expected}"
                )


class StoredSplit(NamedTuple):
    """How a data directory was split, as a run stores it."""

    root: str
    train: dict[str, str]  # each video's name and fingerprint
    test: dict[str, str]
    cuts: dict[str, int]  # the training videos whose steps from this one on are for the test
    grouped: bool  # whether the labels had groups
    leaks: Sequence[str] = ()  # pairs of copies, or of videos of one group, of which one trains


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The class names, and the training and test videos."""

    classes: tuple[str, ...]
    train: tuple[Video, ...]
    test: tuple[Video, ...]
    encoder: Recipe | None = None  # None: the features were made elsewhere
    validation: tuple[Video, ...] = ()  # held out, to choose thresholds on
    split: StoredSplit | None = None  # for a user's data directory

    def get_feature_spec(self) -> FeatureSpec:
        """Describe the features of the training videos, or of the test videos if there are none."""
        videos = self.train or self.test
        rates = [rate for video in videos if (rate := video.find_rate(video.num_steps))]
        declared_rates = {video.steps_per_second for video in videos}
        return FeatureSpec(
            size=videos[0].stored.size,
            encoder=self.encoder,
            steps_per_second=statistics.median(rates) if rates else None,
            fixed_rate=len(declared_rates) == 1 and None not in declared_rates,
        )
