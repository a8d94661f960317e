"""The selector: from a video's frames to its keyframes and the boundaries of its shots.

The commands, the Python calls, scoring and the benchmarks all go through `Selector`.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from okfem_jax.extraction.keyframer import BATCH, Keyframer, ModuleFrame
from okfem_jax.extraction.overlays import find_overlays
from okfem_jax.extraction.shots import AnnotatedFrame, Boundary, ShotFinder
from okfem_jax.extraction.thumbnails import Thumbnail, compute_centre_weights
from okfem_jax.stream import ROUNDING, UNLIMITED, Policy

_HOLD_SECONDS = 1.0  # for which a candidate must remain the best
_LIVE_SLIDE_TIMEOUT = 4.0  # seconds for which a live slide is buffered, in case it is extended
_TRANSITION_MARGIN = 0.1  # seconds skipped after a gradual transition, whose end is undetectable
_MIN_DIFFERENCE = 1.0  # summed over pixels; a smaller difference is no change
_QUALITY_MARGIN = 0.1  # by which a later candidate must exceed the best
_TRANSITION_PENALTY = 1.5  # the weight of the transition probability in the quality
_STATIC_FRACTION = 0.05  # the fraction of the changed region that moves in a static frame
_MAX_EDGE_WEIGHT = 0.7  # a changed region with a lower mean centre weight is at the edge
_MAX_OBJECT_AREA = 0.25  # a change of a smaller fraction of the frame is an object, not a new view


class Keyframe(NamedTuple):
    """A frame that was selected."""

    frame: ModuleFrame
    score: float  # the module's logit; infinite for a video's first keyframe
    settled: bool = False  # whether the changed region is static
    at_edge: bool = False  # whether the changed region is an object at the edge of the frame


SelectorResult = Keyframe | Boundary


@dataclasses.dataclass
class _Candidate:
    """The best frame so far of one change in content."""

    annotated: AnnotatedFrame
    quality: float
    motion_fraction: float  # the fraction of the changed region that is moving
    at_edge: bool
    start_time: float  # of the change


class Selector:
    """Selects one video's keyframes as its frames arrive.

    When the content changes, it searches a short window for the frame that shows the change best.
    The module then decides whether that frame is a keyframe. A module whose `delay` is 0 decides on
    every frame instead, as the paper's does.
    """

    def __init__(
        self, keyframer: Keyframer, policy: Policy | None = None, live: bool = False
    ) -> None:
        self.policy = policy or keyframer.policy
        self._selection, self._delay = keyframer.begin(self.policy), keyframer.module.delay
        self._shot_finder = ShotFinder(1 if live else BATCH)
        self._slide_timeout = _LIVE_SLIDE_TIMEOUT if live else math.inf
        self._best: _Candidate | None = None
        self._confirmed_best: _Candidate | None = None  # the best before any possible transition
        self._is_rated = False  # whether the current frame's content has been a candidate
        self._references: list[Thumbnail] = []  # the shot's first thumbnail, and the last evaluated
        self._new_shot, self._keyframe_time = False, -math.inf
        self._transition_end = -math.inf
        self._pending_slide: tuple[Keyframe, Thumbnail] | None = None  # may yet be extended
        self._replaced_count = 0  # replaced slides do not count against the budget
        self._first_blank: ModuleFrame | None = None  # the first frame, while all have been blank

    def push(self, frames: Sequence[ModuleFrame]) -> list[SelectorResult]:
        """Process the next `frames`, at the module's size, and return the finalized results."""
        self._selection.check_frames(frame.rgb for frame in frames)
        # Frames are buffered, and the caller may reuse a writable array meanwhile.
        frames = [f._replace(rgb=f.rgb.copy()) if f.rgb.flags.writeable else f for f in frames]
        keyframes = []
        if not self._delay:
            self._selection.policy = self.policy
            decisions = self._selection.decide_frames(frames)
            keyframes = [self._make_keyframe(d.frame, d.score) for d in decisions if d.keep]
        return [*self._process_frames(self._shot_finder.push(frames)), *keyframes]

    def flush(self) -> list[SelectorResult]:
        """Return all pending results, at the end of the video or when the source is idle."""
        results = [*self._process_frames(self._shot_finder.flush()), *self._end_shot(None)]
        if self._first_blank:
            results.append(self._make_keyframe(self._first_blank, 0.0))
        return results

    def select(self, frames: Iterable[ModuleFrame]) -> Iterator[SelectorResult]:
        """Yield the keyframes and boundaries of a complete video."""
        for chunk in itertools.batched(frames, BATCH):
            yield from self.push(chunk)
        yield from self.flush()

    def _process_frames(self, frames: Iterable[AnnotatedFrame]) -> Iterator[SelectorResult]:
        return itertools.chain.from_iterable(map(self._process_frame, frames))

    def _process_frame(self, annotated: AnnotatedFrame) -> Iterator[SelectorResult]:
        time, gap = annotated.frame.time, self.policy.min_gap
        is_blank = annotated.thumbnail.is_blank
        if annotated.boundary:
            yield from self._end_shot(annotated.boundary)
            yield annotated.boundary
            self._references, self._new_shot = [], True
            self._transition_end = time + _TRANSITION_MARGIN * bool(annotated.boundary.gradual)
        elif not annotated.maybe_transition and (is_blank or self._is_due(time)):
            yield from self._evaluate_best()
        if self._pending_slide and time - self._pending_slide[0].frame.time > self._slide_timeout:
            yield from self._emit_pending_slide()
        if not self._delay:
            return
        if self._keyframe_time == -math.inf:
            self._first_blank = self._first_blank or annotated.frame
        self._is_rated &= annotated.is_unchanged
        is_usable = time >= self._transition_end and not (annotated.flash or is_blank)
        is_allowed = self._new_shot or time + ROUNDING >= self._keyframe_time + gap
        if is_usable and is_allowed and not self._is_rated:
            self._update_best(annotated)
            self._is_rated = True
        if not annotated.maybe_transition:
            self._confirmed_best = self._best

    def _is_due(self, time: float) -> bool:
        """Return whether the best candidate's hold time or the maximum delay has elapsed."""
        policy, best = self.policy, self._best
        hold_seconds = min(_HOLD_SECONDS, policy.min_gap or _HOLD_SECONDS)
        delay = min(self._delay, 0.5 / policy.rate) if policy.rate else self._delay
        return best is not None and time + ROUNDING >= min(
            best.annotated.frame.time + hold_seconds, best.start_time + delay
        )

    def _update_best(self, annotated: AnnotatedFrame) -> None:
        """Store `annotated` if it is the best candidate so far by stillness, sharpness, novelty."""
        thumbnail, centre_weights = annotated.thumbnail, compute_centre_weights()
        overlays = find_overlays(thumbnail, self._references[-1]) if self._references else None
        content = 1.0 if overlays is None else ~overlays
        novelty = np.ones_like(centre_weights)
        for index, reference in enumerate(reversed(self._references)):
            novelty = np.minimum(novelty, content * thumbnail.compute_difference(reference))
            if index == 0 and novelty.sum() < _MIN_DIFFERENCE:
                return
        motion = float((content * thumbnail.compute_difference(annotated.neighbour)).sum())
        motion_fraction = motion / (float(novelty.sum()) + _MIN_DIFFERENCE)
        central_novelty = float(np.vdot(novelty, centre_weights)) + 0.1
        motion_penalty = (_STATIC_FRACTION + motion_fraction) ** 0.5
        quality = math.log(central_novelty * thumbnail.sharpness / motion_penalty)
        quality -= _TRANSITION_PENALTY * min(annotated.gradual, 0.5)
        if self._best and quality <= self._best.quality + _QUALITY_MARGIN:
            return
        start_time = self._best.start_time if self._best else annotated.frame.time
        at_edge = np.vdot(novelty**2, centre_weights) < _MAX_EDGE_WEIGHT * np.vdot(novelty, novelty)
        at_edge &= novelty.mean() < _MAX_OBJECT_AREA
        at_edge &= thumbnail.ink is None or motion_fraction > _STATIC_FRACTION
        self._best = _Candidate(annotated, quality, motion_fraction, bool(at_edge), start_time)

    def _end_shot(self, boundary: Boundary | None) -> Iterator[Keyframe]:
        """End the shot. Drop its possible transition frames and last frames, if it has others."""
        if not self._new_shot or (boundary and boundary.gradual):
            self._best = self._confirmed_best
        if boundary and self._best and self._references:
            end = boundary.gradual[0] if boundary.gradual else boundary.time
            if end - self._best.annotated.frame.time <= _HOLD_SECONDS / 4:
                self._best = None
        yield from self._evaluate_best()
        yield from self._emit_pending_slide()

    def _evaluate_best(self) -> Iterator[Keyframe]:
        """Run the module on the best candidate, and yield any finalized keyframes."""
        best, self._best, self._confirmed_best = self._best, None, None
        self._is_rated = False
        if best is None:
            return
        frame, thumbnail = best.annotated.frame, best.annotated.thumbnail
        previous, selection = best.annotated.previous, self._selection
        settled = best.motion_fraction < 4 * _STATIC_FRACTION
        references = [*self._references[:1], thumbnail]
        # Skip an exiting object: one just shown in full, of which no later frame shows more.
        is_early = frame.time - best.start_time < _HOLD_SECONDS / 4
        is_exiting = best.at_edge and not settled and is_early
        if is_exiting and frame.time < self._keyframe_time + self._delay:
            self._references = references
            return
        max_count = min(self.policy.most + self._replaced_count, UNLIMITED)
        selection.policy = self.policy._replace(most=max_count)
        decision = selection.decide_frame(previous.rgb, frame.rgb, frame.time, self._new_shot)
        # A change that the budget rejects stays novel until the budget allows it.
        if not self.policy.rate or selection.state.since_reference == 0:
            self._references, self._new_shot = references, False
        if not decision.keep:
            return
        keyframe = self._make_keyframe(frame, float(decision.score))
        keyframe = keyframe._replace(settled=settled, at_edge=best.at_edge)
        slide = self._pending_slide and self._pending_slide[1]
        if slide and settled and thumbnail.extends_page(slide, find_overlays(thumbnail, slide)):
            self._pending_slide, self._replaced_count = None, self._replaced_count + 1
            selection.state = selection.state._replace(debt=selection.state.debt - 1)
        yield from self._emit_pending_slide()
        if thumbnail.ink is None:
            yield keyframe
        else:
            self._pending_slide = keyframe, thumbnail

    def _make_keyframe(self, frame: ModuleFrame, score: float) -> Keyframe:
        is_first = self._keyframe_time == -math.inf
        self._keyframe_time, self._first_blank = frame.time, None
        return Keyframe(frame, math.inf if is_first else score)

    def _emit_pending_slide(self) -> Iterator[Keyframe]:
        if slide := self._pending_slide:
            self._pending_slide = None
            yield slide[0]
