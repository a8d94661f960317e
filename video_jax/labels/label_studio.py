"""Reading Label Studio's JSON exports of video timelines, and writing tasks for it."""

import collections
import logging
import math
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.files import read_json
from video_jax.labels.annotations import Annotation, Collection, LabelledVideo
from video_jax.labels.tables import check_size
from video_jax.labels.text import normalize_text
from video_jax.labels.times import validate_seconds
from video_jax.limits import MAX_RATE, MIN_RATE
from video_jax.media.sources import FEATURE_SUFFIXES, VIDEO_SUFFIXES

log = logging.getLogger(__name__)

Json = Mapping[str, Any]

_DEFAULT_RATE, _TEMPLATE_RATE = 24, 25  # with no frameRate, and in Label Studio's own template
_LOCAL_FILES = "/data/local-files/?d="
_LABEL_KEYS = ("timelinelabels", "labels", "choices")
_REGION_FIELDS = {"type": "timelinelabels", "from_name": "actions", "to_name": "video"}
_LATEST_VOTE_WEIGHT = 1.5  # it breaks ties, since it may correct an earlier annotation
_UPLOAD_PREFIX = re.compile(r"/data/upload/([0-9]+/)?([0-9a-f]{8}-)?")
_RECORD_FIELDS = {
    "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "state",
    "split", "group", "fps", "framerate", "frame_rate",
}  # fmt: skip


class _Submission(NamedTuple):
    task: Json
    annotation: Json
    origin: str


def read_file(path: Path, videos: Collection) -> list[Annotation]:
    """Return the regions of each annotator's latest annotation of each video.

    A ground-truth annotation replaces the others, and the latest annotator breaks ties. Tasks that
    have no annotation are skipped. If no task has one, the latest predictions are used.
    """
    check_size(path)
    content = read_json(path)
    with wrap_read_errors(path, "an export of Label Studio"):
        items = content if isinstance(content, list) else [content]
        tasks = [_convert_to_task(item, path, videos.settings.label_columns) for item in items]
        key = "annotations" if any(_list_valid(t, "annotations") for t in tasks) else "predictions"
        submissions = collections.defaultdict(list)  # by video
        urls: dict[str, str] = {}
        for position, task in enumerate(tasks, 1):
            origin = f"{path}, task {task.get('id') or position}"
            for annotation in _list_valid(task, key):
                video = _match_video(task["data"], origin, videos, urls)
                submissions[video].append(_Submission(task, annotation, origin))
        if not submissions:
            raise InputError(f"{path}: no task has an annotation")
        if empty_count := sum(not _list_valid(task, key) for task in tasks):
            log.info("%s: leaving out %d tasks with no annotation.", path, empty_count)
        if key == "predictions":
            log.warning("%s: holds only predictions, which are used as labels.", path)
        if fields := sorted({name for task in tasks for name in task.get("choice_fields", ())}):
            log.info("%s: reading the fields %s as choices.", path, format_truncated_list(fields))
        annotations = []
        for video, history in submissions.items():
            for index, (annotator, latest) in enumerate(_select_latest(history).items()):
                weight = 1.0 if index else _LATEST_VOTE_WEIGHT
                for region in _parse_regions(latest, video, videos):
                    annotations.append(region._replace(annotator=annotator, vote_weight=weight))
        return annotations


def _list_valid(task: Json, key: str) -> list[Json]:
    return [a for a in task.get(key) or () if isinstance(a, dict) and not a.get("was_cancelled")]


def _select_latest(submissions: Sequence[_Submission]) -> dict[str, _Submission]:
    """Return the effective submission of each annotator, the latest first."""
    ordered = sorted(submissions, key=lambda s: s.annotation.get("updated_at") or "")[::-1]
    latest: dict[str, _Submission] = {}
    for submission in [s for s in ordered if s.annotation.get("ground_truth")][:1] or ordered:
        user = submission.annotation.get("completed_by")
        user = user.get("id", user.get("email")) if isinstance(user, dict) else user
        latest.setdefault(f"user {user}", submission)
    return latest


def _match_video(data: Json, origin: str, videos: Collection, urls: dict[str, str]) -> str:
    """Return a task's video. `urls` collects the upload of each video, since names may repeat."""
    url = _find_url(data) or data.get("video", "")
    if not (prefix := _UPLOAD_PREFIX.match(url)):
        return videos.match_video(url, origin)
    video = videos.match_upload(url[prefix.end() :], origin)
    if urls.setdefault(video, url) != url:
        raise InputError(
            f"{origin}: {urls[video]!r} and {url!r} are different uploads, but both match the video"
            f" {video}. Give the videos different names, here and on disk, or delete one task."
        )
    return video


def _convert_to_task(item: Any, path: Path, label_fields: Sequence[str]) -> Json:
    """Convert an item of JSON, JSON-MIN, a webhook or cloud storage to the JSON export's form."""
    fields = item if isinstance(item, dict) else {}
    if isinstance(fields.get("task"), dict):
        project = fields.get("project")
        config = project.get("label_config") if isinstance(project, dict) else None
        return {**item["task"], "annotations": [item.get("annotation", item)], "config": config}
    if isinstance(fields.get("data"), dict):
        return item
    if _find_url(fields):
        return _expand_record(fields, label_fields)
    raise InputError(
        f"{path}: found the fields {format_truncated_list(list(fields), 30) or 'of no task'}, but"
        " needs Label Studio's tasks, each with data and annotations"
    )


