"""Logging how the labels were interpreted, and what training cannot learn from them."""

import collections
import logging
from collections.abc import Iterator, Mapping, Sequence

from video_jax.errors import format_truncated_list
from woad_jax.datasets.records import Video
from woad_jax.labeling.trimmed import LOOSELY_TRIMMED, TRIMMED

log = logging.getLogger(__name__)

_TAG_DESCRIPTIONS = {
    TRIMMED: "trimmed to their action",
    LOOSELY_TRIMMED: "loosely trimmed, with the action in most of each",
    0.0: "tagged, with the action somewhere inside",
}
_LONG_SECONDS = 120
_TIMESTAMP_HINT = "give the actions in a few of them a time, or a start and an end"


def log_label_types(
    videos: Sequence[Video], classes: Sequence[str], minimums: Mapping[int, float]
) -> None:
    """Log the label types of `videos`, given `minimums`, and warn of unlearnable `classes`."""
    counts = collections.Counter(
        _describe_labels(video, minimums.get(i)) for i, video in enumerate(videos)
    )
    summary = "; ".join(f"{count} {description}" for description, count in counts.most_common())
    log.info("The training videos are taken as: %s.", summary)
    for warning in _generate_warnings(videos, classes, minimums):
        log.warning("%s", warning)


def is_all_trimmed(videos: Sequence[Video], minimums: Mapping[int, float]) -> bool:
    """Return whether every video is trimmed to its action."""
    return all(minimums.get(index) == TRIMMED for index in range(len(videos)))


def _describe_labels(video: Video, minimum: float | None) -> str:
    if minimum is not None:
        return _TAG_DESCRIPTIONS[minimum]
    if video.segments or any(mark.start < mark.end for mark in video.marks):
        return "with segments" if video.segments else "with some segments"
    return "with points" if video.marks else "background"


def _generate_warnings(
    videos: Sequence[Video], classes: Sequence[str], minimums: Mapping[int, float]
) -> Iterator[str]:
    classes_with_times = {
        mark.label for video in videos for mark in (*(video.segments or ()), *video.marks)
    }
    video_indices = collections.defaultdict(list)
    for index, video in enumerate(videos):
        for tag in set(video.tags) - classes_with_times:
            video_indices[tag].append(index)
    names_by_videos = collections.defaultdict(list)
    for tag in sorted(video_indices):
        names_by_videos[tuple(video_indices[tag])].append(classes[tag])
    for names in names_by_videos.values():
        if len(names) > 1:
            yield (
                f"The tags {format_truncated_list(names)} always come together, so training can't"
                f" distinguish them. Add videos that have only one of them, or {_TIMESTAMP_HINT}."
            )
    if universal := names_by_videos.get(tuple(range(len(videos)))):
        yield (
            f"Every video is tagged {format_truncated_list(universal)}, so training can only assign"
            f" that tag to the salient steps. Add videos without it, or {_TIMESTAMP_HINT}."
        )
    elif is_all_trimmed(videos, minimums):
        yield (
            "No video shows background, so anything that moves may be detected as one of the"
            " classes. Add some videos in which none of them happens, with no label."
        )
    long_videos = (videos[i] for i in minimums if (videos[i].duration or 0) > _LONG_SECONDS)
    names = [video.name for video in long_videos if not classes_with_times.issuperset(video.tags)]
    if names:
        yield (
            f"A tag in a long video, such as {names[0]}, works only if its action is the most"
            f" salient event. Check the mined proposals in the report, or {_TIMESTAMP_HINT}."
        )
    if singletons := [
        name for indices, names in names_by_videos.items() if len(indices) == 1 for name in names
    ]:
        yield (
            f"Only one video is tagged {format_truncated_list(singletons)}, so there is nothing to"
            f" compare it with. Add more, or {_TIMESTAMP_HINT}."
        )
