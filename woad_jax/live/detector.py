"""The live detector: steps of any number of sources in, events out."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from video_jax.errors import InputError
from video_jax.features.recipe import Recipe
from video_jax.files import PathLike
from video_jax.labels.label_file import get_trained_indices
from video_jax.limits import MAX_RATE
from woad_jax.datasets.records import FeatureSpec
from woad_jax.live.novelty_monitor import NoveltyMonitor
from woad_jax.live.step import StatePool
from woad_jax.models.scores import OnlineScores
from woad_jax.run import UNFINISHED, Run
from woad_jax.scoring import events
from woad_jax.scoring.events import Event
from woad_jax.scoring.scorer import Scorer

if TYPE_CHECKING:
    from video_jax.features.encoder import Encoder
    from video_jax.media.frame_converter import RGBFrame

DEFAULT_SOURCE = "stream"
_DEFAULT_THRESHOLD = 0.5  # of a scorer that is not a run
_TIME_TOLERANCE = 1e-6  # seconds


class _Tables(NamedTuple):
    """The event state of each source, at the index of its row in the `StatePool`."""

    scores: Float[np.ndarray, "sources scores"]
    smoothed_scores: Float[np.ndarray, "sources classes"]
    peak: Float[np.ndarray, "sources classes"]
    active: Bool[np.ndarray, "sources classes"]
    emitted: Bool[np.ndarray, "sources classes"]  # active, and its start event was emitted
    start_time: Float[np.ndarray, "sources classes"]  # of its activation, then of its start event
    end_time: Float[np.ndarray, "sources classes"]  # of its last end event
    time: Float[np.ndarray, " sources"]
    novel_steps: Float[np.ndarray, " sources"]  # see NoveltyMonitor


class BatchResult(NamedTuple):
    """The outcome of one step of several sources, with a row for each in the order of `sources`."""

    scores: Float[np.ndarray, "sources scores"]
    smoothed_scores: Float[np.ndarray, "sources classes"]
    active: Bool[np.ndarray, "sources classes"]  # between its start and end events
    events: list[Event]


def _resolve_thresholds(
    run: Run | None,
    classes: Sequence[str],
    threshold: float | Mapping[str, float] | None,
    budget: float | None,
) -> list[float]:
    if threshold is not None and not isinstance(threshold, Mapping):
        if budget is not None:
            raise InputError("a single threshold and false_alarms_per_hour are mutually exclusive")
        threshold = dict.fromkeys(classes, threshold)
    if budget is not None:
        if run is None:
            raise InputError("false_alarms_per_hour needs a trained run; give a Scorer a threshold")
        run = run.with_budget(budget)
    thresholds = list(run.thresholds) if run else [_DEFAULT_THRESHOLD] * len(classes)
    labels = get_trained_indices(list(threshold or {}), classes, "the thresholds")
    for label, value in zip(labels, (threshold or {}).values(), strict=True):
        if not 0 < value <= 1:
            raise InputError(f"threshold must be in (0, 1], got {value}")
        thresholds[label] = value
    return thresholds


class Detector:
    """Turns the steps of any number of sources into events, and holds each source's state.

    A source joins, by name, with its first step and leaves at `flush`.
    """

    def __init__(
        self,
        run: Run | PathLike | Scorer,
        *,
        threshold: float | Mapping[str, float] | None = None,
        false_alarms_per_hour: float | None = None,
        steps_per_second: float | None = None,
        encoder_weights: str | None = None,
        gate: bool = True,
        recipe: Recipe | None = None,
        min_duration: float = 0.0,
        cooldown: float = 0.0,
    ) -> None:
        """Load the model, and resolve its thresholds.

        Args:
            run: A run, its directory, or any other `Scorer`.
            threshold: The smoothed probability that starts an action, for all classes or for some
                by name. By default, each class has the run's, or 0.5 with a `Scorer`.
            false_alarms_per_hour: A false-alarm budget, for which the run's thresholds are shifted.
            steps_per_second: The rate of the features that will be pushed. By default, the run's.
            encoder_weights: Where the encoder's weights are, if they have moved since training.
            gate: Whether to encode appearance only at keyframes. Otherwise it is at every step.
            recipe: The encoder for a `Scorer`, or for a run that was trained on external features.
            min_duration: The seconds that an action must last before its start event is emitted.
            cooldown: The seconds after an action's end in which its class emits no start in that
                source. An action that is still active afterwards emits its start then.
        """
        for name, seconds in (("min_duration", min_duration), ("cooldown", cooldown)):
            if not 0 <= seconds < math.inf:
                raise InputError(f"{name} must be finite and >= 0 seconds, got {seconds}")
        self._min_duration, self._cooldown = min_duration, cooldown
        self._pool = StatePool(run)
        self.run, scorer = self._pool.model.run, self._pool.model.scorer
        self.classes = tuple(scorer.class_names)
        self.features = self.run.features if self.run else FeatureSpec(scorer.num_features)
        self._thresholds = np.array(
            _resolve_thresholds(self.run, self.classes, threshold, false_alarms_per_hour)
        )
        is_partial = isinstance(threshold, Mapping) and len(threshold) < len(self.classes)
        if self.run and not self.run.is_finished and (threshold is None or is_partial):
            source = "" if isinstance(run, Run) else f"{run}: "
            raise InputError(f"{source}{UNFINISHED}, or give --threshold for all classes.")
        if steps_per_second is None:
            steps_per_second = (recipe or self.features).steps_per_second
        if steps_per_second is None:
            raise InputError("the features have no known rate: give --steps-per-second")
        if not 0 < steps_per_second <= MAX_RATE:
            raise InputError(f"steps_per_second must be in (0, {MAX_RATE}], got {steps_per_second}")
        self.steps_per_second = steps_per_second
        self._smoothing = events.compute_smoothing_factors(steps_per_second)
        self._novelty = NoveltyMonitor(self.run, steps_per_second) if self.run else None
        if recipe and self.features.encoder:
            raise InputError("recipe (--encoder) is only for a run that has no encoder")
        recipe = recipe or self.features.encoder
        self._recipe, self._gated = recipe and recipe.relocate_weights(encoder_weights), gate
        self._encoder_states: dict[str, Any] = {}  # of the sources that push frames
        self._rows: dict[str, int] = {}
        self._tables = self._create_rows(0)

    @property
    def thresholds(self) -> dict[str, float]:
        """The smoothed probability that starts an action, by class."""
        return dict(zip(self.classes, self._thresholds.tolist(), strict=True))

    @property
    def delay(self) -> float:
        """The maximum latency of a start event in seconds, if the probability steps to 1."""
        rise_time = -events.RISE_SECONDS * math.log(max(1 - self._thresholds.max(), 1e-3))
        hold_steps = math.ceil((self._min_duration - _TIME_TOLERANCE) * self.steps_per_second)
        return (
            max(math.ceil(rise_time * self.steps_per_second), 1) + hold_steps
        ) / self.steps_per_second

    @functools.cached_property
    def encoder(self) -> "Encoder":
        """The encoder that turns frames into the run's features. It loads on first use."""
        from video_jax.features.encoder import load_encoder

        if self._recipe is None:
            raise InputError(
                "the model takes features made elsewhere, so it can't read video: give it"
                " .npy files from the same extractor. If that is the paper's two-stream I3D, add"
                " --encoder=folder_i3d --encoder-weights=FOLDER."
            )
        return load_encoder(self._recipe, gate=self._gated)

    def push(
        self,
        features: Float[np.ndarray, " size"],
        source: str = DEFAULT_SOURCE,
        time: float | None = None,
    ) -> list[Event]:
        """Take one step of `source` from its `features`, and return its events.

        `time` is the step's end in seconds. By default it is one step after the previous one.
        """
        times = None if time is None else [time]
        return self.push_many([source], np.asarray(features)[None], times)

    def push_picture(
        self, picture: "RGBFrame", source: str = DEFAULT_SOURCE, time: float | None = None
    ) -> list[Event]:
        """Encode `picture`, an RGB frame of any size, and `push` it with `source` and `time`.

        Each source must supply `steps_per_second` frames per second.
        """
        if time is None:
            row = self._rows.get(source)
            time = (0.0 if row is None else self._tables.time[row]) + 1 / self.steps_per_second
        step = self.encoder.convert_image(picture, time)
        if source not in self._encoder_states:
            self._encoder_states[source] = self.encoder.initial_state()
        (features,) = self.encoder.encode([(self._encoder_states[source], [step])], live=True)
        return self.push(features[0], source, time)

    def push_many(
        self,
        sources: Sequence[str],
        features: Float[np.ndarray, "sources size"],
        times: Sequence[float] | None = None,
    ) -> list[Event]:
        """Take one step of each of several sources, as one batch, and return their events.

        Args:
            sources: Distinct source names. A new name joins with the initial state.
            features: A row for each source.
            times: Each step's end in seconds. By default, one step after the source's previous one.
        """
        return self.step(sources, features, times).events

    def step(
        self,
        sources: Sequence[str],
        features: Float[np.ndarray, "sources size"],
        times: Sequence[float] | None = None,
    ) -> BatchResult:
        """Do as `push_many` does with `sources`, `features` and `times`, and return scores too."""
        features = self._pool.model.validate_features(features, len(sources))
        if len(set(sources)) < len(sources):
            raise InputError("a batch can hold only one step of each source")
        indices = [self._rows[s] if s in self._rows else self._add_source(s) for s in sources]
        # NumPy indexes with a slice several times faster than with an array.
        is_prefix = indices == list(range(len(indices)))
        rows, tables = slice(len(indices)) if is_prefix else np.array(indices), self._tables
        tables.scores[rows] = scores = self._pool.step(indices, features)
        if self._novelty:
            tables.novel_steps[rows] = self._novelty.update_counts(
                tables.novel_steps[rows], features, sources
            )
        if times is None:
            tables.time[rows] += 1 / self.steps_per_second
        else:
            tables.time[rows] = times
        was_active = tables.active[rows]
        probabilities = OnlineScores.from_rows(scores).classes
        smoothed, active = events.update_activity(
            tables.smoothed_scores[rows],
            was_active,
            probabilities,
            self._thresholds,
            *self._smoothing,
        )
        tables.smoothed_scores[rows] = smoothed
        tables.peak[rows] = np.maximum(tables.peak[rows] * was_active, smoothed)
        emitted = active
        if self._min_duration or self._cooldown:
            time, was_emitted = tables.time[rows, None], tables.emitted[rows]
            tables.start_time[rows] = start_time = np.where(
                was_active, tables.start_time[rows], time
            )
            due_time = np.maximum(
                start_time + self._min_duration, tables.end_time[rows] + self._cooldown
            )
            emitted = active & (was_emitted | (time + _TIME_TOLERANCE >= due_time))
        tables.active[rows] = active
        changed = zip(*(emitted != tables.emitted[rows]).nonzero(), strict=True)
        new_events = [self._emit_event(sources[row], int(label)) for row, label in changed]
        new_events.sort(key=operator.attrgetter("event"))  # ends first
        return BatchResult(scores, smoothed, emitted, new_events)

    def scores(self, source: str = DEFAULT_SOURCE) -> Float[np.ndarray, " scores"]:
        """Return the last step's probabilities: background, each class, then a start."""
        if source not in self._rows:
            raise InputError(f"{source}: has taken no step")
        return self._tables.scores[self._rows[source]].copy()

    def under_way(self, source: str = DEFAULT_SOURCE) -> Mapping[str, float]:
        """Return the smoothed probability of each action that has started and not ended."""
        if (row := self._rows.get(source)) is None:
            return {}
        labels = np.flatnonzero(self._tables.emitted[row])
        return {
            self.classes[label]: float(self._tables.smoothed_scores[row, label]) for label in labels
        }

    def interrupt(self, source: str = DEFAULT_SOURCE) -> list[Event]:
        """End the active actions and reset the model's state, but keep the time and cooldowns."""
        self._encoder_states.pop(source, None)
        if (row := self._rows.get(source)) is None:
            return []
        tables = self._tables
        labels = np.flatnonzero(tables.emitted[row]).tolist()
        end_events = [self._emit_event(source, label) for label in labels]
        self._pool.reset_row(row)
        tables.smoothed_scores[row], tables.active[row] = 0, False
        return end_events

    def flush(self, source: str = DEFAULT_SOURCE) -> list[Event]:
        """End the active actions of `source`, and remove it."""
        end_events = self.interrupt(source)
        if (row := self._rows.pop(source, None)) is not None:
            self._pool.release_row(row)
        return end_events

    def warm_up(self, source_count: int) -> None:
        """Compile the steps of up to `source_count` sources, so that no live source waits."""
        self._pool.warm_up(source_count)

    def _emit_event(self, source: str, label: int) -> Event:
        """Return the start event of the class `label`, or its end event if it has started."""
        tables, index = self._tables, (self._rows[source], label)
        time, is_end = float(tables.time[index[0]]), tables.emitted[index]
        peak = round(float(tables.peak[index]), 4)
        start = round(float(tables.start_time[index]), 6) if is_end else None
        (tables.end_time if is_end else tables.start_time)[index] = time
        tables.emitted[index] = not is_end
        event = "end" if is_end else "start"
        return Event(source, event, round(time, 6), self.classes[label], peak, start)

    def _add_source(self, source: str) -> int:
        row = self._rows[source] = self._pool.acquire_row()
        pairs = zip(self._tables, self._create_rows(1), strict=True)
        # This replaces a released row, or appends one.
        self._tables = _Tables(
            *(np.concatenate([old[:row], new, old[row + 1 :]]) for old, new in pairs)
        )
        return row

    def _create_rows(self, count: int) -> _Tables:
        by_class = count, len(self.classes)
        return _Tables(
            scores=np.zeros((count, len(OnlineScores.get_column_names(self.classes))), np.float32),
            smoothed_scores=np.zeros(by_class, np.float32),
            peak=np.zeros(by_class, np.float32),
            active=np.zeros(by_class, bool),
            emitted=np.zeros(by_class, bool),
            start_time=np.zeros(by_class),
            end_time=np.full(by_class, -np.inf),
            time=np.zeros(count),
            novel_steps=np.zeros(count),
        )