def _expand_record(record: Json, label_fields: Sequence[str]) -> Json:
    """Convert a record of JSON-MIN, which is one annotation, to a task.

    A single choice is exported as a string, like a field of the task's data. The export writes the
    data before `id` and the results after it, so only the key order distinguishes them.
    """
    names = list(record)
    result_names = names[names.index("id") + 1 :] if "id" in names else names
    values, choice_fields = [], []
    for name, content in record.items():
        is_result = name in (label_fields or result_names) and name.casefold() not in _RECORD_FIELDS
        for value in content if isinstance(content, list) else [content]:
            if isinstance(value, dict) and (isinstance(content, list) or "choices" in value):
                values.append(value)
            elif is_result and isinstance(value, str) and value and not _find_url({name: value}):
                values.append({"choices": [value]})
                choice_fields.append(name)
    annotation = {
        "result": [{"value": value} for value in values],
        "completed_by": record.get("annotator"),
        "updated_at": record.get("updated_at"),
    }
    annotations = [annotation] if values or record.get("annotation_id") else []
    task = {"id": record.get("id"), "data": record, "annotations": annotations}
    return task | {"choice_fields": choice_fields}


def _find_url(data: Json) -> str | None:
    """Return the path in the first field that names a video or its features."""
    for value in (value for value in data.values() if isinstance(value, str)):
        url = urllib.parse.urlsplit(value)
        local = urllib.parse.parse_qs(url.query).get("d")
        path = f"/{local[0]}" if local else urllib.parse.unquote(url.path)
        if PurePosixPath(path).suffix.lower() in VIDEO_SUFFIXES | FEATURE_SUFFIXES:
            return path
    return None


def _parse_regions(submission: _Submission, video: str, videos: Collection) -> Iterator[Annotation]:
    task, annotation, origin = submission
    split, group = (str(task["data"].get(name) or "") for name in ("split", "group"))
    yield Annotation(origin, video, split=split, group=group)
    for region in annotation.get("result") or ():
        if (value := region.get("value")) is None:  # a relation between regions
            continue
        labels = next((value[key] for key in _LABEL_KEYS if key in value), None)
        if labels is None or "sequence" in value:
            raise InputError(
                f"{origin}: has a region of the type {region.get('type', next(iter(value)))!r},"
                " but needs TimelineLabels, Labels or Choices"
            )
        spans: list[tuple[float | None, float | None]] = [(None, None)]
        if "ranges" in value:
            rate = _get_frame_rate(task, video, origin, videos)
            spans = [_convert_range(r["start"], r["end"], rate) for r in value["ranges"]]
        elif "start" in value:
            spans = [(validate_seconds(value["start"]), validate_seconds(value["end"]))]
        for start, end in spans:
            if start is not None and end is not None and end < start:
                raise InputError(f"{origin}: a region ends at {end:g} s, before it starts")
            for label in [labels] if isinstance(labels, str) else labels or [""]:
                yield Annotation(origin, video, normalize_text(label), start, end)


def _convert_range(lower: float, upper: float, rate: float) -> tuple[float, float]:
    """Convert an inclusive range of 1-based frames to seconds. A single frame is a point."""
    start, end = (validate_seconds(round(float(n) / rate, 9)) for n in (float(lower) - 1, upper))
    return start, start if lower == upper else end


def _get_frame_rate(task: Json, video: str, origin: str, videos: Collection) -> float:
    """Return the rate of the project's timeline, which need not be the video's."""
    data = {name.casefold().replace("_", ""): value for name, value in task["data"].items()}
    stated = videos.settings.frame_rate or data.get("fps") or data.get("framerate")
    if task.get("config") and not videos.settings.frame_rate:
        tag = next(ElementTree.fromstring(task["config"].strip()).iter("Video"))
        value_text = {k.casefold(): v for k, v in tag.items()}.get("framerate", str(_DEFAULT_RATE))
        stated = task["data"][value_text[1:]] if value_text.startswith("$") else value_text
    if stated:
        if not MIN_RATE <= float(stated) <= MAX_RATE:
            raise InputError(f"{origin}: {stated} is not a frame rate")
        return float(stated)
    video_rate = videos.get_frame_rate(video)
    if video_rate and (rounded := round(video_rate, 1)) in (_DEFAULT_RATE, _TEMPLATE_RATE):
        return rounded
    raise InputError(
        f"{origin}: counts frames at its project's frameRate, which the export does not state. Set"
        f" --config.data.frame_rate to that: it is {_DEFAULT_RATE} unless the Video tag gives one"
        + (f", and the video has {video_rate:.5g}." if video_rate else ".")
    )


def make_tasks(videos: Sequence[LabelledVideo], steps_per_second: float) -> list[Json]:
    """Return a task for each video, with its segments as a prediction to correct."""
    rate = steps_per_second * math.ceil(_TEMPLATE_RATE / steps_per_second)  # so steps are exact

    def make_region(label: str, start: float, end: float) -> Json:
        start_frame = round(start * rate) + 1
        frames = {"start": start_frame, "end": max(math.ceil(end * rate - 1e-3), start_frame + 1)}
        return {**_REGION_FIELDS, "value": {"ranges": [frames], "timelinelabels": [label]}}

    def make_task(video: LabelledVideo) -> Json:
        path = urllib.parse.quote(video.path.absolute().as_posix().lstrip("/"), errors="replace")
        result = [{"id": f"r{i}", **make_region(*span)} for i, span in enumerate(video.segments)]
        return {
            "data": {"video": _LOCAL_FILES + path, "fps": rate},
            "predictions": [{"model_version": "woad-jax", "result": result}],
        }

    return list(map(make_task, videos))


def format_labeling_config(classes: Sequence[str]) -> str:
    """Return the labeling interface of a project that shows the tasks of `make_tasks`."""
    view = ElementTree.Element("View")
    labels = ElementTree.SubElement(view, "TimelineLabels", name="actions", toName="video")
    for name in classes:
        ElementTree.SubElement(labels, "Label", value=name)
    ElementTree.SubElement(view, "Video", name="video", value="$video", frameRate="$fps")
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
