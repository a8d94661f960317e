"""The metrics of a `results.json` as tables, for terminals and reports."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from video_jax.output_provenance import check_overwrite
from video_jax.report.text import Cell, format_table

Metrics = dict[str, Any]


def get_metric(metrics: Metrics, key: str) -> Any:
    """Return a metric by a dotted key such as `p_ap.1`, or None if it is absent."""
    if key in metrics:  # the key itself may contain a dot, as 0.5 does
        return metrics[key]
    name, _, subkey = key.partition(".")
    return get_metric(metrics.get(name, {}), subkey) if subkey else metrics.get(name)


@dataclasses.dataclass(frozen=True)
class Columns:
    """The metrics that a method's tables show, and their headings."""

    headings: Mapping[str, str]  # by dotted key

    def build_rows(
        self, by_name: Mapping[str, Metrics], corner_heading: str = ""
    ) -> list[list[Cell]]:
        """Return a header and a row for each name. Columns that no row has are omitted."""
        rows = by_name.values()
        keys = [k for k in self.headings if any(get_metric(row, k) is not None for row in rows)]
        header: list[Cell] = [corner_heading, *(self.headings[key] for key in keys)]
        body = ([name, *(get_metric(row, key) for key in keys)] for name, row in by_name.items())
        return [header, *body]

    def build_baseline_table(self, metrics: Metrics, subject: str) -> list[list[Cell]]:
        """Return a table with a row named `subject` for the run, and a row for each baseline."""
        baselines = {k.replace("_", " "): row for k, row in metrics.get("baselines", {}).items()}
        return self.build_rows({subject: metrics, **baselines})

    def format_summary(self, metrics: Metrics, subject: str) -> str:
        """Format the table of the run and its baselines, and its footnote, for a terminal."""
        if len((table := self.build_baseline_table(metrics, subject))[0]) == 1:
            return "No metrics: there is no test video with a label."
        return f"{format_table(table)}\n{format_footnote(metrics)}"


def format_footnote(metrics: Metrics) -> str:
    """Return the line that gives a table's unit and scoring protocol."""
    protocol = "; ".join(f"{name}: {value}" for name, value in metrics.get("protocol", {}).items())
    return f"In per cent. {protocol}".rstrip()


def check_metrics_overwrite(path: Path) -> None:
    """Raise InputError if `path` exists and is not a metrics file."""
    check_overwrite(path, "a file of metrics", rb'^\{\s*"format_version": \d+,\s*"(?!source")')
