"""ActivityNet's JSON annotations, which BaS-Net, BSN and the TVSeries conversion also use."""

from collections.abc import Sequence
from pathlib import Path

from video_jax.errors import wrap_read_errors
from video_jax.files import read_json
from video_jax.labels.tables import read_required_columns
from video_jax.labels.times import validate_seconds
from woad_jax.datasets import benchmark
from woad_jax.datasets.records import Dataset, Segment, Video

_BSN_SUBSETS = "video_info_new.csv"


def read_dataset(
    path: Path,
    train_subsets: Sequence[str],
    test_subsets: Sequence[str],
    steps_per_second: float | None,
) -> Dataset:
    """Read the annotations in `path`, without features, at `steps_per_second`.

    `train_subsets` and `test_subsets` are subset names in the file.
    """
    benchmark.require_paths([path])
    content = read_json(path)
    with wrap_read_errors(path, "annotations in ActivityNet's JSON format"):
        database = content.get("database", content)
        subsets = {name: entry.get("subset") for name, entry in database.items()}
        annotations = {name: entry["annotations"] for name, entry in database.items()}
        if not any(subsets.values()):
            benchmark.require_paths([path.with_name(_BSN_SUBSETS)])
            rows = read_required_columns(path.with_name(_BSN_SUBSETS), ("video", "subset"))
            subsets = {row.cells["video"]: row.cells["subset"] for row in rows}
        classes = sorted(
            {annotation["label"] for items in annotations.values() for annotation in items}
        )
        class_indices = {name: i for i, name in enumerate(classes)}
        videos = []
        for name, entry in database.items():
            segments = [
                Segment(
                    class_indices[annotation["label"]],
                    *map(validate_seconds, annotation["segment"]),
                )
                for annotation in annotations[name]
            ]
            duration = entry.get("duration", entry.get("duration_second"))
            video = Video(
                name,
                tags=tuple(sorted({segment.label for segment in segments})),
                segments=tuple(segments),
                duration=validate_seconds(duration or 0) or None,
                steps_per_second=steps_per_second,
                closed_ends=True,
            )
            videos.append((subsets[name], video))
        return benchmark.assemble_dataset(classes, videos, train_subsets, test_subsets, path)
