"""Running a table of experiments over seeds, beside any results that a paper gives for it."""

import csv
import dataclasses
import datetime
import io
import itertools
import logging
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from video_jax.config_schema import Schema, flatten
from video_jax.errors import InputError, format_truncated_list
from video_jax.files import PathLike, compute_digest, require_local_path, write_text
from video_jax.report.metric_tables import Metrics, get_metric
from video_jax.report.text import Cell, escape_formula, format_table
from video_jax.training import run_directory
from video_jax.training.table_rows import Prerequisite, TableRow

log = logging.getLogger(__name__)

_CSV_COLUMNS = "row", "seed", "repeat", "config", "data", "folder"


class Method(NamedTuple):
    """The callbacks that a table requires from WOAD or OKFEM."""

    load_config: Callable[[str, Mapping[str, Any]], ConfigDict]
    get_schema: Callable[[ConfigDict], Schema]
    train_and_evaluate: Callable[[ConfigDict, Path], Metrics]
    describe_cost: Callable[[ConfigDict], str]  # formats the size of one run


class Job(NamedTuple):
    """One run of a row."""

    row: TableRow
    source: str  # the config's name
    repeat: Mapping[str, Any]
    config: ConfigDict
    workdir: Path

    @property
    def identity(self) -> str:
        """A digest that is equal for jobs that give the same metrics."""
        return compute_digest(flatten(self.config))


