"""The report of a WOAD run: its results, and how it was trained."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from video_jax.arrays import find_intervals
from video_jax.report.metric_tables import Metrics
from video_jax.report.page import Page
from video_jax.report.timeline import Bar, Lane
from video_jax.training.metric_log import read_metrics
from woad_jax.datasets.records import Video
from woad_jax.labeling.pseudo_labels import StepLabels
from woad_jax.methods.woad import WoadMethod
from woad_jax.run import Run
from woad_jax.scoring.event_matching import VideoMatches
from woad_jax.scoring.report import add_operating_curve, add_results, get_preview_source

_TRAINING_VIDEOS = 4
_LOSSES = ("loss", "frame", "start", "mil", "cas", "base", "suppression", "future")


def build_run_page(
    run: Run,
    method: WoadMethod,
    metrics: Metrics,
    video_matches: Sequence[VideoMatches],
    workdir: Path,
) -> Page:
    """Build the report: the results on the test videos, the losses and some mined proposals.

    Args:
        run: The trained run.
        method: What trained it.
        metrics: Its results.
        video_matches: The events of each test video.
        workdir: Its directory.
    """
    dataset = method.dataset
    page = Page(f"WOAD run: {workdir.resolve().name}", run.classes)
    if video_matches:
        add_results(page, run, metrics, video_matches)
    else:
        page.add_headline("There is no test video, so nothing says how well this detector works.")
        add_operating_curve(page, run)
    page.add_heading("Losses")
    page.add_curves(read_metrics(workdir), _LOSSES)
    tagged = [index for index, video in enumerate(dataset.train) if video.tags]
    indices = _select_diverse_videos(dataset.train, tagged)
    page.add_heading(
        "Mined proposals",
        f"Where training placed the labels of {len(indices)} of the {len(tagged)} labelled training"
        " videos.",
    )
    page.add_legend("given time", "label", "mined")
    for index, mined in zip(indices, method.get_final_labels(run.weights, indices), strict=True):
        _add_proposals(page, run, dataset.train[index], mined)
    return page


def _select_diverse_videos(videos: Sequence[Video], candidates: Sequence[int]) -> list[int]:
    """Pick the first video of each set of tags, then the second, and so on, never by score."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index in candidates:
        groups.setdefault(videos[index].tags, []).append(index)
    interleaved = itertools.chain.from_iterable(itertools.zip_longest(*groups.values()))
    return list(itertools.islice((i for i in interleaved if i is not None), _TRAINING_VIDEOS))


def _add_proposals(page: Page, run: Run, video: Video, mined: StepLabels) -> None:
    rate, offset = video.find_rate(video.num_steps), video.offset
    edges = offset + np.arange(video.num_steps + 1) / (rate or 1)
    times = video.segments or video.marks
    lanes = [
        Lane(
            run.classes[label],
            values,
            ground_truth=[Bar(offset + a.start, offset + a.end) for a in times if a.label == label],
            detected=[Bar(edges[a], edges[b], "mined") for a, b in find_intervals(values > 0.5)],
        )
        for label, values in zip(mined.classes, mined.values.T, strict=True)
    ]
    unit = "s" if rate else "steps"
    page.add_timeline(video.name, edges[1:], lanes, get_preview_source(run, video), offset, unit)
