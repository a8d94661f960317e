"""Building HTML with user text escaped."""

import html
import math
from collections.abc import Iterable

from video_jax.report.text import replace_control_characters


class Html(str):
    """Trusted markup. Any other string is escaped when it is inserted into a page."""


def create_element(name: str, *children: str | Iterable[str], **attributes: object) -> Html:
    """Return an element. `css_class` is its class, `_` in a key is `-`, and None is omitted."""
    attribute_text = "".join(
        f' {"class" if key == "css_class" else key.replace("_", "-")}="{_escape_text(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    groups = ([child] if isinstance(child, str) else child for child in children)
    content = "".join(_escape_text(fragment) for group in groups for fragment in group)
    return Html(f"<{name}{attribute_text}>{content}</{name}>")


def create_svg(shapes: Iterable[Html], **attributes: object) -> Html:
    """Return an SVG that fills its parent, with coordinates in per cent."""
    attributes = {"viewBox": "0 0 100 100", "preserveAspectRatio": "none", **attributes}
    return create_element("svg", shapes, **attributes)


def create_legend_item(caption: str, **swatch_attributes: object) -> Html:
    """Return a colour swatch followed by `caption`."""
    return create_element("span", create_element("i", **swatch_attributes), caption)


def _escape_text(text: str) -> str:
    return text if isinstance(text, Html) else html.escape(replace_control_characters(text))


def compute_ticks(start: float, end: float, max_count: int) -> list[float]:
    """Return at most about `max_count` round values from `start` to `end`."""
    if end <= start:
        return [start]
    magnitude = 10 ** math.floor(math.log10((end - start) / max_count))
    spacings = (magnitude * factor for factor in (1, 2, 5, 10))
    spacing = next(step for step in spacings if (end - start) / step <= max_count + 1e-9)
    multiples = range(math.ceil(start / spacing - 1e-9), math.floor(end / spacing + 1e-9) + 1)
    return [float(f"{multiple * spacing:.9g}") for multiple in multiples]


def format_clock_time(seconds: float) -> str:
    """Format `seconds` as [h:]m:ss.s."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{tenths / 10:04.1f}"
