"""Reading external predictions: per-step scores in `.npz`, or segments in ActivityNet's JSON."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.files import read_json, write_atomically
from video_jax.labels.times import validate_seconds
from video_jax.output_provenance import check_overwrite
from woad_jax.datasets.records import Dataset, Segment, Video
from woad_jax.scoring.results import Prediction
from woad_jax.scoring.segment_ap import ScoredSegment

_OPTIONAL_KEYS = "start", "future"
_STEP_TOLERANCE, _RELATIVE_TOLERANCE = 3, 0.1  # of the step count that a duration implies


def read_video_names(path: Path) -> list[str]:
    """Return the names of the videos that a file has predictions for."""
    if path.suffix.lower() == ".json":
        with wrap_read_errors(path, "results in ActivityNet's JSON format"):
            return list(read_json(path)["results"])
    with wrap_read_errors(path, "an .npz file of scores"), np.load(path) as file:
        return [key.removesuffix("/action") for key in file.files if key.endswith("/action")]


def _require_videos(path: Path, videos: Sequence[Video], names: Collection[str]) -> None:
    if missing := [video.name for video in videos if video.name not in names]:
        raise InputError(
            f"{path}: has no predictions for the test videos {format_truncated_list(missing)}"
        )


def read_scores(path: Path, dataset: Dataset) -> list[Prediction]:
    """Read each test video's scores from an `.npz` file, and validate their shapes and values.

    The keys are `<video>/action`, [T, C+1] with background first, and optionally `<video>/start`
    and `<video>/future`.
    """
    _require_videos(path, dataset.test, set(read_video_names(path)))
    with wrap_read_errors(path, "an .npz file of scores"), np.load(path) as file:
        predictions = [
            Prediction(
                video,
                file[f"{video.name}/action"],
                *(file.get(f"{video.name}/{key}") for key in _OPTIONAL_KEYS),
            )
            for video in dataset.test
        ]
        for prediction in predictions:
            _check_prediction(prediction, len(dataset.classes), f"{path}, {prediction.video.name}")
    for key in _OPTIONAL_KEYS:
        missing = [p.video.name for p in predictions if getattr(p, key) is None]
        if 0 < len(missing) < len(predictions):
            raise InputError(
                f"{path}: has {key} scores for some videos, but not for"
                f" {format_truncated_list(missing)}"
            )
    if len({p.future.shape[1] for p in predictions if p.future is not None}) > 1:
        raise InputError(f"{path}: the videos' future scores reach different numbers of steps")
    return predictions


def _check_prediction(prediction: Prediction, num_classes: int, source: str) -> None:
    video, action, start, future = prediction
    if action.ndim != 2 or action.shape[1] != num_classes + 1 or not len(action):
        raise InputError(
            f"{source}: action has shape {action.shape}, not [steps, {num_classes + 1}]"
            " (background, then each class)"
        )
    if start is not None and start.shape != action.shape[:1]:
        raise InputError(f"{source}: start has shape {start.shape}, not [{len(action)}]")
    if future is not None and (future.ndim != 3 or future.shape[::2] != action.shape):
        raise InputError(f"{source}: future has shape {future.shape}, not [steps, ahead, outcomes]")
    for name, values in (("action", action), ("start", start), ("future", future)):
        if values is not None and not np.isfinite(values).all():
            step = np.argwhere(~np.isfinite(values))[0, 0]
            raise InputError(f"{source}: {name} has NaN or infinity at step {step}")
    if start is not None and not 0 <= min(start.min(), action.min()) <= start.max() <= 1:
        raise InputError(f"{source}: with start scores, all scores must be probabilities")
    if video.steps_per_second and video.duration:
        expected = video.steps_per_second * video.duration
        if abs(len(action) - expected) > _STEP_TOLERANCE + _RELATIVE_TOLERANCE * expected:
            raise InputError(
                f"{source}: has {len(action)} steps, but {video.duration:g} s at"
                f" {video.steps_per_second:g} steps a second are {expected:.0f}. Set"
                " --config.data.steps_per_second to the scores' rate."
            )


def write_scores(path: Path, predictions: Sequence[Prediction]) -> None:
    """Write scores in the form that `read_scores` takes."""
    check_overwrite(path, "a file of scores", rb"/action\.npy")
    arrays = {f"{p.video.name}/action": p.action for p in predictions}
    arrays |= {f"{p.video.name}/start": p.start for p in predictions if p.start is not None}
    arrays |= {f"{p.video.name}/future": p.future for p in predictions if p.future is not None}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_segments(path: Path, dataset: Dataset) -> list[list[ScoredSegment]]:
    """Read each test video's predicted segments in file order. One with no score gets 1."""
    class_indices = {name: label for label, name in enumerate(dataset.classes)}

    def parse_segment(item: Mapping[str, Any]) -> ScoredSegment:
        if not np.isfinite(score := float(item.get("score", 1))):
            raise ValueError("a score is NaN or infinite")
        return Segment(class_indices[item["label"]], *map(validate_seconds, item["segment"])), score

    with wrap_read_errors(path, "results in ActivityNet's JSON format"):
        results = read_json(path)["results"]
        _require_videos(path, dataset.test, results)
        entries = [results[video.name] for video in dataset.test]
        if unknown := {item["label"] for items in entries for item in items} - class_indices.keys():
            raise InputError(
                f"{path}: the data has no class {format_truncated_list(sorted(unknown))}"
            )
        segments = [list(map(parse_segment, items)) for items in entries]
    if untimed := [v.name for v in dataset.test if not v.duration or v.segments is None]:
        raise InputError(
            f"{path}: the labels give no duration or no segments for"
            f" {format_truncated_list(untimed)}"
        )
    return segments
