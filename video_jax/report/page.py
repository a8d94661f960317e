"""A report, built section by section as HTML. All of it is readable without JavaScript."""

import html
import importlib.resources
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from video_jax.files import PathLike, write_text
from video_jax.output_provenance import check_overwrite
from video_jax.report import timeline
from video_jax.report.markup import (
    Html,
    compute_ticks,
    create_element,
    create_legend_item,
    create_svg,
)
from video_jax.report.preview import PreviewSource, encode_preview
from video_jax.report.text import Cell, format_cell

_MAX_POINTS = 1000  # of a chart's line
_HUES = (245, 150, 305, 75, 195, 345, 115, 275, 50)  # well separated; red is reserved for errors
_GOLDEN_ANGLE = 137.5


class TimestampLink(NamedTuple):
    """A table cell that links to a time in a timeline."""

    text: str
    anchor: str  # the timeline's element id
    time: float


class Page:
    """A report that is written as one HTML file. Each of `classes` has one colour throughout."""

    def __init__(self, title: str, classes: Sequence[str] = ()) -> None:
        self.title = title
        self.sections: list[Html] = []
        self._colour_indices = {name: index for index, name in enumerate(classes)}
        self._anchors: dict[str, str] = {}

    def get_colour(self, name: str) -> str:
        """Return the CSS colour of a class, or of any other name."""
        return _format_colour(self._colour_indices.setdefault(name, len(self._colour_indices)))

    def get_anchor(self, title: str) -> str:
        """Return the id of the timeline with this title, which may be added later."""
        return self._anchors.setdefault(title, f"video{len(self._anchors) + 1}")

    def add_heading(self, text: str, *notes: str) -> None:
        """Add a heading, with paragraphs of explanation."""
        self.sections.append(create_element("h2", text))
        self.sections += [create_element("p", note) for note in notes if note]

    def add_headline(self, text: str) -> None:
        """Add an emphasised paragraph."""
        self.sections.append(create_element("p", text, css_class="headline"))

    def add_table(self, rows: Sequence[Sequence[Cell | TimestampLink]], summary: str = "") -> None:
        """Add a table whose first row is its header. With `summary`, it is collapsible."""

        def render_cell(value: Cell | TimestampLink, is_first_column: bool) -> Html:
            if isinstance(value, TimestampLink):
                text, anchor, time = value
                link = create_element("a", text, href=f"#{anchor}", data_time=round(time, 3))
                return create_element("td", link)
            swatch = Html()
            if is_first_column and isinstance(value, str) and value in self._colour_indices:
                swatch = create_element("i", style=f"--c:{self.get_colour(value)}")
            return create_element("td", swatch, format_cell(value))

        header = create_element("tr", (create_element("th", str(value)) for value in rows[0]))
        body = (
            create_element("tr", (render_cell(value, i == 0) for i, value in enumerate(row)))
            for row in rows[1:]
        )
        table = create_element("section", create_element("table", header, body))
        if summary:
            table = create_element("details", create_element("summary", summary), table)
        self.sections.append(table)

    def add_definitions(self, definitions: Iterable[tuple[str, str]]) -> None:
        """Add a list of (term, definition) pairs."""
        items = (
            create_element("li", create_element("b", term), f": {definition}.")
            for term, definition in definitions
        )
        self.sections.append(create_element("ul", items))

    def add_curves(self, log_rows: Sequence[Mapping[str, float]], names: Iterable[str]) -> None:
        """Add a chart of some columns of a metric log, against its `step`."""
        rows = log_rows[:: 1 + len(log_rows) // _MAX_POINTS]
        series = {name: [row[name] for row in rows] for name in names if rows and name in rows[0]}
        if series:
            self.add_chart([row["step"] for row in rows], series, "iterations")

    def add_chart(
        self,
        x: Sequence[float],
        series: Mapping[str, Sequence[float]],
        x_label: str,
        marker: tuple[str, float, float] | None = None,
    ) -> None:
        """Plot each of `series` against `x`, with axes from 0 and the caption `x_label`.

        `marker` is the name, x and y of a highlighted point.
        """
        x_max, y_max = max(x) or 1, max(max(values) for values in series.values()) or 1
        labels, lines, legend_items = [], [], []
        for tick in compute_ticks(0, y_max, 4):
            style = f"bottom:{100 * tick / y_max:.1f}%"
            labels.append(create_element("b", f"{tick:g}", style=style))
        for tick in compute_ticks(0, x_max, 5):
            style = f"left:{100 * tick / x_max:.1f}%"
            labels.append(create_element("span", f"{tick:g}", style=style))
        for index, (name, values) in enumerate(series.items()):
            pairs, style = zip(x, values, strict=True), f"--c:{_format_colour(index)}"
            points = (f"{100 * a / x_max:.2f},{100 - 100 * b / y_max:.1f}" for a, b in pairs)
            lines.append(create_element("polyline", points=" ".join(points), style=style))
            legend_items.append(create_legend_item(name, style=style))
        if marker:
            position = f"left:{100 * marker[1] / x_max:.1f}%;bottom:{100 * marker[2] / y_max:.1f}%"
            labels.append(create_element("i", css_class="point", style=position))
            legend_items.append(create_legend_item(marker[0], css_class="point"))
        legend = create_element("div", legend_items, css_class="legend")
        chart = create_element("div", labels, create_svg(lines, role="img"), css_class="chart")
        caption = create_element("p", x_label, css_class="unit")
        self.sections.append(create_element("section", legend, chart, caption))

    def add_confusion_matrix(
        self, names: Sequence[str], counts: Int[np.ndarray, "true predicted"]
    ) -> None:
        """Add a confusion matrix."""

        def render_cell(count: int, total: int) -> Html:
            shade = f"background:rgba(86,180,233,{count / max(total, 1):.2f})"
            return create_element("td", str(count or ""), style=shade)

        rows = [create_element("tr", (create_element("th", name) for name in ("", *names)))]
        for name, row in zip(names, counts.tolist(), strict=True):
            cells = [render_cell(count, sum(row)) for count in row]
            rows.append(create_element("tr", create_element("th", name), cells))
        table = create_element("table", rows, css_class="matrix")
        self.sections.append(create_element("section", table))

    def add_legend(
        self, ground_truth: str, score: str, detected: str, threshold: str = "", error: str = ""
    ) -> None:
        """Add the legend of the following timelines.

        `ground_truth`, `score`, `detected`, `threshold` and `error` are its captions, if not empty.
        """
        css_classes = "truth", "score", "limit", "detected", "wrong"
        pairs = zip((ground_truth, score, threshold, detected, error), css_classes, strict=True)
        items = (create_legend_item(text, css_class=name) for text, name in pairs if text)
        self.sections.append(create_element("div", items, css_class="legend"))
        self.sections.append(create_element("p", timeline.KEYBOARD_HELP, css_class="keys"))

    def add_timeline(
        self,
        title: str,
        ends: Float[np.ndarray, " time"],
        lanes: Sequence[timeline.Lane],
        preview_source: PreviewSource | None = None,
        start_time: float = 0.0,
        unit: str = "s",
        note: str = "",
    ) -> None:
        """Add the timeline `title`, with a `note` and a preview of `preview_source`.

        The steps of `lanes` begin at `start_time` and end at `ends`, both in `unit`.
        """
        video = preview_source and encode_preview(preview_source, start_time, float(ends[-1]))
        self.sections.append(
            timeline.render_timeline(
                self.get_anchor(title), title, ends, lanes, self.get_colour,
                start_time=start_time, unit=unit, video=video or None, note=note,
            )
        )  # fmt: skip

    def write_html(self, path: Path) -> None:
        """Write the page, with its style and script inside it."""
        files = importlib.resources.files(__package__)
        template, style, script = (
            (files / f"page.{suffix}").read_text(encoding="utf-8")
            for suffix in ("html", "css", "js")
        )
        main = create_element("main", create_element("h1", self.title), self.sections)
        title = create_element("title", self.title)
        write_text(path, template.format(title=title, style=style, script=script, main=main))


def check_report_overwrite(path: Path) -> None:
    """Raise InputError if `path` exists and is not a report."""
    check_overwrite(path, "a report", b"default-src 'none'; script-src 'unsafe-inline'")


def _format_colour(index: int) -> str:
    hue = _HUES[index] if index < len(_HUES) else 50 + index * _GOLDEN_ANGLE % 300
    return f"oklch(var(--light) 0.14 {hue:g})"


def show_report(path: PathLike, height: int = 700) -> None:
    """Show a report in a notebook, in an iframe."""
    from IPython.display import display

    content = html.escape(Path(path).read_text(encoding="utf-8"))
    attributes = f'srcdoc="{content}" width="100%" height="{height:d}" style="border: 0"'
    display({"text/html": f"<iframe {attributes}></iframe>"}, raw=True)
