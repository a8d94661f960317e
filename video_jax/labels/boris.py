"""Reading the aggregated and the tabular events that BORIS exports.

Columns are matched by exact heading, since an observation's user-defined variables are also
columns, with arbitrary names.
"""

import collections
import math
import re
from collections.abc import Iterator, Sequence

from video_jax.errors import InputError, format_truncated_list
from video_jax.labels.annotations import Annotation, Collection
from video_jax.labels.columns import Column, split_words
from video_jax.labels.tables import Row, Table
from video_jax.labels.text import casefold_text
from video_jax.labels.timed_table import TimedTable, check_order, wrap_row_errors

_HEADINGS = {
    "observation": ("observation id",),
    "video": ("media file name", "media file path", "media file"),
    "media": ("total length", "media duration s", "media total length"),
    "offset": ("time offset s",),
    "subject": ("subject",),
    "label": ("behavior", "behaviour"),
    "type": ("status", "behavior type", "behaviour type"),
    "start": ("start s", "start seconds"),
    "end": ("stop s", "stop seconds"),
    "time": ("time", "time s"),
    "split": ("split",),
    "group": ("group",),
    "annotator": ("annotator", "observer", "rater", "coder", "scorer"),
}
_TOLERANCE = 1.0  # seconds by which BORIS and FFmpeg may differ on a duration
_END_TOLERANCE = 0.1  # seconds by which an event may outlast the length that BORIS states


def is_header(cells: list[str]) -> bool:
    """Return whether a line has the headings of a BORIS export."""
    names = _match_columns(cells).keys()
    return {"label", "type"} <= names and ({"start", "end"} <= names or "time" in names)


def read_table(table: Table, videos: Collection) -> Iterator[Annotation]:
    """Yield a segment for each state event, and a point for each point event."""
    timed_table = TimedTable(table, _match_columns(table.headings), _HEADINGS, videos)
    offsets = [cells[1] for _, cells in table.above if cells[:1] == ["Time offset (s)"]]
    for offset in {*offsets, *(row.cells["offset"] for row in timed_table.rows)}:
        if re.search("[1-9]", offset):
            raise InputError(
                f"{table.source}: has a time offset of {offset} s, so its times are not the"
                " video's. Set it to 0 in BORIS, which can shift the events, and export again."
            )
    observations = collections.defaultdict(list)
    for row in timed_table.rows:
        observations[row.cells["observation"]].append(row)
    if not observations:
        raise InputError(f"{table.source}: no rows below the header")
    for rows in observations.values():
        yield from _convert_to_video_times(list(_iterate_events(timed_table, rows, videos)), videos)


def _match_columns(headings: Sequence[str]) -> dict[str, Column]:
    # Of duplicate headings the last is the built-in one, since user variables precede it.
    indices = {" ".join(split_words(heading)): index for index, heading in enumerate(headings)}
    return {
        name: Column(indices[heading])
        for name, aliases in _HEADINGS.items()
        for heading in reversed(aliases)
        if heading in indices
    }


def _iterate_events(
    table: TimedTable, rows: Sequence[Row], videos: Collection
) -> Iterator[Annotation]:
    """Yield events in observation time, each with the total duration of the videos."""
    pending: dict[tuple[str, str], list[Annotation]] = collections.defaultdict(list)
    for row in rows:
        cells, event_type = row.cells, casefold_text(row.cells["type"])
        media_file = re.sub(r"^player #1:|\|player #.*", "", cells["video"])
        video = videos.match_video(media_file or cells["observation"], row.origin)
        with wrap_row_errors(row.origin):
            # Later releases list each video's length per player. Event times refer to player 1.
            lengths = cells["media"].partition("|")[0].split(";")
            length_rows = (row._replace(cells={"media": length}) for length in lengths)
            total = sum(table.get_seconds(item, "media", video) or 0 for item in length_rows)
            start_key = "start" if "end" in table.columns else "time"
            if (time := table.get_seconds(row, start_key, video)) is None and cells["label"]:
                raise ValueError("the event has no time")
            details = total or None, cells["split"], cells["group"], cells["annotator"]
            event = Annotation(row.origin, video, cells["label"], time, time, *details)
            queue = pending[cells["subject"], casefold_text(event.label)]
            if event_type == "point" or time is None:
                yield event
            elif start_key == "start":
                if (end := table.get_seconds(row, "end", video)) is None:
                    raise ValueError("the state event has no stop")
                check_order(time, end)
                yield event._replace(end=end)
            elif event_type == "start":
                queue.append(event)
            elif event_type == "stop" and queue:
                check_order((event := queue.pop(0)).start or 0, time)
                yield event._replace(end=time)
            elif event_type == "stop":
                raise ValueError(f"{event.label!r} stops, but has not started")
            else:
                raise ValueError(f"{cells['type']!r} is not START, STOP or POINT")
    if unpaired := next((queue[0] for queue in pending.values() if queue), None):
        raise InputError(f"{unpaired.origin}: {unpaired.label!r} starts, but never stops")


def _convert_to_video_times(
    events: Sequence[Annotation], videos: Collection
) -> Iterator[Annotation]:
    """Make times relative to each video's start: BORIS concatenates an observation's videos."""
    names = list(dict.fromkeys(e.video for e in sorted(events, key=lambda e: e.start or 0)))
    total, lengths = events[0].duration, [videos.get_duration(name) for name in names]
    durations = [length for length in lengths if length]
    last_event = max(events, key=lambda event: event.end or 0)
    media_end = total or (sum(durations) if len(durations) == len(names) else math.inf)
    if (last_event.end or 0) > media_end + (_END_TOLERANCE if total else _TOLERANCE):
        raise InputError(
            f"{last_event.origin}: the event ends at {last_event.end:g} s, but the media end at"
            f" {media_end:g} s. If the observation has a time offset, which some releases of BORIS"
            " add to the times without a column for it, set that to 0 and export again."
        )
    if len(names) == 1 and not (total and durations and total > durations[0] + _TOLERANCE):
        yield from events
        return
    tolerance = _TOLERANCE * len(names)
    if len(durations) < len(names) or not total or abs(sum(durations) - total) > tolerance:
        raise InputError(
            f"{events[0].origin}: the observation plays several videos as one"
            f"{f', {total:g} s in all' if total else ''}, and the lengths of those that it names"
            f" ({format_truncated_list(names)}) do not tell where each begins. Give each an"
            " observation of its own."
        )
    edges = [sum(durations[:count]) for count in range(len(names) + 1)]
    edge_error = abs(sum(durations) - total) + 1e-3  # BORIS rounds to milliseconds
    for event in events:
        start, end = event.start or 0, event.end or 0
        for name, offset, limit in zip(names, edges, edges[1:], strict=False):
            # A state event may continue into the next video.
            if name == event.video or (start < offset and end > offset + edge_error):
                times = (round(min(max(time, offset), limit) - offset, 6) for time in (start, end))
                yield event._replace(video=name, start=next(times), end=next(times), duration=None)
