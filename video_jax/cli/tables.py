"""The flags of the commands that run a table of experiments."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from video_jax.cli import command, flags
from video_jax.training.table_rows import Prerequisite, TableRow, select_rows

if TYPE_CHECKING:
    from video_jax.training.tables import Method

SWEEP = "sweep"


def create_parser(description: str | None, names: Collection[str]) -> argparse.ArgumentParser:
    """Return the parser of a `reproduce` command whose tables have these `names`."""
    parser = flags.create_parser(description)
    add = parser.add_argument
    add("table", choices=[*names, SWEEP])
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("--rows", nargs="+", metavar="ROW", help="only these, by name or by substring")
    add("--runs", type=Path, default=Path("runs"), help="finished runs there are reused")
    add("--config", help="run every row on this config, not the paper's")
    add("--vary", nargs="+", default=[], metavar="FIELD=A,B", help="a sweep's fields and values")
    add("--metrics", nargs="+", metavar="KEY", help="a sweep's columns, as results.json has them")
    add(
        "--out",
        type=flags.make_suffix_type(".csv"),
        help="a line for each run (default: in --runs)",
    )
    add("--dry-run", action="store_true", help="only list the rows and their cost")
    return parser


def parse_arguments(
    parser: argparse.ArgumentParser, arguments: flags.Arguments
) -> tuple[argparse.Namespace, dict[str, str]]:
    """Parse `arguments` with a parser from `create_parser`, and validate the sweep's flags."""
    options, overrides = flags.parse_with_overrides(parser, arguments)
    if options.table == SWEEP and not (options.config and options.vary):
        parser.error("a sweep needs --config and --vary")
    if options.table != SWEEP and (options.vary or options.metrics):
        parser.error("--vary and --metrics are for a sweep")
    if "seed" in {*overrides, *(text.partition("=")[0] for text in options.vary)}:
        parser.error("give seeds with --seeds")
    return options, overrides


def print_table(
    rows: Sequence[TableRow],
    method: "Method",
    options: argparse.Namespace,
    overrides: Mapping[str, Any],
    prerequisite: Prerequisite | None = None,
) -> None:
    """Print the cost of `rows`, run `prerequisite` and them with `method`, and print the table.

    `options` and `overrides` are the result of `parse_arguments`.
    """
    from video_jax.training.tables import Experiments

    rows = select_rows(rows, options.rows)
    experiments = Experiments.plan(
        method, rows, options.seeds, options.runs, overrides, options.config, prerequisite
    )
    if options.dry_run:
        return print(experiments.format_cost())
    command.print_message(experiments.format_cost())
    csv_path = options.out or options.runs / f"table-{options.table}.csv"
    print(experiments.run(csv_path))
    command.print_message(f"Each run's metrics and directory are in {csv_path}")
