"""Reading SumMe, TVSum, OVP and YouTube as published, each in the order of its `video_k` keys."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import h5py
import numpy as np
import scipy.io
from jaxtyping import Float

from okfem_jax.datasets.records import AnnotatorScores, SummaryVideo, mask_near_times
from video_jax.errors import InputError, wrap_read_errors
from video_jax.files import list_visible_files, read_json
from video_jax.media.sources import VIDEO_SUFFIXES

SOURCES = {
    "summe": "GT/*.mat and videos/, from the SumMe archive of Gygli et al. (ECCV 2014)",
    "tvsum": "ydata-tvsum50.mat and video/, of Song et al. (2015; github.com/yalesong/tvsum)",
    "ovp": "the videos and user summaries of the Open Video set of de Avila et al. (VSUMM, 2011)",
    "youtube": "the videos and user summaries of VSUMM's second set, less its cartoons",
}


class _DatasetFiles:
    """A data set's files, indexed by name regardless of how the archives were unpacked."""

    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.directory = next((p for p in root.glob("*") if p.name.lower() == name), root / name)
        self.paths = list_visible_files(self.directory)
        videos = [path for path in self.paths if path.suffix.lower() in VIDEO_SUFFIXES]
        self.videos = {path.stem: path for path in sorted(videos, key=lambda p: p.suffix == ".mp4")}

    def match_paths(self, pattern: str) -> list[Path]:
        return [path for path in self.paths if path.match(pattern)]

    def make_missing_error(self) -> InputError:
        return InputError(
            f"missing: {self.directory}, which holds {SOURCES[self.name]}.\n"
            "Set the data directory with --config.data.root=..."
        )

    def read_boundaries(self) -> dict[str, list[int]]:
        """Return the standard segment boundaries by `video_k`, or {} if no file provides them."""
        for path in self.match_paths("eccv16_dataset_*.h5"):
            with wrap_read_errors(path, "an ECCV 2016 summarization file"), h5py.File(path) as file:
                return {
                    k: [*map(int, v["change_points"][:, 0]), int(v["n_frames"][()])]
                    for k, v in file.items()
                }
        for path in self.match_paths("shot_*.mat"):
            with wrap_read_errors(path, "a file of shot boundaries"):
                cells = scipy.io.loadmat(path)["shot_boundaries"].ravel()
                rows = (cell.ravel().astype(int).tolist() for cell in cells)
                return {f"video_{k}": row for k, row in enumerate(rows, 1)}
        for path in self.match_paths("change_points.json"):
            with wrap_read_errors(path, "change points by video"):
                return {key: entry["boundaries"] for key, entry in read_json(path).items()}
        return {}


def read_summe(root: Path) -> list[SummaryVideo]:
    """Read SumMe, whose annotators each marked the ranges of a summary."""
    files = _DatasetFiles(root, "summe")
    if not (labels := sorted(files.match_paths("GT/*.mat"), key=lambda path: path.stem)):
        raise files.make_missing_error()

    def load_scores(path: Path, times: Float[np.ndarray, " frames"]) -> AnnotatorScores:
        with wrap_read_errors(path, "SumMe's labels"):
            return (scipy.io.loadmat(path)["user_score"].T > 0).astype(np.float32)

    segments = files.read_boundaries()
    return [
        SummaryVideo(
            f"summe/{p.stem}",
            files.videos.get(p.stem),
            "ranges",
            functools.partial(load_scores, p),
            segments.get(f"video_{k}"),
            "best",
        )
        for k, p in enumerate(labels, 1)
    ]


def read_tvsum(root: Path) -> list[SummaryVideo]:
    """Read TVSum, whose annotators rated every frame."""
    files = _DatasetFiles(root, "tvsum")
    ratings: dict[str, list[np.ndarray]] = {}
    if matches := files.match_paths("ydata-tvsum50.mat"):
        with wrap_read_errors(matches[0], "TVSum's labels"), h5py.File(matches[0]) as file:
            columns = (file[f"tvsum50/{field}"][:, 0] for field in ("video", "user_anno"))
            for name_reference, scores_reference in zip(*columns, strict=True):
                name = "".join(map(chr, file[name_reference][:, 0]))
                ratings[name] = list(file[scores_reference][:].astype(np.float32))
    elif matches := files.match_paths("ydata-tvsum50-anno.tsv"):
        with wrap_read_errors(matches[0], "TVSum's labels"):
            for name, _, row in map(str.split, matches[0].read_text().splitlines()):
                ratings.setdefault(name, []).append(np.array(row.split(","), np.float32))
    else:
        raise files.make_missing_error()

    def load_scores(name: str, times: Float[np.ndarray, " frames"]) -> AnnotatorScores:
        return np.array(ratings[name])

    segments = files.read_boundaries()
    return [
        SummaryVideo(
            f"tvsum/{name}",
            files.videos.get(name),
            "ratings",
            functools.partial(load_scores, name),
            segments.get(f"video_{k}"),
        )
        for k, name in enumerate(ratings, 1)
    ]


def read_vsumm(name: str, root: Path) -> list[SummaryVideo]:
    """Read OVP or YouTube, whose annotators selected frames by 1-based number.

    The labels are `v<n>/<user>/Frame<number>.jpeg`, or `v<n>.csv` with a line for each annotator.
    """
    files = _DatasetFiles(root, name)
    selections: dict[str, dict[str, list[int]]] = {}
    for path in files.paths:
        if frame := re.fullmatch(r"frame([0-9]+)\.jpe?g", path.name.lower()):
            video, user = path.parent.parent.name, path.parent.name
            selections.setdefault(video, {}).setdefault(user, []).append(int(frame[1]))
        elif re.fullmatch(r"v[0-9]+\.csv", path.name):
            with wrap_read_errors(path, "lines of frame numbers"):
                text = path.read_text()
                rows = [list(map(int, re.findall("[0-9]+", line))) for line in text.splitlines()]
            selections[path.stem] = {str(user): row for user, row in enumerate(rows) if row}
    if not selections:
        raise files.make_missing_error()

    def load_scores(
        users: Sequence[list[int]], times: Float[np.ndarray, " frames"]
    ) -> AnnotatorScores:
        pick_times = (times.take(np.subtract(numbers, 1), mode="clip") for numbers in users)
        return np.array([mask_near_times(row.tolist(), times) for row in pick_times], np.float32)

    return [
        SummaryVideo(
            f"{name}/{video}",
            files.videos.get(video),
            "picks",
            functools.partial(load_scores, list(users.values())),
        )
        for video, users in selections.items()
    ]


READERS: dict[str, Callable[[Path], list[SummaryVideo]]] = {
    "summe": read_summe,
    "tvsum": read_tvsum,
    "ovp": functools.partial(read_vsumm, "ovp"),
    "youtube": functools.partial(read_vsumm, "youtube"),
}