@dataclasses.dataclass(frozen=True)
class Experiments:
    """The runs that a table's rows need. Create it with `plan`."""

    method: Method
    jobs: Sequence[Job]
    prerequisite: Prerequisite | None = None

    @classmethod
    def plan(
        cls,
        method: Method,
        rows: Sequence[TableRow],
        seeds: Sequence[int],
        runs: PathLike,
        overrides: Mapping[str, Any],
        config: str | None = None,
        prerequisite: Prerequisite | None = None,
    ) -> "Experiments":
        """Resolve `rows` and `seeds` to jobs of `method`, with their directories under `runs`.

        `config` replaces each row's config, and `prerequisite` is trained first. `overrides` apply
        except to the fields in `row.overrides`. Rows that are then identical raise an InputError.
        """
        require_local_path(runs := Path(runs))
        jobs: dict[tuple[str, str], Job] = {}
        for row, seed in itertools.product(rows, seeds):
            for repeat in row.repeats:
                source = config or row.config
                fields = {**row.defaults, **repeat, **overrides, **row.overrides, "seed": seed}
                job_config = method.load_config(source, fields)
                # Runs that differ only in length would otherwise continue each other.
                sets_steps, schema = "train.steps" in row.overrides, method.get_schema(job_config)
                parent = runs / f"steps-{job_config.train.steps}" if sets_steps else runs
                workdir = run_directory.find_default_workdir(schema, source, job_config, parent)
                job = Job(row, source, repeat, job_config, workdir)
                other = jobs.setdefault((job.identity, row.metric_prefix), job)
                if other.row is not row:
                    raise InputError(
                        f"the rows {other.row.name!r} and {row.name!r} would be the same run on"
                        f" {source}. Leave one out with --rows, or change the config where they"
                        " should differ."
                    )
        for field in sorted(overrides):
            if row_names := [row.name for row in rows if field in row.overrides]:
                names = format_truncated_list(row_names)
                log.warning("These rows keep their own %s: %s.", field, names)
        return cls(method, list(jobs.values()), prerequisite)

    @property
    def rows(self) -> list[TableRow]:
        """The rows, in order."""
        return list({id(job.row): job.row for job in self.jobs}.values())

    @property
    def data(self) -> str:
        """A description of the data sets."""
        return ", ".join(dict.fromkeys(map(_describe_data, self.jobs)))

    def format_cost(self) -> str:
        """List each row with its number of runs, those that are finished, and their size."""
        table: list[list[Cell]] = [["", "runs", "finished", "each"]]
        workdirs = {job.workdir for job in self.jobs}
        if self.prerequisite:
            name, config, workdir = self.prerequisite
            table.append([name, 1, int(_is_finished(workdir)), self.method.describe_cost(config)])
            workdirs.add(workdir)
        for row in self.rows:
            jobs = [job for job in self.jobs if job.row is row]
            finished_count = sum(_is_finished(job.workdir) for job in jobs)
            cost = self.method.describe_cost(jobs[0].config)
            table.append([row.name, len(jobs), finished_count, cost])
        remaining = sum(not _is_finished(workdir) for workdir in workdirs)
        summary = f"{remaining} of {len(workdirs)} trainings remain, on {self.data}."
        return f"{format_table(table)}\n{summary}"

    def run(self, csv_path: Path) -> str:
        """Run the unfinished jobs, write a row for each to `csv_path`, and return the table."""
        header = ",".join(_CSV_COLUMNS).encode()
        if csv_path.exists() and not csv_path.read_bytes().startswith(header):
            raise InputError(f"{csv_path}: is not a table of runs, so it is not replaced")
        if self.prerequisite and not _is_finished(self.prerequisite.workdir):
            log.info("Training %s in %s.", self.prerequisite.name, self.prerequisite.workdir)
            self.method.train_and_evaluate(self.prerequisite.config, self.prerequisite.workdir)
        results: dict[str, Metrics] = {}
        durations: list[float] = []
        for index, job in enumerate(self.jobs):
            if job.identity not in results:  # rows may score different outputs of one run
                remaining = {j.workdir for j in self.jobs[index:] if not _is_finished(j.workdir)}
                log.info(
                    "Run %d of %d: %s, seed %d.%s",
                    index + 1, len(self.jobs), job.row.name, job.config.seed,
                    _format_remaining_time(durations, len(remaining)),
                )  # fmt: skip
                started = time.monotonic()
                results[job.identity] = self.method.train_and_evaluate(job.config, job.workdir)
                if job.workdir in remaining:
                    durations.append(time.monotonic() - started)
            write_text(csv_path, self._format_csv(self.jobs[: index + 1], results))
        return self._format_results(results)

    @property
    def _columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.paper))

    def _format_csv(self, jobs: Sequence[Job], results: Mapping[str, Metrics]) -> str:
        writer, columns = csv.writer(text := io.StringIO()), self._columns
        writer.writerow([*_CSV_COLUMNS, *columns, *(f"paper {name}" for name in columns)])
        for job in jobs:
            repeat = " ".join(f"{name}={value}" for name, value in job.repeat.items())
            row, metrics = job.row, results[job.identity]
            names = row.name, job.config.seed, repeat, job.source, _describe_data(job), job.workdir
            values = [get_metric(metrics, row.metric_prefix + name) for name in columns]
            texts = (escape_formula(str(name)) for name in names)
            writer.writerow([*texts, *values, *map(row.paper.get, columns)])
        return text.getvalue()

    def _format_results(self, results: Mapping[str, Metrics]) -> str:
        table: list[list[Cell]] = [["", *self._columns]]
        for row in self.rows:
            runs = [results[job.identity] for job in self.jobs if job.row is row]
            table.append([row.name])
            for name in self._columns:
                values = [get_metric(metrics, row.metric_prefix + name) for metrics in runs]
                table[-1].append(_format_cell(values, row.paper.get(name)))
        seeds = sorted({job.config.seed for job in self.jobs})
        note = f"Mean and standard deviation over seeds {seeds}, on {self.data}."
        if any(value for row in self.rows for value in row.paper.values()):
            note += " In brackets: the paper's value, on its own data."
        return f"{format_table(table)}\n{note}"


def _describe_data(job: Job) -> str:
    data = job.config.data
    is_synthetic = data.layout in ("generated", "rendered")
    return f"{data.layout} data" if is_synthetic else f"{data.root} ({data.layout} layout)"


def _is_finished(workdir: Path) -> bool:
    return (workdir / run_directory.RESULTS).exists()


def _format_remaining_time(durations: Sequence[float], run_count: int) -> str:
    if not (durations and run_count):
        return ""
    remaining = datetime.timedelta(seconds=round(run_count * statistics.mean(durations)))
    return f" At this rate, {remaining} remain."


def _format_cell(values: Sequence[Any], paper: float | None) -> str:
    text = "-" if None in values else f"{statistics.mean(values):.1f}"
    if len(values) > 1 and None not in values:
        text += f" ±{statistics.stdev(values):.1f}"
    return text if paper is None else f"{text} ({paper})"
