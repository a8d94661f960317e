"""Measuring a run while it trains: on validation videos, and by its pseudo labels."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from video_jax.arrays import find_intervals
from video_jax.labels import formats
from video_jax.labels.annotations import LabelledVideo
from video_jax.media.sources import Source, make_output_stems
from video_jax.report.metric_tables import Metrics, get_metric
from woad_jax.datasets.records import Segment, Video
from woad_jax.labeling.pseudo_labels import StepLabels, apply_supervision, get_true_labels
from woad_jax.methods.woad import WoadMethod
from woad_jax.models.woad import Weights
from woad_jax.run import Run
from woad_jax.scoring import score
from woad_jax.scoring.segment_ap import ScoredSegment, compute_segment_map
from woad_jax.training.cross_validation import with_mined_segments
from woad_jax.training.sampling import select_sample

_OVERLAPS = "0.1", "0.3", "0.5", "0.7"
_VALIDATED = "f_ap", "p_ap.1", "video_ap"


class ValidationCallback:
    """Measures some weights of a run. Nothing that it measures affects training."""

    def __init__(self, run: Run, method: WoadMethod) -> None:
        self._run, self._dataset, self._method = run, method.dataset, method
        dataset = method.dataset
        pairs = enumerate(
            zip(dataset.train, apply_supervision(dataset.train, run.config), strict=True)
        )
        withheld = [i for i, (video, used) in pairs if video.segments and used.segments is None]
        self._withheld = [withheld[i] for i in select_sample([dataset.train[i] for i in withheld])]

    def __call__(self, weights: Weights) -> dict[str, float]:
        """Return the metrics to log."""
        run = dataclasses.replace(self._run, weights=weights)
        metrics: Metrics = {}
        if videos := self._dataset.validation:
            summary = score.compute_overall_metrics(
                score.predict(run, videos), self._dataset, run.config
            )
            metrics |= {f"validation/{key}": get_metric(summary, key) for key in _VALIDATED}
        quality = self._measure_label_quality(run)
        metrics |= {f"pseudo_labels/{key}": value for key, value in quality.items()}
        return {key: value for key, value in metrics.items() if value is not None}

    def _measure_label_quality(self, run: Run) -> Metrics:
        """Compare the pseudo labels with the segments that training was not given, if any."""
        if not self._withheld:
            return {}
        videos = [self._dataset.train[index] for index in self._withheld]
        mined = self._method.get_final_labels(run.weights, self._withheld)
        counts = np.zeros(3)
        for video, labels in zip(videos, mined, strict=True):
            marked, true = (
                source.to_dense(slice(None), len(run.classes))[:, 1:] > 0.5
                for source in (labels, get_true_labels(video))
            )
            counts += (marked & true).sum(), marked.sum(), true.sum()
        precision, recall = (100 * counts[0] / counts[1:].clip(1)).tolist()
        by_overlap = compute_segment_map(videos, list(map(_list_proposals, videos, mined)))
        maps = {f"segment_map.{overlap}": by_overlap[overlap] for overlap in _OVERLAPS}
        return {"precision": precision, "recall": recall, **maps}


def export_labels(run: Run, method: WoadMethod, paths: Sequence[Path]) -> None:
    """Write to `paths` the labels that `method` gave the training videos of `run`."""
    videos = apply_supervision(method.dataset.train, run.config)
    labels = method.get_final_labels(run.weights, range(len(videos)))
    labelled = [
        LabelledVideo(
            video.name,
            Path(video.video_path or video.stored.source),
            [
                (run.classes[label], round(video.offset + start, 6), round(video.offset + end, 6))
                for label, start, end in video.segments or ()
            ],
        )
        for video in map(with_mined_segments, videos, labels)
    ]
    if jax.process_index() == 0:
        formats.write_labels(paths, labelled, run.classes, run.features.steps_per_second or 1.0)


def list_label_files(path: Path, videos: Sequence[Video]) -> list[Path]:
    """Return the files that the pseudo labels of some videos go to. Refuse any that exist."""
    stems = make_output_stems([Source(f"{video.name}.mp4", "") for video in videos])
    return formats.list_output_files(path, list(stems.values()))


def _list_proposals(video: Video, labels: StepLabels) -> list[ScoredSegment]:
    """Return the mined segments, each scored by its labels' sum, so that longer ones come first."""
    rate = video.get_rate(video.num_steps)
    return [
        (Segment(label, start / rate, stop / rate), float(values[start:stop].sum()))
        for label, values in zip(labels.classes, labels.values.T, strict=True)
        for start, stop in find_intervals(values > 0.5)
    ]
