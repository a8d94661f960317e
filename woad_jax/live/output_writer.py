"""A source's incrementally written files: its scores, its events and its annotated video."""

import contextlib
import csv
import ctypes
import json
import math
import platform
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from jaxtyping import Float

from video_jax.errors import wrap_write_errors
from video_jax.media.fingerprints import compute_source_fingerprint
from video_jax.media.frame_converter import RGBFrame
from video_jax.media.sources import DETECTED, Source
from video_jax.media.write import open_live_video_writer, open_video_writer
from video_jax.output_provenance import OwnedFile, create_numbered_files
from video_jax.report.text import escape_formula, replace_control_characters
from woad_jax.models.scores import OnlineScores
from woad_jax.scoring.events import Event

SCORES, EVENTS, ANNOTATED_VIDEO = ".scores.csv", ".events.jsonl", f"{DETECTED}.mp4"  # file suffixes
_NOMINAL_RATE = 30  # of annotated videos, whose frames keep their timestamps


def _release_freed_memory() -> None:
    """Return the closed encoders' memory to the OS. glibc retains it, so a long run would grow."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class OutputWriter:
    """Writes one source's files into `directories`, which are keyed by suffix.

    A file source can be reread, so its outputs are written atomically. A live source can't, so its
    outputs are written in place, and rotate to new files every `roll` seconds.
    """

    def __init__(
        self,
        source: Source,
        stem: str,
        directories: Mapping[str, Path],
        classes: Sequence[str],
        roll: float,
    ) -> None:
        self._source, self._stem = source, stem
        self._directories, self._classes = directories, classes
        self._roll = roll if source.is_live else math.inf
        self._open_files = contextlib.ExitStack()
        self._paths: dict[str, Path] = {}
        self._period: int | None = None  # the rotation index of the open files
        self._csv_writer: Any = None
        self._events: IO[str] | None = None
        self._write_frame: Callable[[RGBFrame, float], None] | None = None
        self._first_frame_time = 0.0  # of the open annotated video

    def add_scores(self, end: float, scores: Float[np.ndarray, " scores"]) -> None:
        """Write the `scores` of the step that ends at `end`, rotating the files first if due."""
        if (period := int(max(end - 1e-6, 0) // self._roll)) != self._period:
            self.close(is_complete=True)
            if period:
                _release_freed_memory()
            self._period = period
            self._open_outputs()
        if self._csv_writer:
            with wrap_write_errors(self._paths[SCORES]):
                self._csv_writer.writerow([round(end, 6), *(f"{score:.6f}" for score in scores)])

    def add_frame(self, frame: RGBFrame, time: float) -> None:
        """Add a frame to the annotated video."""
        if self._write_frame is None:
            writer = open_live_video_writer if self._source.is_live else open_video_writer
            size = frame.shape[1], frame.shape[0]
            opened = writer(self._paths[ANNOTATED_VIDEO], size, _NOMINAL_RATE)
            self._write_frame, self._first_frame_time = self._open_files.enter_context(opened), time
        with wrap_write_errors(self._paths[ANNOTATED_VIDEO]):
            self._write_frame(frame, time - self._first_frame_time)

    def add_event(self, event: Event) -> None:
        """Write an event as the command prints it."""
        if self._events:
            with wrap_write_errors(self._paths[EVENTS]):
                self._events.write(json.dumps(event.as_dict()) + "\n")

    def close(self, is_complete: bool) -> None:
        """Close the files. Those of a file source are discarded unless `is_complete`."""
        self._csv_writer = self._events = self._write_frame = None
        if is_complete or self._source.is_live:
            self._open_files.close()
        else:
            self._open_files.__exit__(GeneratorExit, GeneratorExit(), None)

    def _open_outputs(self) -> None:
        enter, source = self._open_files.enter_context, self._source
        locations = [(directory, suffix) for suffix, directory in self._directories.items()]
        if source.is_live:
            paths = create_numbered_files(self._stem, locations)
        else:
            fingerprint = compute_source_fingerprint(source) if locations else ""
            paths = [
                enter(OwnedFile(f, self._stem, e, fingerprint).write_atomically())
                for f, e in locations
            ]
        self._paths = dict(zip(self._directories, paths, strict=True))

        def open_text(suffix: str) -> IO[str]:
            enter(wrap_write_errors(path := self._paths[suffix]))
            buffering = 1 if source.is_live else -1  # 1: line-buffered
            return enter(path.open("w", buffering, "utf-8", "backslashreplace", newline=""))

        if SCORES in self._paths:
            self._csv_writer = csv.writer(open_text(SCORES))
            columns = OnlineScores.get_column_names(self._classes)
            header = [escape_formula(replace_control_characters(name)) for name in columns]
            self._csv_writer.writerow(["time", *header])
        if EVENTS in self._paths:
            self._events = open_text(EVENTS)
