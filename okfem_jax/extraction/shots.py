"""Online shot boundary detection, with a latency of a few frames."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from okfem_jax.extraction.bundled_weights import load_bundled_weights
from okfem_jax.extraction.keyframer import BATCH, ModuleFrame
from okfem_jax.extraction.thumbnails import Thumbnail
from okfem_jax.models import transitions
from okfem_jax.models.module import Weights
from okfem_jax.models.transitions import AHEAD, BEHIND, RATE, WINDOW, Transition
from video_jax.arrays import pad_rows

_REPEAT_GAP = 0.19  # seconds; a frame that lasts longer is repeated in the network's input
_START_THRESHOLD, _END_THRESHOLD = 0.5, 0.25  # probabilities that delimit a gradual transition
_MIN_PEAK, _MIN_SINGLE_FRAME_PEAK = 0.75, 0.95  # the peak probability that it must reach
_MIN_CHANGED_FRACTION = 0.4  # of the frame, between the transition's ends
_MAX_TRANSITION_SECONDS = 4.0  # a longer change is motion, not a transition
_WARMUP_SECONDS = 1.0  # at the start of a video, where the only transition is a fade from blank
_NO_TRANSITION = Transition(0.0, 0.0, 0.0)

Features = Float[Array, "time clues"]


class Boundary(NamedTuple):
    """Where a shot begins: at a cut, or in the middle of a gradual transition."""

    number: int  # of the frame
    time: float
    gradual: tuple[float, float] | None = None  # the transition's start and end, in seconds


class AnnotatedFrame(NamedTuple):
    """A frame with its transition labels, which need `AHEAD` later frames."""

    frame: ModuleFrame
    thumbnail: Thumbnail
    neighbour: Thumbnail  # the next frame of its shot, or else the one before
    previous: ModuleFrame  # the previous frame of its shot, or else itself
    gradual: float  # the probability that it is part of a gradual transition
    flash: bool
    maybe_transition: bool  # whether it is part of an unconfirmed gradual transition
    boundary: Boundary | None  # the one that ends here
    is_unchanged: bool  # whether `thumbnail`, `neighbour` and `maybe_transition` repeat the last


class _Input(NamedTuple):
    pixels: UInt8[np.ndarray, "height width 3"]
    is_duplicate: bool


class _Entry(NamedTuple):
    frame: ModuleFrame
    thumbnail: Thumbnail
    transition: Transition = _NO_TRANSITION


@dataclasses.dataclass
class _GradualCandidate:
    """Frames that may be a gradual transition."""

    before: Thumbnail
    frames: list[tuple[int, float]] = dataclasses.field(default_factory=list)  # (index, time)
    peak: float = 0.0
    too_long: bool = False

    def add_frame(self, frame: ModuleFrame, probability: float) -> None:
        duration = frame.time - self.frames[0][1] if self.frames else 0.0
        self.too_long = duration > _MAX_TRANSITION_SECONDS
        if not self.too_long:
            self.frames.append((frame.number, frame.time))
            self.peak = max(self.peak, probability)

    def to_boundary(self, next_frame: ModuleFrame, after: Thumbnail) -> Boundary | None:
        """Return the boundary, or None if this was motion. A single frame is a blended cut."""
        has_changed = (
            after.is_blank != self.before.is_blank
            or after.compute_difference(self.before).mean() > _MIN_CHANGED_FRACTION
        )
        min_peak = _MIN_PEAK if len(self.frames) > 1 else _MIN_SINGLE_FRAME_PEAK
        if self.peak < min_peak or self.too_long or not has_changed:
            return None
        span = (self.frames[0][1], next_frame.time) if len(self.frames) > 1 else None
        return Boundary(*self.frames[len(self.frames) // 2], span)


@jax.jit
def _predict_transitions(
    weights: Weights, history: Features, frames: UInt8[Array, "time height width 3"]
) -> tuple[Features, Float[Array, "later 3"]]:
    features = jnp.concatenate([history, transitions.compute_features(frames)])
    logits: Any = transitions.TransitionNetwork().apply(weights, features)
    return features, jax.nn.sigmoid(logits)


@functools.cache
def _load_weights() -> Weights:
    return jax.device_put(load_bundled_weights("transitions"))


class ShotFinder:
    """Annotates one video's frames with transitions, with a latency of `AHEAD` frames."""

    def __init__(self, batch_size: int = BATCH) -> None:
        self._batch_size = batch_size
        self._frames: list[np.ndarray] = []  # the last `BEHIND`
        self._unchanged_count = 0  # consecutive repeats; with enough, inference is skipped
        self._features = np.zeros((WINDOW - 1, transitions.FEATURE_COUNT), np.float32)
        self._pending: collections.deque[_Entry | None] = collections.deque()  # None is a repeat
        self._last: _Entry | None = None  # the last input
        self._repeats = 0  # of `_last`
        self._is_slow = True  # whether `_last` followed a gap above `_REPEAT_GAP`
        self._scored: _Entry | None = None  # pending until the next frame is scored
        self._last_emitted: _Entry | None = None
        self._gradual: _GradualCandidate | None = None
        self._start_time, self._starts_blank = 0.0, False

    def push(self, frames: Sequence[ModuleFrame]) -> list[AnnotatedFrame]:
        """Process the next `frames`, and return the annotated frames that are ready."""
        entries: list[_Entry | None] = []
        inputs = []
        for frame in frames:
            original = self._last if frame.is_duplicate else None
            entry = _Entry(frame, original.thumbnail if original else Thumbnail(frame.rgb))
            if self._last is None:
                self._initialize_history(entry)
            else:
                gap = frame.time - self._last.frame.time
                self._is_slow = gap > _REPEAT_GAP
                repeats = self._is_slow * (min(round(gap * RATE) - 1, AHEAD) - self._repeats)
                entries += [None] * repeats
                inputs += [_Input(self._last.thumbnail.half, True)] * repeats
            entries.append(entry)
            inputs.append(_Input(entry.thumbnail.half, frame.is_duplicate))
            self._last, self._repeats = entry, 0
        return list(self._score_entries(entries, inputs))

    def flush(self) -> list[AnnotatedFrame]:
        """Annotate and return all pending frames without lookahead. More frames may follow."""
        if self._last is None:
            return []
        repeats, self._repeats = AHEAD - self._repeats, AHEAD
        # Pad by reflection, since the network would score a freeze as a cut.
        frames = self._frames[-1:] * repeats if self._is_slow else self._frames[-2::-1][:repeats]
        is_static = self._is_slow or self._unchanged_count >= BEHIND
        inputs = [_Input(pixels, is_static) for pixels in frames]
        annotated_frames = list(self._score_entries([None] * repeats, inputs))
        if self._scored:
            annotated_frames.append(self._annotate_frame(self._scored, None))
            self._scored = None
        return annotated_frames

    def _initialize_history(self, entry: _Entry) -> None:
        """Fill the history with copies of the first frame."""
        self._start_time, self._starts_blank = entry.frame.time, entry.thumbnail.is_blank
        self._frames = [entry.thumbnail.half] * BEHIND
        self._compute_probabilities([_Input(entry.thumbnail.half, True)])
        self._features = self._features[-1:].repeat(WINDOW - 1, axis=0)
        self._pending.extend([None] * AHEAD)

    def _score_entries(
        self, entries: list[_Entry | None], inputs: list[_Input]
    ) -> Iterator[AnnotatedFrame]:
        self._pending.extend(entries)
        for row in self._compute_probabilities(inputs):
            if entry := self._pending.popleft():
                entry = entry._replace(transition=Transition(*row))
                if self._scored:
                    yield self._annotate_frame(self._scored, entry)
                self._scored = entry

    def _compute_probabilities(self, inputs: list[_Input]) -> list[list[float]]:
        rows = []
        for chunk in itertools.batched(inputs, self._batch_size):
            frames, duplicate_flags = zip(*chunk, strict=True)
            if self._unchanged_count > BEHIND + WINDOW and all(duplicate_flags):
                rows += [list(_NO_TRANSITION)] * len(chunk)
                continue
            context = np.concatenate([self._frames, pad_rows(frames, self._batch_size)])
            outputs = _predict_transitions(_load_weights(), self._features, context)
            features, probabilities = jax.device_get(outputs)
            for is_duplicate in duplicate_flags:
                self._unchanged_count = (self._unchanged_count + 1) * is_duplicate
            self._frames = [*self._frames, *frames][-BEHIND:]
            self._features = features[len(chunk) :][: WINDOW - 1]
            rows += probabilities[: len(chunk)].tolist()
        return rows

    @property
    def _maybe_transition(self) -> bool:
        return self._gradual is not None and not self._gradual.too_long

    def _annotate_frame(self, entry: _Entry, next_entry: _Entry | None) -> AnnotatedFrame:
        frame, thumbnail, (cut, gradual, flash) = entry
        # The history was padded with the first frame, so any initial motion resembles a cut.
        age = math.inf if self._starts_blank else frame.time - self._start_time
        is_cut = self._last_emitted is not None and cut > 0.5 and age > 1.5 / RATE
        gradual *= age > _WARMUP_SECONDS
        before = entry if is_cut else self._last_emitted or entry
        boundary, was_transition = None, self._maybe_transition
        if gradual > (_END_THRESHOLD if self._gradual else _START_THRESHOLD) and not is_cut:
            self._gradual = self._gradual or _GradualCandidate(before.thumbnail)
            self._gradual.add_frame(frame, gradual)
        elif self._gradual:
            boundary, self._gradual = self._gradual.to_boundary(frame, thumbnail), None
        if is_cut:
            boundary = Boundary(frame.number, frame.time)
        self._last_emitted = entry
        neighbour = next_entry if next_entry and next_entry.transition.cut < 0.5 else before
        is_static = frame.is_duplicate and next_entry is not None and next_entry.frame.is_duplicate
        return AnnotatedFrame(
            frame,
            thumbnail,
            neighbour.thumbnail,
            before.frame,
            gradual,
            flash > 0.5,
            self._maybe_transition,
            boundary,
            is_unchanged=is_static and self._maybe_transition == was_transition,
        )
