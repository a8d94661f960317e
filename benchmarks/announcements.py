"""A run's accuracy on its test videos, for each input mode of the detector.

    python benchmarks/announcements.py RUN...

The modes are `woad detect`, the same with `--no-gate`, and `push_picture` with one frame a step.
Metrics are means over the runs.
"""

import sys
import tempfile
from pathlib import Path

import common
import numpy as np

from tests.event_counts import HEADER, count_event_metrics
from video_jax.media.decode import VideoReader
from video_jax.media.resample import sample_steps
from woad_jax import Detector, cache_compilations, detect_events, load_run
from woad_jax.datasets.load import load_dataset
from woad_jax.models.scores import OnlineScores
from woad_jax.scoring import results


def detect_in_file(detector, path):
    with tempfile.TemporaryDirectory() as directory:
        events = list(detect_events(detector, [path], scores=directory))
        (file,) = Path(directory).glob("*.scores.csv")
        return events, np.loadtxt(file, delimiter=",", skiprows=1, ndmin=2)[:, 1:]


def detect_in_frames(detector, path):
    events, scores = [], []
    with VideoReader(path) as reader:
        for step in sample_steps(reader, detector.steps_per_second, reader.to_rgb):
            events += detector.push_picture(step.input)
            scores.append(detector.scores())
    return events + detector.flush(), np.array(scores)


def measure_accuracy(run, detect, gate):
    videos, detector = load_dataset(run.config, test_only=True).test, Detector(run, gate=gate)
    events, scores = zip(*(detect(detector, video.video_path) for video in videos), strict=True)
    actions = [OnlineScores.from_rows(rows).action for rows in scores]
    f_ap = results.compute_metrics(list(map(results.Prediction, videos, actions)), run.classes)[
        "f_ap"
    ]
    return f_ap, *count_event_metrics(videos, run.classes, events)


def main(workdirs):
    cache_compilations()
    runs = list(map(load_run, workdirs))
    modes = {
        "default": (detect_in_file, True),
        "--no-gate": (detect_in_file, False),
        "push_picture": (detect_in_frames, True),
    }
    rows = [
        (name, *np.mean([measure_accuracy(run, *mode) for run in runs], axis=0).tolist())
        for name, mode in modes.items()
    ]
    common.print_results([("", "F-AP", *HEADER), *rows], {})


if __name__ == "__main__":
    main(sys.argv[1:])
