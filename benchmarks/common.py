"""Timing of competing implementations, and the final JSON line that every benchmark prints."""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))  # the PyTorch networks live with the tests

from video_jax.report.text import format_table


def make_accuracy_parser(description):
    """A parser of DATA RUNS SET... and --seeds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    return parser


def print_table(method, rows, seeds, runs, name):
    """Train the missing runs of a table's `rows`, and print the table and the final JSON line."""
    from video_jax.training.tables import Experiments

    print(Experiments.plan(method, rows, seeds, runs, {}).run(Path(runs, f"{name}.csv")))
    print(json.dumps({"ratios": {}}))


def find_keyframe_indices(video, keyframer, skips_duplicates=True):
    """Return the keyframe indices, and the fraction of frames that were skipped as static."""
    from okfem_jax import Keyframe
    from okfem_jax.extraction.pipeline import FileScan
    from video_jax.media.decode import VideoReader

    with VideoReader(video) as reader:
        reader.skips_duplicates = skips_duplicates
        results = FileScan(reader, keyframer).iterate_results()
        indices = [item.frame.number for item in results if isinstance(item, Keyframe)]
    return np.array(indices, int), reader.duplicate_count / reader.num_frames


def time_job(job):
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def make_process_job(*arguments):
    """Return a job that runs Python with `arguments` in a new process."""
    return lambda: measure_process(*arguments)


class Usage(NamedTuple):
    seconds: float
    first_output: float
    gigabytes: float  # peak resident memory, mapped files included


def measure_process(*arguments):
    """Run Python with `arguments` in a new process, and return its time and memory usage."""
    start_time, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors)
        monitor = threading.Thread(target=_poll_peak_memory, args=(process.pid, peaks := [0]))
        monitor.start()
        process.stdout.readline()
        first_output = time.perf_counter() - start_time
        process.communicate()
        elapsed = time.perf_counter() - start_time
        monitor.join()
        errors.seek(0)
        assert process.returncode == 0, errors.read().decode()[-2000:]
    return Usage(elapsed, first_output, peaks[-1] / 1e6)


def _poll_peak_memory(pid, peaks):
    """Linux only. getrusage is unsuitable, since a child inherits its parent's peak."""
    with contextlib.suppress(OSError, TypeError):  # until the process exits
        while True:
            time.sleep(0.05)
            status = Path(f"/proc/{pid}/status").read_text()
            peaks[-1] = int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def time_jobs(jobs, rounds, summary=statistics.median):
    """Return the seconds of each job. Jobs are interleaved, so that load affects all equally."""
    times = [{name: time_job(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: summary([row[name] for row in times]) for name in jobs}


def print_results(rows, ratios, **extra):
    print(format_table(rows))
    print(
        json.dumps({"ratios": {name: round(value, 2) for name, value in ratios.items()}, **extra})
    )
