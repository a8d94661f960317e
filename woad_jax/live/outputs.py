"""The optional outputs of detection, and the routing of each source's steps to them."""

import collections
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from video_jax.errors import InputError
from video_jax.files import PathLike
from video_jax.media.clock import format_wall_time
from video_jax.media.draw import captioned, make_distinct_captions
from video_jax.media.sources import Source, make_output_stems
from woad_jax.live.clips import ClipSaver
from woad_jax.live.detector import BatchResult, Detector
from woad_jax.live.label_export import LabelExport
from woad_jax.live.output_writer import ANNOTATED_VIDEO, OutputWriter
from woad_jax.live.report import DetectionReport, History
from woad_jax.live.source_reader import SourceStep
from woad_jax.scoring.events import Event, list_detections

_MAX_LIVE_EVENTS = 2000  # listed in a report for each live source


class Outputs:
    """The outputs of all the sources. `detect_events` documents the parameters."""

    def __init__(
        self,
        detector: Detector,
        sources: Sequence[Source],
        directories: Mapping[str, PathLike | None],  # of OutputWriter's files, by suffix
        clips: PathLike | None,
        report: PathLike | None,
        labels: PathLike | None,
        roll: float,
    ) -> None:
        if not roll >= 1:
            raise InputError(f"roll must be >= 1 second, got {roll}")
        self.classes, self.clips, self.roll = detector.classes, clips, roll
        self.directories = {
            key: Path(path) for key, path in directories.items() if path is not None
        }
        annotates = ANNOTATED_VIDEO in self.directories
        self.captions = make_distinct_captions(detector.classes) if annotates else []
        self.stems = make_output_stems(sources)
        self.report = DetectionReport(detector, sources, Path(report)) if report else None
        self.labels = LabelExport(detector, sources, Path(labels)) if labels else None


class Recorder:
    """Routes one source's steps and events to its outputs."""

    def __init__(self, source: Source, outputs: Outputs) -> None:
        self._source, self._outputs = source, outputs
        stem, directories = outputs.stems[source.name], dict(outputs.directories)
        if source.is_array:
            directories.pop(ANNOTATED_VIDEO, None)
        self._files = OutputWriter(source, stem, directories, outputs.classes, outputs.roll)
        self._annotates = ANNOTATED_VIDEO in directories
        self._clips = ClipSaver(source, stem, Path(outputs.clips)) if outputs.clips else None
        self._arrival: float | None = None
        self._caption: list[str] = []
        self._history = History()
        max_events = _MAX_LIVE_EVENTS if source.is_live else None
        self._end_events: collections.deque[Event] = collections.deque(maxlen=max_events)

    def record_step(self, step: SourceStep, result: BatchResult, row: int) -> list[Event]:
        """Record `step` from this `row` of `result`, and return its events as they were written."""
        self._arrival = step.arrival
        self._files.add_scores(step.end, result.scores[row])
        if self._annotates and step.converter:
            # The frames precede the end of the step, so they get the previous step's caption.
            for frame in step.frames:
                image = captioned(step.converter.to_rgb(frame), self._caption)
                self._files.add_frame(image, frame.time)
            self._caption = [
                f"{self._outputs.captions[label]} {result.smoothed_scores[row, label]:.0%}"
                for label in np.flatnonzero(result.active[row]).tolist()
            ]
        if self._clips:
            self._clips.add_step(step)
        if self._outputs.report:
            self._history.add_step(step.end, result.smoothed_scores[row].copy())
        return self._record_events([e for e in result.events if e.source == self._source.name])

    def end_connection(self, events: Sequence[Event]) -> list[Event]:
        """Record and return the `events` with which a source, or one connection to it, ends."""
        recorded = self._record_events(events)
        self._caption = []
        if self._clips:
            self._clips.close()
        return recorded

    def close(self, events: Sequence[Event], is_complete: bool) -> list[Event]:
        """Record and return the last `events`. A file's outputs are kept only if `is_complete`."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._files.close, is_complete)
            recorded = self.end_connection(events)
        if is_complete or self._source.is_live:
            detected = list_detections(self._end_events)
            if self._outputs.report:
                self._outputs.report.add_source(self._source, self._history, detected)
            if self._outputs.labels:
                self._outputs.labels.add_source(self._source, detected)
        return recorded

    def _record_events(self, events: Sequence[Event]) -> list[Event]:
        """Write `events` to disk, and return them with `wall_time`, `picture` and `clip` set."""
        if not events:
            return []
        starts = [event for event in events if event.event == "start"]
        paths = self._clips.save_events(starts, self._arrival) if self._clips else {}
        wall_time = format_wall_time(self._arrival) if self._arrival else None
        recorded = []
        for event in events:
            fields: dict[str, Any] = paths if event.event == "start" else {}
            recorded.append(dataclasses.replace(event, wall_time=wall_time, **fields))
            self._files.add_event(recorded[-1])
        if self._outputs.report or self._outputs.labels:
            self._end_events += [event for event in events if event.event == "end"]
        return recorded
