"""Training curves, as JSON Lines and as TensorBoard events beside the run's settings."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from video_jax.config_schema import flatten
from video_jax.errors import wrap_read_errors, wrap_write_errors
from video_jax.files import write_text
from video_jax.training.run_directory import METRIC_LOG


def read_metrics(workdir: Path) -> list[dict[str, float]]:
    """Read the rows of a run's `metrics.jsonl`."""
    path = workdir / METRIC_LOG
    if not path.exists():
        return []
    with wrap_read_errors(path, "a metric log"):
        # A kill can leave the last line unfinished.
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


class MetricLog:
    """Appends training metrics to `metrics.jsonl` and to a TensorBoard file."""

    def __init__(self, workdir: Path, resumed_at: int, config: Mapping[str, Any]) -> None:
        """Open the log, and drop what an interrupted run wrote after its last checkpoint."""
        from tensorboardX.event_file_writer import EventsWriter  # slow to import
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.summary import hparams

        self._path = workdir / METRIC_LOG
        retained = [row for row in read_metrics(workdir) if row["step"] <= resumed_at]
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in retained))
        # Unlike SummaryWriter it has no thread, in which a full disk would go unnoticed.
        self._events = EventsWriter(str(workdir.resolve() / "events"), f".{resumed_at}")
        restart = SessionLog(status=SessionLog.START)
        self._events.write_event(Event(step=resumed_at + 1, session_log=restart))
        fields = {
            k: str(v) if isinstance(v, list | tuple) else v for k, v in flatten(config).items()
        }
        # Only the session's start, so that TensorBoard lists every logged metric beside it.
        self._events.write_event(Event(wall_time=time.time(), summary=hparams(fields, {})[1]))

    def write(self, iteration: int, metrics: Mapping[str, float]) -> None:
        """Log the metrics of one iteration."""
        from tensorboardX.proto.event_pb2 import Event

        with wrap_write_errors(self._path), self._path.open("a") as file:
            file.write(json.dumps({"step": iteration, **metrics}) + "\n")
        event = Event(step=iteration, wall_time=time.time())
        for name, value in metrics.items():
            event.summary.value.add(tag=name, simple_value=value)
        with wrap_write_errors(self._path.parent):
            self._events.write_event(event)
            self._events.flush()

    def close(self) -> None:
        """Close the TensorBoard file."""
        with wrap_write_errors(self._path.parent):
            self._events.close()
