"""A video's timeline: a lane per class, with its score, threshold, ground truth and detections."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from video_jax.report.markup import (
    Html,
    compute_ticks,
    create_element,
    create_svg,
    format_clock_time,
)

_MAX_POINTS = 4096  # of a curve; more steps are max-pooled
_BUTTONS = (
    ("previous", "‹ Previous", "Previous event (p)"),
    ("next", "Next ›", "Next event (n)"),
    ("out", "−", "Zoom out (-)"),
    ("in", "+", "Zoom in (+)"),
)
KEYBOARD_HELP = (
    "Click a lane to move there. Keys: n and p for the next and previous event, + and - to zoom,"
    " space to play, and the arrows for a second back or on."
)


class Bar(NamedTuple):
    """An interval in a lane. A point has the same start and end."""

    start: float
    end: float
    note: str = ""  # such as "false alarm"
    is_error: bool = False


class Lane(NamedTuple):
    """One class in a timeline."""

    name: str
    scores: Float[np.ndarray, " time"]  # from 0 to 1
    threshold: float | None = None
    ground_truth: Sequence[Bar] = ()  # drawn above the scores
    detected: Sequence[Bar] = ()  # and below
    remark: str = ""


def render_timeline(
    anchor: str,
    title: str,
    ends: Float[np.ndarray, " time"],
    lanes: Sequence[Lane],
    get_colour: Callable[[str], str],
    *,
    start_time: float,
    unit: str,
    video: str | None,
    note: str,
) -> Html:
    """Return the section with id `anchor`: `title`, `note`, and `lanes` beside the URL `video`.

    The steps begin at `start_time` and end at `ends`, in `unit`. `get_colour` maps a lane's name to
    its CSS colour.
    """
    end_time = max(float(ends[-1]), start_time + 1e-3)
    format_time = format_clock_time if unit == "s" else lambda step: f"step {step:.0f}"

    def to_percent(time: float) -> float:
        clipped = min(max(time, start_time), end_time)
        return round(100 * (clipped - start_time) / (end_time - start_time), 4)

    def render_bar(name: str, css_class: str, bar: Bar) -> Html:
        times = (bar.start, bar.end) if bar.end > bar.start else (bar.start,)
        span = " to ".join(map(format_time, times))
        return create_element(
            "b",
            css_class=f"interval {css_class}{' wrong' * bar.is_error}",
            style=f"left:{to_percent(bar.start)}%;"
            f"width:{to_percent(bar.end) - to_percent(bar.start):.4f}%",
            title=", ".join(filter(None, [name, bar.note, span])),
            data_time=round(bar.start, 3),
            # Keyboard navigation reaches a detected action through its detection.
            data_event="" if css_class == "detected" or bar.is_error else None,
        )

    def render_lane(lane: Lane) -> Html:
        starts = np.arange(0, len(ends), 1 + (len(ends) - 1) // _MAX_POINTS)
        x_values = map(to_percent, np.maximum.reduceat(ends, starts).tolist())
        y = (100 - 100 * np.maximum.reduceat(lane.scores, starts)).round().astype(int)
        is_corner = np.ones(len(y), bool)
        is_corner[1:-1] = (y[1:-1] != y[:-2]) | (y[1:-1] != y[2:])
        pairs = itertools.compress(zip(x_values, y.tolist(), strict=True), is_corner)
        points = " ".join(f"{x:g},{height}" for x, height in pairs)
        shapes = [create_element("polyline", points=f"0,100 {points} 100,100")]
        if lane.threshold is not None:
            top = round(100 - 100 * lane.threshold, 2)
            line = create_element("line", css_class="threshold", x1=0, x2=100, y1=top, y2=top)
            shapes.append(line)
        remark = create_element("small", f" {lane.remark}") if lane.remark else ()
        bars = [render_bar(lane.name, "truth", bar) for bar in lane.ground_truth]
        bars += [render_bar(lane.name, "detected", bar) for bar in lane.detected]
        return create_element(
            "div",
            create_element("span", lane.name, remark, css_class="name"),
            create_element("div", create_svg(shapes), bars, css_class="plot"),
            css_class="lane",
            style=f"--c:{get_colour(lane.name)}",
            data_name=lane.name,
        )

    tick_labels = (
        create_element("span", f"{time:g} {unit}", style=f"left:{to_percent(time)}%")
        for time in compute_ticks(start_time, end_time, 4)
        if to_percent(time) < 88
    )
    buttons = (
        create_element("button", text, data_do=command, title=hint, aria_label=hint)
        for command, text, hint in _BUTTONS
    )
    track = create_element(
        "div",
        map(render_lane, lanes),
        create_element("div", tick_labels, css_class="axis"),
        create_element("i", css_class="cursor"),
        css_class="track",
    )
    tools = create_element("div", buttons, create_element("output"), css_class="tools")
    controls = create_element("div", tools, create_element("div", track, css_class="scroller"))
    player = create_element("video", src=video, controls="", muted="", playsinline="")
    return create_element(
        "section",
        create_element("h3", title),
        create_element("p", note) if note else (),
        create_element("div", player if video else (), controls, css_class="beside"),
        css_class="timeline",
        id=anchor,
        data_first=start_time,
        data_last=end_time,
        data_unit=unit,
    )
