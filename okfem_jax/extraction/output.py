"""One source's keyframes on disk: full-size images, a contact sheet and `keyframes.json`."""

import contextlib
import io
import math
import re
import time
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from okfem_jax.extraction.contact_sheet import ContactSheet
from okfem_jax.extraction.shots import Boundary
from okfem_jax.models.gate import to_probability
from video_jax.errors import InputError, wrap_read_errors
from video_jax.files import read_versioned_json, write_bytes, write_json
from video_jax.media import sources
from video_jax.media.clock import format_wall_time
from video_jax.media.draw import encode_jpeg
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.migrations.keyframes import upgrade_index
from video_jax.output_provenance import create_numbered_files

FORMAT_VERSION = 2
INDEX, SHEET = "keyframes.json", "contact_sheet.jpg"
_MAX_LIVE_ENTRIES = 10_000  # in one index

Index = dict[str, Any]


class EncodedKeyframe(NamedTuple):
    """A JPEG-encoded keyframe."""

    frame_index: int
    time: float
    score: float  # a logit
    arrival_time: float  # the Unix time at which a live frame arrived, or 0 for a file
    jpeg: bytes


class KeyframeWriter:
    """Writes one source's keyframes. It overwrites only results with the same `fingerprint`.

    A live source has no fingerprint. Its keyframes are appended to those stored under its name.
    """

    def __init__(self, directory: Path, source: sources.Source, fingerprint: str | None) -> None:
        self.directory, self.name, self._next_index_write = directory, source.name, 0.0
        self._frame_offset, self._time_offset = 0, 0.0  # nonzero when a live source resumes
        self._sheet: ContactSheet | None = None
        self._keyframes: list[Index] = []
        self._shots: list[Index] = []
        self._previous_files: set[str] = set()
        # The number of frames that the previous results cover. An incomplete run overwrites them
        # only if it covers more.
        self._previous_frame_count = 0.0
        self._previous_index: Index = {}
        self._checksums: dict[str, str] = {}  # of the images that a later run would overwrite
        self._metadata: Index = {
            "format_version": FORMAT_VERSION,
            "source": source.name,
            "fingerprint": fingerprint,
        }
        if (directory / INDEX).exists():
            self._read_previous_index(directory / INDEX, source)
        elif conflicts := [*directory.glob("frame_*.jpg"), *directory.glob(SHEET)]:
            raise InputError(f"{conflicts[0]}: would be overwritten. Choose another --out.")
        self._append_shot(Boundary(0, 0.0))
        if not self._previous_index:
            self._write_index(complete=False)

    def add_keyframe(self, keyframe: EncodedKeyframe) -> Index:
        """Save `keyframe`, and return its index entry."""
        self._rotate_index()
        frame_index = self._frame_offset + keyframe.frame_index
        seconds = self._time_offset + keyframe.time
        name = f"frame_{frame_index:08}.jpg"
        self._write_image(name, keyframe.jpeg)
        self._add_to_sheet(Image.open(io.BytesIO(keyframe.jpeg)), seconds)
        score = round(float(to_probability(keyframe.score)), 4)
        entry = {"frame": frame_index, "time": round(seconds, 6), "score": score, "file": name}
        if keyframe.arrival_time:
            entry["wall_time"] = format_wall_time(keyframe.arrival_time)
        self._keyframes.append(entry)
        self._extend_last_shot(keyframe.frame_index + 1, keyframe.time)
        if frame_index >= self._previous_frame_count and time.monotonic() > self._next_index_write:
            self._write_index(complete=False)
        return entry

    def begin_shot(self, boundary: Boundary) -> None:
        """End the current shot at `boundary`, and start the next."""
        self._rotate_index()
        if boundary.gradual:
            start, end = (round(self._time_offset + timestamp, 6) for timestamp in boundary.gradual)
            self._append_shot(
                boundary, transition="gradual", transition_start=start, transition_end=end
            )
        else:
            self._append_shot(boundary, transition="cut")

    def finalize_output(self, num_frames: int, seconds: float, complete: bool) -> Index:
        """Write the contact sheet and `keyframes.json`, and return the stored index.

        `num_frames` and `seconds` were processed; `complete` is whether the source ended.
        """
        if self._sheet is None or (not complete and num_frames <= self._previous_frame_count):
            return self._previous_index
        self._write_image(SHEET, encode_jpeg(self._sheet.render_image()))
        self._extend_last_shot(num_frames, seconds)
        index = self._write_index(complete)
        for stale in self._previous_files - {entry["file"] for entry in self._keyframes}:
            (self.directory / stale).unlink(missing_ok=True)
        return index

    def _write_image(self, name: str, content: bytes) -> None:
        write_bytes(self.directory / name, content)
        if self._metadata["fingerprint"]:
            self._checksums[name] = compute_fingerprint(self.directory / name)

    def _append_shot(self, boundary: Boundary, **transition: object) -> None:
        frame, seconds = self._frame_offset + boundary.number, self._time_offset + boundary.time
        if transition:
            self._shots[-1] |= {"end": round(seconds, 6), "end_frame": frame}
        times = dict.fromkeys(["start", "end"], round(seconds, 6))
        self._shots.append({**times, "start_frame": frame, "end_frame": frame, **transition})

    def _extend_last_shot(self, num_frames: int, seconds: float) -> None:
        """Extend the last shot to at least `num_frames` and `seconds`."""
        shot = self._shots[-1]
        shot["end"] = max(shot["end"], round(self._time_offset + seconds, 6))
        shot["end_frame"] = max(shot["end_frame"], self._frame_offset + num_frames)

    def _add_to_sheet(self, image: Image.Image, seconds: float) -> None:
        if self._sheet is None:
            self._sheet = ContactSheet(*image.size)
            self._metadata |= {"width": image.width, "height": image.height}
        self._sheet.add_keyframe(image, seconds)

    def _rotate_index(self) -> None:
        """Move a live source's full index to a numbered file, to bound memory use."""
        entry_count = max(len(self._keyframes), len(self._shots))
        if self._metadata["fingerprint"] or entry_count < _MAX_LIVE_ENTRIES:
            return
        (path,) = create_numbered_files(Path(INDEX).stem, [(self.directory, ".json")])
        write_json(path, self._build_index(complete=True) | {"shots": self._shots[:-1]})
        self._keyframes, self._shots, self._next_index_write = [], self._shots[-1:], 0.0

    def _resume_live_source(self) -> None:
        """Continue a live source's frame indices and timestamps, including its downtime."""
        self._keyframes, self._previous_files = self._previous_index["keyframes"], set()
        # After a kill, there may be images that the index does not list.
        matches = (re.fullmatch(r"frame_([0-9]+)\.jpg", p.name) for p in self.directory.iterdir())
        next_indices = (int(match[1]) + 1 for match in matches if match)
        self._frame_offset = max([self._previous_index["num_frames"], *next_indices])
        for entry in self._keyframes:
            with contextlib.suppress(OSError), Image.open(self.directory / entry["file"]) as image:
                self._add_to_sheet(image, entry["time"])
            self._time_offset = entry["time"]
        if self._keyframes:
            wall_time = self._keyframes[-1].get("wall_time")
            last_seen = datetime.fromisoformat(wall_time).timestamp() if wall_time else math.inf
            self._time_offset += max(time.time() - last_seen, 1.0)
        self._shots = self._previous_index["shots"]
        self._time_offset = max([self._time_offset, *(shot["end"] for shot in self._shots[-1:])])

    def _read_previous_index(self, path: Path, source: sources.Source) -> None:
        stored = read_versioned_json(path, FORMAT_VERSION)
        fingerprint = self._metadata["fingerprint"]
        with wrap_read_errors(path, "an index of keyframes"):  # any field may have been edited
            stored = self._previous_index = upgrade_index(stored, source)
            self._previous_files = {Path(entry["file"]).name for entry in stored["keyframes"]}
            if not (fingerprint or stored["fingerprint"]) and stored["source"] == source.name:
                return self._resume_live_source()
            if not self._previous_files:
                return
            frame_count = math.inf if stored["complete"] else float(stored["num_frames"])
            checksums = {Path(name).name: value for name, value in stored["checksums"].items()}
            if not fingerprint or fingerprint != stored["fingerprint"]:
                raise InputError(
                    f"{path}: holds the keyframes of {stored['source']}. Choose another --out."
                )
        self._previous_frame_count = frame_count
        for name, checksum in checksums.items():
            if (image := self.directory / name).exists() and compute_fingerprint(image) != checksum:
                raise InputError(f"{image}: was edited. Move it, or choose another --out.")

    def _build_index(self, complete: bool) -> Index:
        progress = {"num_frames": self._shots[-1]["end_frame"], "complete": complete}
        lists = {"keyframes": self._keyframes, "shots": self._shots, "checksums": self._checksums}
        return self._metadata | progress | lists

    def _write_index(self, complete: bool) -> Index:
        start_time = time.monotonic()
        write_json(self.directory / INDEX, index := self._build_index(complete))
        # Throttle the rewrites of a large index to about 1% of the wall time.
        self._next_index_write = start_time + 100 * (time.monotonic() - start_time)
        return index
