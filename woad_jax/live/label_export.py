"""Writing detections as labels, for a person to correct and train on."""

import os
from collections.abc import Sequence
from pathlib import Path

from video_jax.errors import InputError
from video_jax.labels import formats
from video_jax.labels.annotations import LabelledVideo
from video_jax.media.sources import Source, make_output_stems
from woad_jax.live.detector import Detector
from woad_jax.scoring.events import Detection


class LabelExport:
    """The label file of `--labels`, accumulated as each source ends."""

    def __init__(self, detector: Detector, sources: Sequence[Source], path: Path) -> None:
        if live := next((source for source in sources if source.is_live), None):
            raise InputError(
                f"{live.name}: is live, so there is no video to label. Record it first."
            )
        if any(source.file_paths for source in sources):
            raise InputError("--labels gives each file its own times, so it can't go with --join")
        self._detector = detector
        self._files = formats.list_output_files(path, list(make_output_stems(sources).values()))
        self._names = _compute_video_names(sources)
        self._videos: dict[str, LabelledVideo | None] = dict.fromkeys(self._names)

    def add_source(self, source: Source, detections: Sequence[Detection]) -> None:
        """Add a source that was read to its end."""
        step_duration = 1 / self._detector.steps_per_second
        # An action that starts in the last step has zero length, so it is extended by that step.
        segments = [
            (label, start if end > start else round(max(start - step_duration, 0), 6), end)
            for label, start, end, _ in detections
        ]
        self._videos[source.name] = LabelledVideo(
            self._names[source.name], Path(source.address), segments
        )

    def write_labels(self) -> None:
        """Write the labels of the sources that were read to their end, if any was."""
        if any(videos := list(self._videos.values())):
            detector = self._detector
            formats.write_labels(self._files, videos, detector.classes, detector.steps_per_second)


def _compute_video_names(sources: Sequence[Source]) -> dict[str, str]:
    """Name each source as a data directory would, or else relative to their common parent."""
    paths = [Path(os.path.normpath(Path(source.address).absolute())) for source in sources]
    common = Path(os.path.commonpath([path.parent for path in paths]))
    ancestors = common, *common.parents
    root = next((f for f in ancestors if f.name.lower() in ("videos", "features")), common)
    return {
        s.name: s.key or p.relative_to(root).as_posix() for s, p in zip(sources, paths, strict=True)
    }
