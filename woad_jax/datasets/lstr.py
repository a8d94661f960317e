"""The layout of LSTR, TeSTra and MiniROAD: per-step labels in `target_perframe/<video>.npy`."""

from pathlib import Path

from video_jax.arrays import find_intervals
from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.files import read_json
from woad_jax.datasets import benchmark
from woad_jax.datasets.features import Features, open_npy_stream
from woad_jax.datasets.records import Dataset, Segment, Video


def read_dataset(root: Path, info_path: Path, steps_per_second: float) -> Dataset:
    """Read the labels, at `steps_per_second`, of the set in `info_path` named like `root`."""
    benchmark.require_paths([info_path, root / "target_perframe"])
    with wrap_read_errors(info_path, "LSTR's data_info.json"):
        sets = {name.lower(): info for name, info in read_json(info_path).items()}
        if (info := sets.get(root.absolute().name.lower())) is None:
            raise InputError(
                f"{info_path}: name the directory {root} after one of"
                f" {format_truncated_list(list(sets))}"
            )
        columns = list(info.get("class_names") or info["class_index"])
        entries = [(s, name) for s in ("train", "test") for name in info[f"{s}_session_set"]]
    paths = [root / "target_perframe" / f"{name}.npy" for _, name in entries]
    benchmark.require_paths(paths)
    has_ambiguous = columns[-1].lower() == "ambiguous"
    classes = columns[1 : len(columns) - has_ambiguous]
    videos = [
        (split, _read_targets(path, len(columns), len(classes), steps_per_second))
        for (split, _), path in zip(entries, paths, strict=True)
    ]
    return benchmark.assemble_dataset(classes, videos, ["train"], ["test"], info_path)


def check_lengths(dataset: Dataset) -> Dataset:
    """Return the data set, unless a video's features and labels differ by more than a step."""
    for video in dataset.train + dataset.test:
        label_step_count = round((video.duration or 0) * video.get_rate(video.num_steps))
        if abs(label_step_count - video.num_steps) > 1:
            raise InputError(
                f"{video.stored.source}: has {video.num_steps} steps, but its file in"
                f" target_perframe has {label_step_count}"
            )
    return dataset


def _read_targets(path: Path, num_columns: int, num_classes: int, rate: float) -> Video:
    targets = Features([open_npy_stream(path)]).read() > 0.5
    if targets.shape[1] != num_columns:
        raise InputError(f"{path}: has {targets.shape[1]} columns for {num_columns} class names")
    intervals = [
        Segment(label, start / rate, stop / rate)
        for label, column in enumerate(targets.T[1:])
        for start, stop in find_intervals(column)
    ]
    segments = tuple(segment for segment in intervals if segment.label < num_classes)
    return Video(
        path.stem,
        tags=tuple(sorted({segment.label for segment in segments})),
        segments=segments,
        duration=len(targets) / rate,
        steps_per_second=rate,
        ambiguous=tuple((s.start, s.end) for s in intervals if s.label == num_classes),
    )
