"""The rows of a table of experiments. Nothing heavy is imported, so `--help` is quick."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from video_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class TableRow:
    """One experiment of a table: a config with overrides, and the paper's results for it."""

    name: str
    config: str
    paper: Mapping[str, float | None]  # by the metric's dotted name in results.json
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # define the row
    metric_prefix: str = ""  # selects nested metrics, such as a baseline's
    repeats: Sequence[Mapping[str, Any]] = ({},)  # overrides to average over, such as splits
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # users may override


class Prerequisite(NamedTuple):
    """A run that all the rows of a table depend on, and that is trained before them."""

    name: str
    config: Any
    workdir: Path


def list_sweep_rows(
    config: str, assignments: Sequence[str], metrics: Sequence[str]
) -> list[TableRow]:
    """Return a row of `config` and `metrics` per combination of `assignments`, like `a=1,2`."""
    values = {}
    for text in assignments:
        field, separator, value_list = text.partition("=")
        if not separator:
            raise InputError(f"--vary {text}: expected a field and values, as in train.steps=1,2")
        values[field.removeprefix("config.")] = list(dict.fromkeys(value_list.split(",")))
    rows = []
    for combination in itertools.product(*values.values()):
        overrides = dict(zip(values, combination, strict=True))
        name = ", ".join(f"{field}={value}" for field, value in overrides.items())
        rows.append(TableRow(name, config, dict.fromkeys(metrics), overrides))
    return rows


def select_rows(rows: Sequence[TableRow], names: Sequence[str] | None) -> list[TableRow]:
    """Return the rows with these `names`, or whose names contain them. If empty, return all."""
    selected_names = set()
    for name in names or [""]:
        exact = [row.name for row in rows if row.name.casefold() == name.casefold()]
        matches = exact or [row.name for row in rows if name.casefold() in row.name.casefold()]
        if not matches:
            raise InputError(f"no row is named {name!r}, of: {'; '.join(r.name for r in rows)}")
        selected_names.update(matches)
    return [row for row in rows if row.name in selected_names]
