"""The report of a detection: a timeline of each source."""

import collections
import dataclasses
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from video_jax.media.fingerprints import compute_source_fingerprint
from video_jax.media.sources import Source
from video_jax.output_provenance import OwnedFile
from video_jax.report.markup import format_clock_time
from video_jax.report.page import Page, TimestampLink, check_report_overwrite
from video_jax.report.preview import PreviewSource
from video_jax.report.text import Cell
from video_jax.report.timeline import Bar, Lane
from woad_jax.live.detector import Detector
from woad_jax.scoring.events import Detection

_MAX_POINTS = 4096  # in a source's history
_MIN_LANES, _MAX_LANES = 4, 24


@dataclasses.dataclass
class History:
    """A source's smoothed probabilities. When it is full, pairs of points are max-pooled."""

    times: list[float] = dataclasses.field(default_factory=list)
    scores: list[Float[np.ndarray, " classes"]] = dataclasses.field(default_factory=list)
    steps: int = 0
    stride: int = 1  # steps in each point

    def add_step(self, time: float, scores: Float[np.ndarray, " classes"]) -> None:
        """Add the step that ends at `time`."""
        if self.steps == _MAX_POINTS * self.stride:
            self.times, self.stride = self.times[1::2], 2 * self.stride
            self.scores = list(np.maximum(self.scores[::2], self.scores[1::2]))
        if self.steps % self.stride:
            self.times.pop()
            scores = np.maximum(scores, self.scores.pop())
        self.times.append(time)
        self.scores.append(scores)
        self.steps += 1


class DetectionReport:
    """The page of `--report`, accumulated as each source ends."""

    def __init__(self, detector: Detector, sources: Iterable[Source], path: Path) -> None:
        self._detector, self._path = detector, path
        check_report_overwrite(path)
        self._page = Page("Detections", detector.classes)
        self._failures = {source.name: f"{source.name}: was not read whole" for source in sources}
        self._fingerprints: list[str] = []  # of the sources on the page

    def add_source(self, source: Source, history: History, detected: Sequence[Detection]) -> None:
        """Add the timeline of `source` from its `history`, and the table of `detected` actions."""
        if not history.times:
            return
        del self._failures[source.name]
        self._fingerprints.append(
            uuid.uuid4().hex if source.is_live else compute_source_fingerprint(source)
        )
        page, encoder_config = self._page, self._detector.features.encoder
        if not page.sections:
            page.add_legend("", "smoothed probability", "announced", threshold="threshold")
        preview_source = None
        if not (source.is_live or source.is_array or source.file_paths):
            by_peak = sorted(detected, key=lambda detection: -detection.peak)
            rate = encoder_config.picture_rate if encoder_config else 0.0
            starts = [detection.start for detection in by_peak]
            preview_source = PreviewSource(source.address, rate, starts)
        lanes = self._build_lanes(np.array(history.scores), detected)
        omitted_count = len(self._detector.classes) - len(lanes)
        note = (
            f"No lane for the {omitted_count} classes that stayed lowest." if omitted_count else ""
        )
        page.add_timeline(source.name, np.array(history.times), lanes, preview_source, note=note)
        anchor = page.get_anchor(source.name)
        rows: list[Sequence[Cell | TimestampLink]] = []
        for label, start, end, peak in detected:
            link = TimestampLink(format_clock_time(start), anchor, start)
            rows.append((label, link, format_clock_time(end), peak))
        if rows:
            page.add_table([("Action", "Start", "End", "Peak"), *rows])

    def _build_lanes(
        self, smoothed_scores: Float[np.ndarray, "time classes"], detected: Sequence[Detection]
    ) -> list[Lane]:
        """Return the lanes of the detected classes, and of those closest to their thresholds."""
        names, thresholds = zip(*self._detector.thresholds.items(), strict=True)
        bars = collections.defaultdict(list)
        for label, start, end, _ in detected:
            bars[label].append(Bar(start, end))
        lane_count = min(max(len(bars), _MIN_LANES), _MAX_LANES)
        indices = np.sort(np.argsort(-smoothed_scores.max(axis=0) / thresholds)[:lane_count])
        return [
            Lane(names[i], smoothed_scores[:, i], thresholds[i], (), bars[names[i]])
            for i in indices
        ]

    def add_failure(self, source: Source, cause: str) -> None:
        """Record on the page the `cause` of a missing or truncated source."""
        self._failures[source.name] = cause

    def write_html(self) -> None:
        """Write the page, unless it is empty. It never replaces a report of another source."""
        if not self._fingerprints:
            return
        page, path = self._page, self._path
        if self._failures:
            timelines, page.sections = page.sections, []
            page.add_heading("Sources that failed", *self._failures.values())
            page.sections += timelines
        output = OwnedFile(path.parent, path.stem, path.suffix, *self._fingerprints)
        with output.write_atomically() as temporary_path:
            page.write_html(temporary_path)
